//! A request that the cache may answer.

use bytes::Bytes;
use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::{Method, Uri};

use super::audience::{Access, Difference, Requester};
use super::segment::LARGEST_WHOLE;
use super::{
    Cookie, CookieClass, CredentialMode, Descriptor, Entry, HeaderClass, Id, Request, RequestFlags, Route, fields, key,
    parameters, range,
};

/// A request to which the route's rules have been applied, with its cache key.
#[derive(Clone, Debug)]
pub struct Read {
    /// Without the parameters and cookies that the route leaves out of cached reads.
    pub request: Request,
    pub flags: RequestFlags,
    /// Empty unless it is a POST.
    pub body: Bytes,
    /// The id of its entry, if the response does not vary.
    pub key: Id,
    /// Whether [`Read::narrow`] has changed the key.
    narrowed: bool,
    removed: Option<Box<Removed>>,
}

/// The parts of a request as the client sent them, before the route left something out.
#[derive(Clone, Debug)]
struct Removed {
    uri: Uri,
    raw_target: Option<Bytes>,
    cookies: Vec<HeaderValue>,
}

impl Removed {
    fn of(request: &Request) -> Box<Removed> {
        let cookies = request.headers.get_all(header::COOKIE).iter().cloned().collect();
        Box::new(Removed { uri: request.uri.clone(), raw_target: request.raw_target.clone(), cookies })
    }
}

fn retain_cookies(headers: &mut HeaderMap, keep: impl Fn(Cookie) -> bool) {
    let kept: Vec<_> = Cookie::all(headers).filter(|cookie| keep(*cookie)).map(|cookie| cookie.0).collect();
    match HeaderValue::from_bytes(&kept.join(&b"; "[..])) {
        Ok(value) if !value.is_empty() => headers.insert(header::COOKIE, value),
        _ => headers.remove(header::COOKIE),
    };
}

/// Removes the credential headers, and all cookies except those that `key.cookies` names.
fn remove_credentials(headers: &mut HeaderMap, route: &Route) {
    retain_cookies(headers, |cookie| cookie.class(route) == CookieClass::Named);
    fields::remove_where(headers, |name| {
        name != header::COOKIE && HeaderClass::of(name, route) == HeaderClass::Credential
    });
}

impl Read {
    pub fn new(request: Request, flags: RequestFlags, body: Bytes, route: &Route) -> Read {
        let mut read = Read { request, flags, body, key: Id::default(), narrowed: false, removed: None };
        if route.credentials.mode == CredentialMode::Strip && (flags.credentials || flags.cookies) {
            remove_credentials(&mut read.request.headers, route);
            read.flags.credentials = false;
        } else if flags.cookies {
            read.sort_out_cookies(route);
        }
        if let Some(uri) = route.key.without_ignored(read.request.target()).and_then(|target| target.parse().ok()) {
            read.removed.get_or_insert_with(|| Removed::of(&read.request));
            (read.request.uri, read.request.raw_target) = (uri, None);
        }
        read.key = key::id(route, &read.request, read.flags, &read.body);
        read
    }

    fn sort_out_cookies(&mut self, route: &Route) {
        let mut has_removed = false;
        for cookie in Cookie::all(&self.request.headers) {
            match cookie.class(route) {
                CookieClass::Credential => self.flags.credentials = true,
                CookieClass::Removed => has_removed = true,
                CookieClass::Harmless | CookieClass::Named => {}
            }
        }
        if has_removed {
            self.removed = Some(Removed::of(&self.request));
            retain_cookies(&mut self.request.headers, |cookie| cookie.class(route) != CookieClass::Removed);
        }
    }

    /// The client's own request. Only what `credentials: strip` removes is missing.
    pub fn as_sent(&self) -> Request {
        let mut request = self.request.clone();
        if let Some(Removed { uri, raw_target, cookies }) = self.removed.as_deref().cloned() {
            (request.uri, request.raw_target) = (uri, raw_target);
            request.headers.remove(header::COOKIE);
            request.headers.extend(cookies.into_iter().map(|line| (header::COOKIE, line)));
        }
        request
    }

    /// Whether it has credentials that limit what it may use and fill.
    pub fn is_guarded(&self, route: &Route) -> bool {
        self.requester().is_guarded(route)
    }

    pub(super) fn requester(&self) -> Requester<'_> {
        Requester { request: &self.request, flags: &self.flags }
    }

    /// Whether its credentials, if it has any, allow it to use this entry.
    pub fn may_use(&self, entry: &Entry, route: &Route) -> bool {
        self.requester().may_use(entry, route)
    }

    /// Whether it may be given an entry that is stored under its key.
    pub fn access(&self, entry: &Entry, route: &Route) -> Access {
        self.requester().access(entry, route)
    }

    /// Changes its key to one that it shares only with the requests that do not differ from it in this way.
    pub fn narrow(&mut self, difference: Difference, route: &Route) {
        self.key = self.requester().narrowed_key(self.key, difference, route);
        self.narrowed = true;
    }

    /// The names of its headers of the class [`HeaderClass::Unknown`], sorted.
    pub fn unknown_headers(&self, route: &Route) -> impl Iterator<Item = &HeaderName> {
        self.requester().unknown_headers(route)
    }

    /// Whether the request seems to be for an asset. It decides only how the request waits, never what it gets.
    pub fn seems_for_asset(&self) -> bool {
        const EXTENSIONS: [&str; 19] = [
            "css", "js", "mjs", "wasm", "woff", "woff2", "ttf", "otf", "png", "jpg", "jpeg", "gif", "svg", "webp",
            "avif", "ico", "mp3", "mp4", "webm",
        ];
        let extension = self.request.uri.path().rsplit_once('.').map_or("", |(_, extension)| extension);
        let destination = fields::bytes(&self.request.headers, "sec-fetch-dest").unwrap_or_default();
        EXTENSIONS.iter().any(|known| known.eq_ignore_ascii_case(extension))
            || matches!(destination, b"style" | b"script" | b"font" | b"image" | b"audio" | b"video")
    }

    /// Whether it has credentials, and nothing that is fetched with them may be stored.
    pub fn is_private(&self, route: &Route) -> bool {
        self.flags.credentials && route.credentials.mode == CredentialMode::Guard
    }

    /// Whether the client's own request has a credential, cookie or parameter that a fill must leave out.
    pub fn is_personal(&self, route: &Route) -> bool {
        self.removed.is_some() || self.is_private(route)
    }

    pub fn is_signed(&self) -> bool {
        let uri = self.removed.as_ref().map_or(&self.request.uri, |removed| &removed.uri);
        parameters::has_signed_query(uri)
            || (self.flags.secret && parameters::has_signed_headers(&self.request.headers))
    }

    /// Whether, when nothing is known of the URL, to send the shared request ([`Read::for_everyone`]) before the
    /// client's own. If its answer cannot be stored, the origin is asked a second time, which would break a single-use
    /// link.
    pub fn fills_first(&self, route: &Route) -> bool {
        !route.ttl.is_zero()
            && (self.removed.is_some() || self.flags.ranged || self.flags.conditional)
            && self.request.method != Method::HEAD
            && !self.is_guarded(route)
            && !self.request.may_be_single_use()
            && !range::starts_past(&self.request.headers, LARGEST_WHOLE)
    }

    /// The same read without anything personal.
    pub fn for_everyone(&self, route: &Route) -> Read {
        let mut read = Read { removed: None, ..self.clone() };
        if self.is_private(route) {
            remove_credentials(&mut read.request.headers, route);
            read.flags.credentials = false;
        }
        read
    }

    /// [`Read::for_everyone`], also without the headers and cookies that are not in its key, in case one of them makes
    /// the origin fail. `keys_unknown` is whether its unknown headers are in the key.
    pub fn without_client(&self, route: &Route, varies_on: &[HeaderName], keys_unknown: bool) -> Read {
        let mut read = self.for_everyone(route);
        let keys_unknown = keys_unknown || self.narrowed;
        let is_needed = |name: &_| {
            varies_on.contains(name) || (self.narrowed && matches!(*name, header::ACCEPT | header::ACCEPT_LANGUAGE))
        };
        fields::remove_where(&mut read.request.headers, |name| {
            let is_unkeyed = !keys_unknown
                && HeaderClass::of(name, route) == HeaderClass::Unknown
                && !self.request.describes_body(name);
            (is_unkeyed || HeaderClass::is_dispensable(name, route)) && !is_needed(name)
        });
        if !is_needed(&header::COOKIE) && !route.key.headers.matches("cookie") {
            retain_cookies(&mut read.request.headers, |cookie| cookie.class(route) != CookieClass::Harmless);
        }
        read.flags.unknown = read.unknown_headers(route).count() > 0;
        read.request.peer = None;
        read
    }

    /// The read that a refresh repeats. A signed one can only be repeated as it is.
    pub fn for_refresh(&self, route: &Route) -> Read {
        if self.is_private(route) || !self.is_signed() { self.for_everyone(route).detached() } else { self.detached() }
    }

    /// A copy that does not keep its connection's read buffer alive.
    pub fn detached(&self) -> Read {
        let mut copy = self.clone();
        let removed = copy.removed.iter_mut().flat_map(|removed| &mut removed.cookies);
        for value in copy.request.headers.values_mut().chain(removed) {
            if let Ok(own) = HeaderValue::from_bytes(value.as_bytes()) {
                *value = own;
            }
        }
        for uri in [&mut copy.request.uri].into_iter().chain(copy.removed.as_mut().map(|removed| &mut removed.uri)) {
            if let Some(own) = uri.path_and_query().and_then(|target| target.as_str().parse().ok()) {
                *uri = own;
            }
        }
        copy
    }

    /// What is known of its entry before the origin answers, apart from tags.
    pub fn descriptor<'a>(&'a self, route: &'a Route) -> Descriptor<'a> {
        let host = self.request.keyed_host(route);
        let forwarded = self.flags.forwarded.then(|| fields::list(&self.request.headers, "x-forwarded-host").next());
        let forwarded = forwarded.flatten().and_then(|host| str::from_utf8(host).ok());
        Descriptor {
            host,
            forwarded_host: forwarded.filter(|forwarded| *forwarded != host).unwrap_or_default(),
            target: self.request.target(),
            route: &route.name,
            ..Default::default()
        }
    }
}
