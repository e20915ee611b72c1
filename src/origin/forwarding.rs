//! The headers of a request on its way to the origin.

use std::cell::RefCell;
use std::net::IpAddr;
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

thread_local! {
    /// A sidecar has few peers, and spelling an address costs more than the rest of these headers.
    static LAST_PEER: RefCell<(Option<IpAddr>, String)> = RefCell::default();
}

/// Whether the request has been through this very node.
pub fn has_looped(headers: &HeaderMap) -> bool {
    fields::list(headers, header::VIA).any(|hop| hop.ends_with(PSEUDONYM.as_bytes()))
}

/// Makes one line of the field's lines and `last`, since many origins read only one.
fn join(headers: &mut HeaderMap, name: HeaderName, separator: &str, last: &[&str]) {
    let mut joined = Vec::with_capacity(48);
    for line in headers.get_all(&name) {
        joined.extend_from_slice(line.as_bytes());
        joined.extend_from_slice(separator.as_bytes());
    }
    match last {
        [] => joined.truncate(joined.len().saturating_sub(separator.len())),
        pieces => pieces.iter().for_each(|piece| joined.extend_from_slice(piece.as_bytes())),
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
        join(headers, header::COOKIE, "; ", &[]);
    }

    if let Some(peer) = request.peer {
        LAST_PEER.with_borrow_mut(|(known, text)| {
            if known.replace(peer) != Some(peer) {
                *text = peer.to_string();
            }
            join(headers, FORWARDED_FOR, ", ", &[text]);
        });
    }
    let version = match request.version {
        Version::HTTP_10 => "1.0 ",
        Version::HTTP_2 => "2 ",
        _ => "1.1 ",
    };
    join(headers, header::VIA, ", ", &[version, &PSEUDONYM]);
    let described = headers.contains_key(header::FORWARDED);
    if !described {
        headers.entry(FORWARDED_PROTO).or_insert(HeaderValue::from_static("http"));
    }
    match (&origin.host, headers.get(header::HOST).cloned()) {
        // The client's host is then no part of the key, so the origin must not learn it.
        (Some(host), _) => drop(headers.insert(header::HOST, host.clone())),
        (None, Some(host)) if !described => drop(headers.entry(FORWARDED_HOST).or_insert(host)),
        (None, _) => {}
    }
    for (name, value) in &origin.headers {
        headers.insert(name, value.clone());
    }
}
