//! The headers of a request on its way to the origin.

use std::fmt;
use std::io::Write;
use std::sync::LazyLock;

use http::Version;
use http::header::{self, HeaderMap, HeaderName, HeaderValue};

use crate::config::HttpOrigin;
use crate::policy::{Request, fields};

const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
const FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");

/// This process's name in Via.
static PSEUDONYM: LazyLock<String> = LazyLock::new(|| format!("herdgate-{:08x}", rand::random::<u32>()));

/// Whether the request has been through this very node.
pub fn has_looped(headers: &HeaderMap) -> bool {
    fields::list(headers, header::VIA).any(|hop| hop.ends_with(PSEUDONYM.as_bytes()))
}

/// Joins all lines of a header into one and appends `last`, because many origins read only one line.
fn join(headers: &mut HeaderMap, name: HeaderName, separator: &str, last: Option<&dyn fmt::Display>) {
    let mut joined = Vec::with_capacity(48);
    for line in headers.get_all(&name) {
        joined.extend_from_slice(line.as_bytes());
        joined.extend_from_slice(separator.as_bytes());
    }
    match last {
        None => joined.truncate(joined.len().saturating_sub(separator.len())),
        // Writing to a `Vec` cannot fail.
        Some(last) => drop(write!(joined, "{last}")),
    }
    if let Ok(value) = HeaderValue::from_bytes(&joined) {
        headers.insert(name, value);
    }
}

pub fn prepare(request: &mut Request, origin: &HttpOrigin) {
    let headers = &mut request.headers;
    let trailers = fields::lists(headers, header::TE, "trailers");
    fields::remove_hop_by_hop(headers);
    if trailers {
        headers.insert(header::TE, HeaderValue::from_static("trailers"));
        headers.insert(header::CONNECTION, HeaderValue::from_static("te"));
    }
    if let Some(protocol) = request.upgrade.take() {
        headers.insert(header::UPGRADE, protocol);
        headers.insert(header::CONNECTION, HeaderValue::from_static("upgrade"));
    }
    // RFC 9113 §8.2.3: HTTP/2 may split Cookie.
    if request.version == Version::HTTP_2 && headers.contains_key(header::COOKIE) {
        join(headers, header::COOKIE, "; ", None);
    }

    if let Some(peer) = request.peer {
        join(headers, FORWARDED_FOR, ", ", Some(&peer));
    }
    let version = match request.version {
        Version::HTTP_10 => "1.0",
        Version::HTTP_2 => "2",
        _ => "1.1",
    };
    join(headers, header::VIA, ", ", Some(&format_args!("{version} {}", *PSEUDONYM)));
    let described = headers.contains_key(header::FORWARDED);
    if !described {
        headers.entry(FORWARDED_PROTO).or_insert(HeaderValue::from_static("http"));
    }
    match (&origin.host, headers.get(header::HOST).cloned()) {
        // With `origin.host`, the client's host is not part of the key, so the origin must not see it.
        (Some(host), _) => drop(headers.insert(header::HOST, host.clone())),
        (None, Some(host)) if !described => drop(headers.entry(FORWARDED_HOST).or_insert(host)),
        (None, _) => {}
    }
    for (name, value) in &origin.headers {
        headers.insert(name, value.clone());
    }
}
