//! One fetch per key: the flight on this node, the lease in the fleet, and the limits at the origin.
//! Client misses, refreshes and jobs all take this one path.

mod ask;
mod backoffs;
mod breaker;
mod coordinate;
mod fetch;
mod flight;
mod inspect;
mod limits;
mod receive;
mod refusals;
mod releases;
mod site;
mod streak;
mod stream;
mod tallies;
mod task;
mod unique_headers;

use std::sync::Arc;

use arc_swap::ArcSwap;
use tokio_util::task::TaskTracker;

use crate::fleet::Fleet;
use crate::memory::Memory;

pub use flight::{CameFrom, Cause, Failure, Flight, Joined, Order, Outcome, Own};
pub use limits::{Overloaded, Urgency};
pub use site::{LiveConfig, LiveRoute, Resolved};
pub use stream::{Reader, Stream};
pub use unique_headers::UniqueHeaders;

/// All that a node caches with.
pub struct Cache {
    pub site: ArcSwap<LiveConfig>,
    pub memory: Memory,
    /// `None` on a single node. Most callers want [`Cache::fleet`].
    pub redis: Option<Arc<Fleet>>,
    /// Work that a stopping node finishes first.
    pub tasks: TaskTracker,
    pub backoffs: backoffs::Backoffs,
    flights: flight::Flights,
    releases: releases::Releases,
    buffers: Arc<stream::Budget>,
    tallies: tallies::Tallies,
}

impl Cache {
    pub fn new(site: LiveConfig, redis: Option<Fleet>) -> Cache {
        Cache {
            memory: Memory::new(site.config.max_memory),
            buffers: stream::Budget::new(site.config.max_memory / 2),
            site: ArcSwap::from_pointee(site),
            redis: redis.map(Arc::new),
            tasks: TaskTracker::new(),
            backoffs: backoffs::Backoffs::default(),
            flights: flight::Flights::default(),
            releases: releases::Releases::default(),
            tallies: tallies::Tallies::default(),
        }
    }

    /// The fleet, while this node is joined to one. Having none and being cut off are the same to a caller.
    pub fn fleet(&self) -> Option<&Arc<Fleet>> {
        self.redis.as_ref().filter(|fleet| fleet.is_usable())
    }
}

/// How long to leave a key or a job alone after this many failures in a row, not counting the latest.
pub fn backoff(earlier_failures: u32) -> std::time::Duration {
    std::time::Duration::from_secs(1 << earlier_failures.min(5)).mul_f64(rand::random_range(0.9..1.1))
}
