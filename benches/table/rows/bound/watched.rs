//! A node whose memory is sampled, and the figures that compare its peak with the bound.

use std::time::Duration;

use anyhow::Result;

use crate::download::DownloadResult;
use crate::figure::Figure;
use crate::footprint::{Footprint, Sampler};
use crate::load::{Load, block_on};
use crate::machine::MIB;
use crate::proxy::{DEFAULT_MEBIBYTES, Proxy, Setup};

/// A workload is stopped when a node takes this many bytes, to protect the machine.
const CEILING: f64 = 2048.0 * MIB;

pub struct WatchedNode {
    sampler: Sampler,
    pub proxy: Proxy,
}

impl WatchedNode {
    pub fn start(setup: &Setup) -> WatchedNode {
        let proxy = setup.herdgate();
        WatchedNode { sampler: Sampler::start(proxy.pid()), proxy }
    }

    /// Reads more ordinary entries than its memory can hold.
    pub fn fill_memory(&self) -> Result<()> {
        Load::ever_new("/3600/15000/filler").on(16).send(&self.proxy.address, 9500).map(drop)
    }
}

/// Runs the workload. Returns the figures of the node that came nearest to its bound, and then the workload's own.
pub fn measure<const N: usize>(
    nodes: [WatchedNode; N],
    workload: impl AsyncFnOnce(&[WatchedNode; N]) -> Result<Vec<Figure>>,
) -> Result<Vec<Figure>> {
    let ceiling_reached = async {
        while nodes.iter().all(|node| node.sampler.peak_so_far() < CEILING) {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    let own_figures = block_on(async {
        tokio::select! {
            figures = workload(&nodes) => figures,
            () = ceiling_reached => Ok(vec![Figure::new("stopped early, on passing this many MiB", CEILING / MIB)]),
        }
    })?;
    let excess = |footprint: &Footprint| footprint.peak - bound(footprint);
    let footprints = nodes.map(|node| node.sampler.finish());
    let worst = footprints.iter().max_by(|a, b| excess(a).total_cmp(&excess(b))).unwrap();
    let figures = vec![
        Figure::new("peak MiB", worst.peak / MIB).at_most(bound(worst) / MIB),
        Figure::new("connections", worst.connections as f64),
        Figure::new("most MiB in socket buffers", worst.socket_bytes / MIB),
    ];
    Ok([figures, own_figures].concat())
}

/// The most bytes that a node may take.
fn bound(footprint: &Footprint) -> f64 {
    (1.5 * DEFAULT_MEBIBYTES as f64 + 32.0) * MIB + 32.0 * 1024.0 * footprint.connections as f64
}

/// Counts the downloads that failed, and prints the reason for the first.
pub fn failures(results: &[DownloadResult]) -> Figure {
    let reasons: Vec<_> = results.iter().filter_map(DownloadResult::failure).collect();
    if let Some(first) = reasons.first() {
        eprintln!("  the first failure: {first}");
    }
    Figure::new("answers that were errors or were cut", reasons.len() as f64)
}
