//! Cache-Status (RFC 9211), and the responses that herdgate makes itself.

use std::time::Duration;

use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::{Response, StatusCode};

use crate::body::Body;
use crate::machine::{Failure, Forward, Tier};
use crate::metrics::Served;
use crate::policy::sql::{BadValue, Unfit};
use crate::policy::{Malformed, Url};

const CACHE_STATUS: HeaderName = HeaderName::from_static("cache-status");

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Status {
    Hit {
        ttl: i64,
        tier: Tier,
    },
    /// `confirmed` if the origin answered 304.
    Stored {
        forward: Forward,
        confirmed: bool,
    },
    Collapsed(Forward),
    /// A stale copy, served because the origin failed.
    Rescued {
        ttl: i64,
        status: StatusCode,
    },
    Failed(Forward, &'static str),
    Method,
    Bypass(&'static str),
    /// herdgate answered by itself, for this reason.
    Generated(&'static str),
    /// The response already has its Cache-Status, as one with prepared headers does.
    Included,
}

impl Status {
    /// After the members of any caches nearer the origin.
    #[inline]
    pub fn append_to(self, headers: &mut HeaderMap) {
        if self != Status::Included {
            self.append_text(headers);
        }
    }

    fn append_text(self, headers: &mut HeaderMap) {
        let mut text = String::with_capacity(64);
        text.push_str("herdgate; ");
        let (name, mut number) = (<&str>::from, itoa::Buffer::new());
        match self {
            Status::Hit { ttl, tier } => {
                let tier = if tier == Tier::Memory { "memory" } else { "redis" };
                text.extend(["hit; ttl=", number.format(ttl), "; detail=", tier])
            }
            Status::Stored { forward, confirmed } => {
                text.extend(["fwd=", name(forward), if confirmed { "; fwd-status=304" } else { "" }, "; stored"])
            }
            Status::Collapsed(forward) => text.extend(["fwd=", name(forward), "; collapsed"]),
            Status::Rescued { ttl, status } => {
                let ttl = number.format(ttl);
                text.extend(["fwd=stale; fwd-status=", status.as_str(), "; ttl=", ttl, "; detail=stale-if-error"])
            }
            Status::Failed(forward, detail) => text.extend(["fwd=", name(forward), "; detail=", detail]),
            Status::Included => {}
            Status::Method => text.push_str("fwd=method"),
            Status::Bypass(detail) => text.extend(["fwd=bypass; detail=", detail]),
            Status::Generated(detail) => text.extend(["detail=", detail]),
        }
        if let Ok(value) = HeaderValue::try_from(text) {
            let _ = headers.try_append(CACHE_STATUS, value);
        }
    }
}

/// Why herdgate answers a request without the origin or the cache.
#[derive(Clone, Debug, thiserror::Error, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Rejection {
    #[error("{0}")]
    Malformed(Malformed),
    #[error("the URL is longer than {} bytes", Url::LONGEST_TARGET)]
    UrlTooLong,
    #[error("the request has been through this node before: the origin leads back to it")]
    Loop,
    #[error("not found")]
    Params,
    #[error("not found")]
    NoRoute,
    #[error("only GET and HEAD are allowed here")]
    Method,
    #[error("{0}")]
    Query(Box<BadValue>),
    #[error("the request's body was cut short, malformed or stalled")]
    Body,
    #[error("too many requests")]
    RateLimit(Duration),
    #[error("the origin is at its limit")]
    Overloaded(Duration),
    #[error("nothing is cached for this request")]
    OnlyIfCached,
    #[error("to purge, send admin.token as a bearer token, or come from a network in purge_requests.allow")]
    PurgeDenied,
    #[error("only the PURGE of one URL is understood here; for tags and prefixes, use /purge on the admin port")]
    PurgeForm,
    #[error("Redis was not reached, so other nodes may not have the purge; retry")]
    PurgeUnlogged,
}

impl From<Unfit> for Rejection {
    fn from(unfit: Unfit) -> Rejection {
        match unfit {
            Unfit::Path => Rejection::Params,
            Unfit::Unrouted => Rejection::NoRoute,
            Unfit::Method => Rejection::Method,
            Unfit::Query(bad) => Rejection::Query(bad),
        }
    }
}

pub struct Reply {
    pub response: Response<Body>,
    pub status: Status,
    pub served: Served,
}

fn generated(status: StatusCode, text: String, retry_after: Option<Duration>) -> Response<Body> {
    let mut response = Response::new(Body::from(text + "\n"));
    *response.status_mut() = status;
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    headers.extend(retry_after.map(|wait| (header::RETRY_AFTER, HeaderValue::from(wait.as_secs_f64().ceil() as u64))));
    response
}

impl Reply {
    pub fn rejected(rejection: Rejection) -> Reply {
        let (status, retry_after) = match rejection {
            Rejection::Malformed(_) | Rejection::Body | Rejection::Query(_) | Rejection::PurgeForm => {
                (StatusCode::BAD_REQUEST, None)
            }
            Rejection::UrlTooLong => (StatusCode::URI_TOO_LONG, None),
            Rejection::Loop => (StatusCode::LOOP_DETECTED, None),
            Rejection::Params | Rejection::NoRoute => (StatusCode::NOT_FOUND, None),
            Rejection::Method => (StatusCode::METHOD_NOT_ALLOWED, None),
            Rejection::RateLimit(wait) => (StatusCode::TOO_MANY_REQUESTS, Some(wait)),
            Rejection::Overloaded(wait) => (StatusCode::SERVICE_UNAVAILABLE, Some(wait)),
            Rejection::PurgeDenied => (StatusCode::FORBIDDEN, None),
            Rejection::PurgeUnlogged => (StatusCode::SERVICE_UNAVAILABLE, None),
            Rejection::OnlyIfCached => (StatusCode::GATEWAY_TIMEOUT, None),
        };
        let mut response = generated(status, rejection.to_string(), retry_after);
        if matches!(rejection, Rejection::Malformed(_)) {
            response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        if matches!(rejection, Rejection::Method) {
            response.headers_mut().insert(header::ALLOW, HeaderValue::from_static("GET, HEAD"));
        }
        Reply { response, status: Status::Generated(rejection.into()), served: Served::Rejected }
    }

    /// With a body of herdgate's own, since an error page may hold the data of the client that it was made for.
    pub fn failed(failure: Failure, status: Status) -> Reply {
        Reply {
            response: generated(failure.status, failure.status.to_string(), failure.retry_after),
            status,
            served: Served::Error,
        }
    }

    pub fn passed(response: Response<Body>, status: Status) -> Reply {
        let served = if crate::policy::is_failure(response.status()) { Served::Error } else { Served::Pass };
        Reply { response, status, served }
    }
}
