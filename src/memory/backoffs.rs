//! After a refresh has failed, how long to wait before the next one, and which clients the wait applies to.

use std::time::Duration;

use moka::policy::EvictionPolicy;

use crate::policy::{Blame, Entry, Id, Read, Route, Time};

/// How soon another client may try after a failure that one client may have provoked.
const OTHERS_WAIT: Duration = Duration::from_secs(1);
const MOST_ENTRIES: u64 = 10_000;

/// For each entry, who may have caused its last refresh to fail, and until when they cannot start another. The shorter
/// wait that applies to all other clients is kept in the entry itself.
pub struct Backoffs(moka::sync::Cache<Id, (Blame, Time)>);

impl Default for Backoffs {
    fn default() -> Backoffs {
        Backoffs(moka::sync::Cache::builder().max_capacity(MOST_ENTRIES).eviction_policy(EvictionPolicy::lru()).build())
    }
}

impl Backoffs {
    pub fn start(&self, entry: &Entry, blame: Blame, wait: Duration, now: Time) {
        if blame == Blame::Nobody {
            self.0.invalidate(&entry.id);
            return entry.back_off(now + wait);
        }
        self.0.insert(entry.id, (blame, now + wait));
        entry.back_off(now + wait.min(OTHERS_WAIT));
    }

    /// Whether the entry's latest refresh failed for a request that may have provoked the failure.
    pub fn blames_client(&self, entry: &Entry) -> bool {
        entry.failures() > 0 && self.0.contains_key(&entry.id)
    }

    /// When to refresh the entry, if this read is the one that should ask for it.
    pub fn claim_refresh(&self, entry: &Entry, read: &Read, route: &Route, now: Time) -> Option<Time> {
        let blamed = (entry.failures() > 0).then(|| self.0.get(&entry.id)).flatten();
        if blamed.is_some_and(|(blame, until)| now < until && blame.covers(read, route)) {
            return None;
        }
        entry.claim_refresh(now)
    }
}
