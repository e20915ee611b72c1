//! Decides which entries are hot, which means that this node reads them through replicas, and how many replicas they
//! get.

use std::time::Duration;

use foldhash::HashMap;

use crate::policy::{Id, Replicas, Time};

const MOST_REPLICAS: u8 = 16;

/// An entry is hot when the fleet reads it from Redis this often in one window. Each node assumes that it sees an equal
/// share of the reads.
const HOT_READS: u32 = 100;
/// In a large fleet that share is tiny, so a node must also see at least this many reads itself.
const FEWEST_READS: u32 = 10;
const WINDOW: Duration = Duration::from_secs(1);
const COOLS_AFTER: Duration = Duration::from_secs(5);
const COUNTERS: usize = 1024;
const MOST_HOT: usize = 4096;

#[derive(Clone, Copy)]
struct HotEntry {
    /// How many replicas the origin asked for, if it did.
    requested: Option<u8>,
    until: Time,
}

pub struct HotEntries {
    /// Each counter belongs to one id at a time. A read of another id that maps to it counts it down, and takes it over
    /// at zero. So a count is never too high.
    counters: Box<[(Id, u32)]>,
    window_ends: Time,
    hot: HashMap<Id, HotEntry>,
}

impl Default for HotEntries {
    fn default() -> HotEntries {
        HotEntries {
            counters: vec![Default::default(); COUNTERS].into(),
            window_ends: Time(0),
            hot: HashMap::default(),
        }
    }
}

impl HotEntries {
    /// Counts one read from a Cluster. `nodes` is the size of the fleet.
    pub fn count_read(&mut self, id: Id, nodes: u32, now: Time) {
        if now >= self.window_ends {
            self.counters.fill(Default::default());
            self.window_ends = now + WINDOW;
        }
        let (owner, reads) = &mut self.counters[id.bits() as usize % COUNTERS];
        if *owner != id && *reads > 0 {
            *reads -= 1;
            return;
        }
        (*owner, *reads) = (id, *reads + 1);
        if *reads >= FEWEST_READS.max(HOT_READS / nodes) {
            self.mark_hot(id, now, now);
        }
    }

    /// Remembers how many replicas the origin asked for, for as long as the entry is fresh.
    pub fn note_requested_count(&mut self, id: Id, requested: Option<u8>, fresh_until: Time, now: Time) {
        if requested.is_some() {
            self.mark_hot(id, fresh_until.max(now), now);
        }
        self.hot.entry(id).and_modify(|hot| hot.requested = requested);
    }

    /// Keeps the entry hot until [`COOLS_AFTER`] past `in_use_until`, if the table has room for it.
    pub fn mark_hot(&mut self, id: Id, in_use_until: Time, now: Time) {
        // Pruning walks the whole table, so only one id in 64 starts it when the table is full.
        if self.hot.len() == MOST_HOT && id.bits().is_multiple_of(64) {
            self.prune(now);
        }
        let until = in_use_until + COOLS_AFTER;
        if self.hot.len() < MOST_HOT || self.hot.contains_key(&id) {
            let hot = self.hot.entry(id).or_insert(HotEntry { requested: None, until });
            hot.until = hot.until.max(until);
        }
    }

    /// How many replicas the entry should have. A number on the route wins over a number from the origin.
    pub fn replicas(&self, id: Id, rule: Replicas, now: Time) -> u8 {
        match rule {
            Replicas::Fixed(count) => count,
            Replicas::Auto => {
                let hot = self.hot.get(&id).filter(|hot| now < hot.until);
                hot.map_or(0, |hot| hot.requested.unwrap_or(MOST_REPLICAS).min(MOST_REPLICAS))
            }
        }
    }

    /// Forgets the entries that have cooled, and counts the rest.
    pub fn prune(&mut self, now: Time) -> usize {
        self.hot.retain(|_, hot| now < hot.until);
        self.hot.values().filter(|hot| hot.requested != Some(0)).count()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn id(number: u32) -> Id {
        Id::of(&[&number.to_le_bytes()])
    }

    #[test]
    fn one_entry_stands_out_of_a_scan_and_cools() {
        let (mut entries, now) = (HotEntries::default(), Time(1));
        for number in 1..100_000 {
            entries.count_read(id(number), 1000, now);
            if number % 100 == 0 {
                entries.count_read(id(0), 1000, now);
            }
        }
        assert_eq!((entries.prune(now), entries.replicas(id(0), Replicas::Auto, now)), (1, MOST_REPLICAS));
        assert_eq!(entries.replicas(id(0), Replicas::Fixed(0), now), 0);
        assert_eq!(entries.replicas(id(0), Replicas::Auto, now + COOLS_AFTER), 0);
    }

    #[test]
    fn steady_slow_reads_never_add_up() {
        let mut entries = HotEntries::default();
        for step in 0..10_000 {
            entries.count_read(id(0), 2, Time(step * 25));
            assert_eq!(entries.prune(Time(step * 25)), 0);
        }
    }

    #[test]
    fn requested_entries_are_bounded_in_number_and_in_replicas() {
        let (mut entries, now) = (HotEntries::default(), Time(1));
        (0..10_000).for_each(|number| entries.note_requested_count(id(number), Some(200), now, now));
        assert_eq!((entries.prune(now), entries.replicas(id(0), Replicas::Auto, now)), (MOST_HOT, MOST_REPLICAS));
    }
}
