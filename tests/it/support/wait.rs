//! Ordering a test without guessing how long things take.

use std::sync::{Condvar, Mutex};
use std::thread::sleep;
use std::time::{Duration, Instant};

/// How long anything may take before the test fails. Only failing tests wait this long.
pub const PATIENCE: Duration = Duration::from_secs(20);

/// Polls until `condition` holds, and fails the test with `what` if it never does.
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    eventually_some(what, || condition().then_some(()));
}

/// Polls until `probe` yields a value.
#[track_caller]
pub fn eventually_some<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        sleep((start.elapsed() / 4).clamp(Duration::from_millis(2), Duration::from_millis(50)));
    }
}

/// Waits out a lifetime that has already begun: the one good reason to sleep.
pub fn outlive(seconds: u64) {
    sleep(Duration::from_secs(seconds) + Duration::from_millis(100));
}

/// Holds the origin at a point until the test opens it. It is `Copy`, so that a `move` closure
/// and the test can both use it.
#[derive(Clone, Copy)]
pub struct Gate(&'static (Mutex<bool>, Condvar));

impl Gate {
    pub fn closed() -> Self {
        Self(Box::leak(Box::default()))
    }

    /// Lets through all who wait, and all who come later.
    pub fn open(self) {
        *self.0.0.lock().unwrap() = true;
        self.0.1.notify_all();
    }

    pub fn close(self) {
        *self.0.0.lock().unwrap() = false;
    }

    /// For a gate used as a switch, such as "the origin is failing now".
    pub fn is_open(self) -> bool {
        *self.0.0.lock().unwrap()
    }

    pub fn wait(self) {
        let (open, changed) = self.0;
        drop(changed.wait_while(open.lock().unwrap(), |open| !*open));
    }
}
