//! A read that an entry answers.

use std::sync::Arc;

use http::{HeaderMap, Response};

use super::Proxy;
use super::prepared::Label;
use super::respond::Shape;
use super::status::{Reply, Status, Tier};
use crate::body::Body;
use crate::fill::{Cause, LiveConfig, LiveRoute, Order};
use crate::memory::Found;
use crate::metrics::Served;
use crate::policy::{Entry, Read, Time, Vary, coding};

/// An entry with this many hits since the last report, about a second ago, gets its headers prepared.
const HOT: u32 = 4;

impl Proxy {
    /// The whole response, Cache-Status included, if what memory holds can answer without waiting for anything.
    pub(super) fn hit_now(
        &self,
        site: &LiveConfig,
        lane: &Arc<LiveRoute>,
        read: &mut Read,
        found: &Found,
        now: Time,
    ) -> Option<(Response<Body>, Served)> {
        let entry = found.entry.as_ref().filter(|entry| entry.is_usable(now) && read.may_use(entry, &lane.route))?;
        let form = self.ready_form(entry, read)?;
        let hits = self.cache.memory.count_hit(entry);
        self.keep_fresh(site, lane, read, entry, found.vary.as_ref(), now);

        let sent = form.as_ref().unwrap_or(entry);
        let (shape, ttl) = (Shape::of(sent, read), entry.fresh_until().seconds_from(now));
        let label = matches!(shape, Shape::Whole | Shape::Unmodified).then(|| Label {
            version: sent.meta.version,
            gzip: sent.meta.gzip,
            unmodified: shape == Shape::Unmodified,
            age: entry.age(now),
            ttl,
        });
        if let Some(headers) = label.filter(|_| hits > 0).and_then(|label| label.recall()) {
            return Some((shape.with_headers(sent, headers), served(entry, Tier::Memory, ttl)));
        }
        // hyper parses the next request into the map that it gets back, so this one need not be freed.
        let mut headers = std::mem::take(&mut read.request.headers);
        headers.clear();
        let Reply { mut response, status, served } = hit(entry, form.as_ref(), shape, headers, Tier::Memory, now);
        status.append_to(response.headers_mut());
        // Another worker may have shortened the lifetime in between.
        if let Some(label) = label.filter(|_| hits >= HOT && status == Status::Hit { ttl, tier: Tier::Memory }) {
            label.remember(response.headers());
        }
        Some((response, served))
    }

    /// The entry's other coding if the client is to get that, or `Some(None)` for the entry itself.
    /// `None` if it takes work.
    pub(super) fn ready_form(&self, entry: &Entry, read: &Read) -> Option<Option<Arc<Entry>>> {
        let headers = &read.request.headers;
        let recoded = if coding::prefers_recoded(entry, headers) { self.cache.memory.recoded(entry)? } else { None };
        (recoded.is_some() || !coding::needs_decoding(entry, headers)).then_some(recoded)
    }

    /// Queues a refresh made from a hit, if the entry is stale or near its end.
    pub(super) fn keep_fresh(
        &self,
        site: &LiveConfig,
        lane: &Arc<LiveRoute>,
        read: &Read,
        entry: &Arc<Entry>,
        vary: Option<&Arc<Vary>>,
        now: Time,
    ) {
        if let Some(due) = self.cache.backoffs.claim_refresh(entry, read, &lane.route, now) {
            let read = read.for_refresh(&lane.route).into();
            let order = Order::new(site, lane, read, vary.cloned(), Cause::Refresh(entry.meta.version));
            self.refreshes.refresh(order, due, now >= entry.fresh_until());
        }
    }
}

/// `form` is the entry in its other coding, if the client is to get that.
pub fn hit(entry: &Entry, form: Option<&Arc<Entry>>, shape: Shape, headers: HeaderMap, tier: Tier, now: Time) -> Reply {
    let ttl = entry.fresh_until().seconds_from(now);
    Reply {
        response: shape.respond(form.map_or(entry, |form| form), Some(entry.age(now)), headers),
        status: Status::Hit { ttl, tier },
        served: served(entry, tier, ttl),
    }
}

fn served(entry: &Entry, tier: Tier, ttl: i64) -> Served {
    match tier {
        _ if ttl < 0 => Served::Stale,
        _ if entry.meta.null => Served::Null,
        Tier::Memory => Served::HitMemory,
        Tier::Redis => Served::HitRedis,
    }
}
