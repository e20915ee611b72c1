//! Byte ranges of a stored body (RFC 9110 §14).

use std::ops::Range;
use std::time::Duration;

use http::StatusCode;
use http::header::{self, HeaderMap, HeaderName};

use super::{Entry, fields};

#[derive(Debug, PartialEq, Eq)]
pub enum Wanted {
    Whole,
    Part(Range<usize>),
    Unsatisfiable,
}

/// What a Range field asks of a body of this length. Several ranges, and anything invalid, get the whole body.
pub fn parse(value: &[u8], length: usize) -> Wanted {
    let (unit, Some(set)) = fields::pair(value) else {
        return Wanted::Whole;
    };
    let mut ranges = fields::split(set, b',');
    let (true, Some(range), None) = (unit.eq_ignore_ascii_case(b"bytes"), ranges.next(), ranges.next()) else {
        return Wanted::Whole;
    };
    let mut ends = range.splitn(2, |&byte| byte == b'-').map(|end| (end.is_empty(), fields::number(end)));
    let within = |offset: u64| offset.min(length as u64) as usize;
    let part = match (ends.next(), ends.next()) {
        (Some((true, _)), Some((_, Some(suffix)))) if length > 0 || suffix == 0 => length - within(suffix)..length,
        (Some((_, Some(first))), Some((true, _))) => within(first)..length,
        (Some((_, Some(first))), Some((_, Some(last)))) if first <= last => {
            within(first)..within(last.saturating_add(1))
        }
        _ => return Wanted::Whole,
    };
    if part.is_empty() { Wanted::Unsatisfiable } else { Wanted::Part(part) }
}

pub fn wanted(request: &HeaderMap, entry: &Entry) -> Wanted {
    let is_wanted = fields::bytes(request, header::IF_RANGE).is_none_or(|validator| is_current(validator, entry));
    match fields::bytes(request, header::RANGE).zip(entry.body.length()) {
        Some((range, length)) if is_wanted => parse(range, length),
        _ => Wanted::Whole,
    }
}

/// Whether the request asks only for bytes that lie past this offset.
pub(super) fn starts_past(request: &HeaderMap, offset: usize) -> bool {
    fields::bytes(request, header::RANGE).is_some_and(|range| parse(range, offset) == Wanted::Unsatisfiable)
}

/// If-Range takes strong validators only (RFC 9110 §13.1.5).
fn is_current(validator: &[u8], entry: &Entry) -> bool {
    let field = |name: &HeaderName| entry.field(name);
    Some(validator)
        == if validator.starts_with(b"\"") { field(&header::ETAG) } else { strong_date(field, entry.meta.gzip) }
}

/// Last-Modified, if it names exact bytes (RFC 9110 §8.8.2.2). `field` looks up a field of the response.
fn strong_date<'a>(field: impl Fn(&HeaderName) -> Option<&'a [u8]>, is_gzip: bool) -> Option<&'a [u8]> {
    let (modified, sent) = (field(&header::LAST_MODIFIED)?, field(&header::DATE)?);
    let is_settled = fields::date(modified)? + Duration::from_secs(1) <= fields::date(sent)?;
    // A date does not say which gzip the client has. It could join the start of the origin's to the end of this node's,
    // or the reverse.
    (is_settled && !is_gzip).then_some(modified)
}

/// What to send in If-Range for a response. A weak ETag rules out the date as well (RFC 9110 §13.1.5).
pub(super) fn strong_validator<'a>(field: impl Fn(&HeaderName) -> Option<&'a [u8]>, is_gzip: bool) -> Option<&'a [u8]> {
    match field(&header::ETAG) {
        Some(tag) => tag.starts_with(b"\"").then_some(tag),
        None => strong_date(field, is_gzip),
    }
}

/// The bytes that a 206 says that it holds.
pub(super) fn content_range(headers: &HeaderMap) -> Option<Range<u64>> {
    let text = str::from_utf8(fields::bytes(headers, header::CONTENT_RANGE)?).ok()?;
    let (first, last) = text.strip_prefix("bytes ")?.split_once('/')?.0.split_once('-')?;
    let part = first.parse().ok()?..last.parse::<u64>().ok()?.checked_add(1)?;
    (!part.is_empty()).then_some(part)
}

fn total(headers: &HeaderMap) -> Option<u64> {
    fields::number(fields::bytes(headers, header::CONTENT_RANGE)?.rsplit(|&byte| byte == b'/').next()?)
}

fn content_length(headers: &HeaderMap) -> Option<u64> {
    fields::number(fields::bytes(headers, header::CONTENT_LENGTH)?)
}

/// The size of the whole that a response, or a part of one, suggests. It is only good for refusing the response.
pub(super) fn apparent_length(headers: &HeaderMap) -> Option<u64> {
    total(headers).or_else(|| content_length(headers))
}

/// The exact length of the whole body. The Content-Length of a 206 is that of its parts, and the Content-Range of a 200
/// has no defined meaning: it may count rows, or reveal that the body is only a part.
pub(super) fn whole_length(status: StatusCode, headers: &HeaderMap) -> Option<u64> {
    match status {
        StatusCode::OK => content_length(headers),
        StatusCode::PARTIAL_CONTENT => {
            total(headers).filter(|&total| content_range(headers).is_some_and(|part| part.end <= total))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests;
