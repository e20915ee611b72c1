//! All that the nodes of one scenario share.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use herdgate::policy::Id;

use crate::application::APPLICATION;
use crate::counts::Counts;
use crate::executor::{START, now};
use crate::network::Server;
use crate::origin::{Fetch, Origin};

/// The fleet gets this long to recover from a fault, and then the strict checks apply again.
const RECOVERY: i64 = 4000;
/// The nodes get this long to join at the start.
pub const JOINING: i64 = 50;

/// A fill that has begun a fetch.
#[derive(Clone, Copy)]
pub struct FillRecord {
    pub fetch: usize,
    pub node: usize,
    /// When the fill was created, and how many purges its node had applied by then.
    pub created: i64,
    pub purges: u64,
}

pub struct World {
    pub server: Rc<Server>,
    pub origin: Origin,
    pub counts: RefCell<Counts>,
    /// The latest fill for everyone, by the id that was filled and the variant.
    pub last_fills: RefCell<BTreeMap<(Id, usize), FillRecord>>,
    /// For each resource, the time from which no purge or write can still cause a second fetch.
    pub unpurged_from: Vec<Cell<i64>>,
    /// For each resource, the tick at which the latest hard purge that reached the log began.
    pub logged_floors: Vec<Cell<u64>>,
    /// Whether Redis has been flushed or restarted.
    pub has_lost_keys: Cell<bool>,
    /// Whether a node may have found a gap in the purge log.
    pub has_trimmed_log: Cell<bool>,
    /// How many segments Redis keeps.
    pub segments_in_redis: usize,
    /// Whether a fault, a small Redis or a read of a range can have left a body without some of its segments.
    pub may_lack_segments: Cell<bool>,
    /// The node that has last begun a download, by the id of the body, until that download ends.
    pub downloaders: RefCell<BTreeMap<u64, usize>>,
    pub killed: RefCell<Vec<usize>>,
    faults_in_force: Cell<u32>,
    calm_from: Cell<i64>,
}

impl World {
    pub fn new(origin: Origin, has_small_redis: bool) -> World {
        World {
            server: Rc::default(),
            origin,
            counts: RefCell::default(),
            last_fills: RefCell::default(),
            unpurged_from: APPLICATION.resources.iter().map(|_| Cell::new(0)).collect(),
            logged_floors: APPLICATION.resources.iter().map(|_| Cell::new(0)).collect(),
            has_lost_keys: false.into(),
            has_trimmed_log: false.into(),
            segments_in_redis: if has_small_redis { 12 } else { usize::MAX },
            may_lack_segments: has_small_redis.into(),
            downloaders: RefCell::default(),
            killed: RefCell::default(),
            faults_in_force: 0.into(),
            calm_from: (START + JOINING).into(),
        }
    }

    pub fn begin_fault(&self) {
        self.counts.borrow_mut().faults += 1;
        self.may_lack_segments.set(true);
        self.faults_in_force.set(self.faults_in_force.get() + 1);
    }

    pub fn end_fault(&self) {
        self.faults_in_force.set(self.faults_in_force.get() - 1);
        self.calm_from.set(now() + RECOVERY);
    }

    /// Whether a node may have applied a purge of the resource since then. A fault can delay a purge, or make a node
    /// drop all that it has.
    pub fn may_have_purged(&self, resource: usize, since: i64) -> bool {
        let unpurged_from = self.unpurged_from[resource].get();
        let may_be_late = unpurged_from > 0 || self.has_lost_keys.get() || self.has_trimmed_log.get();
        since < unpurged_from || (may_be_late && !self.is_calm_since(since))
    }

    /// Whether the entry from this fetch may have been retired, because a missing segment could not be fetched again.
    pub fn may_have_retired(&self, fetch: Fetch) -> bool {
        let has_changed = self.origin.version(fetch.question.resource) != fetch.version;
        let serving = fetch.question.resource().serving.filter(|_| self.may_lack_segments.get());
        serving.is_some_and(|serving| has_changed || !serving.is_resumable())
    }

    /// Whether all has been well from that time until now.
    pub fn is_calm_since(&self, time: i64) -> bool {
        self.faults_in_force.get() == 0 && self.calm_from.get() <= time
    }
}
