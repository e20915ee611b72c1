//! Decides whether a response may be stored (RFC 9111 §3), and makes the entry if so.

use std::time::Duration;

use bytes::Bytes;
use http::header::{self, HeaderMap, HeaderName};
use http::{Method, StatusCode};

use super::audience;
use super::descriptor::{CacheMeta, Descriptor};
use super::directives::Directives;
use super::entry::{Entry, Lifetimes, describes_part};
use super::freshness::{self, Freshness};
use super::{
    Audience, EntryBody, Manifest, Moment, NullResponse, Read, Refusal, Route, Scope, Time, Vary, coding, expiry,
    fields, range, recipe, segments, tags,
};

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
    /// It answers the client's own request, and not one that was made for everyone.
    pub as_sent: bool,
}

/// An answer that must not replace a good copy.
pub fn is_failure(status: StatusCode) -> bool {
    status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS
}

/// An answer that says that there is nothing at its URL.
pub fn is_null(status: StatusCode) -> bool {
    matches!(status, StatusCode::NOT_FOUND | StatusCode::GONE)
}

/// An answer about the form of one request, which says nothing of what is at its URL or who may see it.
pub fn blames_request(status: StatusCode) -> bool {
    matches!(status.as_u16(), 400 | 406 | 408 | 411..=413 | 415..=417 | 421 | 425 | 426 | 428 | 431)
}

/// How long an answer may be used, and by whose word.
struct Term {
    freshness: Freshness,
    /// The origin stated the lifetime. Otherwise the route supplied it.
    stated: bool,
    /// The origin stated it, and said `public` or `s-maxage`.
    public: bool,
    /// The fields that are for the first client only.
    withheld: Vec<HeaderName>,
}

impl Answer<'_> {
    fn is_null(&self) -> bool {
        self.empty || is_null(self.status)
    }

    fn is_success(&self) -> bool {
        !self.is_null() && !is_failure(self.status)
    }

    /// Whether it is a part, a head or a coding that the client's own request chose.
    fn is_partial(&self, read: &Read) -> bool {
        matches!(self.status.as_u16(), 206 | 304)
            || self.is_head_or_clients_coding(read)
            || (self.as_sent && read.flags.ranged && self.headers.contains_key(header::CONTENT_RANGE))
    }

    fn is_head_or_clients_coding(&self, read: &Read) -> bool {
        self.as_sent
            && (read.request.method == Method::HEAD || coding::is_clients_choice(&read.request.headers, self.headers))
    }

    /// The manifest, if it declares a body that is to be kept in segments.
    fn manifest(&self, read: &Read, route: &Route, id: u64) -> Option<Manifest> {
        segments::manifest(self.status, self.headers, id).filter(|_| segments::are_possible(read, route))
    }

    /// Whether it is a 206 from which the entry for the whole body can be made, with the rest fetched when it is
    /// needed. An answer to If-Range may lack some of the body's fields.
    fn stands_for_whole(&self, read: &Read, manifest: Option<Manifest>) -> bool {
        self.status == StatusCode::PARTIAL_CONTENT
            && manifest.is_some_and(|manifest| manifest.is_resumable)
            && !self.is_head_or_clients_coding(read)
            && !read.request.headers.contains_key(header::IF_RANGE)
    }
}

/// Makes an entry whose body is still to come, or is the route's `null_response`.
/// `route_tags` are the route's tags as rendered for this request.
pub fn admit(route: &Route, read: &Read, route_tags: &[String], answer: Answer, at: &Moment) -> Result<Entry, Refusal> {
    let manifest = answer.manifest(read, route, at.random);
    let stands_for_whole = answer.stands_for_whole(read, manifest);
    let (status, headers) = (if stands_for_whole { StatusCode::OK } else { answer.status }, answer.headers);
    let mut term = term(route, read, answer, at)?;
    let replacement = route.null_response.as_ref().filter(|_| answer.is_null() && status != StatusCode::BAD_REQUEST);
    let gzip = answer.offered_gzip && coding::is_gzip(headers) && replacement.is_none();
    // Without Vary, the gzip may be the only form that there is, as with an archive. Each kind of client asks.
    let two_forms = coding::varies(headers) && !fields::lists(headers, header::CACHE_CONTROL, "no-transform");
    let vary = Vary::of(headers, coding::is_gzip(headers) && replacement.is_none() && !two_forms)?;
    let tags = tags::collect(route_tags, headers)?;
    let audience = audience_of(route, read, answer, &term, &vary);
    if read.is_private(route) && !audience.asset {
        return Err(Refusal::Credentials);
    }

    let end =
        expiry::of(read, route, &vary, &audience).map(|end| at.now + end.duration_since(at.wall).unwrap_or_default());
    end.inspect(|end| term.freshness.end_by(*end));
    let validator = status == StatusCode::OK
        && !answer.is_null()
        && (headers.contains_key(header::ETAG) || headers.contains_key(header::LAST_MODIFIED));
    let lifetimes = lifetimes(&term.freshness, validator, route.refresh_ahead && answer.is_success(), end, at);
    let shareable = lifetimes.fresh_until + lifetimes.stale > at.now;
    let is_partial = answer.is_partial(read) && replacement.is_none() && !stands_for_whole;
    let is_personal = read.is_private(route) || (answer.as_sent && read.is_personal(route));
    if lifetimes.expires <= at.now || (!shareable && (is_partial || is_personal || manifest.is_some())) {
        return Err(Refusal::Expired);
    }
    if is_personal || is_partial {
        return Err(if is_personal { Refusal::Personal } else { Refusal::Partial });
    }

    let is_plain = !answer.offered_gzip && !headers.contains_key(header::CONTENT_ENCODING);
    let meta = CacheMeta {
        version: at.random,
        status: replacement.map_or(status, |null| null.status).as_u16(),
        null: answer.is_null(),
        public: term.public,
        shareable,
        replaced: replacement.is_some(),
        validator,
        gzip,
        recodable: two_forms && replacement.is_none() && (gzip || is_plain),
        replicas: fields::bytes(headers, "herdgate-replicas")
            .and_then(fields::number)
            .map(|count| count.min(255) as u8),
    };
    let descriptor = Descriptor {
        tags: tags.iter().map(|tag| &**tag).collect(),
        vary: vary.as_str(),
        recipe: recipe::of(read, route, &vary).filter(|_| !audience.is_narrow()),
        ..read.descriptor(route)
    };
    let date = (!headers.contains_key(header::DATE)).then(|| httpdate::fmt_http_date(at.wall));
    let kept = kept_fields(headers, &term.withheld, replacement.is_some());
    let kept = kept.filter(|(name, _)| !(stands_for_whole && describes_part(name)));
    let stored = kept.chain(added_fields(date.as_deref(), replacement, gzip && !coding::varies(headers)));
    let whole = || replacement.map_or_else(Bytes::new, |null| null.body.clone()).into();
    let body = manifest.filter(|_| replacement.is_none()).map_or_else(whole, EntryBody::Segmented);
    Ok(Entry::new(vary.id(read), meta, &lifetimes, (audience, &descriptor), stored, body))
}

fn term(route: &Route, read: &Read, answer: Answer, at: &Moment) -> Result<Term, Refusal> {
    let guarded = read.is_guarded(route);
    let ttl = match answer.status.as_u16() {
        _ if guarded => Duration::ZERO,
        _ if answer.is_null() => route.null_ttl,
        200 | 203 | 204 | 206 | 304 => route.ttl,
        _ => Duration::ZERO,
    };
    let overridden = route.overrides && !ttl.is_zero();
    let mut directives = Directives::of(answer.headers);
    check_sharing(route, read, answer, &directives, overridden)?;
    if overridden {
        directives = Directives { withheld: directives.withheld, ..Default::default() };
    }
    let stated = freshness::stated(answer.headers, &directives, at).filter(|_| !overridden);
    let public = stated.is_some() && (directives.public || directives.s_maxage.is_some());
    let (lifetime, age) = match stated {
        _ if guarded && !public => return Err(Refusal::Credentials),
        Some(lifetime) => (lifetime, freshness::age(answer.headers, at)),
        None if ttl.is_zero() => return Err(Refusal::NoFreshness),
        None => (ttl, Duration::ZERO),
    };
    let freshness = Freshness::new(lifetime, age, &directives, route, answer.is_success(), at);
    Ok(Term { freshness, stated: stated.is_some(), public, withheld: directives.withheld })
}

fn audience_of(route: &Route, read: &Read, answer: Answer, term: &Term, vary: &Vary) -> Audience {
    let is_asset = match answer.status.as_u16() {
        200 | 206 => audience::is_asset(answer.headers, vary.names(), route),
        // A 304 has no type. It is never stored, so this only decides whether a fill follows.
        304 => audience::is_asset(answer.headers, vary.names(), route) || read.seems_for_asset(),
        _ => false,
    };
    let scope = match read {
        // No header reaches a query.
        _ if route.sql.is_some() => Scope::Everyone,
        _ if !term.stated => {
            Scope::Alike(audience::likeness(read.requester(), route, answer.headers, answer.is_null()))
        }
        _ if is_failure(answer.status) => read.requester().client_hash(route).map_or(Scope::Everyone, Scope::OneClient),
        _ => Scope::Everyone,
    };
    Audience { asset: term.public && is_asset, scope }
}

/// `end` is when the token that the entry is keyed by expires.
fn lifetimes(freshness: &Freshness, validator: bool, refreshed: bool, end: Option<Time>, at: &Moment) -> Lifetimes {
    let kept = freshness.stale.max(freshness.stale_if_error).max(KEPT_FOR_REVALIDATION * validator.into());
    Lifetimes {
        born: at.now - freshness.age,
        fresh_until: freshness.until,
        expires: (freshness.until + kept).min(end.unwrap_or(Time(i64::MAX))),
        stale: freshness.stale,
        stale_if_error: freshness.stale_if_error,
        // A refresh cannot take an entry past the end of its token.
        lead: if refreshed && end != Some(freshness.until) { freshness.lead(at) } else { Duration::ZERO },
    }
}

/// The fields that are stored. `replaced` is whether the route's `null_response` takes the place of the body.
fn kept_fields<'a>(
    headers: &'a HeaderMap,
    withheld: &'a [HeaderName],
    replaced: bool,
) -> impl Iterator<Item = (&'a str, &'a [u8])> {
    let kept = headers.iter().filter(move |(name, _)| match name.as_str() {
        "age" | "content-length" | "herdgate-replicas" | "set-cookie" => false,
        "proxy-authenticate" | "proxy-authentication-info" | "proxy-authorization" | "authentication-info" => false,
        "etag" | "last-modified" | "content-encoding" | "content-type" | "content-language" if replaced => false,
        _ => !withheld.contains(name),
    });
    kept.map(|(name, value)| (name.as_str(), value.as_bytes()))
}

/// The fields that an entry has and the origin did not send.
fn added_fields<'a>(
    date: Option<&'a str>,
    replacement: Option<&'a NullResponse>,
    lacks_vary: bool,
) -> impl Iterator<Item = (&'a str, &'a [u8])> {
    let added = [
        date.map(|date| ("date", date.as_bytes())),
        replacement.map(|null| ("content-type", null.content_type.as_bytes())),
        lacks_vary.then_some(("vary", b"Accept-Encoding")),
    ];
    added.into_iter().flatten()
}

/// Whether the whole body has a declared length that is too much to store.
fn is_too_large(route: &Route, read: &Read, answer: Answer) -> bool {
    range::apparent_length(answer.headers).is_some_and(|length| {
        length > route.entry_size || (length > route.whole_size as u64 && answer.manifest(read, route, 0).is_none())
    })
}

/// The reasons not to store that hold however fresh the response is.
fn check_sharing(
    route: &Route,
    read: &Read,
    answer: Answer,
    directives: &Directives,
    overridden: bool,
) -> Result<(), Refusal> {
    let Answer { status, headers, .. } = answer;
    let impersonal = overridden && route.credentials.mode.separates_users();
    // RFC 9111 §5.2.2.3: must-understand lifts no-store for a status that the cache knows.
    if directives.no_store && !impersonal && !directives.must_understand {
        return Err(Refusal::NoStore);
    }
    if directives.private && !impersonal {
        return Err(Refusal::Private);
    }
    let understood = status.canonical_reason().is_some();
    let checks = [
        (Refusal::SetCookie, headers.contains_key(header::SET_COOKIE)),
        // Any client can bring these about with something that is not in the key. RFC 6585 bans storing 429 and 511.
        (
            Refusal::Status,
            !answer.empty
                && (blames_request(status) || matches!(status.as_u16(), ..200 | 401..=403 | 407 | 409 | 429 | 511)),
        ),
        (Refusal::Status, directives.must_understand && !understood),
        (Refusal::Status, read.flags.paged && status == StatusCode::PARTIAL_CONTENT),
        (
            Refusal::Stream,
            fields::has_type(headers, "text/event-stream") || fields::has_type(headers, "multipart/x-mixed-replace"),
        ),
        (Refusal::Stream, headers.contains_key(header::TRAILER)),
        // GraphQL sends deferred fields this way, and any part may hold errors.
        (Refusal::Stream, fields::has_type(headers, "multipart/mixed") && super::graphql::may_be_query(&read.request)),
        (Refusal::TooLarge, is_too_large(route, read, answer)),
    ];
    checks.into_iter().find(|(_, applies)| *applies).map_or(Ok(()), |(refusal, _)| Err(refusal))
}

#[cfg(test)]
mod tests;
