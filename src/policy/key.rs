//! What makes two requests the same request.

use http::Method;
use http::header::{self, HeaderMap, HeaderName};
use smallvec::SmallVec;

use super::id::{Id, Parts};
use super::names::dashed;
use super::{Cookie, CookieClass, CredentialMode, HeaderClass, Request, RequestFlags, Route, fields};

/// The id of a request before `Vary`. After the first three, parts come in pairs of a name and a value.
pub(super) fn id(route: &Route, request: &Request, flags: RequestFlags, body: &[u8]) -> Id {
    let headers = &request.headers;
    let mut parts = Parts::default();
    parts
        .push(&route.fingerprint.to_le_bytes())
        .push(request.keyed_host(route).as_bytes())
        .push(request.target().as_bytes());
    if flags.forwarded {
        for name in forwarding(route, request) {
            match *name {
                header::FORWARDED => push_forwarded(&mut parts, headers),
                _ => parts.push_field(headers, name),
            }
        }
    }
    for pattern in &route.key.headers.0 {
        for name in sorted(headers.keys().filter(|name| pattern.matches(&dashed(name.as_str())))) {
            parts.push_field(headers, name);
        }
    }
    let keys_credentials = flags.credentials && route.credentials.mode == CredentialMode::Key;
    if keys_credentials {
        for name in of_class(HeaderClass::Credential, route, headers).into_iter().filter(|name| *name != header::COOKIE)
        {
            parts.push_field(headers, name);
        }
    }
    if flags.cookies && (keys_credentials || !route.key.cookies.is_empty()) {
        for cookie in keyed_cookies(route, headers) {
            parts.push(b"cookie").push(cookie.0);
        }
    }
    if flags.identity {
        for name in of_class(HeaderClass::Identity, route, headers) {
            match name.as_str() {
                "x-forwarded-client-cert" => push_mesh_identity(&mut parts, headers, name),
                _ => parts.push_field(headers, name),
            }
        }
    }
    if flags.paged {
        parts.push_field(headers, &header::RANGE);
        parts.push_field(headers, &header::IF_RANGE);
    }
    if let Some(raw) = &request.raw_target {
        parts.push(b":raw").push(raw);
    }
    if request.method == Method::POST {
        parts.push(b":body").push(body);
        parts.push_field(headers, &header::CONTENT_TYPE);
        parts.push_field(headers, &header::CONTENT_ENCODING);
    }
    parts.id()
}

/// The names of the headers of one class, sorted.
pub(super) fn of_class<'a>(class: HeaderClass, route: &Route, headers: &'a HeaderMap) -> SmallVec<[&'a HeaderName; 4]> {
    sorted(headers.keys().filter(|name| HeaderClass::of(name, route) == class))
}

/// Sorted by name. Two cookies of one name keep their order, since it decides which the origin reads.
pub(super) fn keyed_cookies<'a>(route: &Route, headers: &'a HeaderMap) -> Vec<Cookie<'a>> {
    let is_keyed = |cookie: &Cookie| match cookie.class(route) {
        CookieClass::Named => true,
        CookieClass::Credential => route.credentials.mode == CredentialMode::Key,
        CookieClass::Harmless | CookieClass::Removed => false,
    };
    let mut cookies: Vec<_> = Cookie::all(headers).filter(is_keyed).collect();
    cookies.sort_by_key(|cookie| cookie.name());
    cookies
}

/// Envoy describes each caller's certificate in this header. Each pod of a workload has its own certificate, which is
/// renewed daily. So the certificate and its hash are in the key only if nothing else names the caller.
fn push_mesh_identity(parts: &mut Parts, headers: &HeaderMap, name: &HeaderName) {
    let is_any = |member: &[u8], names: &[&str]| {
        names.iter().any(|name| fields::pair(member).0.eq_ignore_ascii_case(name.as_bytes()))
    };
    for caller in fields::list(headers, name) {
        let is_named = fields::split(caller, b';').any(|member| {
            is_any(member, &["URI", "DNS", "Subject"]) && !matches!(fields::pair(member).1, None | Some(b"" | b"\"\""))
        });
        let kept =
            fields::split(caller, b';').filter(|member| !(is_named && is_any(member, &["Hash", "Cert", "Chain"])));
        parts.push(name.as_ref()).push(&kept.collect::<Vec<_>>().join(&b';'));
    }
}

/// Leaves out the addresses, which would give each client its own entry.
fn push_forwarded(parts: &mut Parts, headers: &HeaderMap) {
    for hop in fields::list(headers, header::FORWARDED) {
        let members: Vec<_> = fields::split(hop, b';').filter(|member| !is_address(member)).collect();
        parts.push(b"forwarded").push(&members.join(&b';'));
    }
}

/// A `for` or `by` of Forwarded, unless a lax parser could find another member inside its quotes.
fn is_address(member: &[u8]) -> bool {
    let (name, value) = fields::pair(member);
    (name.eq_ignore_ascii_case(b"for") || name.eq_ignore_ascii_case(b"by"))
        && !value.unwrap_or_default().contains(&b'=')
}

pub(super) fn sorted<'a>(names: impl Iterator<Item = &'a HeaderName>) -> SmallVec<[&'a HeaderName; 4]> {
    let mut names: SmallVec<[_; 4]> = names.collect();
    names.sort_unstable_by_key(|name| name.as_str());
    names
}

/// The forwarding fields that tell the origin something new. An ingress repeats the host and the scheme in several
/// fields. These repeats are left out of the key, so that a refresh with only a URL gets the same key.
pub(super) fn forwarding<'a>(route: &Route, request: &'a Request) -> SmallVec<[&'a HeaderName; 4]> {
    let headers = &request.headers;
    let host = request.keyed_host(route).as_bytes();
    let scheme = fields::bytes(headers, "x-forwarded-proto").unwrap_or(b"http");
    // An origin may read Forwarded in place of the X-Forwarded fields. So Forwarded counts as a repeat only if it
    // leaves out nothing that they say.
    let is_complete = |line: &[u8]| {
        let first_hop = fields::split(line, b',').next().unwrap_or_default();
        let is_proto = |member| fields::pair(member).0.eq_ignore_ascii_case(b"proto");
        (scheme == b"http" || fields::split(first_hop, b';').any(is_proto))
            && fields::bytes(headers, "x-forwarded-host").is_none_or(|forwarded| forwarded == host)
    };
    let repeats = |name: &HeaderName, value: &[u8]| match name.as_str() {
        "x-forwarded-host" => value == host && !host.is_empty(),
        "x-forwarded-proto" => value == b"http",
        "x-forwarded-scheme" | "x-scheme" => value == scheme,
        "x-forwarded-port" => !host.contains(&b':') && matches!((scheme, value), (b"http", b"80") | (b"https", b"443")),
        "forwarded" if is_complete(value) => {
            fields::split(value, b',').flat_map(|hop| fields::split(hop, b';')).all(|member| {
                let (name, value) = fields::pair(member);
                let value = fields::unquote(value.unwrap_or_default());
                match name.to_ascii_lowercase().as_slice() {
                    b"host" => *value == *host,
                    b"proto" => *value == *scheme,
                    _ => is_address(member),
                }
            })
        }
        _ => false,
    };
    sorted(headers.keys().filter(|name| HeaderClass::of(name, route) == HeaderClass::Forwarding).filter(|name| {
        let mut lines = headers.get_all(*name).iter();
        let repeat = lines.next().is_some_and(|line| repeats(name, line.as_bytes()));
        !repeat || lines.any(|line| *name != header::FORWARDED || !repeats(name, line.as_bytes()))
    }))
}

/// Whether this forwarding header says something that the host and the scheme do not, and so is in the key.
pub fn is_forwarded_by(request: &Request, name: &HeaderName, route: &Route) -> bool {
    forwarding(route, request).contains(&name)
}
