//! What a hit costs.

use std::fmt::Write;
use std::sync::Arc;

use anyhow::{Result, ensure};
use rand::distr::weighted::WeightedIndex;
use rand::prelude::*;

use super::Figures;
use super::purges::Purges;
use crate::figure::Figure;
use crate::load::{Load, Transport};
use crate::machine::Cores;
use crate::origin::Origin;
use crate::peers::Peer;
use crate::proxy::{Proxy, Setup, medians, pair};
use crate::support::{Redis, outlive};

pub const PLAIN: &str = "/3600/1024/product";
const MEASURE: &str = "hits per CPU second";

/// A fixed sequence of keys below `keys`, whose popularity follows Zipf's law with an exponent of 0.9.
pub fn zipf(keys: usize, length: usize) -> Vec<usize> {
    let weights = WeightedIndex::new((1..=keys).map(|rank| (rank as f64).powf(-0.9))).unwrap();
    weights.sample_iter(StdRng::seed_from_u64(1)).take(length).collect()
}

fn one_entry(load: Load, adjust: impl FnOnce(&mut Setup)) -> Result<Figure> {
    let origin = Origin::instant();
    let mut setup = Setup::new(&origin);
    adjust(&mut setup);
    let contenders = setup.contenders(Peer::ALL);
    contenders.send(&load.on(1), 3)?;
    contenders.compare(MEASURE, |proxy| proxy.hits_per_cpu_second(&load.expecting("hit"), &origin))
}

pub fn small(size: usize) -> Figures {
    let figure = one_entry(Load::of(&format!("/3600/{size}/product")), |_| ())?;
    Ok(vec![figure.at_least_times(1.15, None).at_least_times(2.3, Some(Peer::Varnish))])
}

pub fn large(size: usize) -> Figures {
    let load = Load::of(&format!("/3600/{size}/product")).on(if size < 1 << 20 { 64 } else { 16 });
    Ok(vec![one_entry(load, |setup| setup.large_bodies = true)?.at_least_times(1.0, None)])
}

pub fn http2() -> Figures {
    let load = Load { transport: Transport::Http2, connections: 8, depth: 8, ..Load::of(PLAIN) };
    Ok(vec![one_entry(load, |setup| setup.http2 = true)?.at_least_times(1.0, None)])
}

pub fn unix() -> Figures {
    Ok(vec![one_entry(Load::of(PLAIN), |setup| setup.unix = true)?.at_least_times(1.0, None)])
}

pub fn reconnect() -> Figures {
    let load = Load { transport: Transport::Reconnect, ..Load::of(PLAIN) };
    Ok(vec![one_entry(load, |_| ())?.at_least_times(1.0, None)])
}

pub fn many() -> Figures {
    const KEYS: usize = 100_000;
    const ROUTES: usize = 200;
    // From 1 KiB up, herdgate would send these compressed, and so send less than its peers.
    let target = |key: usize, out: &mut String| write!(out, "/varied/1000/r{}/{key}", key % ROUTES).unwrap();
    let route = |n| format!("\n- {{name: r{n}, path: '/varied/1000/r{n}/{{id}}', tags: ['item:{{id}}', r{n}]}}");
    let routes = format!("routes:{}", (0..ROUTES).map(route).collect::<String>());
    let (origin, redis) = (Origin::instant(), Redis::start());
    let contenders =
        Setup { mebibytes: 512, ..Setup::new(&origin) }.joining(&redis).with(&routes).contenders(Peer::ALL);
    contenders.send(&Load::new(move |n, out| target(n as usize % KEYS, out)), KEYS as u64)?;

    let keys = zipf(KEYS, 1 << 20);
    let load = Load::new(move |n, out| target(keys[n as usize % keys.len()], out)).expecting("memory");
    let Purges { load: purges, admin } = Purges::unrelated(&contenders.0[0]);
    let purges = Load { rate: Some(100.0), ..purges };
    let figure = contenders.compare(MEASURE, |proxy| {
        let round = || proxy.hits_per_cpu_second(&load, &origin);
        if proxy.is_peer() {
            return round();
        }
        // The first purge starts a sweep at once, which would take more than its usual share of a short turn.
        Ok(purges.during(&admin, || (0..4).map(|_| Ok(round()? / 4.0)).sum())?.0)
    })?;
    Ok(vec![figure.at_least_times(1.1, None)])
}

pub fn tail() -> Figures {
    let origin = Origin::instant();
    let contenders = Setup { mebibytes: 32, ..Setup::new(&origin) }.contenders(Peer::ALL);
    let (hits, fills) = (Load::cycle("/3600/1024/hot", 100), Load::ever_new("/3600/16384/new").on(8));
    // Sends 1.5 times what the cache holds. The hot keys are read in between, so that they are not evicted.
    for _ in 0..6 {
        contenders.send(&hits, 1000)?;
        contenders.send(&fills, 500)?;
    }
    let rate_setters = if contenders.0.len() > 1 { &contenders.0[1..] } else { &contenders.0[..] };
    let peaks = medians(rate_setters, |proxy| Ok(proxy.round(&hits)?.rate()));
    let rate = peaks.into_iter().collect::<Result<Vec<_>>>()?.into_iter().fold(0.0, f64::max) / 2.0;
    let (hits, fills) = (Load { rate: Some(rate), ..hits.on(256) }, Load { rate: Some(500.0), ..fills });
    let figure = contenders.compare("p99, µs", |proxy| {
        origin.take_calls();
        let (read, filled) = fills.during(&proxy.address, || proxy.round(&hits))?;
        let missed = origin.take_calls() as f64 - filled.count();
        ensure!(missed < read.count() / 200.0, "{missed} requests were not hits");
        Ok(read.micros(0.99))
    })?;
    Ok(vec![figure.at_most_times(1.0, None), Figure::new("hits sent per second", rate)])
}

/// Compares another kind of hit with a plain one of the same size, on the same node.
pub fn compare_with_plain(proxy: &Proxy, origin: &Origin, plain: &str, other: Load) -> Figures {
    Load::of(plain).send(&proxy.address, 1)?;
    let loads = [Load::of(plain).expecting("hit"), other];
    let (plain, other) = pair(loads, |load| proxy.hits_per_cpu_second(load, origin))?;
    Ok(vec![Figure::new("hits per CPU second, % of a plain hit's", 100.0 * other / plain).at_least(90.0)])
}

pub fn not_modified() -> Figures {
    let origin = Origin::instant();
    let mut load = Load { status: 304, ..Load::of(PLAIN).expecting("hit") };
    load.headers += "if-none-match: \"v1\"\r\n";
    compare_with_plain(&Setup::new(&origin).herdgate(), &origin, PLAIN, load)
}

pub fn null() -> Figures {
    let origin = Origin::instant();
    let proxy = Setup::new(&origin).with("defaults: {null_ttl: 1h}").herdgate();
    let load = Load { status: 404, ..Load::of("/missing/1024/product") };
    load.send(&proxy.address, 1)?;
    compare_with_plain(&proxy, &origin, PLAIN, load.expecting("hit"))
}

pub fn stale() -> Figures {
    let origin = Origin::instant();
    let (proxy, load) = (Setup::new(&origin).herdgate(), Load::of("/stale/1024/product"));
    load.send(&proxy.address, 1)?;
    outlive(1);
    compare_with_plain(&proxy, &origin, PLAIN, load.expecting("hit; ttl=-"))
}

pub fn redis() -> Figures {
    let (origin, redis) = (Origin::instant(), Redis::start());
    let proxy = Setup { mebibytes: 0, ..Setup::new(&origin) }.joining(&redis).herdgate();
    Load::of(PLAIN).send(&proxy.address, 1)?;
    redis.await_entries(1);
    let load = Load::of(PLAIN).on(1).expecting("detail=redis");
    let trips = || proxy.node().metric("redis_duration_seconds_count");
    let before = trips();
    let trips_per_hit = load.send(&proxy.address, 2000).map(|sent| (trips() - before) / sent.count())?;
    let median = medians(&[&proxy], |proxy| Ok(proxy.round(&load)?.micros(0.5))).remove(0)?;
    // Rounded, because the node's heartbeats are counted too.
    let trips_per_hit = (trips_per_hit * 10.0).round() / 10.0;
    Ok(vec![Figure::new("round trips", trips_per_hit).exactly(1.0), Figure::new("p50, µs", median).under(250.0)])
}

pub fn second_core() -> Figures {
    let origin = Origin::instant();
    let nodes = [Cores::Proxy, Cores::Both].map(|cores| Arc::new(Setup { cores, ..Setup::new(&origin) }.herdgate()));
    nodes.iter().try_for_each(|node| Load::of(PLAIN).send(&node.address, 1).map(drop))?;
    // Pipelining makes the client cheap, which leaves part of its core to the second worker.
    let load = Load { depth: 32, ..Load::of(PLAIN).expecting("hit") };
    let (one, two) = pair(nodes.clone(), |node| Ok(node.round(&load)?.rate()))?;
    let (alone, shared) = pair(nodes, |node| node.hits_per_cpu_second(&load, &origin))?;
    Ok(vec![
        Figure::new("hits per second, % of one core's", 100.0 * two / one).above(100.0),
        Figure::new("hits per CPU second, % of one core's", 100.0 * shared / alone),
    ])
}
