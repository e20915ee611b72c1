//! Orders purges against fetches. Every purge that this node applies gets the next number, and a fetch
//! is stamped with the latest number before it starts: an entry is valid unless a later purge matches it.

use std::cmp::Reverse;
use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;
use tokio::sync::futures::Notified;

use super::purge_table::PurgeTable;
use crate::policy::{Descriptor, Entry, Position, Purge, Time, Verdict};

/// The same as the number of records that the log in Redis keeps.
const LOGGED_KEPT: usize = 100_000;
const LOCAL_KEPT: usize = 25_000;

/// What was known of purges before a fetch or a read of Redis began.
#[derive(Clone, Copy, Debug, Default)]
pub struct Stamp {
    pub number: u64,
    pub position: Position,
    /// Each local purge up to this number has either reached the log, or matches no entry in Redis.
    settled: u64,
}

impl Stamp {
    /// A stamp for which only the purges in the log count, and local ones are ignored.
    pub fn logged_only() -> Stamp {
        Stamp { settled: u64::MAX, ..Stamp::default() }
    }
}

pub struct Purges {
    latest: AtomicU64,
    table: RwLock<Table>,
    pending: Arc<Mutex<BTreeSet<u64>>>,
    sweep_due: Notify,
}

/// Writes cause many more local purges than logged ones. Each kind has its own table, so that local purges do not push
/// out logged ones.
struct Table {
    logged: PurgeTable,
    local: PurgeTable,
    /// The number under which each record of the log was applied, in order.
    applied: VecDeque<(Position, u64)>,
}

/// A purge that this node has applied, but that the other nodes do not know of yet. Until this value is dropped, the
/// purge also applies to the entries that this node reads from Redis.
pub struct Pending {
    number: u64,
    applied_at: Time,
    pending: Arc<Mutex<BTreeSet<u64>>>,
}

impl Pending {
    pub fn number(&self) -> u64 {
        self.number
    }

    pub fn applied_at(&self) -> Time {
        self.applied_at
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        self.pending.lock().remove(&self.number);
    }
}

impl Default for Purges {
    fn default() -> Purges {
        let table = Table {
            logged: PurgeTable::new(LOGGED_KEPT),
            local: PurgeTable::new(LOCAL_KEPT),
            applied: VecDeque::new(),
        };
        Purges { latest: 0.into(), table: table.into(), pending: Arc::default(), sweep_due: Notify::new() }
    }
}

impl Table {
    fn position(&self) -> Position {
        self.applied.back().map(|(position, _)| *position).unwrap_or_default()
    }
}

impl Purges {
    pub fn latest(&self) -> u64 {
        self.latest.load(Acquire)
    }

    /// Asks for all entries to be checked against the table soon, before it drops purges that they have not been
    /// checked against.
    pub fn request_sweep(&self) {
        self.sweep_due.notify_one();
    }

    /// Completes once after each call of [`Purges::request_sweep`].
    pub fn sweep_requested(&self) -> Notified<'_> {
        self.sweep_due.notified()
    }

    /// How far the log has been applied.
    pub fn position(&self) -> Position {
        self.table.read().position()
    }

    pub fn stamp(&self) -> Stamp {
        let table = self.table.read();
        let number = self.latest();
        Stamp {
            number,
            position: table.position(),
            settled: self.pending.lock().first().map_or(number, |oldest| oldest - 1),
        }
    }

    fn add<'a>(&self, table: &mut PurgeTable, purges: impl IntoIterator<Item = &'a Purge>, at: Time) -> u64 {
        let number = self.latest() + 1;
        for purge in purges {
            if table.add(purge, number, at) {
                self.request_sweep();
            }
        }
        self.latest.store(number, Release);
        number
    }

    pub fn apply_local<'a>(&self, purges: impl IntoIterator<Item = &'a Purge>, now: Time) -> Pending {
        let mut table = self.table.write();
        let number = self.add(&mut table.local, purges, now);
        self.pending.lock().insert(number);
        Pending { number, applied_at: now, pending: self.pending.clone() }
    }

    /// Applies the next record of the log, which was written at the time `at`.
    /// Records that are not purges only move the position.
    pub fn apply_logged(&self, position: Position, purges: &[Purge], at: Time) {
        let mut table = self.table.write();
        let number = if purges.is_empty() { self.latest() } else { self.add(&mut table.logged, purges, at) };
        if table.applied.len() == LOGGED_KEPT {
            table.applied.pop_front();
        }
        table.applied.push_back((position, number));
    }

    /// What the purges after number `since` mean for an entry.
    pub fn verdict(&self, descriptor: &Descriptor, since: u64) -> Verdict {
        if since == self.latest() {
            return Verdict::Valid;
        }
        let table = self.table.read();
        table.logged.verdict(descriptor, since).max(table.local.verdict(descriptor, since))
    }

    /// Brings an entry up to date with the purges, and says whether it may still be used.
    #[inline]
    pub fn survives(&self, entry: &Entry, now: Time) -> bool {
        let (latest, checked) = (self.latest(), entry.checked());
        checked == latest || apply_verdict(entry, self.verdict(&entry.descriptor(), checked), latest, now)
    }

    /// What the purges mean for an entry from Redis. `position` is the log position that was stored with the entry, and
    /// `read` is the stamp that this node took before it asked Redis.
    pub fn verdict_in_redis(&self, descriptor: &Descriptor, position: Position, read: Stamp) -> Verdict {
        let table = self.table.read();
        let head = table.position();
        let since = match table.applied.binary_search_by_key(&position, |(position, _)| *position) {
            Ok(index) => table.applied[index].1,
            // The node that stored the entry had read further in the log, so it knew every logged purge that we know.
            Err(_) if position.epoch == head.epoch && position > head => table.logged.latest(),
            Err(_) => return Verdict::Purged,
        };
        table.logged.verdict(descriptor, since).max(table.local.verdict(descriptor, read.settled))
    }

    /// [`Purges::survives`] for an entry that has just come from Redis.
    pub fn survives_in_redis(&self, entry: &Entry, position: Position, read: Stamp, now: Time) -> bool {
        let latest = self.latest();
        apply_verdict(entry, self.verdict_in_redis(&entry.descriptor(), position, read), latest, now)
    }
}

/// Records on the entry that it has been checked up to purge `latest`. Returns whether it may still be used.
fn apply_verdict(entry: &Entry, verdict: Verdict, latest: u64, now: Time) -> bool {
    match verdict {
        Verdict::Purged => return false,
        Verdict::Softened(Reverse(at)) => entry.soften(at.min(now)),
        Verdict::Valid => {}
    }
    entry.set_checked(latest);
    true
}
