//! One pass over a request's headers, so that the rest of a hit need not search them.

use http::Method;
use http::header::{self, HeaderMap, HeaderName, HeaderValue};

use super::graphql::{self, Operation};
use super::header_table::Known;
use super::{HeaderClass, Request, Route, fields};

/// Why a request goes to the origin without a look at the cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Bypass {
    #[error("its method is not one of the route's cache_methods, or a header overrides it")]
    Method,
    #[error("its route says cache: false")]
    Route,
    #[error("it has a body that cannot be part of a key")]
    Body,
    #[error("it asks to switch protocols")]
    Upgrade,
    #[error("it has a precondition that only the origin can test")]
    Precondition,
    #[error("it is a kubelet's probe")]
    Probe,
    #[error("its path has a dot segment, so the origin may read it as another path")]
    Path,
    #[error("it is a GraphQL mutation or subscription")]
    Mutation,
    #[error("it may be a GraphQL mutation, and does not show whether it is")]
    Unclassified,
    #[error("it is a GraphQL request that cannot be parsed")]
    Syntax,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct RequestFlags {
    pub bypass: Option<Bypass>,
    /// It has a credential. Cookies are counted only once it has become a [`super::Read`].
    pub credentials: bool,
    pub cookies: bool,
    pub forwarded: bool,
    /// It has a header of the class [`HeaderClass::Identity`].
    pub identity: bool,
    /// It has a header of the class [`HeaderClass::Unknown`].
    pub unknown: bool,
    /// It came with a header that is, or may be, a secret. Only such a header can be a signature.
    pub secret: bool,
    pub conditional: bool,
    /// It asks for a range of bytes.
    pub ranged: bool,
    /// It asks for a range of something else, such as rows. Only the origin can cut that, so it is part of the key.
    pub paged: bool,
    pub no_store: bool,
    pub only_if_cached: bool,
    pub via: bool,
}

impl RequestFlags {
    /// `has_body` is whether anything follows the request's head.
    pub fn scan(request: &Request, route: &Route, has_body: bool) -> RequestFlags {
        let (mut flags, mut overridden) = (RequestFlags::default(), false);
        for (name, value) in &request.headers {
            let (class, known) = HeaderClass::look_up(name, route);
            match known {
                Known::Protocol => flags.note_protocol(name, &request.headers),
                Known::MethodOverride => overridden = true,
                Known::Credential | Known::Secret => flags.secret |= name != header::COOKIE,
                Known::Client if name == header::USER_AGENT && value.as_bytes().starts_with(b"kube-probe/") => {
                    flags.bypass = Some(Bypass::Probe)
                }
                _ => {}
            }
            match class {
                HeaderClass::Credential if name == header::COOKIE => flags.cookies = true,
                HeaderClass::Credential => flags.credentials = true,
                HeaderClass::Forwarding => flags.forwarded = true,
                HeaderClass::Identity => flags.identity = true,
                HeaderClass::Unknown => flags.unknown |= !request.describes_body(name),
                HeaderClass::Harmless | HeaderClass::Named => {}
            }
        }
        flags.bypass = match request.method {
            _ if request.upgrade.is_some() => Some(Bypass::Upgrade),
            _ if overridden || !route.reads(&request.method) => Some(Bypass::Method),
            // A probe stays one on an uncached route, or a full limit would get its pod killed.
            _ if !route.cache && flags.bypass != Some(Bypass::Probe) => Some(Bypass::Route),
            Method::GET | Method::HEAD if has_body => Some(Bypass::Body),
            Method::GET | Method::HEAD => flags.bypass.or_else(|| graphql::in_url(request).and_then(Bypass::of)),
            _ => flags.bypass,
        };
        flags
    }

    fn note_protocol(&mut self, name: &HeaderName, headers: &HeaderMap) {
        match *name {
            header::IF_NONE_MATCH | header::IF_MODIFIED_SINCE => self.conditional = true,
            header::IF_MATCH | header::IF_UNMODIFIED_SINCE => self.bypass = Some(Bypass::Precondition),
            header::VIA => self.via = true,
            header::RANGE => {
                let is_paged = |line: &HeaderValue| match fields::pair(line.as_bytes()) {
                    (unit, Some(_)) => !unit.eq_ignore_ascii_case(b"bytes"),
                    // PostgREST writes `0-9` with no unit. A bare word selects nothing.
                    (range, None) => !range.iter().all(u8::is_ascii_alphabetic),
                };
                self.paged = headers.get_all(name).iter().any(is_paged);
                self.ranged = !self.paged;
            }
            header::CACHE_CONTROL => {
                self.no_store = fields::lists(headers, name, "no-store");
                self.only_if_cached = fields::lists(headers, name, "only-if-cached");
            }
            _ => {}
        }
    }

    /// Looks at the body of a POST that its route would cache. `None` stands for one that is too large to hold.
    pub fn scan_body(&mut self, request: &Request, body: Option<&[u8]>) {
        let found = match body {
            Some(body) if names_method(request, body) => Some(Bypass::Method),
            Some(body) => graphql::in_post(request, body).and_then(Bypass::of),
            None if graphql::is_endpoint(request) => Some(Bypass::Unclassified),
            None => Some(Bypass::Body),
        };
        self.bypass = found.or(self.bypass);
    }

    /// Whether the request may change something at the origin, and so purges.
    pub fn writes(&self, method: &Method, route: &Route) -> bool {
        match self.bypass {
            Some(Bypass::Mutation | Bypass::Unclassified) => true,
            // A POST that is too large to hold has not been read, so it may be a mutation or name another method.
            Some(Bypass::Method | Bypass::Body) => !method.is_safe(),
            _ => !method.is_safe() && !route.reads(method),
        }
    }
}

impl Bypass {
    fn of(operation: Operation) -> Option<Bypass> {
        match operation {
            Operation::Query => None,
            Operation::Invalid => Some(Bypass::Syntax),
            Operation::Unclassified => Some(Bypass::Unclassified),
            Operation::Mutation => Some(Bypass::Mutation),
        }
    }
}

/// Rails, Laravel, Symfony and others take the method of a POST from a `_method` in its query, form or JSON.
fn names_method(request: &Request, body: &[u8]) -> bool {
    let body = graphql::unpacked(request, body).unwrap_or_default();
    if request.parameters().chain(request.form(&body)).any(|(name, _)| name.eq_ignore_ascii_case("_method")) {
        return true;
    }
    // The text is searched and not parsed, since the origin's parser may accept what ours would not.
    let mut text = graphql::unescaped(&body);
    text.retain(|byte| !b" \t\"'".contains(byte));
    text.make_ascii_lowercase();
    memchr::memmem::find_iter(&text, "_method").any(|at| {
        let (before, after) = (&text[..at], &text[at + "_method".len()..]);
        let is_json_key =
            matches!(before.trim_ascii_end(), [.., b'{' | b',']) && after.trim_ascii_start().starts_with(b":");
        let is_part_name = before.ends_with(b"name=") && matches!(after, [b'\r' | b'\n' | b';', ..]);
        is_json_key || is_part_name
    })
}
