//! Holds back the refreshes of a route whose origin is failing, while stale copies serve.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;

use crate::policy::{Id, Time};

/// Different keys, so that one URL that always fails cannot open it.
const OPENS_AFTER_KEYS: usize = 5;
const PROBE_EVERY: Duration = Duration::from_secs(1);
/// Failures this old say nothing about the origin.
const FORGETS_AFTER: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Breaker {
    has_failures: AtomicBool,
    state: Mutex<Failures>,
}

#[derive(Default)]
struct Failures {
    /// Keys whose refresh has failed since the last answer that was not a failure.
    failed: Vec<Id>,
    last_failure: Time,
    next_probe: Time,
}

impl Failures {
    fn is_open(&self, now: Time) -> bool {
        self.failed.len() == OPENS_AFTER_KEYS && now < self.last_failure + FORGETS_AFTER
    }
}

impl Breaker {
    pub fn is_open(&self, now: Time) -> bool {
        self.has_failures.load(Relaxed) && self.state.lock().is_open(now)
    }

    /// Whether a refresh may go now: always when closed, and as a probe now and then when open.
    pub fn allows(&self, now: Time) -> bool {
        if !self.is_open(now) {
            return true;
        }
        let mut state = self.state.lock();
        let probes = now >= state.next_probe;
        if probes {
            state.next_probe = now + PROBE_EVERY;
        }
        probes
    }

    pub fn fail(&self, id: Id, now: Time) {
        let mut state = self.state.lock();
        if now >= state.last_failure + FORGETS_AFTER {
            state.failed.clear();
        }
        if state.failed.len() < OPENS_AFTER_KEYS && !state.failed.contains(&id) {
            state.failed.push(id);
            state.next_probe = now + PROBE_EVERY;
        }
        state.last_failure = now;
        self.has_failures.store(true, Relaxed);
    }

    pub fn succeed(&self) {
        if self.has_failures.load(Relaxed) {
            let mut state = self.state.lock();
            state.failed.clear();
            self.has_failures.store(false, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn opens_on_several_keys_then_probes_and_closes() {
        let breaker = Breaker::default();
        (0..20).for_each(|_| breaker.fail(Id::of(&[b"one"]), Time(0)));
        assert!(breaker.allows(Time(1)));
        (0..4).for_each(|key| breaker.fail(Id::of(&[&[key]]), Time(10)));
        assert_eq!([11, 1010, 1011].map(|now| breaker.allows(Time(now))), [false, true, false]);
        breaker.succeed();
        assert!(breaker.allows(Time(1012)));
    }
}
