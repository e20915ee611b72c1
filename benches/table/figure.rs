//! One measured figure, with the peers' values and its targets.

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::peers::Peer;

#[derive(Clone, Deserialize, Serialize)]
pub struct Figure {
    pub measure: String,
    pub own: f64,
    /// `None` for a peer that failed.
    pub peers: Vec<(String, Option<f64>)>,
    targets: Vec<Target>,
}

#[derive(Clone, Deserialize, Serialize)]
struct Target {
    text: String,
    /// `None` when it needs a peer that did not run.
    met: Option<bool>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum PeerResult {
    NotRun,
    Failed,
    Measured(f64),
}

impl PeerResult {
    pub fn value(self) -> Option<f64> {
        if let PeerResult::Measured(value) = self { Some(value) } else { None }
    }

    pub fn text(self) -> String {
        if self == PeerResult::NotRun { String::new() } else { peer_number(self.value()) }
    }
}

impl Figure {
    pub fn new(measure: &str, own: f64) -> Figure {
        Figure { measure: measure.into(), own, peers: Vec::new(), targets: Vec::new() }
    }

    /// The first result must be herdgate's, and the rest are the peers'.
    pub fn with_peers(measure: &str, results: impl IntoIterator<Item = (&'static str, Result<f64>)>) -> Result<Figure> {
        let mut results = results.into_iter();
        let mut figure = Figure::new(measure, results.next().context("nothing ran")?.1?);
        for (name, result) in results {
            figure.peers.push((name.into(), result.inspect_err(|error| eprintln!("{name} failed: {error:#}")).ok()));
        }
        Ok(figure)
    }

    pub fn at_most(self, limit: f64) -> Figure {
        let met = self.own <= limit;
        self.target(format!("≤ {}", number(limit)), Some(met))
    }

    pub fn under(self, limit: f64) -> Figure {
        let met = self.own < limit;
        self.target(format!("< {}", number(limit)), Some(met))
    }

    pub fn at_least(self, limit: f64) -> Figure {
        let met = self.own >= limit;
        self.target(format!("≥ {}", number(limit)), Some(met))
    }

    pub fn above(self, limit: f64) -> Figure {
        let met = self.own > limit;
        self.target(format!("> {}", number(limit)), Some(met))
    }

    pub fn exactly(self, value: f64) -> Figure {
        let met = self.own == value;
        self.target(number(value), Some(met))
    }

    /// At least `factor` times the highest figure of this peer, or of all peers if it is `None`.
    pub fn at_least_times(self, factor: f64, peer: Option<Peer>) -> Figure {
        let ratio = self.values(peer).reduce(f64::max).map(|best| self.own / best);
        self.relative("≥", factor, peer, ratio, ratio.map(|ratio| ratio >= factor))
    }

    /// At most `factor` times the lowest figure of this peer, or of all peers if it is `None`.
    pub fn at_most_times(self, factor: f64, peer: Option<Peer>) -> Figure {
        let ratio = self.values(peer).reduce(f64::min).map(|best| self.own / best);
        self.relative("≤", factor, peer, ratio, ratio.map(|ratio| ratio <= factor))
    }

    pub fn peer(&self, name: &str) -> PeerResult {
        match self.peers.iter().find(|(peer, _)| peer == name) {
            None => PeerResult::NotRun,
            Some((_, None)) => PeerResult::Failed,
            Some((_, Some(value))) => PeerResult::Measured(*value),
        }
    }

    /// The figures of one peer, or of all. `Peer::Nginx` includes nginx with sendfile.
    pub fn values(&self, peer: Option<Peer>) -> impl Iterator<Item = f64> {
        let named = self.peers.iter().filter(move |(name, _)| name.starts_with(peer.map_or("", Peer::name)));
        named.filter_map(|(_, value)| *value)
    }

    fn relative(self, sign: &str, factor: f64, peer: Option<Peer>, ratio: Option<f64>, met: Option<bool>) -> Figure {
        let reached = ratio.map(|ratio| format!(" (is {ratio:.2}×)")).unwrap_or_default();
        self.target(format!("{sign} {factor}× {}{reached}", peer.map_or("best peer", Peer::name)), met)
    }

    fn target(mut self, text: String, met: Option<bool>) -> Figure {
        self.targets.push(Target { text, met });
        self
    }

    pub fn targets(&self) -> String {
        self.targets.iter().map(|target| target.text.as_str()).collect::<Vec<_>>().join(", ")
    }

    pub fn is_short(&self) -> bool {
        self.targets.iter().any(|target| target.met == Some(false))
    }

    pub fn verdict(&self) -> &'static str {
        match &self.targets[..] {
            [] => "",
            _ if self.is_short() => "short",
            targets if targets.iter().all(|target| target.met.is_some()) => "met",
            _ => "no peer",
        }
    }
}

pub fn peer_number(value: Option<f64>) -> String {
    value.map_or("failed".into(), number)
}

/// Formats a whole number with separators from 100 up, and at most three digits below that.
pub fn number(value: f64) -> String {
    if value.abs() < 100.0 {
        let text = format!("{value:.*}", if value.abs() < 10.0 { 2 } else { 1 });
        return text.trim_end_matches('0').trim_end_matches('.').into();
    }
    let digits = format!("{:.0}", value.abs());
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    format!("{}{}", if value < 0.0 { "-" } else { "" }, groups.join(","))
}
