//! Gets a segment that this node lacks: from Redis, from another node's download, or from the origin.

use std::ops::Range;

use http::StatusCode;
use tokio::time::{Instant, timeout};
use tracing::debug;

use super::claim::SegmentClaim;
use super::cutter::Cutter;
use super::download::Download;
use super::source::SegmentSource;
use crate::clock;
use crate::fill::downloads::Located;
use crate::fill::limits::Urgency;
use crate::fill::receive::failure_kind;
use crate::fill::segment_error::SegmentError;
use crate::fleet::SegmentLookup;
use crate::machine::{Failure, FailureKind, LEASE_POLLED_EVERY, OriginRequest};
use crate::origin;
use crate::policy::{Refusal, Segment, is_failure, segments};

/// One request asks the origin for at most this many segments, since the cache may have later ones.
const MOST_AT_ONCE: u32 = 32;

/// Looks for the first of the `needed` segments. `checksum` is what that must continue.
pub async fn load(source: SegmentSource, needed: Range<u32>, checksum: Option<u32>) -> Result<Located, SegmentError> {
    let (id, claim) = (source.id(needed.start), SegmentClaim::new(&source));
    // With neither a validator nor a start to compare, another fetch cannot be shown to give the same body.
    let may_fetch = source.manifest.is_resumable || checksum.is_some();
    let gives_up = Instant::now() + source.route.state.longest_lease_wait;
    while let Some(fleet) = source.fleet().filter(|_| Instant::now() < gives_up) {
        let changed = fleet.segments.change(id.body);
        match fleet.segments.look_up(id, may_fetch.then_some(&claim.token)).await {
            Ok(SegmentLookup::Found(segment)) => return Ok(keep(&source, id.index, segment)),
            Ok(SegmentLookup::Coming) => drop(timeout(LEASE_POLLED_EVERY, changed).await),
            Ok(SegmentLookup::Absent) | Err(_) => break,
        }
    }
    let fetched = match (may_fetch, id.index) {
        (true, _) => tokio::select! {
            fetched = fetch(&source, needed, checksum) => fetched,
            never = claim.keep(id, || ()) => match never {},
        },
        // Without its start the entry is of no use, and a new fill costs no more than another fetch.
        (false, 0) => Err(SegmentError::Changed),
        (false, _) => Err(SegmentError::Missing),
    };
    match fetched {
        Ok(cutter) => Ok(Located::Coming(Download::spawn(source, claim, cutter, 0))),
        Err(error) => {
            debug!(index = id.index, "{error}");
            if matches!(error, SegmentError::Changed) {
                source.retire().await;
            }
            claim.release(id).await;
            Err(error)
        }
    }
}

fn keep(source: &SegmentSource, index: u32, segment: Segment) -> Located {
    source.cache.memory.segments.store(source.id(index), segment.clone());
    Located::Here(segment)
}

/// Asks the origin, and returns its body at the first of the `needed` segments.
async fn fetch(source: &SegmentSource, needed: Range<u32>, checksum: Option<u32>) -> Result<Cutter, SegmentError> {
    let SegmentSource { cache, route, read, entry, manifest } = source;
    let permit = route.limits.take_permit(&cache.windows, &cache.tasks, Urgency::Client, Instant::now()).await;
    let _permit = permit.map_err(SegmentError::Overloaded)?;
    let origin_request = OriginRequest::for_segments(read, route.rules(), entry);
    let ((mut request, body), sent) = (origin_request.message(route.rules()), clock::now());
    let is_lacking = |index: &u32| !cache.memory.segments.contains(source.id(*index));
    let more = needed.clone().skip(1).take(MOST_AT_ONCE as usize - 1).take_while(is_lacking).count() as u32;
    segments::ask_for(&(needed.start..needed.start + 1 + more), entry, &mut request.headers);
    let failed = |error: origin::Error| SegmentError::Failed(Failure::unanswered(failure_kind(&error)));
    let response = route.send_read(request, body).await.map_err(failed)?;

    let (status, headers) = (response.status(), response.headers());
    // A purge says that the body has changed, even if its validator has not.
    let is_purged = manifest.is_resumable && !cache.memory.purges.survives(entry, clock::now());
    match origin_request.admit((route.rules(), &[]), &response, false, &cache.context().arrival(sent)) {
        _ if is_failure(status) => {
            return Err(SegmentError::Failed(Failure { status, ..Failure::unanswered(FailureKind::Failed) }));
        }
        // The origin may have turned away this one client.
        Err(Refusal::Status) if status != StatusCode::RANGE_NOT_SATISFIABLE => return Err(SegmentError::Missing),
        Ok(_) | Err(Refusal::Partial) if !is_purged && segments::is_same_body(entry, status, headers) => {}
        _ => return Err(SegmentError::Changed),
    }
    let held = segments::held_by(status, headers, *manifest);
    if !held.contains(&needed.start) {
        return Err(SegmentError::Missing);
    }
    // An origin that has no ranges sends the whole body.
    let mut cutter = Cutter::new(response.into_body(), *manifest, held, route.timeout());
    while cutter.indexes.start < needed.start {
        cutter.next().await.inspect_err(|error| route.note_broken_body(read, error)).map_err(failed)?;
    }
    let fits = !cutter.indexes.is_empty() && checksum.is_none_or(|checksum| checksum == cutter.checksum);
    if fits { Ok(cutter) } else { Err(SegmentError::Changed) }
}
