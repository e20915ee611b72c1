//! Notices traffic that is never stored, so that it can skip Redis and the fill limits.

use std::hash::BuildHasher;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU32};
use std::time::Duration;

use foldhash::fast::FixedState;

use crate::policy::{Read, Route, Time};

const RUN: u32 = 32;
/// Where stored and unstored answers mix, a run proves nothing.
const SINCE_LAST_STORED: Duration = Duration::from_secs(10);
/// First path segments of requests that match no route share this many streaks.
const UNROUTED: usize = 1024;

pub struct Streak {
    unstored: AtomicU32,
    last_stored: AtomicI64,
}

/// Each has a streak for plain requests and one for guarded requests.
pub struct Streaks(Box<[[Streak; 2]]>);

impl Streaks {
    pub fn new(route: &Route) -> Streaks {
        let pair = |_| [(); 2].map(|()| Streak { unstored: 0.into(), last_stored: i64::MIN.into() });
        Streaks((0..if route.path.is_empty() { UNROUTED } else { 1 }).map(pair).collect())
    }

    pub fn of(&self, read: &Read, guarded: bool) -> &Streak {
        let segment = read.request.uri.path().split('/').nth(1);
        &self.0[FixedState::default().hash_one(segment) as usize % self.0.len()][usize::from(guarded)]
    }
}

impl Streak {
    pub fn is_long(&self, now: Time) -> bool {
        self.unstored.load(Relaxed) >= RUN && now >= Time(self.last_stored.load(Relaxed)) + SINCE_LAST_STORED
    }

    pub fn extend(&self) {
        if self.unstored.load(Relaxed) < RUN {
            self.unstored.fetch_add(1, Relaxed);
        }
    }

    pub fn end(&self, now: Time) {
        self.unstored.store(0, Relaxed);
        self.last_stored.store(now.0, Relaxed);
    }
}
