//! A read that an entry answers. Every hit goes through [`Hit::respond`], whether or not the read has waited.

use std::sync::Arc;

use http::{HeaderMap, StatusCode};

use super::exchange::Proxy;
use super::prepared::Label;
use super::respond::Shape;
use super::status::{Reply, Status};
use crate::fill::{LiveConfig, LiveRoute};
use crate::machine::{self, Tier};
use crate::memory::{Memory, MemoryLookup, OtherCoding};
use crate::metrics::Served;
use crate::policy::{Entry, Read, Time, coding};

/// An entry with this many hits since the last report, about a second ago, gets its headers prepared.
const HOT: u32 = 4;

/// The form in which a client gets an entry.
pub enum Coding {
    AsStored,
    Other(Arc<Entry>),
    /// The client should get the other coding, which has not been made yet.
    NotMade,
    /// The client cannot read the entry, and it cannot be unpacked.
    Unreadable,
}

impl Coding {
    pub fn of(entry: &Entry, read: &Read, memory: &Memory) -> Coding {
        let headers = &read.request.headers;
        match if coding::prefers_recoded(entry, headers) { memory.recoded(entry) } else { OtherCoding::Impossible } {
            OtherCoding::Ready(other) => Coding::Other(other),
            OtherCoding::NotMade => Coding::NotMade,
            OtherCoding::Impossible if coding::needs_decoding(entry, headers) => Coding::Unreadable,
            OtherCoding::Impossible => Coding::AsStored,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Hit<'a> {
    pub entry: &'a Arc<Entry>,
    /// The entry, or its other coding.
    pub sent: &'a Entry,
    pub tier: Tier,
    /// The status with which the origin has just failed, if the entry serves in its place.
    pub failure: Option<StatusCode>,
}

/// The reply, if what memory holds can answer without waiting for anything.
pub fn from_memory(
    proxy: &Proxy,
    live: &LiveConfig,
    route: &Arc<LiveRoute>,
    read: &mut Read,
    found: &MemoryLookup,
    now: Time,
) -> Option<Reply> {
    let memory = &proxy.cache.memory;
    let entry = found.entry.as_ref().filter(|entry| entry.is_usable(now) && read.may_use(entry, route.rules()))?;
    if entry.body.manifest().is_some() {
        return None;
    }
    let other = match Coding::of(entry, read, memory) {
        Coding::AsStored => None,
        Coding::Other(other) => Some(other),
        Coding::NotMade | Coding::Unreadable => return None,
    };
    keep_fresh(proxy, live, route, read, entry, now);
    let hit = Hit { entry, sent: other.as_ref().unwrap_or(entry), tier: Tier::Memory, failure: None };
    // hyper parses the next request into the map that it gets back, so the request's own map need not be freed.
    Some(hit.respond(Shape::of(hit.sent, read), &mut read.request.headers, memory, now))
}

/// Queues a refresh, if the entry is stale or near its end.
#[inline]
pub fn keep_fresh(proxy: &Proxy, live: &LiveConfig, route: &Arc<LiveRoute>, read: &Read, entry: &Entry, now: Time) {
    let tags = || live.tags(read, route.rules());
    if let Some((request, due)) = machine::claim_refresh(&route.state, read, entry, (&proxy.cache.memory, now), tags) {
        proxy.refreshes.refresh(route.clone(), request, due, now >= entry.fresh_until());
    }
}

impl Hit<'_> {
    /// `spare` is a map that the response may take over, whatever it holds.
    #[inline]
    pub fn respond(&self, shape: Shape, spare: &mut HeaderMap, memory: &Memory, now: Time) -> Reply {
        let (Hit { entry, sent, tier, .. }, earlier_hits) = (*self, memory.count_hit(self.entry));
        let (age, ttl) = (entry.age(now), entry.fresh_until().seconds_from(now));
        let served = match tier {
            _ if ttl < 0 => Served::Stale,
            _ if entry.meta.null => Served::Null,
            Tier::Memory => Served::HitMemory,
            Tier::Redis => Served::HitRedis,
        };
        let status = match self.failure {
            Some(status) if ttl < 0 => Status::Rescued { ttl, status },
            _ => Status::Hit { ttl, tier },
        };
        let is_plain =
            matches!((&shape, status), (Shape::Whole | Shape::Unmodified, Status::Hit { tier: Tier::Memory, .. }));
        let unmodified = shape == Shape::Unmodified;
        let label =
            is_plain.then_some(Label { version: sent.meta.version, gzip: sent.meta.gzip, unmodified, age, ttl });
        if let Some(headers) = label.filter(|_| earlier_hits > 0).and_then(|label| label.recall()) {
            return Reply { response: shape.with_headers(sent, headers), status: Status::Included, served };
        }
        spare.clear();
        let mut response = shape.respond(sent, Some(age), std::mem::take(spare));
        status.append_to(response.headers_mut());
        label.filter(|_| earlier_hits >= HOT).inspect(|label| label.remember(response.headers()));
        Reply { response, status: Status::Included, served }
    }
}
