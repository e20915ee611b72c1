//! Which entries this node reads through replicas, and through how many.

use std::time::Duration;

use foldhash::HashMap;

use crate::policy::{Id, Replicas, Time};

const MOST_REPLICAS: u8 = 16;

/// An entry is hot when the fleet reads it from Redis this often in a window, going by this node's share.
const HOT_READS: u32 = 100;
/// Fewer reads on this node say nothing about the others.
const FEWEST_READS: u32 = 10;
const WINDOW: Duration = Duration::from_secs(1);
const COOLS_AFTER: Duration = Duration::from_secs(5);
const COUNTERS: usize = 1024;
const MOST_HOT: usize = 4096;

#[derive(Clone, Copy)]
struct Hot {
    /// What the origin asked for, if that is why.
    named: Option<u8>,
    until: Time,
}

pub struct Heat {
    /// Ids that share a counter vote each other down, so a count is never too high.
    counters: Box<[(Id, u32)]>,
    window_ends: Time,
    hot: HashMap<Id, Hot>,
}

impl Default for Heat {
    fn default() -> Heat {
        Heat { counters: vec![Default::default(); COUNTERS].into(), window_ends: Time(0), hot: HashMap::default() }
    }
}

impl Heat {
    /// Counts a read from a Cluster by one of `nodes` nodes.
    pub fn count(&mut self, id: Id, nodes: u32, now: Time) {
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
            self.keep(id, now, now);
        }
    }

    /// Remembers what the origin has said of an entry, for as long as that is fresh.
    pub fn name(&mut self, id: Id, named: Option<u8>, fresh_until: Time, now: Time) {
        if named.is_some() {
            self.keep(id, fresh_until.max(now), now);
        }
        self.hot.entry(id).and_modify(|hot| hot.named = named);
    }

    pub fn keep(&mut self, id: Id, in_use_until: Time, now: Time) {
        // Pruning takes time in proportion to the table, so few of the ids that find it full may ask for it.
        if self.hot.len() == MOST_HOT && id.bits().is_multiple_of(64) {
            self.prune(now);
        }
        let until = in_use_until + COOLS_AFTER;
        if self.hot.len() < MOST_HOT || self.hot.contains_key(&id) {
            let hot = self.hot.entry(id).or_insert(Hot { named: None, until });
            hot.until = hot.until.max(until);
        }
    }

    /// The route's number comes first, then the origin's.
    pub fn replicas(&self, id: Id, rule: Replicas, now: Time) -> u8 {
        match rule {
            Replicas::Fixed(count) => count,
            Replicas::Auto => {
                let hot = self.hot.get(&id).filter(|hot| now < hot.until);
                hot.map_or(0, |hot| hot.named.unwrap_or(MOST_REPLICAS).min(MOST_REPLICAS))
            }
        }
    }

    /// Forgets the entries that have cooled, and counts the rest.
    pub fn prune(&mut self, now: Time) -> usize {
        self.hot.retain(|_, hot| now < hot.until);
        self.hot.values().filter(|hot| hot.named != Some(0)).count()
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
        let (mut heat, now) = (Heat::default(), Time(1));
        for number in 1..100_000 {
            heat.count(id(number), 1000, now);
            if number % 100 == 0 {
                heat.count(id(0), 1000, now);
            }
        }
        assert_eq!((heat.prune(now), heat.replicas(id(0), Replicas::Auto, now)), (1, MOST_REPLICAS));
        assert_eq!(heat.replicas(id(0), Replicas::Fixed(0), now), 0);
        assert_eq!(heat.replicas(id(0), Replicas::Auto, now + COOLS_AFTER), 0);
    }

    #[test]
    fn steady_slow_reads_never_add_up() {
        let mut heat = Heat::default();
        for step in 0..10_000 {
            heat.count(id(0), 2, Time(step * 25));
            assert_eq!(heat.prune(Time(step * 25)), 0);
        }
    }

    #[test]
    fn named_entries_are_bounded_in_number_and_in_replicas() {
        let (mut heat, now) = (Heat::default(), Time(1));
        (0..10_000).for_each(|number| heat.name(id(number), Some(200), now, now));
        assert_eq!((heat.prune(now), heat.replicas(id(0), Replicas::Auto, now)), (MOST_HOT, MOST_REPLICAS));
    }
}
