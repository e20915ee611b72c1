//! Reads the clocks. `policy` and `machine` take the time as an argument, and never read it themselves.

use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime};

use crate::policy::{Moment, Time};

static START: LazyLock<Instant> = LazyLock::new(Instant::now);

pub fn now() -> Time {
    at(Instant::now())
}

pub fn at(instant: Instant) -> Time {
    Time(0) + instant.saturating_duration_since(*START)
}

pub fn unix_ms() -> i64 {
    (Time(0) + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()).0
}

/// The clocks and a random number for a response that arrives now. `took` is how long the request took.
pub fn moment(took: Duration) -> Moment {
    Moment { now: now(), wall: SystemTime::now(), took, random: rand::random() }
}
