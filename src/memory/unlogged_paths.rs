//! The paths to which this node has lately passed a write without logging it.
//!
//! A write is not logged if Redis has no trace of its URL. But Redis may have just evicted the trace and kept the
//! entry. The next heartbeat tells of that, and the write is logged after all. Until then, this node takes an entry
//! for such a path from Redis only if Redis has evicted nothing, so that the writer still reads its own write.

use std::hash::BuildHasher;
use std::time::Duration;

use foldhash::HashSet;
use foldhash::quality::RandomState;
use parking_lot::Mutex;

use crate::policy::{Selector, Time};

#[derive(Default)]
pub struct UnloggedPaths {
    generations: Mutex<PathGenerations>,
    hasher: RandomState,
}

/// Hashes of paths. If two collide, that only costs a question to Redis.
#[derive(Default)]
struct PathGenerations {
    newer: HashSet<u64>,
    older: HashSet<u64>,
    newer_since: Time,
}

impl UnloggedPaths {
    fn hash(&self, target: &str) -> u64 {
        self.hasher.hash_one(Selector::plain_target(target).split('?').next())
    }

    pub fn add(&self, target: &str) {
        let path = self.hash(target);
        self.generations.lock().newer.insert(path);
    }

    /// Whether the target's path has had such a write, with any query.
    pub fn contains(&self, target: &str) -> bool {
        let (path, generations) = (self.hash(target), self.generations.lock());
        generations.newer.contains(&path) || generations.older.contains(&path)
    }

    /// Forgets paths that were added at least `age` ago. A path may stay for about twice as long.
    pub fn forget_older_than(&self, age: Duration, now: Time) {
        let mut generations = self.generations.lock();
        if now >= generations.newer_since + age {
            generations.older = std::mem::take(&mut generations.newer);
            generations.newer_since = now;
        }
    }
}
