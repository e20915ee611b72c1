//! What has been promised so far, what the faults excuse at present, and what went wrong. Its size is fixed.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Mutex;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Instant;

use strum::{EnumCount, VariantArray};

use super::catalog::Item;

const MOST_REPORTED: usize = 20;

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

#[derive(Clone, Copy, strum::Display, EnumCount, VariantArray)]
pub enum Count {
    #[strum(to_string = "reads")]
    Reads,
    #[strum(to_string = "of them, hits")]
    Hits,
    #[strum(to_string = "of them, held to a purge or a write")]
    HeldToPurge,
    #[strum(to_string = "of them, held to not waiting for a refresh")]
    HeldToNotWaiting,
    #[strum(to_string = "of them, held to reaching the origin")]
    HeldToPassing,
    #[strum(to_string = "failed requests that a fault of the origin or of their own node excuses")]
    Excused,
    #[strum(to_string = "writes")]
    Writes,
    #[strum(to_string = "purges that answered 200")]
    Confirmed,
    #[strum(to_string = "purges that answered 202 or 503")]
    Unconfirmed,
    #[strum(to_string = "origin requests")]
    OriginRequests,
    #[strum(to_string = "of them, watched for a twin in calm phases")]
    FetchesHeldToOne,
    #[strum(to_string = "calm phases")]
    Calms,
    #[strum(to_string = "of them, steady")]
    SteadyCalms,
}

/// A version for each item, which only rises.
pub struct Versions([AtomicU64; Item::SLOTS]);

impl Default for Versions {
    fn default() -> Versions {
        Versions(std::array::from_fn(|_| 0.into()))
    }
}

impl Versions {
    pub fn get(&self, item: Item) -> u64 {
        item.slot().map_or(0, |slot| self.0[slot].load(SeqCst))
    }

    pub fn raise(&self, item: Item, version: u64) {
        self.0[item.slot().unwrap()].fetch_max(version, SeqCst);
    }

    pub fn raise_all(&self, other: &Versions) {
        for (own, other) in self.0.iter().zip(&other.0) {
            own.fetch_max(other.load(SeqCst), SeqCst);
        }
    }
}

/// Since when something has been true, if it is.
#[derive(Default)]
pub struct Spell(Mutex<Option<Instant>>);

impl Spell {
    pub fn begin(&self) {
        self.0.lock().unwrap().get_or_insert_with(Instant::now);
    }

    pub fn end(&self) {
        *self.0.lock().unwrap() = None;
    }

    /// Whether it has been true from `then` until now.
    pub fn since(&self, then: Instant) -> bool {
        self.0.lock().unwrap().is_some_and(|began| began < then)
    }
}

#[derive(Default)]
pub struct Ledger {
    /// What the origin serves now.
    pub versions: Versions,
    /// The oldest that any node may serve.
    pub promised: Versions,
    pub origin_well: Spell,
    /// Nothing has happened that lets a node drop all its entries and flights.
    pub intact: Spell,
    pub calm: Spell,
    pub stopped: AtomicBool,
    counts: [AtomicU64; Count::COUNT],
    faults: Mutex<(BTreeMap<&'static str, u32>, &'static str)>,
    suspicions: Mutex<Vec<(Promise, String)>>,
    violations: Mutex<Vec<String>>,
}

impl Ledger {
    /// Returns the item's new version.
    pub fn change(&self, item: Item) -> u64 {
        self.versions.0[item.slot().unwrap()].fetch_add(1, SeqCst) + 1
    }

    pub fn count(&self, count: Count) {
        self.counts[count as usize].fetch_add(1, SeqCst);
    }

    pub fn count_if_calm(&self, count: Count) {
        if self.calm.since(Instant::now()) {
            self.count(count);
        }
    }

    pub fn note_fault(&self, name: &'static str) {
        let (counts, latest) = &mut *self.faults.lock().unwrap();
        *counts.entry(name).or_default() += 1;
        *latest = name;
    }

    pub fn violate(&self, promise: Promise, what: String) {
        let (latest, mut violations) = (self.faults.lock().unwrap().1, self.violations.lock().unwrap());
        if violations.len() < MOST_REPORTED {
            violations.push(format!("promise {}: {what} (latest fault: {latest})", promise as u8));
        }
    }

    /// A violation if all of it, from `began` on, lies in a calm phase that turns out steady.
    pub fn suspect(&self, began: Instant, promise: Promise, what: String) {
        let mut suspicions = self.suspicions.lock().unwrap();
        if self.calm.since(began) && suspicions.len() < MOST_REPORTED {
            suspicions.push((promise, what));
        }
    }

    pub fn close_calm(&self, steady: bool) {
        self.count(Count::Calms);
        let suspicions = std::mem::take(&mut *self.suspicions.lock().unwrap());
        if steady {
            self.count(Count::SteadyCalms);
            suspicions.into_iter().for_each(|(promise, what)| self.violate(promise, what));
        }
    }

    fn total(&self, count: Count) -> u64 {
        self.counts[count as usize].load(SeqCst)
    }

    pub fn steady_calms(&self) -> u64 {
        self.total(Count::SteadyCalms)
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

    /// A table in Markdown.
    pub fn summary(&self) -> String {
        let mut table = String::from("| | count |\n|---|---|\n");
        for &count in Count::VARIANTS {
            writeln!(table, "| {count} | {} |", self.total(count)).unwrap();
        }
        let faults: Vec<_> = self.faults.lock().unwrap().0.iter().map(|(name, n)| format!("{name} {n}")).collect();
        let violations = self.violations.lock().unwrap().len();
        table + &format!("| faults | {} |\n| violations | {violations} |\n", faults.join(", "))
    }
}
