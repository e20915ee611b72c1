//! Decides whether a response may be stored (RFC 9111 §3), and makes the entry if so.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::StatusCode;
use http::header::{self, HeaderMap, HeaderValue};

use super::about::{About, Facts};
use super::directives::Directives;
use super::entry::{Entry, Lifetimes};
use super::freshness::{self, Freshness};
use super::{Read, Route, Time, Vary, coding, fields, range, tags};

/// How long an entry with a validator outlives its freshness at least, to be revalidated.
const KEPT_FOR_REVALIDATION: Duration = Duration::from_secs(60);

/// The head of a response, without its hop-by-hop fields.
#[derive(Clone, Copy)]
pub struct Answer<'a> {
    pub status: StatusCode,
    pub headers: &'a HeaderMap,
    /// The origin knows that there is nothing at this URL for anyone, whatever its status.
    pub empty: bool,
    /// The Accept-Encoding that was sent allows gzip.
    pub offered_gzip: bool,
}

/// When a response arrived.
pub struct Moment {
    pub now: Time,
    pub wall: SystemTime,
    pub took: Duration,
    pub random: u64,
}

impl Moment {
    /// One of four independent numbers in `0.0..1.0`.
    pub(super) fn chance(&self, which: u32) -> f64 {
        f64::from((self.random >> (16 * which)) as u16) / 65536.0
    }
}

/// Why a response is not stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error, strum::IntoStaticStr, strum::EnumString)]
#[strum(serialize_all = "kebab-case")]
pub enum Refusal {
    #[error("it says no-store")]
    NoStore,
    #[error("it says private")]
    Private,
    #[error("it sets a cookie")]
    SetCookie,
    #[error("the request has credentials, and the answer does not say public or s-maxage with a lifetime")]
    Credentials,
    #[error("its status is about one request and not about the URL")]
    Status,
    #[error("it states no freshness, and no ttl or null_ttl of the route applies to it")]
    NoFreshness,
    #[error("it is stale on arrival, or must be validated before each use")]
    Expired,
    #[error("it varies on something that no two requests share")]
    Vary,
    #[error("it is an event stream, or has trailers")]
    Stream,
    #[error("it is larger than limits.entry_size")]
    TooLarge,
    #[error("its tags are too many, too long or not UTF-8")]
    Tags,
    #[error("it is not the whole response in a coding that every client can be given")]
    Partial,
    #[error("the buffers for fills are full")]
    Busy,
}

/// An answer that must not replace a good copy.
pub fn is_failure(status: StatusCode) -> bool {
    status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS
}

/// An answer about the form of one request, which says nothing of what is at its URL or who may see it.
pub fn blames_request(status: StatusCode) -> bool {
    matches!(status.as_u16(), 400 | 406 | 408 | 411..=413 | 415..=417 | 421 | 425 | 426 | 428 | 431)
}

/// Makes an entry whose body is still to come, or is the route's `null_response`.
/// `route_tags` are the route's tags as rendered for this request.
pub fn admit(route: &Route, read: &Read, route_tags: &[String], answer: Answer, at: &Moment) -> Result<Entry, Refusal> {
    let Answer { status, headers, .. } = answer;
    let null = answer.empty || matches!(status.as_u16(), 404 | 410);
    let guarded = read.is_guarded(route);
    let ttl = match status.as_u16() {
        _ if guarded => Duration::ZERO,
        _ if null => route.null_ttl,
        200 | 203 | 204 | 206 | 304 => route.ttl,
        _ => Duration::ZERO,
    };
    let overridden = route.overrides && !ttl.is_zero();
    let mut directives = Directives::of(headers);
    check_sharing(route, answer, &directives, overridden)?;
    if overridden {
        directives = Directives { withheld: directives.withheld, ..Default::default() };
    }

    let stated = freshness::stated(headers, &directives, at).filter(|_| !overridden);
    let public = stated.is_some() && (directives.public || directives.s_maxage.is_some());
    let (lifetime, age) = match stated {
        _ if guarded && !public => return Err(Refusal::Credentials),
        Some(lifetime) => (lifetime, freshness::age(headers, at)),
        None if ttl.is_zero() => return Err(Refusal::NoFreshness),
        None => (ttl, Duration::ZERO),
    };
    let freshness = Freshness::new(lifetime, age, &directives, route, !null && !is_failure(status), at);
    let validator = status == StatusCode::OK
        && !null
        && (headers.contains_key(header::ETAG) || headers.contains_key(header::LAST_MODIFIED));
    let kept = freshness.stale.max(freshness.stale_if_error).max(KEPT_FOR_REVALIDATION * validator.into());
    if freshness.until + kept <= at.now {
        return Err(Refusal::Expired);
    }

    let replacement = route.null_response.as_ref().filter(|_| null && status != StatusCode::BAD_REQUEST);
    let negotiated = answer.offered_gzip && coding::is_gzip(headers) && replacement.is_none();
    let transformable = !fields::lists(headers, header::CACHE_CONTROL, "no-transform");
    let vary = Vary::of(headers, negotiated && !transformable)?;
    let tags = tags::collect(route_tags, headers)?;
    if matches!(status.as_u16(), 206 | 304) {
        return Err(Refusal::Partial);
    }

    let recodable = transformable
        && replacement.is_none()
        && if answer.offered_gzip { negotiated } else { coding::would_compress(answer) };
    let facts = Facts {
        version: at.random,
        status: replacement.map_or(status, |null| null.status).as_u16(),
        null,
        public,
        shareable: freshness.until + freshness.stale > at.now,
        replaced: replacement.is_some(),
        validator,
        gzip: negotiated,
        recodable,
        replicas: fields::bytes(headers, "herdgate-replicas")
            .and_then(fields::number)
            .map(|count| count.min(255) as u8),
    };
    let lifetimes = Lifetimes {
        born: at.now - freshness.age,
        fresh_until: freshness.until,
        expires: freshness.until + kept,
        stale: freshness.stale,
        stale_if_error: freshness.stale_if_error,
        lead: if route.refresh_ahead && !null && !is_failure(status) { freshness.lead(at) } else { Duration::ZERO },
    };
    let about = About { tags: tags.iter().map(|tag| &**tag).collect(), vary: vary.as_str(), ..read.about(route) };
    let about = About { recipe: read.recipe(route, &vary), ..about };

    let date = (!headers.contains_key(header::DATE)).then(|| httpdate::fmt_http_date(at.wall));
    let kept_fields = headers.iter().filter(|(name, _)| match name.as_str() {
        "age" | "content-length" | "herdgate-replicas" | "set-cookie" => false,
        "proxy-authenticate" | "proxy-authentication-info" | "proxy-authorization" | "authentication-info" => false,
        "etag" | "last-modified" | "content-encoding" | "content-type" | "content-language"
            if replacement.is_some() =>
        {
            false
        }
        _ => !directives.withheld.contains(name),
    });
    let added = [
        date.as_deref().map(|date| ("date", date.as_bytes())),
        replacement.map(|null| ("content-type", null.content_type.as_bytes())),
        (negotiated && !coding::varies(headers)).then_some(("vary", b"Accept-Encoding")),
    ];
    let stored = kept_fields
        .map(|(name, value)| (name.as_str(), HeaderValue::as_bytes(value)))
        .chain(added.into_iter().flatten());
    let body = replacement.map_or_else(Bytes::new, |null| null.body.clone());
    Ok(Entry::new(vary.id(read), facts, &lifetimes, &about, stored, body))
}

/// The reasons not to store that hold however fresh the response is.
fn check_sharing(route: &Route, answer: Answer, directives: &Directives, overridden: bool) -> Result<(), Refusal> {
    let Answer { status, headers, .. } = answer;
    let impersonal = overridden && route.credentials.mode.separates_users();
    let understood = status.canonical_reason().is_some();
    let checks = [
        // RFC 9111 §5.2.2.3: must-understand lifts no-store for a status that the cache knows.
        (Refusal::NoStore, directives.no_store && !impersonal && !directives.must_understand),
        (Refusal::Private, directives.private && !impersonal),
        (Refusal::SetCookie, headers.contains_key(header::SET_COOKIE)),
        // Any client can bring these about with something that is not in the key. RFC 6585 bans storing 429 and 511.
        (
            Refusal::Status,
            !answer.empty
                && (blames_request(status) || matches!(status.as_u16(), ..200 | 401..=403 | 407 | 409 | 429 | 511)),
        ),
        (Refusal::Status, directives.must_understand && !understood),
        (
            Refusal::Stream,
            fields::has_type(headers, "text/event-stream") || fields::has_type(headers, "multipart/x-mixed-replace"),
        ),
        (Refusal::Stream, headers.contains_key(header::TRAILER)),
        (Refusal::TooLarge, range::whole_length(headers).is_some_and(|length| length > route.entry_size as u64)),
    ];
    checks.into_iter().find(|(_, applies)| *applies).map_or(Ok(()), |(refusal, _)| Err(refusal))
}

#[cfg(test)]
mod tests;
