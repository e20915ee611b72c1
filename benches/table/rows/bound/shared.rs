//! Bodies on their way to Redis and from it. `scale` multiplies the number of clients.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use tokio::task::spawn_blocking;

use super::watched::{WatchedNode, failures, measure};
use crate::connection::{self, Address, Answer, BROWSER, Connection, HOST};
use crate::download::{Download, DownloadResult};
use crate::figure::Figure;
use crate::load::{Load, block_on};
use crate::machine::Cores;
use crate::origin::Origin;
use crate::proxy::Setup;
use crate::support::{Redis, Relay};

const WARM_PREFIX: &str = "/3600/1024/warm";
const WARM_ENTRIES: u64 = 10_000;

fn limited_redis() -> Redis {
    Redis::start_with(&["--maxmemory", "256mb", "--maxmemory-policy", "volatile-lru"])
}

fn on_both_cores(origin: &Origin) -> Setup {
    Setup { cores: Cores::Both, ..Setup::new(origin) }
}

pub fn misses(scale: usize) -> Result<Vec<Figure>> {
    const PAGES: usize = 5000;
    let (origin, redis, clients) = (Origin::instant(), limited_redis(), 500 * scale);
    measure([WatchedNode::start(&Setup::new(&origin).joining(&redis))], async |[node]| {
        let open = || Connection::open_narrow(&node.proxy.address);
        let client = async |(first, mut connection): (usize, Connection)| {
            let mut results = Vec::new();
            for page in (first..PAGES).step_by(clients) {
                let result = Download::of(format!("/file/{}/{page}", 300 << 10)).run(&mut connection).await?;
                if result.failure().is_some() {
                    connection = open().await?;
                }
                results.push(result);
            }
            anyhow::Ok(results)
        };
        let connections = try_join_all((0..clients).map(|_| open())).await?;
        let results = try_join_all(connections.into_iter().enumerate().map(client)).await?;
        let results: Vec<_> = results.into_iter().flatten().collect();
        let stored = results.iter().filter(|result| matches!(result, DownloadResult::Complete { stored: true }));
        let share = 100.0 * stored.count() as f64 / PAGES as f64;
        Ok(vec![Figure::new("answers that were stored, %", share), failures(&results)])
    })
}

pub fn cold_node(scale: usize) -> Result<Vec<Figure>> {
    const ENTRIES: usize = 64;
    Cores::Both.enter();
    let (origin, redis) = (Origin::instant(), Redis::start());
    let entry = |index: usize| Download::of(format!("/file/{}/{index}", (4 << 20) + index * (64 << 10)));
    let warm_node = on_both_cores(&origin).joining(&redis).herdgate();
    for index in 0..ENTRIES {
        block_on(entry(index).require(&warm_node.address))?;
        redis.await_entries(index + 1);
    }
    origin.take_file_calls();
    let link = Relay::throttled(redis.addr(), 1_000_000_000 / 8);
    let setup = on_both_cores(&origin).joining_url(&format!("redis://{}", link.addr()));
    measure([WatchedNode::start(&setup)], async |[node]| {
        let client =
            async |index| entry(index % ENTRIES).run(&mut Connection::open_narrow(&node.proxy.address).await?).await;
        let results = try_join_all((0..ENTRIES * scale).map(client)).await?;
        Ok(vec![Figure::new("origin calls", origin.take_file_calls() as f64).exactly(0.0), failures(&results)])
    })
}

pub fn download() -> Result<Vec<Figure>> {
    const SIZE: usize = 1 << 30;
    Cores::Both.enter();
    let (origin, redis) = (Origin::instant(), limited_redis());
    let setup = on_both_cores(&origin).joining(&redis);
    let (nodes, warm) = ([(); 2].map(|()| WatchedNode::start(&setup)), Load::cycle(WARM_PREFIX, WARM_ENTRIES).on(16));
    nodes.iter().try_for_each(WatchedNode::fill_memory)?;
    for node in &nodes {
        // A full memory admits an entry only if it is read more often than those that it would replace.
        warm.send(&node.proxy.address, 3 * WARM_ENTRIES)?;
    }
    let mut figures = measure(nodes, async |nodes| {
        let downloading = Arc::new(());
        let readers = nodes.each_ref().map(|node| {
            let (address, downloading) = (node.proxy.address.clone(), Arc::downgrade(&downloading));
            spawn_blocking(move || block_on(memory_hit_rate(&address, || downloading.upgrade().is_some())))
        });
        let body = Download::of(format!("/file/{SIZE}/image"));
        let client = async |node: &WatchedNode| body.run(&mut Connection::open(&node.proxy.address).await?).await;
        let results = try_join_all(nodes.iter().cycle().take(8).map(client)).await?;
        drop(downloading);
        let rates = try_join_all(readers).await?.into_iter().collect::<Result<Vec<_>>>()?;
        Ok(vec![
            Figure::new("copies that the origin sends", origin.take_file_bytes().await / SIZE as f64),
            failures(&results).exactly(0.0),
            Figure::new("hit rate of the warm set in memory, %", rates[0].min(rates[1])).above(99.0),
        ])
    })?;
    origin.take_calls();
    warm.send(&setup.herdgate().address, WARM_ENTRIES)?;
    let from_redis = 100.0 - 100.0 * origin.take_calls() as f64 / WARM_ENTRIES as f64;
    figures.push(Figure::new("and from Redis on a cold node afterwards, %", from_redis).above(99.0));
    Ok(figures)
}

/// Reads the warm set at a gentle pace while the download runs, and all of it once more afterwards.
/// Returns the percentage of those reads that were answered from memory.
async fn memory_hit_rate(address: &Address, downloading: impl Fn() -> bool) -> Result<f64> {
    let (mut connection, mut answer) = (Connection::open(address).await?, Answer::default());
    let (headers, mut reads, mut hits, mut reads_afterwards) = (format!("host: {HOST}\r\n{BROWSER}"), 0, 0, 0);
    while reads_afterwards < WARM_ENTRIES {
        let (target, mut request) = (format!("{WARM_PREFIX}/{}", reads % WARM_ENTRIES), String::new());
        connection::encode(&target, &headers, "", &mut request);
        connection.send(&request).await?;
        tokio::time::timeout(Duration::from_secs(30), connection.receive(&mut answer)).await??;
        ensure!(answer.status == 200 && answer.is_for(&target), "{target} was answered {}", answer.describe());
        reads += 1;
        hits += u64::from(answer.cache_status.contains("memory"));
        if !downloading() {
            reads_afterwards += 1;
        } else if reads.is_multiple_of(10) {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }
    Ok(100.0 * hits as f64 / reads as f64)
}
