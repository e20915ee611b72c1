//! Notices traffic whose answers are never stored, so that it can skip Redis and the fill limits.

use std::hash::BuildHasher;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU32};
use std::time::Duration;

use foldhash::fast::FixedState;

use crate::policy::{Read, Route, Time};

/// This many unstored answers in a row make a long run.
const LONG_RUN: u32 = 32;
/// Where stored and unstored answers mix, a run proves nothing, so none must have been stored for this long.
const SINCE_LAST_STORED: Duration = Duration::from_secs(10);
/// Requests that match no route are told apart by the first segment of their path, in this many groups.
const UNROUTED_GROUPS: usize = 1024;

/// The answers in a row that were not stored.
pub struct UnstoredRun {
    length: AtomicU32,
    last_stored: AtomicI64,
}

/// One route's runs. Each group has one for guests and one for requests with credentials.
pub struct UnstoredRuns(Box<[[UnstoredRun; 2]]>);

impl UnstoredRuns {
    pub fn new(route: &Route) -> UnstoredRuns {
        let pair = |_| [(); 2].map(|()| UnstoredRun { length: 0.into(), last_stored: i64::MIN.into() });
        UnstoredRuns((0..if route.path.is_empty() { UNROUTED_GROUPS } else { 1 }).map(pair).collect())
    }

    pub fn of(&self, read: &Read, route: &Route) -> &UnstoredRun {
        let segment = read.request.uri.path().as_bytes().split(|&byte| byte == b'/').nth(1);
        &self.0[FixedState::default().hash_one(segment) as usize % self.0.len()][usize::from(read.is_guarded(route))]
    }
}

impl UnstoredRun {
    pub fn is_long(&self, now: Time) -> bool {
        self.length.load(Relaxed) >= LONG_RUN && now >= Time(self.last_stored.load(Relaxed)) + SINCE_LAST_STORED
    }

    pub fn extend(&self) {
        if self.length.load(Relaxed) < LONG_RUN {
            self.length.fetch_add(1, Relaxed);
        }
    }

    pub fn end(&self, now: Time) {
        self.length.store(0, Relaxed);
        self.last_stored.store(now.0, Relaxed);
    }
}
