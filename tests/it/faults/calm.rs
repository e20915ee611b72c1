//! The calm phase between two episodes of faults, in which the strict checks apply.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use rand::prelude::*;

use super::catalog::Item;
use super::counts::Count;
use super::probes::find_steady_times;
use super::readers::Reader;
use super::testbed::{NODES, Testbed};
use super::versions::Versions;

pub struct CalmPhases {
    /// How long each lasts after the time that is allowed for recovery.
    length: Duration,
    /// The unconfirmed purges that an earlier phase has already checked.
    checked: Versions,
}

impl CalmPhases {
    pub fn new(length: Duration) -> CalmPhases {
        CalmPhases { length, checked: Versions::default() }
    }

    pub fn with_length(self, length: Duration) -> CalmPhases {
        CalmPhases { length, ..self }
    }

    /// Runs one phase. All faults must have ended.
    pub fn run(&self, testbed: &Testbed, rng: &mut StdRng) {
        let (checker, unconfirmed) = (&testbed.checker, Versions::default());
        (0..NODES).for_each(|index| unconfirmed.raise_all(&testbed.slot(index).unconfirmed));
        checker.begin_calm();
        let steady = find_steady_times(testbed, self.length);
        if !steady.is_empty() {
            // The nodes have had the time to recover, so the past faults excuse nothing from here on.
            checker.count(Count::SteadyCalms);
            checker.origin_healthy.begin();
            checker.caches_intact.begin();
            checker.drill_purges_arrived.begin();
            self.check_delivered(testbed, &unconfirmed, rng);
        }
        checker.end_calm(&steady);
        checker.writers_paused.store(false, SeqCst);
        testbed.origin.forget();
        testbed.check_logs();
    }

    /// Requires that the purges which answered 202 or 503 have reached every node, by reading their items there.
    fn check_delivered(&self, testbed: &Testbed, unconfirmed: &Versions, rng: &mut StdRng) {
        testbed.checker.promised.raise_all(unconfirmed);
        for index in 0..NODES {
            let (mut reader, mut client) = (Reader::default(), testbed.client(index));
            for item in Item::all_versioned().filter(|&item| unconfirmed.get(item) > self.checked.get(item)) {
                reader.read(&testbed.checker, &mut client, item, rng);
                testbed.checker.count(Count::CheckedAgainstUnconfirmed);
            }
        }
        self.checked.raise_all(unconfirmed);
    }
}
