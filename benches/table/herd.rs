//! Several nodes of one program before an origin of their own, and clients that each open a connection.

use std::time::{Duration, Instant};

use futures_util::future::join_all;

use crate::machine::Cores;
use crate::origin::Origin;
use crate::peers::Peer;
use crate::proxy::{Proxy, Setup};
use crate::support::{Redis, eventually};
use crate::wire::{self, Answer, HOST, Wire};

pub struct Fleet {
    pub nodes: Vec<Proxy>,
    pub origin: Origin,
    _redis: Option<Redis>,
}

/// What one client saw. The status is 0 without an answer.
pub struct Seen {
    pub status: u16,
    /// A 200 with the right body.
    pub right: bool,
    pub stale: bool,
    pub millis: f64,
}

impl Fleet {
    /// Of a peer, or else of herdgate around a new Redis.
    pub fn start(peer: Option<Peer>, size: usize, origin: Origin, adjust: impl Fn(Setup) -> Setup) -> Fleet {
        let redis = peer.is_none().then(Redis::start);
        let setup = adjust(redis.iter().fold(setup(&origin), Setup::joining));
        Fleet { nodes: start_nodes(&setup, peer, size), origin, _redis: redis }
    }

    /// Of herdgate, around a Redis that is running.
    pub fn around(url: &str, size: usize, origin: Origin, yaml: &str) -> Fleet {
        Fleet { nodes: start_nodes(&setup(&origin).joining_url(url).with(yaml), None, size), origin, _redis: None }
    }

    /// Asks the nth node, counting round and round.
    pub async fn ask(&self, node: usize, target: String) -> Seen {
        ask(&self.nodes[node % self.nodes.len()], target).await
    }

    /// So many clients at once, spread over the nodes.
    pub async fn herd(&self, clients: usize, target: impl Fn(usize) -> String) -> Vec<Seen> {
        join_all((0..clients).map(|client| self.ask(client, target(client)))).await
    }

    pub fn take_calls(&self) -> f64 {
        self.origin.take_calls() as f64
    }
}

fn setup(origin: &Origin) -> Setup {
    Setup { cores: Cores::Both, mebibytes: 32, ..Setup::new(origin) }
}

/// Returns once herdgate's nodes all know each other.
fn start_nodes(setup: &Setup, peer: Option<Peer>, size: usize) -> Vec<Proxy> {
    let start = || peer.map_or_else(|| setup.herdgate(), |peer| setup.peer(peer));
    let nodes: Vec<_> = std::thread::scope(|scope| {
        let starting: Vec<_> = (0..size).map(|_| scope.spawn(start)).collect();
        starting.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    for proxy in nodes.iter().filter(|proxy| !proxy.is_peer()) {
        eventually("every node lists every other", || proxy.node().status()["nodes"].as_array().unwrap().len() == size);
    }
    nodes
}

async fn ask(proxy: &Proxy, target: String) -> Seen {
    let (start, mut request, mut answer) = (Instant::now(), String::new(), Answer::default());
    wire::encode(&target, &format!("host: {HOST}\r\nconnection: close\r\n"), "", &mut request);
    let exchange = async {
        let mut wire = Wire::open(&proxy.address).await?;
        wire.send(&request).await?;
        wire.receive(&mut answer).await
    };
    let whole = matches!(tokio::time::timeout(Duration::from_secs(20), exchange).await, Ok(Ok(())));
    let status = if whole { answer.status } else { 0 };
    let (right, stale) = (status == 200 && answer.is_for(&target), answer.cache_status.contains("ttl=-"));
    Seen { status, right, stale, millis: start.elapsed().as_secs_f64() * 1e3 }
}
