//! Which bodies are kept in segments, and which of them a response of the origin holds.

use std::num::NonZeroU64;
use std::ops::Range;

use http::header::{self, HeaderMap};
use http::{Method, StatusCode};

use super::entry_body::Manifest;
use super::segment::{LARGEST_WHOLE, all_bytes, bytes_of, indexes_of};
use super::{Entry, Read, Route, coding, fields, range};

/// Whether the answer to this read may be kept in segments. A missing one is fetched by a request that herdgate
/// changes, which rules out a signed request, a POST and an SQL query.
pub fn are_possible(read: &Read, route: &Route) -> bool {
    route.entry_size > LARGEST_WHOLE as u64
        && route.sql.is_none()
        && read.request.method != Method::POST
        && !read.flags.paged
        && !read.is_signed()
}

/// The manifest of a 200 or a 206, if it declares that the whole body is large. `id` is new for each fetch.
pub(super) fn manifest(status: StatusCode, headers: &HeaderMap, id: u64) -> Option<Manifest> {
    let length = range::whole_length(status, headers).filter(|length| *length > LARGEST_WHOLE as u64)?;
    let is_resumable = range::strong_validator(|name| fields::bytes(headers, name), coding::is_gzip(headers)).is_some();
    Some(Manifest { id, length: NonZeroU64::new(length), is_resumable })
}

/// The indexes of the segments that a response's body consists of. They are none if it starts inside a segment.
pub fn held_by(status: StatusCode, headers: &HeaderMap, manifest: Manifest) -> Range<u32> {
    let bytes = match status {
        StatusCode::OK => all_bytes(manifest),
        _ => range::content_range(headers).unwrap_or_default(),
    };
    let touched = indexes_of(&bytes);
    match bytes_of(&touched, manifest) {
        exact if exact == bytes => touched,
        wider if wider.start == bytes.start => touched.start..touched.end.saturating_sub(1),
        _ => 0..0,
    }
}

/// Whether a 200 or a 206 has the body of this entry, as far as its head can show.
pub fn is_same_body(entry: &Entry, status: StatusCode, headers: &HeaderMap) -> bool {
    let Some(manifest) = entry.body.manifest() else { return false };
    let is_part = status == StatusCode::PARTIAL_CONTENT;
    let agrees = |name| match fields::bytes(headers, &name) {
        // RFC 9110 §15.3.7: a 206 that answers If-Range may leave out all of these but the ETag.
        None if is_part && name != header::ETAG => true,
        value => value == entry.field(&name),
    };
    // Many applications give the time of the request as Last-Modified, so it counts only if resuming relies on it.
    let relies_on_date = manifest.is_resumable && entry.field(&header::ETAG).is_none();
    (status == StatusCode::OK || (is_part && manifest.is_resumable))
        && agrees(header::ETAG)
        && (!relies_on_date || agrees(header::LAST_MODIFIED))
        && agrees(header::CONTENT_ENCODING)
        && manifest.length.is_none_or(|length| range::whole_length(status, headers) == Some(length.get()))
}

/// Makes a request ask for only these segments of the entry's body, provided that the body has not changed.
pub fn ask_for(indexes: &Range<u32>, entry: &Entry, request: &mut HeaderMap) {
    let validator = range::strong_validator(|name| entry.field(name), entry.meta.gzip);
    let Some((manifest, validator)) = entry.body.manifest().filter(|it| it.is_resumable).zip(validator) else { return };
    let bytes = bytes_of(indexes, manifest);
    let range = format!("bytes={}-{}", bytes.start, bytes.end.saturating_sub(1));
    if let (Ok(range), Ok(validator)) = (range.try_into(), validator.try_into()) {
        request.extend([(header::RANGE, range), (header::IF_RANGE, validator)]);
    }
}

#[cfg(test)]
mod tests;
