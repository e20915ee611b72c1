//! The clocks that `policy` takes as arguments.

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

/// The arrival of a response that took this long.
pub fn moment(took: Duration) -> Moment {
    Moment { now: now(), wall: SystemTime::now(), took, random: rand::random() }
}
