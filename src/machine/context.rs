//! What every machine is given beside its event.

use std::time::{Duration, SystemTime};

use crate::memory::Memory;
use crate::policy::{Moment, Time};

#[derive(Clone, Copy)]
pub struct Context<'a> {
    /// This node's entries and its table of purges.
    pub memory: &'a Memory,
    pub now: Time,
    /// The wall clock at `now`, for the dates in headers.
    pub wall: SystemTime,
    /// New for each event.
    pub random: u64,
}

impl Context<'_> {
    /// The arrival of a response to a request that was sent at this time.
    pub fn arrival(&self, sent: Time) -> Moment {
        Moment { now: self.now, wall: self.wall, took: self.now.since(sent), random: self.random }
    }

    /// A number in `0.0..1.0`.
    pub fn chance(&self) -> f64 {
        f64::from(self.random as u16) / 65536.0
    }
}

/// How long to leave a key or a job alone after a failure that follows this many others. `chance` is in `0.0..1.0`.
pub fn backoff(earlier_failures: u32, chance: f64) -> Duration {
    Duration::from_secs(1 << earlier_failures.min(5)).mul_f64(0.9 + 0.2 * chance)
}
