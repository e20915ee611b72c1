//! The headers of a request on its way to the origin.

use std::net::IpAddr;
use std::sync::LazyLock;

use http::Version;
use http::header::{self, Entry, HeaderMap, HeaderName, HeaderValue};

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

/// This node's member of Via, for a request in HTTP/1.0, HTTP/1.1 and HTTP/2.
static VIA: LazyLock<[String; 3]> = LazyLock::new(|| ["1.0", "1.1", "2"].map(|it| format!("{it} {}", *PSEUDONYM)));

/// Joins all lines of a header into one and appends `last`, because many origins read only one line.
fn join(headers: &mut HeaderMap, name: HeaderName, separator: &str, last: Option<HeaderValue>) {
    match (headers.entry(name), last) {
        (Entry::Vacant(absent), Some(last)) => drop(absent.insert(last)),
        (Entry::Vacant(_), None) => {}
        (Entry::Occupied(mut present), last) => {
            let lines: Vec<_> = present.iter().chain(&last).map(HeaderValue::as_bytes).collect();
            if let Ok(joined) = HeaderValue::try_from(lines.join(separator.as_bytes())) {
                present.insert(joined);
            }
        }
    }
}

/// An address as text. `Display` would take several times as long for IPv4, and this runs for every request.
fn address(peer: IpAddr) -> Option<HeaderValue> {
    let IpAddr::V4(peer) = peer else { return peer.to_string().try_into().ok() };
    let mut text = String::with_capacity(16);
    peer.octets().into_iter().for_each(|octet| text.extend([itoa::Buffer::new().format(octet), "."]));
    HeaderValue::from_str(text.trim_end_matches('.')).ok()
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
    if request.version == Version::HTTP_2 {
        join(headers, header::COOKIE, "; ", None);
    }

    if let Some(peer) = request.peer {
        join(headers, FORWARDED_FOR, ", ", address(peer));
    }
    let via = match request.version {
        Version::HTTP_10 => &VIA[0],
        Version::HTTP_2 => &VIA[2],
        _ => &VIA[1],
    };
    join(headers, header::VIA, ", ", Some(HeaderValue::from_static(via)));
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
