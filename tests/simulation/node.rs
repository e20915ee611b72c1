//! One herdgate process: the product's own memory and state machines, and what the checks know it must honour.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Poll;
use std::time::SystemTime;

use herdgate::body::Body;
use herdgate::machine::{Context, Flights, Outcome, PurgeState, Roster, RouteState};
use herdgate::memory::Memory;
use herdgate::policy::{Id, Time};
use http::Response;

use crate::application::APPLICATION;
use crate::executor::{self, Latch, Signal, now};
use crate::network::Link;
use crate::node_segments::NodeSegments;
use crate::redis::span;
use crate::world::World;
use crate::{origin, random};

/// Large enough that nothing is evicted, since the real cache evicts by the real clock and by random hashes.
const MEMORY: u64 = 1 << 40;

/// How a fill's outcome reaches its waiters, as in `fill::mailbox`.
#[derive(Default)]
pub struct Mailbox {
    pub for_all: RefCell<Option<Outcome>>,
    pub for_leader: Cell<Option<(Outcome, Option<Response<Body>>)>>,
    pub posted: Signal,
}

/// The purges of one resource that a node has promised to honour.
#[derive(Default)]
pub struct Promised {
    /// No content whose fetch began before this tick may be served.
    pub floor: u64,
    /// For each soft purge, the tick at which it began and the time at which it was confirmed.
    pub softened: Vec<(u64, i64)>,
}

pub struct Node {
    /// Each process has its own, so a restart gives a new one.
    pub number: usize,
    pub name: String,
    pub world: Rc<World>,
    pub link: Link,
    pub memory: Memory,
    pub segments: NodeSegments,
    pub routes: Vec<Arc<RouteState>>,
    pub flights: Flights<Rc<Mailbox>>,
    /// The leases that it is giving up, as in `fill::releases`.
    pub releases: RefCell<BTreeMap<Id, Rc<Latch>>>,
    pub purge_state: PurgeState,
    pub roster: RefCell<Roster>,
    /// Told when the follower has taken a step.
    pub followed: Signal,
    pub is_joined: Cell<bool>,
    pub has_ever_joined: Cell<bool>,
    pub is_alive: Cell<bool>,
    /// The requests that have no answer yet.
    pub waiting: Cell<usize>,
    /// By resource.
    pub promised: RefCell<Vec<Promised>>,
    /// The fetch from which it last gave a guest a hit, by resource and variant.
    pub copies: RefCell<BTreeMap<(usize, usize), usize>>,
}

impl Node {
    pub fn new(number: usize, world: &Rc<World>) -> Rc<Node> {
        let route = |rules| RouteState::new(rules, APPLICATION.config.limits.queue_wait, span(origin::TIMEOUT)).into();
        // A new process must not take from Redis what was purged before it started.
        let promised = world.logged_floors.iter().map(|floor| Promised { floor: floor.get(), softened: Vec::new() });
        Rc::new(Node {
            number,
            name: format!("node-{number}"),
            world: world.clone(),
            link: Link::new(&world.server),
            memory: Memory::new(MEMORY),
            segments: NodeSegments::default(),
            routes: APPLICATION.config.routes.iter().cloned().map(route).collect(),
            flights: Flights::default(),
            releases: RefCell::default(),
            purge_state: PurgeState::default(),
            roster: RefCell::default(),
            followed: Signal::default(),
            is_joined: false.into(),
            has_ever_joined: false.into(),
            is_alive: true.into(),
            waiting: 0.into(),
            promised: RefCell::new(promised.collect()),
            copies: RefCell::default(),
        })
    }

    pub fn context(&self) -> Context<'_> {
        let wall = SystemTime::UNIX_EPOCH + span(1_700_000_000_000 + now());
        Context { memory: &self.memory, now: Time(now()), wall, random: random::bits() }
    }

    pub fn is_in_fleet(&self) -> bool {
        self.is_joined.get() && self.link.is_up()
    }

    /// Drops about half of the entries, and some segments.
    pub fn evict_some(&self) {
        self.segments.evict_some();
        for read in APPLICATION.resources.iter().flat_map(|resource| &resource.reads).filter(|_| random::one_in(2)) {
            self.memory.find(&read[0], None, Time(now())).entry.inspect(|entry| self.memory.retire(entry));
        }
    }

    /// Starts a task that ends without a word if the process is killed.
    pub fn spawn(self: &Rc<Node>, task: impl Future<Output = ()> + 'static) {
        let node = self.clone();
        executor::spawn(async move {
            let mut task = pin!(task);
            poll_fn(|cx| if node.is_alive.get() { task.as_mut().poll(cx) } else { Poll::Ready(()) }).await;
        });
    }
}
