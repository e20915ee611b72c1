//! How long a response is fresh, and how long it may be served after that (RFC 9111 §4.2, RFC 5861).

use std::time::Duration;

use http::header::{self, HeaderMap};

use super::directives::Directives;
use super::{Moment, Route, Time, fields};

/// No lifetime or stale window is longer than this, whatever the origin says.
const LONGEST: Duration = Duration::from_secs(30 * 24 * 3600);
const BUILT_IN_STALE_IF_ERROR: Duration = Duration::from_secs(600);

pub struct Freshness {
    pub age: Duration,
    pub until: Time,
    pub stale: Duration,
    pub stale_if_error: Duration,
}

/// The lifetime that the origin states, if it does.
pub fn stated(headers: &HeaderMap, directives: &Directives, at: &Moment) -> Option<Duration> {
    if directives.no_cache {
        return Some(Duration::ZERO);
    }
    directives.s_maxage.or(directives.max_age).or_else(|| {
        let expires = fields::bytes(headers, header::EXPIRES).filter(|_| !directives.targeted)?;
        let date = fields::bytes(headers, header::DATE).and_then(fields::date).unwrap_or(at.wall);
        Some(fields::date(expires).and_then(|expires| expires.duration_since(date).ok()).unwrap_or_default())
    })
}

/// The age of a response on arrival (RFC 9111 §4.2.3). The duration of the fetch is added only if the response came
/// from another cache. Otherwise a slow origin would use up short lifetimes before the response is stored.
pub fn age(headers: &HeaderMap, at: &Moment) -> Duration {
    let stated = fields::list(headers, header::AGE).next().and_then(fields::number);
    let corrected = stated.map(|seconds| Duration::from_secs(seconds.min(1 << 31)) + at.took);
    let date = fields::bytes(headers, header::DATE).and_then(fields::date);
    // Date is rounded down to a second, and may be set when the origin begins its work.
    let apparent =
        date.and_then(|date| at.wall.duration_since(date).ok()?.checked_sub(Duration::from_secs(1) + at.took));
    corrected.max(apparent).unwrap_or_default()
}

impl Freshness {
    /// `successful` is false for null entries and failures, which get no stale windows from the route.
    pub fn new(
        lifetime: Duration,
        age: Duration,
        directives: &Directives,
        route: &Route,
        successful: bool,
        at: &Moment,
    ) -> Freshness {
        let left = lifetime.saturating_sub(age).min(LONGEST);
        let until = at.now + left.mul_f64(1.0 - route.jitter * at.chance(0)) - age.saturating_sub(lifetime);
        let forbidden = directives.must_revalidate || directives.no_cache;
        let window = |from_origin: Option<Duration>, from_route: Duration| match from_origin {
            _ if forbidden => Duration::ZERO,
            Some(window) => window.min(LONGEST),
            None if successful && !left.is_zero() => from_route.min(LONGEST),
            None => Duration::ZERO,
        };
        // s-maxage implies proxy-revalidate, so the built-in window does not apply. An explicit window still does.
        let built_in = directives.s_maxage.map_or(BUILT_IN_STALE_IF_ERROR, |_| Duration::ZERO);
        Freshness {
            age,
            until,
            stale: window(directives.stale_while_revalidate, route.stale),
            stale_if_error: window(directives.stale_if_error, route.stale_if_error.unwrap_or(built_in)),
        }
    }

    /// Ends its freshness and both windows at `end`, if they would last longer.
    pub fn end_by(&mut self, end: Time) {
        self.until = self.until.min(end);
        self.stale = self.stale.min(end.since(self.until));
        self.stale_if_error = self.stale_if_error.min(end.since(self.until));
    }

    /// How long before its end an entry in use is refreshed: time for two fetches, and a random
    /// margin so that entries filled together are not refreshed together.
    pub fn lead(&self, at: &Moment) -> Duration {
        let left = self.until.since(at.now);
        let margin = left.mul_f64(0.05 + 0.05 * at.chance(1)).min(Duration::from_secs(60));
        (at.took * 2 + margin).min(left / 2)
    }
}

#[cfg(test)]
mod tests;
