//! How much memory a node takes, as the kernel counts it.

use std::fmt::Write;

use anyhow::{Result, ensure};

use super::Figures;
use super::hits::PLAIN;
use crate::connection::{self, Answer, Connection, HOST};
use crate::figure::Figure;
use crate::load::{Load, block_on};
use crate::machine::{Cores, MIB, anonymous, peak_resident, proportional, resident};
use crate::origin::{self, Origin};
use crate::proxy::{Proxy, Setup};
use crate::support::Redis;

/// An idle node must take less than this.
const IDLE_MIB: f64 = 20.0;

/// The node gets a worker on each core, because each worker has a heap of its own that must be counted.
fn setup(origin: &Origin, mebibytes: usize) -> Setup {
    Setup { cores: Cores::Both, mebibytes, ..Setup::new(origin) }
}

fn within_budget(proxy: &Proxy, mebibytes: usize) -> Figure {
    Figure::new("peak resident MiB", peak_resident(proxy.pid()) / MIB).at_most(1.25 * mebibytes as f64 + 20.0)
}

pub fn idle() -> Figures {
    let (origin, redis) = (Origin::instant(), Redis::start());
    let proxy = setup(&origin, 128).joining(&redis).herdgate();
    Load::of(PLAIN).on(1).send(&proxy.address, 2)?;
    Ok(vec![
        Figure::new("resident MiB", resident(proxy.pid()) / MIB).under(IDLE_MIB),
        Figure::new("with shared pages divided among their users (PSS)", proportional(proxy.pid()) / MIB)
            .under(IDLE_MIB),
        Figure::new("without the program's and libraries' pages", anonymous(proxy.pid()) / MIB),
    ])
}

pub fn entries() -> Figures {
    const ENTRIES: u64 = 1_000_000;
    let origin = Origin::instant();
    let proxy = setup(&origin, 4096).herdgate();
    let target = |n: u64, out: &mut String| write!(out, "/3600/100/{n:07}").unwrap();
    let before = resident(proxy.pid());
    Load::new(target).expecting("stored").send(&proxy.address, ENTRIES)?;
    let each = (resident(proxy.pid()) - before) / ENTRIES as f64;
    Load::new(move |n, out| target(n * 1000, out)).expecting("memory").send(&proxy.address, ENTRIES / 1000)?;

    let (mut path, mut head) = (String::new(), Vec::new());
    target(0, &mut path);
    origin::head(&path, &mut head)?;
    let payload = HOST.len() + path.len() + head.len() + 100;
    Ok(vec![Figure::new("bytes each beyond URL, head and body", each - payload as f64).under(500.0)])
}

pub fn connections() -> Figures {
    const CONNECTIONS: usize = 10_000;
    let origin = Origin::instant();
    let (proxy, load) = (setup(&origin, 128).herdgate(), Load::of(PLAIN).on(1));
    load.send(&proxy.address, 1)?;
    let (before, mut request, mut answer) = (resident(proxy.pid()), String::new(), Answer::default());
    connection::encode(PLAIN, &load.headers, "", &mut request);
    let grown: Result<f64> = block_on(async {
        let mut open = Vec::new();
        for _ in 0..CONNECTIONS {
            let mut connection = Connection::open(&proxy.address).await?;
            connection.send(&request).await?;
            connection.receive(&mut answer).await?;
            ensure!(answer.is_for(PLAIN), "the answer was {}", answer.describe());
            open.push(connection);
        }
        ensure!(proxy.node().metric("connections") >= CONNECTIONS as f64, "some connections were closed");
        Ok(resident(proxy.pid()) - before)
    });
    Ok(vec![Figure::new("KiB each", grown? / 1024.0 / CONNECTIONS as f64).under(20.0)])
}

pub fn churn() -> Figures {
    const BUDGET: usize = 128;
    // From 256 B to 1 MiB in powers of two, stretched by up to half.
    let size = |key: u64| (256 << (key % 13)) * (64 + key % 32) / 64;
    let keys = 10.0 * BUDGET as f64 * MIB / ((0..13 * 32).map(size).sum::<u64>() / (13 * 32)) as f64;
    let origin = Origin::instant();
    let proxy = setup(&origin, BUDGET).herdgate();
    // A full cache admits a key only if it is asked for more than those that it would replace. So each is read
    // in four passes over a window of 64 keys.
    let key = |n: u64| n / 256 * 64 + n % 64;
    let load = Load::new(move |n, out| write!(out, "/3600/{}/{}", size(key(n)), key(n)).unwrap());
    load.on(16).send(&proxy.address, 4 * keys as u64)?;
    let evictions = proxy.node().metric("memory_evictions_total");
    ensure!(evictions > 0.0, "nothing was evicted");
    Ok(vec![within_budget(&proxy, BUDGET)])
}

pub fn missing_ids() -> Figures {
    const BUDGET: usize = 32;
    const WARM: u64 = 10_000;
    let origin = Origin::instant();
    let proxy = setup(&origin, BUDGET).with("defaults: {null_ttl: 1h}").herdgate();
    let warm = Load::cycle("/3600/1024/warm", WARM);
    warm.send(&proxy.address, WARM)?;
    // The working set is not read meanwhile, so it must survive without the help of recent use.
    Load { status: 404, ..Load::ever_new("/missing/1024/id") }.send(&proxy.address, 200_000)?;
    origin.take_calls();
    warm.send(&proxy.address, WARM)?;
    let hit_rate = 100.0 - 100.0 * origin.take_calls() as f64 / WARM as f64;
    Ok(vec![Figure::new("hit rate of the working set, %", hit_rate).above(99.0), within_budget(&proxy, BUDGET)])
}
