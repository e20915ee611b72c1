//! How many requests a fleet sends to its origin. Each program's nodes run side by side, on both cores.

use std::cell::RefCell;
use std::collections::HashSet;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::future::join_all;
use tokio::time::sleep;

use super::Figures;
use super::hits::zipf;
use crate::figure::Figure;
use crate::herd::{ClientResult, Fleet};
use crate::load::{block_on, quantile};
use crate::machine::Cores;
use crate::origin::Origin;
use crate::peers::Peer;
use crate::proxy::{Setup, present};

const CALLS: &str = "origin calls";

/// herdgate's fleet, then each peer's.
pub struct Fleets(Vec<Fleet>);

impl Fleets {
    fn start(size: usize, origin: impl Fn() -> Origin) -> Fleets {
        Fleets::of(Peer::PROGRAMS, size, origin, |setup| setup)
    }

    pub fn of(peers: &[Peer], size: usize, origin: impl Fn() -> Origin, adjust: impl Fn(Setup) -> Setup) -> Fleets {
        Cores::Both.enter();
        let programs = [None].into_iter().chain(present(peers).map(Some));
        Fleets(programs.map(|peer| Fleet::start(peer, size, origin(), &adjust)).collect())
    }

    pub fn in_turn<const N: usize>(
        &self,
        measures: [&str; N],
        workload: impl AsyncFn(&Fleet) -> Result<[f64; N]>,
    ) -> Result<[Figure; N]> {
        self.figures(measures, self.0.iter().map(|fleet| block_on(workload(fleet))).collect())
    }

    /// Runs the workload on all fleets at once, which suits one that mostly waits.
    fn at_once<const N: usize>(
        &self,
        measures: [&str; N],
        workload: impl AsyncFn(&Fleet) -> Result<[f64; N]>,
    ) -> Result<[Figure; N]> {
        self.figures(measures, block_on(join_all(self.0.iter().map(|fleet| workload(fleet)))))
    }

    fn figures<const N: usize>(&self, measures: [&str; N], results: Vec<Result<[f64; N]>>) -> Result<[Figure; N]> {
        let figure = |index: usize| {
            let pick = |result: &Result<[f64; N]>| match result {
                Ok(values) => Ok(values[index]),
                Err(error) => Err(anyhow::anyhow!("{error:#}")),
            };
            Figure::with_peers(
                measures[index],
                self.0.iter().map(|fleet| fleet.nodes[0].name).zip(results.iter().map(pick)),
            )
        };
        let figures = (0..N).map(figure).collect::<Result<Vec<_>>>()?;
        Ok(std::array::from_fn(|index| figures[index].clone()))
    }
}

fn count(results: &[ClientResult], such: impl Fn(&ClientResult) -> bool) -> f64 {
    results.iter().filter(|result| such(result)).count() as f64
}

pub fn require_correct(results: Vec<ClientResult>) -> Result<Vec<ClientResult>> {
    let wrong: Vec<_> = results.iter().filter(|result| !result.correct).map(|result| result.status).collect();
    ensure!(wrong.is_empty(), "{} wrong answers, the first with status {}", wrong.len(), wrong[0]);
    Ok(results)
}

fn p99(results: &[ClientResult]) -> f64 {
    quantile(results.iter().map(|result| result.millis).collect(), 0.99)
}

pub fn cold() -> Figures {
    let [calls, p99] = Fleets::start(8, || Origin::slow(300)).in_turn([CALLS, "p99, ms"], async |fleet| {
        let (mut most_calls, mut tails) = (0.0, Vec::new());
        for key in 0..3 {
            tails.push(p99(&require_correct(fleet.herd(400, |_| format!("/60/1024/{key}")).await)?));
            most_calls = fleet.take_calls().max(most_calls);
        }
        Ok([most_calls, quantile(tails, 0.5)])
    })?;
    Ok(vec![calls.exactly(1.0), p99.at_most_times(1.1, Some(Peer::Varnish))])
}

pub fn slow_cold() -> Figures {
    let [calls] = Fleets::start(4, || Origin::slow(7000)).at_once([CALLS], async |fleet| {
        require_correct(fleet.herd(200, |_| "/60/1024/report".into()).await)?;
        Ok([fleet.take_calls()])
    })?;
    Ok(vec![calls.exactly(1.0)])
}

pub fn missing() -> Figures {
    let fleets = Fleets::of(Peer::PROGRAMS, 8, || Origin::slow(10), |setup| setup.with("defaults: {null_ttl: 1m}"));
    let [calls] = fleets.in_turn([CALLS], async |fleet| {
        for node in 0..5 * 8 {
            let results = join_all((0..50).map(|id| fleet.ask(node, format!("/missing/1024/{id}")))).await;
            ensure!(results.iter().all(|result| result.status == 404), "a missing id was not a 404");
        }
        Ok([fleet.take_calls()])
    })?;
    Ok(vec![calls.exactly(50.0)])
}

pub fn uncacheable() -> Figures {
    // nginx's lock lets these clients through one by one, so its run would only wait.
    let fleets = Fleets::of(&[Peer::Varnish, Peer::Haproxy], 1, || Origin::slow(300), |setup| setup);
    let [first, second] = fleets.in_turn(["first wave's p99, ms", "second wave's p99, ms"], async |fleet| {
        let wave =
            async || require_correct(fleet.herd(30, |_| "/private/1024/me".into()).await).map(|results| p99(&results));
        let waves = [wave().await?, wave().await?];
        ensure!(fleet.take_calls() == 60.0, "a private answer was shared");
        Ok(waves)
    })?;
    Ok(vec![first.under(700.0), second.under(350.0)])
}

pub fn rollout() -> Figures {
    let [calls] = Fleets::start(2, || Origin::slow(50)).at_once([CALLS], async |fleet| {
        let mut calls = 0.0;
        for node in 0..2 {
            for batch in 0..25 {
                require_correct(
                    join_all((0..20).map(|key| fleet.ask(node, format!("/600/1024/{batch}-{key}")))).await,
                )?;
            }
            calls = fleet.take_calls();
        }
        Ok([calls])
    })?;
    Ok(vec![calls.exactly(0.0)])
}

pub fn popular() -> Figures {
    let keys = zipf(2000, 12_000);
    let [calls, time] = Fleets::start(8, || Origin::slow(50)).in_turn([CALLS, "time, ms"], async |fleet| {
        let (reads, start) = (RefCell::new(keys.iter().enumerate()), Instant::now());
        let next = || reads.borrow_mut().next();
        let client = async |_| {
            let mut results = Vec::new();
            while let Some((node, key)) = next() {
                results.push(fleet.ask(node, format!("/600/1024/{key}")).await);
            }
            results
        };
        require_correct(join_all((0..32).map(client)).await.into_iter().flatten().collect())?;
        Ok([fleet.take_calls(), start.elapsed().as_secs_f64() * 1e3])
    })?;
    Ok(vec![calls.exactly(keys.iter().collect::<HashSet<_>>().len() as f64), time.at_most_times(0.5, None)])
}

pub fn steady() -> Figures {
    let measures = [CALLS, "reads that waited over 100 ms", "stale answers"];
    let [calls, waited, mut stale] = Fleets::start(8, || Origin::slow(200)).at_once(measures, async |fleet| {
        let target = |reader: usize| format!("/3/1024/{}", reader / 8);
        require_correct(fleet.herd(160, target).await)?;
        fleet.take_calls();
        let end = Instant::now() + Duration::from_secs(12);
        let reader = async |reader: usize| {
            let mut results = Vec::new();
            sleep(Duration::from_millis(200) * reader as u32 / 160).await;
            while Instant::now() < end {
                results.push(fleet.ask(reader, target(reader)).await);
                sleep(Duration::from_millis(200)).await;
            }
            results
        };
        let results = require_correct(join_all((0..160).map(reader)).await.into_iter().flatten().collect())?;
        Ok([
            fleet.take_calls(),
            count(&results, |result| result.millis > 100.0),
            count(&results, |result| result.stale),
        ])
    })?;
    // The peers do not say when an answer is stale.
    stale.peers.clear();
    Ok(vec![calls.at_most(120.0), waited.exactly(0.0), stale.exactly(0.0)])
}

pub fn avalanche() -> Figures {
    let limit = |setup| Setup { origin_share: Some(128 / 4), ..setup }.with("limits: {fleet_fills: 128}");
    let fleets = Fleets::of(Peer::PROGRAMS, 4, || Origin::limited(100, 128), limit);
    let [answered, peak] = fleets.in_turn(["answered", "most at the origin at once"], async |fleet| {
        let results = fleet.herd(1000, |key| format!("/60/1024/{key}")).await;
        Ok([count(&results, |result| result.correct), fleet.origin.peak() as f64])
    })?;
    Ok(vec![answered.exactly(1000.0), peak.at_most(128.0)])
}

pub fn outage() -> Figures {
    let [calls, answered] = Fleets::start(2, Origin::instant).at_once([CALLS, "answered"], async |fleet| {
        let sweep = async || fleet.herd(100, |client| format!("/1/1024/{}", client / 2)).await;
        require_correct(sweep().await)?;
        fleet.origin.fail();
        fleet.take_calls();
        let mut answered = 0.0;
        for _ in 0..30 {
            sleep(Duration::from_millis(500)).await;
            answered += count(&sweep().await, |result| result.correct);
        }
        Ok([fleet.take_calls(), answered])
    })?;
    Ok(vec![calls.at_most(250.0), answered.exactly(3000.0)])
}
