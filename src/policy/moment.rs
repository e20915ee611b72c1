//! The clock readings and the randomness that the rules need when a response arrives.

use std::time::{Duration, SystemTime};

use super::Time;

/// When a response arrived.
pub struct Moment {
    pub now: Time,
    pub wall: SystemTime,
    pub took: Duration,
    pub random: u64,
}

impl Moment {
    /// One of four independent numbers in `0.0..1.0`.
    pub(super) fn chance(&self, which: u32) -> f64 {
        f64::from((self.random >> (16 * which)) as u16) / 65536.0
    }
}
