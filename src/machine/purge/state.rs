//! What a node's follower, its publications and its sweeps share.
//!
//! A write is logged only if Redis has a trace of its URL. That is sound while every entry in any node's memory is
//! also listed in Redis. The flags here cover the times when that may not be so.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use parking_lot::Mutex;

use super::outbox::Outbox;
use crate::machine::context::Context;
use crate::machine::log::LogRecord;
use crate::machine::unavailable::Unavailable;
use crate::memory::Pending;
use crate::policy::{Id, Listing, Position, Purge, Selector};

/// Once its node is joined, an entry that was fetched without a lease stays fresh for at least this long.
const UNLEASED_LASTS: Duration = Duration::from_secs(5);
/// And for a random part of this on top, so that such entries do not all end together.
const UNLEASED_SPREAD: Duration = Duration::from_secs(25);

#[derive(Default)]
pub struct PurgeState {
    pub(super) outbox: Mutex<Outbox>,
    /// Set while some node may hold entries that Redis has no trace of.
    logs_all_writes: AtomicBool,
    /// Set when Redis may have lost entries that this node still holds. The next sweep marks them.
    redis_lost_entries: AtomicBool,
    /// Set when the other nodes may have skipped writes because they did not hear of this node's unlisted entries.
    was_unheard: AtomicBool,
}

/// Purges that are applied on this node and are on their way to the log.
pub(super) struct Batch {
    pub purges: Vec<Purge>,
    pub pending: Pending,
}

impl Batch {
    pub fn records(&self) -> Vec<LogRecord> {
        self.purges.iter().cloned().map(LogRecord::Purge).collect()
    }
}

impl PurgeState {
    pub(super) fn logs_all_writes(&self) -> bool {
        self.logs_all_writes.load(Relaxed)
    }

    pub(super) fn set_logs_all_writes(&self, logs: bool) {
        self.logs_all_writes.store(logs, Relaxed);
    }

    pub(super) fn note_lost_entries(&self) {
        self.redis_lost_entries.store(true, Relaxed);
    }

    pub(super) fn note_unheard(&self) {
        self.was_unheard.store(true, Release);
    }

    /// The purges that Redis did not take earlier.
    pub(super) fn take_unlogged(&self) -> Option<Batch> {
        self.outbox.lock().take_unlogged().map(|(purges, pending)| Batch { purges, pending })
    }

    /// Keeps a batch until it has come back through the log, or for another try if Redis did not take it.
    pub(super) fn appended(&self, Batch { purges, pending }: Batch, result: Result<Position, Unavailable>) {
        match result {
            Ok(position) => self.outbox.lock().keep_logged(position, purges, pending),
            Err(Unavailable) => self.outbox.lock().keep_unlogged(purges, pending),
        }
    }

    /// What this node has purged since the last call, so that the bodies can be deleted from Redis.
    pub fn take_to_reclaim(&self) -> Vec<Selector> {
        self.outbox.lock().take_to_reclaim()
    }

    /// Drops what has expired or is purged from memory, and cuts short the entries whose writes may have gone
    /// unlogged. It takes time in proportion to the entries.
    pub fn sweep(&self, is_joined: bool, cx: Context) {
        let (was_unheard, was_lost) =
            (self.was_unheard.swap(false, Acquire), self.redis_lost_entries.swap(false, Relaxed));
        cx.memory.sweep(cx.now, |entry| {
            if was_lost && entry.listing() == Listing::Listed {
                entry.set_listing(Listing::Unlisted);
            }
            if was_unheard && entry.listing() == Listing::Unlisted {
                entry.set_listing(Listing::Unleased);
            }
            if is_joined && entry.listing() == Listing::Unleased {
                let random = Id::of(&[entry.id.as_bytes(), &cx.random.to_le_bytes()]).bits();
                entry.shorten(cx.now + UNLEASED_LASTS + UNLEASED_SPREAD.mul_f64(Context { random, ..cx }.chance()));
                entry.set_listing(Listing::Unlisted);
            }
        });
    }
}
