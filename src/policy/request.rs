//! The head of a request, checked and ready for the rules.

use std::net::IpAddr;

use bytes::Bytes;
use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::{Extensions, Method, Uri, Version, request};
use url::form_urlencoded::Parse;

use super::{Malformed, Route, fields, malformed, parameters};

/// A request's head with one Host, and without the fields that its Connection header named.
#[derive(Clone, Debug, Default)]
pub struct Request {
    pub method: Method,
    pub uri: Uri,
    pub version: Version,
    pub headers: HeaderMap,
    /// The other end of the connection: absent on a unix socket and for work that herdgate starts.
    pub peer: Option<IpAddr>,
    /// The protocol that it asks to switch to.
    pub upgrade: Option<HeaderValue>,
    /// The path and query as the client wrote them, if `uri` holds an escape in place of any of their bytes.
    pub raw_target: Option<Bytes>,
}

/// Carries [`Request::raw_target`] among the extensions of an `http::Request`.
#[derive(Clone)]
struct RawTarget(Bytes);

impl Request {
    /// Leaves a `raw_target` where [`Request::new`] finds it.
    pub fn attach_raw_target(extensions: &mut Extensions, raw_target: Bytes) {
        extensions.insert(RawTarget(raw_target));
    }

    pub fn new(parts: request::Parts, peer: Option<IpAddr>) -> Result<Request, Malformed> {
        let request::Parts { method, uri, version, mut headers, mut extensions, .. } = parts;
        let mut upgrade = None;
        // The fields that Connection names are removed before the key is made. Otherwise the key could include a field
        // that the origin never receives.
        if headers.get_all(header::CONNECTION).iter().any(|line| !matches!(line.as_bytes(), b"keep-alive" | b"close")) {
            // A tunnel to h2c would carry requests past every rule, so that offer is declined (RFC 9110 §7.8).
            let upgrades = version == Version::HTTP_11
                && fields::lists(&headers, header::CONNECTION, "upgrade")
                && !fields::lists(&headers, header::UPGRADE, "h2c");
            upgrade = headers.get(header::UPGRADE).filter(|_| upgrades).cloned();
            let te = headers.remove(header::TE);
            fields::remove_hop_by_hop(&mut headers);
            headers.extend(te.map(|te| (header::TE, te)));
        }
        if let Some(authority) = uri.authority() {
            if headers.get_all(header::HOST).iter().nth(1).is_some() {
                return Err(Malformed::Host);
            }
            headers.insert(header::HOST, HeaderValue::from_str(authority.as_str()).map_err(|_| Malformed::Host)?);
        }
        malformed::check_host(&headers, version)?;
        if !(uri.path().starts_with('/') || (method == Method::OPTIONS && uri.path() == "*"))
            || method == Method::CONNECT
        {
            return Err(Malformed::Target);
        }
        let raw_target = extensions.remove().map(|RawTarget(target)| target);
        Ok(Request { method, uri, version, headers, peer, upgrade, raw_target })
    }

    pub fn host(&self) -> &str {
        self.headers.get(header::HOST).and_then(|host| host.to_str().ok()).unwrap_or_default()
    }

    pub(super) fn keyed_host(&self, route: &Route) -> &str {
        if route.any_host { "" } else { self.host() }
    }

    /// The path and the query.
    pub fn target(&self) -> &str {
        self.uri.path_and_query().map_or("/", |target| target.as_str())
    }

    /// The decoded names and values of the query.
    pub fn parameters(&self) -> Parse<'_> {
        parameters::of_query(&self.uri)
    }

    /// The decoded names and values of the body, if it is a form.
    pub(super) fn form<'a>(&self, body: &'a [u8]) -> Parse<'a> {
        parameters::of_form(&self.headers, body)
    }

    /// Whether this header is in the key of a POST along with its body.
    pub fn describes_body(&self, name: &HeaderName) -> bool {
        self.method == Method::POST && matches!(*name, header::CONTENT_TYPE | header::CONTENT_ENCODING)
    }

    /// Whether it carries a signature, which may cover any part of it: the method, the query or a header.
    pub fn is_signed(&self) -> bool {
        parameters::has_signed_query(&self.uri) || parameters::has_signed_headers(&self.headers)
    }

    /// See [`parameters::may_be_single_use`].
    pub fn may_be_single_use(&self) -> bool {
        parameters::may_be_single_use(&self.uri)
    }
}
