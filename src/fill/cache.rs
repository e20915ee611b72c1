//! All that a node caches with.

use std::sync::Arc;
use std::time::SystemTime;

use arc_swap::ArcSwap;
use tokio_util::task::TaskTracker;

use super::downloads::{Downloads, Located};
use super::live_config::LiveConfig;
use super::mailbox::Mailbox;
use super::releases::Releases;
use super::shared_tasks::SharedTasks;
use super::windows::SlidingWindows;
use crate::fleet::Fleet;
use crate::machine::{Context, Flights, SegmentError};
use crate::memory::Memory;
use crate::policy::{Entry, Id, SegmentId};
use crate::{bodies, clock};

pub struct Cache {
    /// A reload replaces it whole.
    pub live: ArcSwap<LiveConfig>,
    pub memory: Memory,
    /// `None` on a single node. Most callers want [`Cache::fleet`].
    pub redis: Option<Arc<Fleet>>,
    /// Work that a stopping node finishes first.
    pub tasks: TaskTracker,
    /// Tunnels, and writes whose client has gone. A stopping node finishes them too, but they do not count as fills.
    pub passes: TaskTracker,
    pub windows: SlidingWindows,
    pub(super) flights: Flights<Arc<Mailbox>>,
    pub(super) releases: Releases,
    /// Entries that are being put in their other coding, by id and version.
    pub recodings: SharedTasks<(Id, u64), Option<Arc<Entry>>>,
    pub(super) downloads: Downloads,
    /// The searches for segments that this node lacks, each with the checksum that its segment must continue.
    pub(super) segment_loads: SharedTasks<(SegmentId, Option<u32>), Result<Located, SegmentError>>,
}

impl Cache {
    pub fn new(live: LiveConfig, redis: Option<Fleet>) -> Cache {
        let redis = redis.map(Arc::new);
        bodies::set_limit(live.config.max_memory);
        Cache {
            memory: Memory::new(live.config.max_memory),
            live: ArcSwap::from_pointee(live),
            windows: SlidingWindows::new(redis.clone()),
            redis,
            tasks: TaskTracker::new(),
            passes: TaskTracker::new(),
            flights: Flights::default(),
            releases: Releases::default(),
            recodings: SharedTasks::default(),
            downloads: Downloads::default(),
            segment_loads: SharedTasks::default(),
        }
    }

    /// The fleet, while this node is joined to one. Having none and being cut off are the same to a caller.
    pub fn fleet(&self) -> Option<&Arc<Fleet>> {
        self.redis.as_ref().filter(|fleet| fleet.is_usable())
    }

    /// Reads the clocks and draws a random number, for one event of a state machine.
    pub fn context(&self) -> Context<'_> {
        Context { memory: &self.memory, now: clock::now(), wall: SystemTime::now(), random: rand::random() }
    }
}
