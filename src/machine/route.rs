//! A route's rules, with what its fills have lately shown.

use std::time::Duration;

use super::breaker::Breaker;
use super::lease::LEASE_LASTS;
use super::unstored_runs::UnstoredRuns;
use crate::policy::Route;

pub struct RouteState {
    pub rules: Route,
    pub breaker: Breaker,
    pub(super) unstored_runs: UnstoredRuns,
    /// How long a fill waits for another node's lease before it fetches without one. It allows for one fetch.
    pub longest_lease_wait: Duration,
}

impl RouteState {
    /// A fetch may wait `queue_wait` at the origin's limits, and `origin_timeout` each for its head and its body.
    pub fn new(rules: Route, queue_wait: Duration, origin_timeout: Duration) -> RouteState {
        RouteState {
            breaker: Breaker::default(),
            unstored_runs: UnstoredRuns::new(&rules),
            longest_lease_wait: queue_wait + origin_timeout * 2 + LEASE_LASTS,
            rules,
        }
    }
}
