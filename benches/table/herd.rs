//! Several nodes of one program in front of their own origin, and clients that each open a connection.

use std::time::{Duration, Instant};

use futures_util::future::join_all;

use crate::connection::{self, Answer, Connection, HOST};
use crate::machine::Cores;
use crate::origin::Origin;
use crate::peers::Peer;
use crate::proxy::{Proxy, Setup};
use crate::support::{Redis, eventually};

pub struct Fleet {
    pub nodes: Vec<Proxy>,
    pub origin: Origin,
    _redis: Option<Redis>,
}

/// What one client saw. The status is 0 without an answer.
pub struct ClientResult {
    pub status: u16,
    /// A 200 with the right body.
    pub correct: bool,
    pub stale: bool,
    pub millis: f64,
}

impl Fleet {
    /// Starts nodes of this peer. With `None`, starts herdgate's nodes and a Redis for them.
    pub fn start(peer: Option<Peer>, size: usize, origin: Origin, adjust: impl Fn(Setup) -> Setup) -> Fleet {
        let redis = peer.is_none().then(Redis::start);
        let setup = adjust(redis.iter().fold(setup(&origin), Setup::joining));
        Fleet { nodes: start_nodes(&setup, peer, size), origin, _redis: redis }
    }

    /// Starts herdgate's nodes on a Redis that is already running.
    pub fn on_redis(url: &str, size: usize, origin: Origin, yaml: &str) -> Fleet {
        Fleet { nodes: start_nodes(&setup(&origin).joining_url(url).with(yaml), None, size), origin, _redis: None }
    }

    /// Sends one request to the node whose index is `node` modulo the size of the fleet.
    pub async fn ask(&self, node: usize, target: String) -> ClientResult {
        ask(&self.nodes[node % self.nodes.len()], target).await
    }

    /// Sends a request from each of `clients` at once, spread over the nodes.
    pub async fn herd(&self, clients: usize, target: impl Fn(usize) -> String) -> Vec<ClientResult> {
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

async fn ask(proxy: &Proxy, target: String) -> ClientResult {
    let (start, mut request, mut answer) = (Instant::now(), String::new(), Answer::default());
    connection::encode(&target, &format!("host: {HOST}\r\nconnection: close\r\n"), "", &mut request);
    let exchange = async {
        let mut connection = Connection::open(&proxy.address).await?;
        connection.send(&request).await?;
        connection.receive(&mut answer).await
    };
    let whole = matches!(tokio::time::timeout(Duration::from_secs(20), exchange).await, Ok(Ok(())));
    let status = if whole { answer.status } else { 0 };
    let (correct, stale) = (status == 200 && answer.is_for(&target), answer.cache_status.contains("ttl=-"));
    ClientResult { status, correct, stale, millis: start.elapsed().as_secs_f64() * 1e3 }
}
