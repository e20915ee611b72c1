//! What the fleet has promised so far, what the faults excuse at present, and which promises were broken.
//! Its memory use does not grow with the length of the run.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Instant;

use strum::{EnumCount, VariantArray};

use super::counts::Count;
use super::versions::Versions;

const MOST_REPORTED: usize = 20;

/// Numbered as in docs/reliability.md.
#[derive(Clone, Copy, Debug)]
pub enum Promise {
    OneFill = 1,
    NobodyWaits,
    OwnAnswer,
    PurgeWins,
    NoError,
    Bounded,
    Unchanged,
}

/// Something that is true for periods of time. It remembers when the present period began.
#[derive(Default)]
pub struct Condition(Mutex<Option<Instant>>);

impl Condition {
    pub fn begin(&self) {
        self.0.lock().unwrap().get_or_insert_with(Instant::now);
    }

    pub fn end(&self) {
        *self.0.lock().unwrap() = None;
    }

    pub fn has_held_since(&self, then: Instant) -> bool {
        self.0.lock().unwrap().is_some_and(|began| began < then)
    }
}

/// What the strict checks saw in a calm phase. It is judged at the end, when the steady times are known.
#[derive(Default)]
struct CalmRecord {
    suspicions: Vec<(Range<Instant>, Promise, String)>,
    watched_fetches: Vec<Range<Instant>>,
}

#[derive(Default)]
pub struct Checker {
    /// What the origin serves now.
    pub versions: Versions,
    /// The oldest versions that any node may serve.
    pub promised: Versions,
    /// The origin answers normally, and none of its earlier failures is still on the way to a client.
    pub origin_healthy: Condition,
    /// No fault allows a node to drop all its entries, or to repeat a fetch that is in flight.
    pub caches_intact: Condition,
    /// No purge of a segmented item may still be on its way to a node.
    pub drill_purges_arrived: Condition,
    pub writers_paused: AtomicBool,
    /// Clients send only the reads that are checked for duplicate fetches, which spares a busy machine.
    pub light_load: AtomicBool,
    pub stopped: AtomicBool,
    counts: [AtomicU64; Count::COUNT],
    faults: Mutex<BTreeMap<&'static str, u32>>,
    latest_episode: Mutex<String>,
    /// `None` outside a calm phase.
    calm: Mutex<Option<CalmRecord>>,
    violations: Mutex<Vec<String>>,
}

impl Checker {
    pub fn count(&self, count: Count) {
        self.counts[count as usize].fetch_add(1, SeqCst);
    }

    pub fn total(&self, count: Count) -> u64 {
        self.counts[count as usize].load(SeqCst)
    }

    pub fn note_episode(&self, description: String) {
        self.count(Count::Episodes);
        *self.latest_episode.lock().unwrap() = description;
    }

    pub fn note_fault(&self, name: &'static str) {
        *self.faults.lock().unwrap().entry(name).or_default() += 1;
    }

    pub fn violate(&self, promise: Promise, what: String) {
        let (latest, mut violations) = (self.latest_episode.lock().unwrap(), self.violations.lock().unwrap());
        if violations.len() < MOST_REPORTED {
            violations.push(format!("promise {}: {what} (latest faults: {latest})", promise as u8));
        }
    }

    /// Reports a failed strict check. It is a violation if all the time from `began` until now proves steady.
    pub fn suspect(&self, began: Instant, promise: Promise, what: String) {
        if let Some(calm) = &mut *self.calm.lock().unwrap() {
            calm.suspicions.push((began..Instant::now(), promise, what));
        }
    }

    /// Reports a violation if `condition` has held since `began`, and a suspicion otherwise.
    pub fn violate_or_suspect(&self, condition: &Condition, began: Instant, promise: Promise, what: String) {
        if condition.has_held_since(began) { self.violate(promise, what) } else { self.suspect(began, promise, what) }
    }

    /// Records that a fetch, which has just ended, was watched for duplicates.
    pub fn note_watched_fetch(&self, began: Instant) {
        if let Some(calm) = &mut *self.calm.lock().unwrap() {
            calm.watched_fetches.push(began..Instant::now());
        }
    }

    pub fn is_calm(&self) -> bool {
        self.calm.lock().unwrap().is_some()
    }

    pub fn begin_calm(&self) {
        self.count(Count::Calms);
        *self.calm.lock().unwrap() = Some(CalmRecord::default());
    }

    /// Turns each suspicion that lies inside one of the `steady` times into a violation.
    pub fn end_calm(&self, steady: &[Range<Instant>]) {
        let calm = self.calm.lock().unwrap().take().unwrap();
        let is_steady = |time: &Range<Instant>| steady.iter().any(|it| it.start <= time.start && time.end <= it.end);
        for _ in calm.watched_fetches.into_iter().filter(is_steady) {
            self.count(Count::CheckedForDuplicate);
        }
        for (_, promise, what) in calm.suspicions.into_iter().filter(|(time, ..)| is_steady(time)) {
            self.violate(promise, format!("in steady time, {what}"));
        }
    }

    pub fn has_violations(&self) -> bool {
        !self.violations.lock().unwrap().is_empty()
    }

    pub fn violations(&self) -> String {
        self.violations.lock().unwrap().join("\n")
    }

    pub fn assert_all_was_checked(&self) {
        for &count in Count::VARIANTS {
            assert!(self.total(count) > 0, "the run had none: {count}");
        }
    }

    /// The counts, as a table in Markdown.
    pub fn summary(&self) -> String {
        let mut table = String::from("| | count |\n|---|---|\n");
        for &count in Count::VARIANTS {
            writeln!(table, "| {count} | {} |", self.total(count)).unwrap();
        }
        let faults: Vec<_> = self.faults.lock().unwrap().iter().map(|(name, n)| format!("{name} {n}")).collect();
        let violations = self.violations.lock().unwrap().len();
        table + &format!("| faults | {} |\n| violations | {violations} |\n", faults.join(", "))
    }
}

#[test]
fn suspicion_is_a_violation_only_inside_steady_time() {
    let checker = Checker::default();
    checker.begin_calm();
    let before = Instant::now();
    let steady_from =
        crate::support::eventually_some("the clock moves", || Some(Instant::now()).filter(|it| *it > before));
    checker.suspect(before, Promise::OneFill, "began too early".into());
    checker.suspect(steady_from, Promise::OneFill, "inside".into());
    checker.end_calm(std::slice::from_ref(&(steady_from..Instant::now())));
    assert_eq!(checker.violations(), "promise 1: in steady time, inside (latest faults: )");
}
