//! This node's purges on their way to the log, and back from it.

use std::collections::{HashSet, VecDeque};
use std::time::Duration;

use crate::memory::Pending;
use crate::policy::{Position, Purge, Selector, Time};

/// Past this, unlogged purges collapse into one of everything.
const MOST_UNLOGGED: usize = 20_000;
const MOST_TO_RECLAIM: usize = 1_000;
/// Longer than it takes every node to hear that Redis has lost entries.
pub const SKIPPED_KEPT: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Outbox {
    unlogged: HashSet<Purge>,
    /// Keeps the oldest unlogged purge, and so all later ones, rejecting entries in Redis.
    unlogged_since: Option<Pending>,
    /// In the log, but not yet read back from it.
    logged: Vec<(Position, Vec<Purge>, Pending)>,
    /// Writes that were not logged because Redis had no trace of their URL.
    skipped: VecDeque<(Time, Purge)>,
    to_reclaim: HashSet<Selector>,
}

impl Outbox {
    pub fn keep_unlogged(&mut self, purges: impl IntoIterator<Item = Purge>, pending: Pending) {
        let everything = Purge { selector: Selector::Everything, soft: false };
        self.unlogged.extend(purges);
        if self.unlogged.len() > MOST_UNLOGGED || self.unlogged.contains(&everything) {
            self.unlogged = HashSet::from([everything]);
        }
        self.unlogged_since = self.unlogged_since.take().into_iter().chain([pending]).min_by_key(Pending::number);
    }

    pub fn take_unlogged(&mut self) -> Option<(Vec<Purge>, Pending)> {
        self.unlogged_since.take().map(|pending| (std::mem::take(&mut self.unlogged).into_iter().collect(), pending))
    }

    pub fn keep_logged(&mut self, position: Position, purges: Vec<Purge>, pending: Pending) {
        // What is not reclaimed expires.
        let room = MOST_TO_RECLAIM.saturating_sub(self.to_reclaim.len());
        self.to_reclaim
            .extend(purges.iter().filter(|purge| !purge.soft).take(room).map(|purge| purge.selector.clone()));
        self.logged.push((position, purges, pending));
    }

    /// Forgets what has been read back. What an epoch ended on may be lost, and is logged again.
    pub fn settle(&mut self, applied: Position) {
        let passed: Vec<_> = self.logged.extract_if(.., |(position, ..)| *position <= applied).collect();
        for (_, purges, pending) in passed.into_iter().filter(|(position, ..)| position.epoch != applied.epoch) {
            self.keep_unlogged(purges, pending);
        }
    }

    pub fn keep_skipped(&mut self, purge: Purge, now: Time) {
        while self
            .skipped
            .front()
            .is_some_and(|(when, _)| *when + SKIPPED_KEPT < now || self.skipped.len() >= MOST_UNLOGGED / 2)
        {
            self.skipped.pop_front();
        }
        self.skipped.push_back((now, purge));
    }

    /// The writes that were skipped since `contact`, or shortly before it.
    pub fn take_skipped(&mut self, contact: Time) -> Vec<Purge> {
        std::mem::take(&mut self.skipped)
            .into_iter()
            .filter(|(when, _)| *when + SKIPPED_KEPT >= contact)
            .map(|(_, purge)| purge)
            .collect()
    }

    pub fn take_to_reclaim(&mut self) -> Vec<Selector> {
        self.to_reclaim.drain().collect()
    }
}
