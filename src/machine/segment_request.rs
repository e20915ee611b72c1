//! How the origin is asked for segments that are missing, and whether its answer has them.

use std::ops::Range;
use std::sync::Arc;

use http::{Response, StatusCode};

use super::context::Context;
use super::origin_request::OriginRequest;
use super::outcome::{Failure, FailureKind};
use super::segment_error::SegmentError;
use crate::body::Body;
use crate::policy::{Entry, Read, Refusal, Request, Route, SegmentCursor, Time, is_failure, segments};

pub struct SegmentRequest {
    request: OriginRequest,
    entry: Arc<Entry>,
    indexes: Range<u32>,
    sent: Time,
}

impl SegmentRequest {
    /// Whether the origin can be asked for the next segment of a reader. With neither a validator nor a start to
    /// compare, nothing would show that another fetch gives the same body.
    pub fn is_possible(cursor: &SegmentCursor) -> Result<(), SegmentError> {
        match cursor.needed().start {
            _ if cursor.manifest().is_resumable || cursor.checksum().is_some() => Ok(()),
            // Without its start the entry is of no use, and a new fill costs no more than another fetch.
            0 => Err(SegmentError::Changed),
            _ => Err(SegmentError::Missing),
        }
    }

    /// Asks for the segments with these indexes of an entry that answers `read`.
    pub fn new(read: &Read, route: &Route, entry: &Arc<Entry>, indexes: Range<u32>, now: Time) -> SegmentRequest {
        SegmentRequest {
            request: OriginRequest::for_segments(read, route, entry),
            entry: entry.clone(),
            indexes,
            sent: now,
        }
    }

    pub fn message(&self, route: &Route) -> Request {
        let (mut request, _) = self.request.message(route);
        segments::ask_for(&self.indexes, &self.entry, &mut request.headers);
        request
    }

    /// The indexes of the segments that the response's body consists of. They include the first that was asked for,
    /// and start at zero if the origin has no ranges. Where the body is not resumable, the caller must still compare
    /// the checksum of what it skips.
    pub fn judge(&self, response: &Response<Body>, route: &Route, cx: Context) -> Result<Range<u32>, SegmentError> {
        let (status, headers, entry) = (response.status(), response.headers(), &self.entry);
        let manifest = entry.body.manifest().ok_or(SegmentError::Missing)?;
        if is_failure(status) {
            return Err(SegmentError::Failed(Failure { status, ..Failure::unanswered(FailureKind::Failed) }));
        }
        // A purge says that the body has changed, even if its validator has not.
        let is_purged = manifest.is_resumable && !cx.memory.purges.survives(entry, cx.now);
        match self.request.admit((route, &[]), response, false, &cx.arrival(self.sent)) {
            // The origin may have turned away this one client.
            Err(Refusal::Status) if status != StatusCode::RANGE_NOT_SATISFIABLE => Err(SegmentError::Missing),
            // Only its start can be compared, and the rest may be meant for fewer clients than the entry has.
            Ok(head) if !manifest.is_resumable && !suits_same_clients(&head, entry) => Err(SegmentError::Changed),
            Ok(_) | Err(Refusal::Partial) if !is_purged && segments::is_same_body(entry, status, headers) => {
                let held = segments::held_by(status, headers, manifest);
                held.contains(&self.indexes.start).then_some(held).ok_or(SegmentError::Missing)
            }
            _ => Err(SegmentError::Changed),
        }
    }
}

fn suits_same_clients(head: &Entry, entry: &Entry) -> bool {
    let (new, old) = (head.audience(), entry.audience());
    head.descriptor().vary == entry.descriptor().vary
        && (old.is_narrow() || !new.is_narrow())
        && (new.asset || !old.asset)
}
