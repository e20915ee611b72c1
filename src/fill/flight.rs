//! Single flight: the requests of this node for one id share one fill.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Duration;

use foldhash::HashMap;
use http::{HeaderMap, Response, StatusCode};
use parking_lot::Mutex;
use tokio::sync::{SetOnce, oneshot};

use super::task::Fill;
use super::{Cache, LiveConfig, LiveRoute, Overloaded, Reader, Stream};
use crate::body::Body;
use crate::memory::Asker;
use crate::policy::{Blame, Descriptor, Entry, Id, Read, Refusal, Vary, Verdict};
use crate::{clock, origin};

/// What to fill.
#[derive(Clone)]
pub struct Order {
    pub lane: Arc<LiveRoute>,
    pub read: Arc<Read>,
    /// The route's tags, rendered.
    pub tags: Vec<String>,
    /// The id of the variant, as far as `vary` is known.
    pub id: Id,
    pub vary: Option<Arc<Vary>>,
    pub cause: Cause,
    /// The client has just waited for a fetch whose failure may have been due to another request.
    pub retried: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    /// A client waits. If the key is known to give answers that cannot be shared, this is why.
    Client(Option<Refusal>),
    /// The entry of this version is stale, or nearly.
    Refresh(u64),
    /// A job, which fetches however fresh the entry is.
    Job,
    /// A client has got an answer of its own, which could have been stored had it been fetched for everyone.
    FollowUp,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CameFrom {
    Memory,
    Redis,
    /// Another node's fill, which this one waited for.
    Fleet,
    /// The origin, with this status: 304 if the old copy was confirmed.
    Origin(StatusCode),
}

#[derive(Clone, Copy, Debug)]
pub struct Failure {
    pub status: StatusCode,
    pub retry_after: Option<Duration>,
    /// The `detail` of Cache-Status.
    pub detail: &'static str,
    pub blame: Blame,
}

impl From<&origin::Error> for Failure {
    fn from(error: &origin::Error) -> Failure {
        Failure { status: error.status(), retry_after: None, detail: error.detail(), blame: Blame::Nobody }
    }
}

#[derive(Clone)]
pub enum Outcome {
    Entry(Arc<Entry>, CameFrom),
    /// An entry whose body is still arriving.
    Streaming(Arc<Entry>, Arc<Stream>),
    /// The responses vary on other fields than the order assumed.
    Varies(Arc<Vary>),
    /// Nothing came of it that concerns a waiter, who should start over.
    Again,
    /// Each waiter needs its own answer, or only each guarded one if a guarded request led.
    Unshared {
        refusal: Refusal,
        guarded: bool,
    },
    Failed(Failure),
    Overloaded(Overloaded),
}

/// What only the client that started the fill may have.
pub enum Own {
    /// The origin's answer to its own request, and why that was not stored.
    Unstored(Response<Body>, Refusal),
    /// The origin's page for a failure.
    Failure(Response<Body>),
    /// The headers that were withheld from the entry, and a reader that is sure to be in time.
    Stored(HeaderMap, Option<Reader>),
    /// Its rate limit has no room for this long.
    Limited(Duration),
}

pub struct Flight {
    pub(super) outcome: SetOnce<Outcome>,
    /// Set when a client waits for it.
    pub(super) awaited: SetOnce<()>,
    stamp: AtomicU64,
    previous: Mutex<Option<Arc<Entry>>>,
}

impl Flight {
    pub async fn outcome(&self) -> &Outcome {
        self.outcome.wait().await
    }

    /// The entry whose body is arriving.
    fn head(&self) -> Option<&Arc<Entry>> {
        match self.outcome.get()? {
            Outcome::Streaming(head, _) => Some(head),
            _ => None,
        }
    }

    /// The number of the latest purge that its result is sure to be newer than.
    pub fn stamp(&self) -> u64 {
        self.stamp.load(Acquire)
    }

    pub(super) fn set_stamp(&self, number: u64) {
        self.stamp.store(number, Release);
    }

    /// The copy that it is to replace, which may have been purged since.
    pub fn previous(&self) -> Option<Arc<Entry>> {
        self.previous.lock().clone()
    }

    pub(super) fn set_previous(&self, entry: Option<Arc<Entry>>) {
        *self.previous.lock() = entry;
    }
}

pub struct Joined {
    pub flight: Arc<Flight>,
    /// Present for the leader. It is filled or closed before the outcome is set.
    pub own: Option<oneshot::Receiver<Own>>,
}

/// How a fill treats the things that exist to share its answer.
#[derive(Clone, Copy)]
pub(super) struct Manner {
    /// Others may join it.
    pub joinable: bool,
    pub uses_fleet: bool,
    /// Its answer is expected to be stored: it takes a place under the fill limits, and waits for another node's lease.
    pub hopeful: bool,
}

#[derive(Default)]
pub(super) struct Flights(Mutex<HashMap<Id, Arc<Flight>>>);

impl Flights {
    pub fn remove(&self, id: Id, flight: &Arc<Flight>) {
        let mut flights = self.0.lock();
        if flights.get(&id).is_some_and(|current| Arc::ptr_eq(current, flight)) {
            flights.remove(&id);
        }
    }
}

impl Order {
    /// For the variant of `read` that memory has pointed to.
    pub fn new(
        site: &LiveConfig,
        lane: &Arc<LiveRoute>,
        read: Arc<Read>,
        vary: Option<Arc<Vary>>,
        cause: Cause,
    ) -> Order {
        let tags = site.render(&read.request, &lane.route, &lane.route.tags);
        let id = vary.as_ref().map_or(read.key, |vary| vary.id(&read));
        Order { lane: lane.clone(), read, tags, id, vary, cause, retried: false }
    }

    pub fn asker(&self) -> Asker {
        Asker::of(&self.read, &self.lane.route)
    }

    pub fn is_guarded(&self) -> bool {
        self.read.is_guarded(&self.lane.route)
    }

    /// What a purge can be matched against before the origin has answered.
    pub(super) fn descriptor(&self) -> Descriptor<'_> {
        Descriptor { tags: self.tags.iter().map(String::as_str).collect(), ..self.read.descriptor(&self.lane.route) }
    }
}

impl Cache {
    /// The copy that a fill in progress is to replace. Memory may have had no room for it.
    pub fn being_refreshed(&self, id: Id) -> Option<Arc<Entry>> {
        self.flights.0.lock().get(&id)?.previous()
    }

    /// Joins the flight for the order's id, or starts a fill.
    /// `previous` is the copy that the order's request could use if it were fresh.
    pub fn fill(self: &Arc<Cache>, order: Order, previous: Option<Arc<Entry>>) -> Joined {
        let guarded = order.is_guarded();
        let (alone, skips) = match order.cause {
            Cause::Client(unshared) => (
                unshared.is_some(),
                previous.is_none() && order.lane.streaks.of(&order.read, guarded).is_long(clock::now()),
            ),
            Cause::Refresh(_) | Cause::Job | Cause::FollowUp => (false, false),
        };
        // Signed-in clients wait for each other only for an asset. Each page is most likely one user's own.
        let may_be_private =
            guarded && previous.is_none() && matches!(order.cause, Cause::Client(_)) && !order.read.seems_for_asset();
        let manner = Manner {
            joinable: !alone && !may_be_private,
            uses_fleet: !alone && !skips,
            hopeful: !alone && !skips && !may_be_private,
        };

        let awaited = matches!(order.cause, Cause::Client(_));
        let purges = &self.memory.purges;
        let mut flights = manner.joinable.then(|| self.flights.0.lock());
        // A flight that a purge has overtaken is left to those who joined it earlier.
        if let Some(flight) = flights.as_ref().and_then(|flights| flights.get(&order.id))
            && purges
                .verdict(&flight.head().map_or_else(|| order.descriptor(), |head| head.descriptor()), flight.stamp())
                == Verdict::Valid
        {
            if awaited {
                let _ = flight.awaited.set(());
            }
            return Joined { flight: flight.clone(), own: None };
        }
        let flight = Flight {
            outcome: SetOnce::new(),
            awaited: SetOnce::new_with(awaited.then_some(())),
            stamp: purges.latest().into(),
            previous: previous.into(),
        };
        let flight = Arc::new(flight);
        if let Some(flights) = &mut flights {
            flights.insert(order.id, flight.clone());
        }
        drop(flights);
        let (leader, own) = oneshot::channel();
        self.tasks.spawn(Fill::new(self.clone(), order, manner, flight.clone(), leader).run());
        Joined { flight, own: Some(own) }
    }
}
