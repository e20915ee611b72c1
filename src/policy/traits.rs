//! One pass over a request's headers, so that the rest of a hit need not search them.

use http::header::{self, HeaderMap};
use http::{Method, Version};

use super::{Request, Route, fields};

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
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("the request needs exactly one valid Host, of at most {LONGEST_HOST} bytes")]
    Host,
    #[error("the request's target is not a path")]
    Target,
    #[error("the request's length is ambiguous")]
    Framing,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Traits {
    pub bypass: Option<Bypass>,
    pub credentials: bool,
    pub forwarded: bool,
    pub conditional: bool,
    pub ranged: bool,
    pub no_store: bool,
    pub only_if_cached: bool,
    pub via: bool,
}

/// Fields from which an application may take the host, scheme or path.
pub(super) fn is_forwarding(name: &str) -> bool {
    matches!(
        name,
        "forwarded"
            | "x-forwarded-host"
            | "x-forwarded-proto"
            | "x-forwarded-protocol"
            | "x-forwarded-scheme"
            | "x-forwarded-port"
            | "x-forwarded-ssl"
            | "x-forwarded-prefix"
            | "x-forwarded-uri"
            | "x-scheme"
            | "x-url-scheme"
            | "x-host"
            | "x-original-host"
            | "x-original-url"
            | "x-rewrite-url"
            | "x-script-name"
            | "front-end-https"
    ) || (name.contains('_') && is_forwarding(&name.replace('_', "-")))
}

fn overrides_method(name: &str) -> bool {
    matches!(name, "x-http-method-override" | "x-http-method" | "x-method-override")
        || (name.contains('_') && overrides_method(&name.replace('_', "-")))
}

impl Traits {
    /// `has_body` is whether anything follows the request's head.
    pub fn scan(request: &Request, route: &Route, has_body: bool) -> Traits {
        let mut traits = Traits::default();
        for (name, value) in &request.headers {
            match name.as_str() {
                "user-agent" if value.as_bytes().starts_with(b"kube-probe/") => traits.bypass = Some(Bypass::Probe),
                // What nearly every request has, and need not be looked for in the lists below.
                "host" | "accept" | "accept-encoding" | "accept-language" | "connection" | "referer" | "user-agent"
                | "priority" | "sec-fetch-dest" | "sec-fetch-mode" | "sec-fetch-site" | "x-forwarded-for"
                | "x-request-id"
                    if route.credentials.headers.is_empty() => {}
                "if-none-match" | "if-modified-since" => traits.conditional = true,
                "range" => traits.ranged = true,
                "via" => traits.via = true,
                "if-match" | "if-unmodified-since" => traits.bypass = Some(Bypass::Precondition),
                other if overrides_method(other) => traits.bypass = Some(Bypass::Method),
                "cache-control" => {
                    traits.no_store = fields::lists(&request.headers, name, "no-store");
                    traits.only_if_cached = fields::lists(&request.headers, name, "only-if-cached");
                }
                other if is_forwarding(other) => traits.forwarded = true,
                _ => traits.credentials |= route.credentials.includes(name),
            }
        }
        traits.bypass = match request.method {
            _ if request.upgrade.is_some() => Some(Bypass::Upgrade),
            _ if !route.reads(&request.method) => Some(Bypass::Method),
            // A probe stays one on an uncached route, or a full limit would get its pod killed.
            _ if !route.cache && traits.bypass != Some(Bypass::Probe) => Some(Bypass::Route),
            Method::GET | Method::HEAD if has_body => Some(Bypass::Body),
            _ => traits.bypass,
        };
        traits
    }
}

/// The longest name that DNS allows, with a port.
const LONGEST_HOST: usize = 255 + ":65535".len();

/// RFC 9112 §3.2. Only HTTP/1.0 may leave the host out.
pub(super) fn check_host(headers: &HeaderMap, version: Version) -> Result<(), Malformed> {
    let legal = |byte: &u8| byte.is_ascii_alphanumeric() || b".:-_[]~%!$&'()*+;=".contains(byte);
    let mut hosts = headers.get_all(header::HOST).iter();
    match (hosts.next(), hosts.next()) {
        (Some(host), None) if host.len() <= LONGEST_HOST && host.as_bytes().iter().all(legal) => Ok(()),
        (None, _) if version == Version::HTTP_10 => Ok(()),
        _ => Err(Malformed::Host),
    }
}
