//! Looks at Redis or at the origin for a read, without taking a lease or storing anything.

use std::borrow::Cow;
use std::sync::Arc;

use http::StatusCode;
use tokio::time::Instant;

use super::cache::Cache;
use super::limits::Urgency;
use super::live_route::LiveRoute;
use crate::machine::{FillRequest, Lookup, LookupReply, OriginRequest};
use crate::policy::{Access, Entry, Read, Refusal, Route, Vary};
use crate::{clock, origin};

/// Each look that finds only the names in Vary, or an entry for unlike requests, leads to one more.
const MOST_LOOKS: usize = 8;

/// What Redis holds for a read, of any age.
pub async fn peek(cache: &Cache, read: &Read, route: &Route) -> Option<Arc<Entry>> {
    let (entries, purges) = (&cache.fleet()?.entries, &cache.memory.purges);
    let (mut read, mut vary, stamp) = (Cow::Borrowed(read), Vary::default(), purges.stamp());
    let follows_unlogged_write = cache.memory.unlogged_paths.contains(read.request.target());
    for _ in 0..MOST_LOOKS {
        let lease = entries.lease(read.request.target(), read.key, vary.id(&read));
        let lookup = Lookup { vary: vary.as_str().into(), follows_unlogged_write, ..Default::default() };
        match entries.look_up(&lease, &lookup).await.ok()? {
            LookupReply::Varies(names) => vary = names,
            LookupReply::Entry(stored) => {
                let entry = stored.accept(route, purges, stamp, clock::now())?;
                let Access::Unlike(difference) = read.access(&entry, route) else { return Some(entry) };
                read.to_mut().narrow(difference, route);
                vary = Vary::default();
            }
            _ => break,
        }
    }
    None
}

/// Asks the origin as a client's miss would, and says what would have become of the answer.
pub async fn rehearse(
    cache: &Cache,
    route: &LiveRoute,
    fill: &FillRequest,
) -> anyhow::Result<(StatusCode, Result<Entry, Refusal>)> {
    let mut origin_request = OriginRequest::first(fill, None, true, cache.context());
    loop {
        let room = route.limits.take_rate(&cache.windows, Urgency::Client, Instant::now()).await;
        room.map_err(|_| anyhow::anyhow!("limits.origin_rate has no room"))?;
        let ((request, body), sent) = (origin_request.message(route.rules()), clock::now());
        let response = route.send_read(request, body).await?;
        let is_empty = response.extensions().get::<origin::Empty>().is_some();
        match origin_request.admit((fill.rules(), &fill.tags), &response, is_empty, &cache.context().arrival(sent)) {
            Err(refusal)
                if origin_request.invites_follow_up(refusal)
                    && !origin_request.cannot_be_repeated(response.headers()) =>
            {
                origin_request = OriginRequest::for_everyone(fill, None, cache.context())
            }
            admitted => return Ok((response.status(), admitted)),
        }
    }
}
