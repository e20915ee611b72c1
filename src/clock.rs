//! Reads the clocks. `policy` and `machine` take the time as an argument, and never read it themselves.

use std::sync::LazyLock;
use std::time::{Instant, SystemTime};

use crate::policy::Time;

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
