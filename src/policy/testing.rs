//! What the unit tests of the rules share.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::{Answer, Entry, Moment, Read, Refusal, Request, RequestFlags, Route, Time, admit};

pub const NOW: Time = Time(1_000_000);

/// Runs a property on the same cases each time.
pub fn cases(count: usize, mut property: impl FnMut(&mut StdRng)) {
    let mut random = StdRng::seed_from_u64(9111);
    (0..count).for_each(|_| property(&mut random));
}

/// Up to `most` of the pieces, in any order and with repeats.
pub fn jumble(random: &mut StdRng, pieces: &[&str], most: usize) -> String {
    (0..random.random_range(0..=most)).map(|_| *pieces.choose(random).unwrap()).collect()
}

/// From lines of `Name: value`.
pub fn headers(lines: &str) -> HeaderMap {
    let field = |line: &str| {
        let (name, value) = line.split_once(": ").unwrap();
        (name.parse::<HeaderName>().unwrap(), HeaderValue::from_bytes(value.as_bytes()).unwrap())
    };
    lines.lines().map(field).collect()
}

pub fn route() -> Route {
    Route { cache: true, entry_size: 1000, whole_size: 1000, ..Default::default() }
}

/// At noon on 1 January 2024, after a fetch that took no time.
pub fn moment() -> Moment {
    let wall = SystemTime::UNIX_EPOCH + Duration::from_secs(1_704_110_400);
    Moment { now: NOW, wall, took: Duration::ZERO, random: 0 }
}

/// What becomes of a response to `GET /`. Both messages are given as their header lines.
pub fn admitted(route: &Route, request: &str, status: u16, response: &str, at: &Moment) -> Result<Entry, Refusal> {
    let request = Request { headers: headers(request), ..Default::default() };
    let flags = RequestFlags::scan(&request, route, false);
    let (status, headers) = (StatusCode::from_u16(status).unwrap(), &headers(response));
    let answer = Answer { status, headers, empty: false, offered_gzip: false, as_sent: false };
    admit(route, &Read::new(request, flags, Bytes::new(), route), &[], answer, at)
}
