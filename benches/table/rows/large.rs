//! How much of a large body the origin has to send to a fleet.

use std::ops::Range;

use anyhow::Result;
use futures_util::future::try_join_all;

use super::Figures;
use super::fleet::Fleets;
use crate::download::Download;
use crate::herd::Fleet;
use crate::machine::MIB;
use crate::origin::Origin;
use crate::peers::Peer;
use crate::proxy::{DEFAULT_MEBIBYTES, Setup};

const PEERS: &[Peer] = &[Peer::Nginx, Peer::NginxSlice, Peer::Varnish, Peer::Haproxy];

fn fleets(peers: &[Peer], size: usize, mebibytes: usize) -> Fleets {
    Fleets::of(peers, size, Origin::instant, |setup| Setup { mebibytes, large_bodies: true, ..setup })
}

/// Returns how many copies the origin sent for two waves of 24 clients.
async fn two_waves(fleet: &Fleet, kind: &str) -> Result<[f64; 1]> {
    const SIZE: usize = 20_000_000;
    let download = Download::of(format!("/{kind}/{SIZE}/export"));
    for _ in 0..2 {
        try_join_all(fleet.nodes.iter().cycle().take(24).map(|node| download.require(&node.address))).await?;
    }
    Ok([fleet.origin.take_file_bytes().await / SIZE as f64])
}

pub fn whole() -> Figures {
    let [copies] = fleets(PEERS, 4, DEFAULT_MEBIBYTES)
        .in_turn(["copies that the origin sends"], async |fleet| two_waves(fleet, "file").await)?;
    let [chunked] = fleets(&[], 4, DEFAULT_MEBIBYTES)
        .in_turn(["the same without a length, a validator or ranges"], async |fleet| {
            two_waves(fleet, "stream").await
        })?;
    Ok(vec![copies.at_most(1.1), chunked.at_most(1.1)])
}

pub fn range() -> Figures {
    const MIDDLE: usize = 75_000_000;
    let part = |bytes: Range<usize>| Download { range: Some(bytes), ..Download::of("/file/150000000/video") };
    let measures = ["MiB that the origin sends", "origin calls for the next KiB, on another node"];
    // The caches have room for the file, because some peers fetch all of it.
    let [sent, calls] = fleets(PEERS, 2, 512).in_turn(measures, async |fleet| {
        part(MIDDLE..MIDDLE + 1024).require(&fleet.nodes[0].address).await?;
        let sent = fleet.origin.take_file_bytes().await;
        fleet.origin.take_file_calls();
        part(MIDDLE + 1024..MIDDLE + 2048).require(&fleet.nodes[1].address).await?;
        fleet.origin.take_file_bytes().await;
        Ok([sent / MIB, fleet.origin.take_file_calls() as f64])
    })?;
    Ok(vec![sent.under(2.0), calls.exactly(0.0)])
}
