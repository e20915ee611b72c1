//! When a hit asks for a refresh, and whether that is still needed when its turn comes.

use std::sync::Arc;

use super::context::Context;
use super::request::{Cause, FillRequest};
use super::route::RouteState;
use crate::memory::Memory;
use crate::policy::{Entry, Read, Time, Vary};

/// The refresh that this hit should queue and the time when it is due, if the entry is stale or near its end.
/// Only one hit at a time gets it. `tags` renders the route's tags for the read.
#[inline]
pub fn claim_refresh(
    route: &Arc<RouteState>,
    read: &Read,
    entry: &Entry,
    (memory, now): (&Memory, Time),
    tags: impl FnOnce() -> Vec<String>,
) -> Option<(FillRequest, Time)> {
    let due = memory.backoffs.claim_refresh(entry, read, &route.rules, now)?;
    let vary = (entry.id != read.key).then(|| Arc::new(Vary::parse(entry.descriptor().vary)));
    let read = read.for_refresh(&route.rules).into();
    Some((FillRequest::new(route.clone(), read, tags(), vary, Cause::Refresh(entry.meta.version)), due))
}

pub enum RefreshNeed {
    /// With the copy to replace, if memory still has it.
    Needed(Option<Arc<Entry>>),
    /// The entry has been replaced meanwhile, or the breaker holds refreshes back.
    Skipped,
}

pub fn refresh_need(request: &FillRequest, cx: Context) -> RefreshNeed {
    let held = cx.memory.find(&request.read, request.vary.as_ref(), cx.now).entry;
    let is_replaced = held.as_ref().is_some_and(|entry| request.cause != Cause::Refresh(entry.meta.version));
    if is_replaced || !request.route.breaker.allows(cx.now) { RefreshNeed::Skipped } else { RefreshNeed::Needed(held) }
}
