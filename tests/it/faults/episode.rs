//! An episode is two or three faults that are in force at the same time.

use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::sleep;
use std::time::Duration;

use rand::prelude::*;
use strum::VariantArray;

use super::fault::{Fault, FaultKind};
use super::testbed::Testbed;

pub struct Episode {
    /// In the order in which they begin.
    faults: Vec<Fault>,
    /// Later purges would hide one that a fault has lost, so in half of the episodes the writers pause
    /// before the faults end. In the others, their purges race with the recovery.
    pauses_writers: bool,
}

impl Episode {
    /// Plans episodes that together contain every kind of fault.
    /// Nodes are stopped in the last ones, because purges may answer 202 and not 200 for 30 s afterwards.
    pub fn plan_round(rng: &mut StdRng) -> Vec<Episode> {
        let mut unused = FaultKind::VARIANTS.to_vec();
        unused.shuffle(rng);
        unused.sort_by_key(|kind| (kind.stops_node(), *kind == FaultKind::NodeKilled));
        let mut episodes = Vec::new();
        while let Some(&first) = unused.first() {
            let faults = choose_faults(first, &unused, rng);
            unused.retain(|kind| faults.iter().all(|fault| fault.kind != *kind));
            episodes.push(Episode { faults, pauses_writers: episodes.len() % 2 == 0 });
        }
        episodes
    }

    pub fn describe(&self) -> String {
        self.faults.iter().map(Fault::to_string).collect::<Vec<_>>().join(" + ")
    }

    /// Begins the faults one after another, keeps them all for a time from `hold_millis`, and ends them in any order.
    pub fn run(mut self, testbed: &mut Testbed, hold_millis: Range<u64>, rng: &mut StdRng) {
        testbed.checker.note_episode(self.describe());
        let hold = Duration::from_millis(rng.random_range(hold_millis));
        for fault in &self.faults {
            sleep(hold.mul_f64(rng.random_range(0.0..0.25)));
            fault.begin(testbed, rng);
        }
        sleep(hold);
        testbed.checker.writers_paused.store(self.pauses_writers, SeqCst);
        self.faults.shuffle(rng);
        // A draining node waits for its requests, so it cannot exit while the origin is frozen.
        self.faults.sort_by_key(|fault| fault.kind == FaultKind::NodeDrained);
        for fault in &self.faults {
            sleep(hold.mul_f64(rng.random_range(0.0..0.25)));
            fault.end(testbed);
        }
        testbed.admit_restarted_nodes();
    }
}

/// Chooses faults to overlap with `first`. It prefers the kinds that this round has not used yet.
fn choose_faults(first: FaultKind, unused: &[FaultKind], rng: &mut StdRng) -> Vec<Fault> {
    let (size, mut faults) = (rng.random_range(2..=3), vec![Fault::on_random_node(first, rng)]);
    let mut any = FaultKind::VARIANTS.to_vec();
    any.shuffle(rng);
    for &kind in unused.iter().chain(&any).filter(|kind| !kind.stops_node()) {
        let new = Fault::on_random_node(kind, rng);
        // Two single events would not overlap.
        let fits =
            |old: &Fault| old.kind != kind && old.can_overlap(new) && !(old.kind.is_instant() && kind.is_instant());
        if faults.len() < size && faults.iter().all(fits) {
            faults.push(new);
        }
    }
    // A single event comes last, so that it happens while the other faults are in force.
    faults.shuffle(rng);
    faults.sort_by_key(|fault| fault.kind.is_instant());
    faults
}

#[test]
fn every_round_has_every_kind_of_fault_and_none_alone() {
    for seed in 0..200 {
        let round = Episode::plan_round(&mut StdRng::seed_from_u64(seed));
        assert!(round.iter().all(|episode| episode.faults.len() >= 2), "seed {seed}");
        for &kind in FaultKind::VARIANTS {
            assert!(round.iter().flat_map(|episode| &episode.faults).any(|fault| fault.kind == kind), "{kind:?}");
        }
    }
}
