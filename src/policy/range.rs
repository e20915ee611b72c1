//! Byte ranges of a stored body (RFC 9110 §14).

use std::ops::Range;
use std::time::Duration;

use http::header::{self, HeaderMap};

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
    match fields::bytes(request, header::RANGE) {
        Some(range)
            if fields::bytes(request, header::IF_RANGE).is_none_or(|validator| is_current(validator, entry)) =>
        {
            parse(range, entry.body.len())
        }
        _ => Wanted::Whole,
    }
}

/// If-Range takes strong validators only (RFC 9110 §13.1.5, §8.8.2.2).
fn is_current(validator: &[u8], entry: &Entry) -> bool {
    let tag = entry.field(&header::ETAG);
    if validator.starts_with(b"\"") {
        return tag == Some(validator);
    }
    let date = |name| entry.field(&name).and_then(fields::date);
    let settled = date(header::LAST_MODIFIED)
        .zip(date(header::DATE))
        .is_some_and(|(modified, sent)| modified + Duration::from_secs(1) <= sent);
    // A date does not say which gzip the client has. It could join the start of the origin's to the end of this node's,
    // or the reverse.
    settled && !entry.meta.gzip && entry.field(&header::LAST_MODIFIED) == Some(validator)
}

/// The length of the whole body that a response, or a part of one, declares.
pub(super) fn whole_length(headers: &HeaderMap) -> Option<u64> {
    let total = fields::bytes(headers, header::CONTENT_RANGE)
        .and_then(|range| fields::number(range.rsplit(|&byte| byte == b'/').next()?));
    total.or_else(|| fields::number(fields::bytes(headers, header::CONTENT_LENGTH)?))
}

#[cfg(test)]
mod tests;
