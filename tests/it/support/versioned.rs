//! Readers, writers and purgers against an origin whose items have versions.
//!
//! ```text
//! let shop = Versioned::start(7);
//! let mut fleet = Fleet::start(3, &shop.origin, Versioned::CONFIG);
//! let load = shop.load(&fleet.nodes);
//! load.await_purges(30);
//! fleet.redis.restart();     // any fault; `load.remove(&node)` before killing a node
//! load.await_purges(30);
//! load.finish();
//! ```
//!
//! The load fails the test if a client gets an error, or an older version than it was promised:
//! on any node after a purge's 200, and on the node itself after a write, a 202 or a 503.

use std::net::SocketAddr;
use std::panic::resume_unwind;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value as Json, json};

use super::{Call, Connection, HOST, Node, Origin, Reply, Request, eventually};

/// Items lie in a grid: a row shares a path prefix and a tag, and a column shares a tag.
const COLUMNS: usize = 4;
const ITEMS: usize = 16;
const READERS_PER_NODE: usize = 2;

type Versions = [AtomicUsize; ITEMS];

pub struct Versioned {
    pub origin: Origin,
    versions: Arc<Versions>,
    seed: u64,
}

impl Versioned {
    pub const CONFIG: &str = "routes: [{name: item, path: '/rows/{row}/{id}', tags: ['item:{id}']}]";

    /// The seed fixes each client's choices and the origin's delays, though not how they interleave.
    pub fn start(seed: u64) -> Self {
        let versions = Arc::<Versions>::default();
        let (state, rng) = (versions.clone(), Mutex::new(StdRng::seed_from_u64(seed)));
        let origin = Origin::start(move |call| {
            let delay = Duration::from_millis(rng.lock().unwrap().random_range(0..15));
            answer(call, &state).delay(delay)
        });
        Self { origin, versions, seed }
    }

    /// Starts clients on these nodes, which must run with [`Versioned::CONFIG`] and no admin token.
    pub fn load<'a>(&self, nodes: impl IntoIterator<Item = &'a Node>) -> Load {
        let shared = Arc::new(Shared { versions: self.versions.clone(), ..Shared::default() });
        let load = Load { shared, clients: Mutex::default(), seeds: StdRng::seed_from_u64(self.seed).into() };
        nodes.into_iter().for_each(|node| load.add(node));
        load
    }
}

fn path(item: usize) -> String {
    format!("/rows/{}/{item}", item / COLUMNS)
}

/// The version is read before the delay, so that purges overtake answers.
fn answer(call: &Call, versions: &Versions) -> Reply {
    let item: usize = call.target.rsplit('/').next().unwrap().parse().unwrap();
    if call.method == "PUT" {
        return Reply::ok().body((versions[item].fetch_add(1, SeqCst) + 1).to_string());
    }
    let version = versions[item].load(SeqCst);
    let etag = format!("\"{version}\"");
    let status = match call.header("if-none-match") {
        _ if item.is_multiple_of(5) && version % 2 == 1 => 404,
        Some(held) if held == etag => 304,
        _ => 200,
    };
    // A third of the items is always being refreshed in the background.
    let lifetime = if item.is_multiple_of(3) { "max-age=0, stale-while-revalidate=600" } else { "max-age=600" };
    let tags = format!("row:{} column:{}", item / COLUMNS, item % COLUMNS);
    let reply = Reply::status(status).cache(lifetime).header("ETag", etag).header("Surrogate-Key", tags);
    reply.body(format!("{item} {version}"))
}

#[derive(Default)]
struct Shared {
    versions: Arc<Versions>,
    /// The oldest version of each item that any node may serve.
    promised: Versions,
    reads: AtomicUsize,
    hits: AtomicUsize,
    confirmed: AtomicUsize,
    unconfirmed: AtomicUsize,
}

/// What the load did. `unconfirmed` counts the purges that answered 202 or 503.
#[derive(Debug)]
pub struct Totals {
    pub reads: usize,
    pub hits: usize,
    pub confirmed: usize,
    pub unconfirmed: usize,
}

/// It borrows nothing, so the test can change its fleet meanwhile. It stops when it is dropped.
pub struct Load {
    shared: Arc<Shared>,
    clients: Mutex<Vec<(Arc<NodeView>, JoinHandle<()>)>>,
    seeds: Mutex<StdRng>,
}

impl Load {
    pub fn add(&self, node: &Node) {
        let view = Arc::new(NodeView {
            shared: self.shared.clone(),
            proxy: node.addr(),
            admin: node.admin_addr(),
            promised: Versions::default(),
            stopped: false.into(),
        });
        for client in 0..=READERS_PER_NODE {
            let (own, rng) = (view.clone(), StdRng::seed_from_u64(self.seeds.lock().unwrap().random()));
            let run = move || if client == 0 { own.change(rng) } else { own.read(rng) };
            self.clients.lock().unwrap().push((view.clone(), thread::spawn(run)));
        }
    }

    /// Lets this node's clients finish, so that the test can stop it.
    pub fn remove(&self, node: &Node) {
        self.end(|view, _| view.proxy == node.addr());
    }

    /// Waits until this many more purges have answered 200.
    #[track_caller]
    pub fn await_purges(&self, count: usize) {
        self.await_more("purges answer 200", &self.shared.confirmed, count);
    }

    /// Waits for this many more reads, for a fault during which no purge can answer 200.
    #[track_caller]
    pub fn await_reads(&self, count: usize) {
        self.await_more("reads are answered", &self.shared.reads, count);
    }

    /// Stops the load, and fails the test if it saw a fault or never saw a hit.
    #[track_caller]
    pub fn finish(self) -> Totals {
        self.end(|_, _| true);
        let Shared { reads, hits, confirmed, unconfirmed, .. } = &*self.shared;
        let [reads, hits, confirmed, unconfirmed] = [reads, hits, confirmed, unconfirmed].map(|n| n.load(SeqCst));
        let totals = Totals { reads, hits, confirmed, unconfirmed };
        assert!(hits > 0 && confirmed > 0, "the load checked nothing: {totals:?}");
        totals
    }

    #[track_caller]
    fn await_more(&self, what: &str, counter: &AtomicUsize, count: usize) {
        let start = counter.load(SeqCst);
        // Patience is for each step, so that a busy machine only makes the test longer.
        for goal in start + 1..=start + count {
            eventually(&format!("more {what}"), || {
                self.end(|_, thread| thread.is_finished());
                counter.load(SeqCst) >= goal
            });
        }
    }

    /// Stops the chosen clients, and passes on the failure of any.
    fn end(&self, chosen: impl Fn(&NodeView, &JoinHandle<()>) -> bool) {
        let ended: Vec<_> = self.clients.lock().unwrap().extract_if(.., |(view, run)| chosen(view, run)).collect();
        ended.iter().for_each(|(view, _)| view.stopped.store(true, SeqCst));
        let failure = ended.into_iter().filter_map(|(_, thread)| thread.join().err()).reduce(|first, _| first);
        if let Some(failure) = failure.filter(|_| !thread::panicking()) {
            resume_unwind(failure);
        }
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.end(|_, _| true);
    }
}

/// The clients' view of one node.
struct NodeView {
    shared: Arc<Shared>,
    proxy: SocketAddr,
    admin: SocketAddr,
    /// What this node has promised beyond the fleet.
    promised: Versions,
    stopped: AtomicBool,
}

impl NodeView {
    /// Paces a client, so that the load leaves the cores to other tests.
    fn goes_on(&self, rng: &mut StdRng, longest_ms: u64) -> bool {
        thread::sleep(Duration::from_micros(rng.random_range(0..longest_ms * 1000)));
        !self.stopped.load(SeqCst)
    }

    fn read(&self, mut rng: StdRng) {
        let mut connection = Connection::open(self.proxy);
        while self.goes_on(&mut rng, 4) {
            self.check(&mut connection, rng.random_range(0..ITEMS));
        }
    }

    fn check(&self, connection: &mut Connection, item: usize) {
        let (fleet, own) = (self.shared.promised[item].load(SeqCst), self.promised[item].load(SeqCst));
        let response = connection.get(&path(item));
        assert!(matches!(response.status, 200 | 404), "a reader of {} got {response:?}", self.proxy);
        let version = response.text().strip_prefix(&format!("{item} ")).and_then(|text| text.parse::<usize>().ok());
        assert!(
            version.is_some_and(|version| version >= fleet.max(own)),
            "item {item} was promised at version {fleet} by the fleet and {own} by {}, which served {response:?}",
            self.proxy
        );
        self.shared.reads.fetch_add(1, SeqCst);
        self.shared.hits.fetch_add(response.is_hit().into(), SeqCst);
    }

    fn change(&self, mut rng: StdRng) {
        let (mut proxy, mut admin) = (Connection::open(self.proxy), Connection::open(self.admin));
        while self.goes_on(&mut rng, 60) {
            let item = rng.random_range(0..ITEMS);
            if rng.random_ratio(1, 4) {
                let response = proxy.send(&Request::new(self.proxy, "PUT", &path(item)).body(""));
                assert_eq!(response.status, 200, "a writer got {response:?}");
                self.promised[item].fetch_max(response.text().parse().unwrap(), SeqCst);
            } else {
                self.purge(&mut admin, selection(item, &mut rng));
            }
            self.check(&mut proxy, item);
        }
    }

    fn purge(&self, admin: &mut Connection, (body, items): (Json, Vec<usize>)) {
        let versions: Vec<_> = items.iter().map(|&item| self.shared.versions[item].fetch_add(1, SeqCst) + 1).collect();
        let response = admin.send(&Request::new(self.admin, "POST", "/purge").header("Host", self.admin).json(&body));
        let (promised, count) = match response.status {
            200 => (&self.shared.promised, &self.shared.confirmed),
            202 | 503 => (&self.promised, &self.shared.unconfirmed),
            _ => panic!("a purger got {response:?}"),
        };
        for (item, version) in items.into_iter().zip(versions) {
            promised[item].fetch_max(version, SeqCst);
        }
        count.fetch_add(1, SeqCst);
    }
}

/// A purge that covers `item`, and all the items that it covers.
fn selection(item: usize, rng: &mut StdRng) -> (Json, Vec<usize>) {
    let (row, column) = (item / COLUMNS, item % COLUMNS);
    match rng.random_range(0..6) {
        0 => (json!({"urls": [path(item)]}), vec![item]),
        1 => (json!({"urls": [format!("http://{HOST}{}", path(item))]}), vec![item]),
        2 => (json!({"prefixes": [format!("/rows/{row}/")]}), (row * COLUMNS..(row + 1) * COLUMNS).collect()),
        3 => (json!({"tags": [format!("item:{item}")]}), vec![item]),
        4 => (json!({"tags": [format!("column:{column}")]}), (column..ITEMS).step_by(COLUMNS).collect()),
        _ => (json!({"all_tags": [format!("row:{row}"), format!("column:{column}")]}), vec![item]),
    }
}
