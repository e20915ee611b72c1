//! One hot key on a Redis Cluster of three masters.

use std::time::Duration;

use anyhow::{Context, Result};

use super::Figures;
use super::fleet::require_correct;
use crate::figure::Figure;
use crate::herd::Fleet;
use crate::load::{Load, Until, block_on};
use crate::machine::Cores;
use crate::origin::Origin;
use crate::support::{Cluster, Redis};

/// The bytes that this master has sent. Nearly all of them are the hot key's body.
fn bytes_sent(master: &Redis) -> Result<f64> {
    let stats = master.run(&["INFO", "stats"]).text();
    let bytes = stats.lines().find_map(|line| line.strip_prefix("total_net_output_bytes:"));
    Ok(bytes.context("Redis does not say how much it sent")?.parse()?)
}

/// Returns the busiest master's share of the bytes in percent, and the number of origin calls.
fn read_hot_key(cluster: &Cluster, replicas: &str) -> Result<(f64, f64)> {
    // Exact lifetimes, so that they can be counted: the run ends halfway through the third.
    let rules = format!("defaults: {{replicas: {replicas}, jitter: 0%, refresh_ahead: false}}");
    let yaml = format!("{{memory: {{max_size: 0}}, {rules}, redis: {{namespace: replicas-{replicas}}}}}");
    let fleet = Fleet::on_redis(&cluster.url(), 3, Origin::instant(), &yaml);
    let sent = || cluster.servers.iter().map(bytes_sent).collect::<Result<Vec<_>>>();
    let (load, before) = (Load { rate: Some(1000.0), ..Load::of("/2/4096/celebrity").on(8) }, sent()?);
    let first = || load.run(&fleet.nodes[0].address, Until::Elapsed(Duration::from_secs(5)));
    load.during(&fleet.nodes[1].address, || load.during(&fleet.nodes[2].address, first))?;
    let shares: Vec<_> = sent()?.iter().zip(before).map(|(after, before)| after - before).collect();
    Ok((100.0 * shares.iter().copied().fold(0.0, f64::max) / shares.iter().sum::<f64>(), fleet.take_calls()))
}

pub fn hot_key() -> Figures {
    Cores::Both.enter();
    let cluster = Cluster::start(3, &[]);
    let ((with, calls), (without, _)) = (read_hot_key(&cluster, "auto")?, read_hot_key(&cluster, "0")?);
    Ok(vec![
        Figure::new("busiest master's share, %", with).at_most(40.0),
        Figure::new("the same without replicas, %", without),
        Figure::new("origin calls per lifetime", calls / 3.0).exactly(1.0),
    ])
}

pub fn cold() -> Figures {
    Cores::Both.enter();
    let cluster = Cluster::start(3, &[]);
    let fleet = Fleet::on_redis(&cluster.url(), 32, Origin::slow(300), "");
    require_correct(block_on(fleet.herd(640, |_| "/60/1024/celebrity".into())))?;
    Ok(vec![Figure::new("origin calls", fleet.take_calls()).exactly(1.0)])
}
