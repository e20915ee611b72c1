//! What makes a request so malformed that it is rejected before any route sees it.

use http::Version;
use http::header::{self, HeaderMap};

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("the request needs exactly one valid Host, of at most {LONGEST_HOST} bytes")]
    Host,
    #[error("the request's target is not a path")]
    Target,
    #[error("the request's length is ambiguous")]
    Framing,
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
