//! The segments of large bodies that this node holds. They have a budget of their own, so they never evict an entry.

use moka::policy::EvictionPolicy;

use crate::policy::{LARGEST_WHOLE, Segment, SegmentId};

/// Segments get a quarter as much as `memory.max_size`, on top of it.
const SHARE: u64 = 4;
/// A body of undeclared length arrives here with [`LARGEST_WHOLE`] bytes at once, and its readers need them all.
const SMALLEST: u64 = 2 * LARGEST_WHOLE as u64;

/// The least recently used go first, so that the clients that read a body at the same time can share it.
pub struct Segments(moka::sync::Cache<SegmentId, Segment>);

impl Segments {
    pub fn new(max_size: u64) -> Segments {
        let builder = moka::sync::Cache::builder().max_capacity((max_size / SHARE).max(SMALLEST));
        let weight = |_: &SegmentId, segment: &Segment| segment.data.len() as u32 + 256;
        Segments(builder.eviction_policy(EvictionPolicy::lru()).weigher(weight).build())
    }

    pub fn get(&self, id: SegmentId) -> Option<Segment> {
        self.0.get(&id)
    }

    pub fn contains(&self, id: SegmentId) -> bool {
        self.0.contains_key(&id)
    }

    pub fn store(&self, id: SegmentId, segment: Segment) {
        self.0.insert(id, segment);
        // Otherwise moka evicts only after dozens of insertions, which here are many megabytes.
        self.0.run_pending_tasks();
    }

    pub fn capacity(&self) -> u64 {
        self.0.policy().max_capacity().unwrap_or_default()
    }

    pub fn bytes(&self) -> u64 {
        self.0.weighted_size()
    }
}
