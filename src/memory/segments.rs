//! The segments of large bodies that this node holds. They are a part of the [budget](crate::bodies) for
//! bodies, so they never evict an entry.

use moka::policy::EvictionPolicy;
use parking_lot::Mutex;

use crate::bodies::{self, Reservation};
use crate::policy::{LARGEST_WHOLE, Segment, SegmentId};

/// Segments get a quarter as much as `memory.max_size`.
const SHARE: u64 = 4;
/// A body of undeclared length arrives here with [`LARGEST_WHOLE`] bytes at once, and its readers need them all.
const SMALLEST: u64 = 2 * LARGEST_WHOLE as u64;

/// The least recently used go first, so that the clients that read a body at the same time can share it.
pub struct Segments {
    cache: moka::sync::Cache<SegmentId, Segment>,
    reservation: Mutex<Reservation>,
}

impl Segments {
    pub fn new(max_size: u64) -> Segments {
        let builder = moka::sync::Cache::builder().max_capacity((max_size / SHARE).max(SMALLEST));
        let weight = |_: &SegmentId, segment: &Segment| segment.data.len() as u32 + 256;
        let builder = builder.eviction_listener(|_, segment: Segment, _| bodies::mark_dropped(&segment.data));
        Segments {
            cache: builder.eviction_policy(EvictionPolicy::lru()).weigher(weight).build(),
            reservation: Mutex::default(),
        }
    }

    pub fn get(&self, id: SegmentId) -> Option<Segment> {
        self.cache.get(&id)
    }

    pub fn contains(&self, id: SegmentId) -> bool {
        self.cache.contains_key(&id)
    }

    pub fn store(&self, id: SegmentId, segment: Segment) {
        bodies::mark_stored(&segment.data);
        self.cache.insert(id, segment);
        // Otherwise moka evicts only after dozens of insertions, which here are many megabytes.
        self.cache.run_pending_tasks();
        self.reservation.lock().set_used(self.bytes() as usize);
    }

    pub fn capacity(&self) -> u64 {
        self.cache.policy().max_capacity().unwrap_or_default()
    }

    pub fn bytes(&self) -> u64 {
        self.cache.weighted_size()
    }
}
