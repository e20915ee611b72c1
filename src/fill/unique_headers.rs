//! Notices a keyed header that has a new value on every request, since no such request can ever be a hit.

use std::collections::VecDeque;

use http::HeaderName;
use parking_lot::Mutex;

use crate::events::{self, Kind};
use crate::metrics::METRICS;
use crate::policy::{Entry, HeaderClass, Id, Read, Route};

/// So many fills in a row must have had values that all differ.
const RUN: usize = 20;
/// Clients choose the names, and each that is reported becomes a label.
const MOST_NAMES: usize = 32;
const LONGEST_NAME: usize = 64;

struct WatchedHeader {
    name: HeaderName,
    /// Hashes of its values since one was last repeated, up to [`RUN`] of them.
    values: VecDeque<Id>,
}

impl WatchedHeader {
    fn is_unique(&self) -> bool {
        self.values.len() == RUN
    }

    fn withdraw(&self, route: &Route) {
        if self.is_unique() {
            let _ = METRICS.unique_headers.remove_label_values(&[&*route.name, self.name.as_str()]);
        }
    }

    fn see(&mut self, value: Id, route: &Route) {
        let was_unique = self.is_unique();
        if self.values.contains(&value) {
            self.withdraw(route);
            self.values.clear();
        }
        self.values.truncate(RUN - 1);
        self.values.push_front(value);
        if self.is_unique() && !was_unique {
            METRICS.unique_headers.with_label_values(&[&*route.name, self.name.as_str()]).set(1);
            events::warn(Kind::Advice, route.name.clone(), UniqueHeaders::advice(&self.name));
        }
    }
}

/// For one route, with the header that was seen last at the back.
#[derive(Default)]
pub struct UniqueHeaders(Mutex<VecDeque<WatchedHeader>>);

impl UniqueHeaders {
    /// Notes the headers that separate a new entry from others, although the config does not name them.
    pub(super) fn note_fill(&self, entry: &Entry, read: &Read, route: &Route) {
        let unknown = read.flags.unknown && entry.audience().is_narrow();
        if !unknown && !read.flags.identity {
            return;
        }
        let headers = &read.request.headers;
        let identities = headers.keys().filter(|name| HeaderClass::of(name, route) == HeaderClass::Identity);
        let keyed = identities.chain(read.unknown_headers(route).filter(|_| unknown));
        let mut all = self.0.lock();
        for name in keyed.filter(|name| name.as_str().len() <= LONGEST_NAME) {
            let known = all.iter().position(|watched| watched.name == name).and_then(|index| all.remove(index));
            let mut watched = known.unwrap_or_else(|| WatchedHeader { name: name.clone(), values: VecDeque::new() });
            watched.see(Id::of(&[headers[name].as_bytes()]), route);
            all.push_back(watched);
            if all.len() > MOST_NAMES {
                all.pop_front().inspect(|oldest| oldest.withdraw(route));
            }
        }
    }

    pub fn names(&self) -> Vec<HeaderName> {
        self.0.lock().iter().filter(|watched| watched.is_unique()).map(|watched| watched.name.clone()).collect()
    }

    pub fn advice(name: &HeaderName) -> String {
        format!(
            "The header {name} had a new value in each of the last {RUN} fills, so requests with it get no hits. \
             If the origin's answers do not depend on it, add it to key.ignore_headers."
        )
    }
}
