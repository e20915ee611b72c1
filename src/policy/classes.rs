//! The class of each request header and cookie, which decides how it bears on the cache.

use http::header::{self, HeaderMap, HeaderName};

use super::header_table::{self, Known};
use super::names::dashed;
use super::{Route, fields};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HeaderClass {
    /// It has no effect on the cache, unless `Vary` names it.
    Harmless,
    /// The route's `credentials` decides. Each cookie has a [`CookieClass`] of its own.
    Credential,
    /// It is in the key, unless it only repeats the host or the scheme.
    Forwarding,
    /// It is in the key, because `key.headers` says so.
    Named,
    /// It is in the key, because it says who is asking.
    Identity,
    /// It separates entries whose lifetime the route supplies. Otherwise the origin's `Vary` decides.
    Unknown,
}

impl HeaderClass {
    pub fn of(name: &HeaderName, route: &Route) -> HeaderClass {
        HeaderClass::look_up(name, route).0
    }

    /// The class, and what the table says of the name without the route's settings.
    #[inline(always)]
    pub(super) fn look_up(name: &HeaderName, route: &Route) -> (HeaderClass, Known) {
        match header_table::listed(name.as_str()) {
            // Nearly all headers of all requests end here.
            Some(known @ (Known::Protocol | Known::Client | Known::Trace)) if !route.reclassifies(name.as_str()) => {
                (HeaderClass::Harmless, known)
            }
            _ => HeaderClass::by_all_rules(name, route),
        }
    }

    #[inline(never)]
    fn by_all_rules(name: &HeaderName, route: &Route) -> (HeaderClass, Known) {
        let plain = dashed(name.as_str());
        let (known, key) = (header_table::look_up(&plain), &route.key);
        let class = match known {
            // The origin may obey `If_None_Match`, but no rule here does.
            Known::Protocol if plain != name.as_str() => HeaderClass::Identity,
            Known::Forwarding => HeaderClass::Forwarding,
            Known::Credential => HeaderClass::Credential,
            _ if known != Known::Protocol && route.credentials.headers.matches(&plain) => HeaderClass::Credential,
            // A `*` never weakens what a name says of itself.
            Known::Secret if key.headers.has_in_full(&plain) => HeaderClass::Named,
            Known::Secret if !key.ignore_headers.has_in_full(&plain) => HeaderClass::Credential,
            _ if key.headers.matches(&plain) => HeaderClass::Named,
            Known::Identity if !key.ignore_headers.has_in_full(&plain) => HeaderClass::Identity,
            Known::Unknown | Known::MethodOverride if !key.ignore_headers.matches(&plain) => HeaderClass::Unknown,
            _ => HeaderClass::Harmless,
        };
        (class, known)
    }

    /// Whether this header is harmless, and a request for everyone can do without it.
    pub(super) fn is_dispensable(name: &HeaderName, route: &Route) -> bool {
        match HeaderClass::look_up(name, route) {
            (HeaderClass::Harmless, Known::Protocol) => {
                matches!(*name, header::VIA | header::PRAGMA | header::CACHE_CONTROL)
            }
            (class, _) => class == HeaderClass::Harmless,
        }
    }

    /// Whether no setting can make a header of this name harmless.
    pub fn is_fixed(name: &str) -> bool {
        matches!(header_table::look_up(&dashed(name)), Known::Credential | Known::Forwarding | Known::MethodOverride)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CookieClass {
    /// It has no effect on the cache, unless `Vary` names `Cookie`.
    Harmless,
    Credential,
    /// It is in the key, because `key.cookies` says so.
    Named,
    /// `session_cookies` does not list it, so no answer that is stored is fetched with it.
    Removed,
}

/// One `name=value` of a Cookie header.
#[derive(Clone, Copy)]
pub struct Cookie<'a>(pub &'a [u8]);

impl<'a> Cookie<'a> {
    pub fn all(headers: &'a HeaderMap) -> impl Iterator<Item = Cookie<'a>> {
        let lines = headers.get_all(header::COOKIE).into_iter();
        let pairs = lines.flat_map(|line| line.as_bytes().split(|&byte| byte == b';'));
        pairs.map(<[u8]>::trim_ascii).filter(|pair| !pair.is_empty()).map(Cookie)
    }

    /// Empty if it is not UTF-8.
    pub fn name(self) -> &'a str {
        str::from_utf8(fields::pair(self.0).0.trim_ascii()).unwrap_or_default()
    }

    pub fn value(self) -> Option<&'a [u8]> {
        fields::pair(self.0).1
    }

    pub fn class(self, route: &Route) -> CookieClass {
        let name = self.name();
        // Some servers also split at a comma or a space, and would find a second cookie in this one.
        let is_single = || self.value().is_some_and(|value| memchr::memchr3(b',', b' ', b'\t', value).is_none());
        match &route.credentials.session_cookies {
            Some(sessions) if sessions.matches(name) => CookieClass::Credential,
            _ if route.key.cookies.matches(name) => CookieClass::Named,
            Some(_) => CookieClass::Removed,
            None if header_table::is_harmless_cookie(name) && is_single() => CookieClass::Harmless,
            None => CookieClass::Credential,
        }
    }
}

#[cfg(test)]
mod tests;
