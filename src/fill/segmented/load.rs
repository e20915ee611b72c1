//! Gets a segment that this node lacks: from Redis, from another node's download, or from the origin.

use std::ops::Range;

use tokio::time::{Instant, timeout};
use tracing::debug;

use super::claim::SegmentClaim;
use super::cutter::Cutter;
use super::download::{Download, room_for_download};
use super::source::SegmentSource;
use crate::fill::downloads::Located;
use crate::fill::limits::Urgency;
use crate::fill::receive::failure_kind;
use crate::fleet::SegmentLookup;
use crate::machine::{Failure, FailureKind, LEASE_POLLED_EVERY, SegmentError, SegmentRequest};
use crate::policy::{Segment, SegmentCursor};
use crate::{bodies, clock, origin};

/// One request asks the origin for at most this many segments, since the cache may have later ones.
const MOST_AT_ONCE: usize = 32;

/// Looks for the next segment of a reader.
pub async fn load(source: SegmentSource, cursor: SegmentCursor) -> Result<Located, SegmentError> {
    let (id, claim) = (source.id(cursor.needed().start), SegmentClaim::new(&source));
    let room = room_for_download().await.ok_or(SegmentError::NoRoom)?;
    let may_fetch = SegmentRequest::is_possible(&cursor);
    let gives_up = Instant::now() + source.route.state.longest_lease_wait;
    while let Some(fleet) = source.fleet().filter(|_| Instant::now() < gives_up) {
        let changed = fleet.segments.change(id.body);
        match fleet.segments.look_up(id, may_fetch.is_ok().then_some(&claim.token)).await {
            Ok(SegmentLookup::Found(segment)) => return Ok(keep(&source, id.index, segment)),
            Ok(SegmentLookup::Coming) => drop(timeout(LEASE_POLLED_EVERY, changed).await),
            Ok(SegmentLookup::Absent) | Err(_) => break,
        }
    }
    let is_lacking = |index: &u32| !source.cache.memory.segments.contains(source.id(*index));
    let more = cursor.needed().skip(1).take(MOST_AT_ONCE - 1).take_while(is_lacking).count() as u32;
    let fetched = tokio::select! {
        biased;
        fetched = fetch(&source, &cursor, id.index..id.index + 1 + more) => fetched,
        never = claim.keep(id, || ()) => match never {},
    };
    match fetched {
        Ok(cutter) => Ok(Located::Coming(Download::spawn(source, claim, cutter, 0, room))),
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
    let segment = Segment { data: bodies::hold(segment.data), ..segment };
    source.cache.memory.segments.store(source.id(index), segment.clone());
    Located::Here(segment)
}

/// Asks the origin for these segments, and returns its body at the first of them.
pub async fn fetch(
    source: &SegmentSource,
    cursor: &SegmentCursor,
    indexes: Range<u32>,
) -> Result<Cutter, SegmentError> {
    SegmentRequest::is_possible(cursor)?;
    let SegmentSource { cache, route, read, entry, manifest } = source;
    if !route.state.breaker.allows(clock::now()) {
        return Err(SegmentError::Failed(Failure::unanswered(FailureKind::Unreachable)));
    }
    let permit = route.limits.take_permit(&cache.windows, &cache.tasks, Urgency::Client, Instant::now()).await;
    let _permit = permit.map_err(SegmentError::Overloaded)?;
    let request = SegmentRequest::new(read, route.rules(), entry, indexes.clone(), clock::now());
    let failed = |error: origin::Error| SegmentError::Failed(Failure::unanswered(failure_kind(&error)));
    let response = route.send_read(request.message(route.rules()), Default::default()).await.map_err(failed)?;
    let held = request.judge(&response, route.rules(), cache.context())?;
    route.state.breaker.succeed();
    let mut cutter = Cutter::new(response.into_body(), *manifest, held, route.timeout());
    while cutter.indexes.start < indexes.start {
        if let Err(error) = cutter.next().await {
            source.note_break(&error).await;
            return Err(failed(error));
        }
    }
    let fits = !cutter.indexes.is_empty() && cursor.checksum().is_none_or(|checksum| checksum == cutter.checksum);
    if fits { Ok(cutter) } else { Err(SegmentError::Changed) }
}
