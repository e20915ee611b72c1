//! Whose request may have caused a failure of the origin.
//!
//! A 429 is often meant for one client, and a single odd header can provoke a 5xx. Such a failure holds back only
//! requests like the one that failed. The next try leaves out all that is not in the key, so its failure holds for
//! everyone. The try after that is a client's request again, since an origin may need a header such as User-Agent.

use std::fmt;
use std::str::FromStr;

use http::StatusCode;
use http::header::{self, HeaderName};

use super::header_table::Known;
use super::id::Parts;
use super::key;
use super::{Cookie, CookieClass, CredentialMode, HeaderClass, Read, Request, Route, Vary};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Blame {
    /// The request had nothing of one client in it, so any other would have failed too.
    #[default]
    Nobody,
    /// Requests with these unknown headers and credentials, as a hash.
    Headers(u64),
    /// The client with this address and these headers, as a hash.
    Client(u64),
}

fn may_provoke(name: &HeaderName, request: &Request, route: &Route) -> bool {
    match HeaderClass::of(name, route) {
        HeaderClass::Unknown => !request.describes_body(name),
        HeaderClass::Credential => route.credentials.mode != CredentialMode::Key,
        _ => false,
    }
}

fn headers_hash(request: &Request, route: &Route) -> u64 {
    let mut parts = Parts::default();
    // A try without harmless headers has lost its harmless cookies, so cookies cannot be compared.
    let names = request.headers.keys().filter(|name| *name != header::COOKIE && may_provoke(name, request, route));
    key::sorted(names).into_iter().for_each(|name| parts.push_field(&request.headers, name));
    parts.id().bits()
}

/// The same for one client's repeats of one request. Trace ids differ each time, so only their names count.
fn request_hash(request: &Request, route: &Route) -> u64 {
    let mut parts = Parts::default();
    parts.push(request.method.as_str().as_bytes()).push(request.target().as_bytes());
    parts.push(request.peer.map(|peer| peer.to_string()).unwrap_or_default().as_bytes());
    for name in key::sorted(request.headers.keys()) {
        match HeaderClass::look_up(name, route) {
            (_, Known::Trace) => drop(parts.push(name.as_ref()).push(b"")),
            _ => parts.push_field(&request.headers, name),
        }
    }
    parts.id().bits()
}

impl Blame {
    /// For a request that went to the origin as `read` has it, and failed with this status.
    pub fn of(read: &Read, route: &Route, vary: &Vary, status: StatusCode) -> Blame {
        let request = &read.request;
        let unkeyed = || request.headers.keys().filter(|name| !vary.names().contains(name));
        let has_unkeyed_cookie = || match route.credentials.mode {
            CredentialMode::Key => Cookie::all(&request.headers).any(|it| it.class(route) == CookieClass::Harmless),
            _ => Cookie::all(&request.headers).any(|it| it.class(route) != CookieClass::Named),
        };
        let is_clients = |name: &HeaderName| {
            HeaderClass::is_dispensable(name, route) || (name == header::COOKIE && has_unkeyed_cookie())
        };
        let by_address = status == StatusCode::TOO_MANY_REQUESTS && request.peer.is_some();
        if route.sql.is_some() {
            Blame::Nobody
        } else if by_address || read.is_personal(route) || unkeyed().any(is_clients) {
            Blame::client(read, route)
        } else if unkeyed().any(|name| name != header::COOKIE && may_provoke(name, request, route)) {
            Blame::Headers(headers_hash(request, route))
        } else {
            Blame::Nobody
        }
    }

    pub fn client(read: &Read, route: &Route) -> Blame {
        Blame::Client(request_hash(&read.as_sent(), route))
    }

    /// Whether this request would fail as well, as far as is known.
    pub fn covers(self, read: &Read, route: &Route) -> bool {
        match self {
            Blame::Nobody => true,
            Blame::Headers(hash) => hash == headers_hash(&read.request, route),
            Blame::Client(_) => self == Blame::client(read, route),
        }
    }
}

impl fmt::Display for Blame {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Blame::Nobody => Ok(()),
            Blame::Headers(hash) => write!(f, "headers-{hash}"),
            Blame::Client(hash) => write!(f, "client-{hash}"),
        }
    }
}

impl FromStr for Blame {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Blame, Self::Err> {
        Ok(match text.split_once('-') {
            Some(("headers", hash)) => Blame::Headers(hash.parse()?),
            Some((_, hash)) => Blame::Client(hash.parse()?),
            None => Blame::Nobody,
        })
    }
}
