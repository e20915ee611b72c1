//! Conditional requests: answering a client's, and making our own (RFC 9111 §4.3).

use http::header::{self, HeaderMap, HeaderName, HeaderValue};

use super::{Entry, fields};

/// An entity tag without the `W/` prefix.
pub fn opaque(tag: &[u8]) -> &[u8] {
    tag.strip_prefix(b"W/").unwrap_or(tag)
}

/// Whether the client already holds the response whose fields `field` looks up (RFC 9110 §13.2.2).
pub fn is_unmodified<'a>(request: &HeaderMap, field: impl Fn(&HeaderName) -> Option<&'a [u8]>) -> bool {
    if request.contains_key(header::IF_NONE_MATCH) {
        let current = field(&header::ETAG).map(opaque);
        return fields::list(request, header::IF_NONE_MATCH).any(|tag| tag == b"*" || Some(opaque(tag)) == current);
    }
    let modified = field(&header::LAST_MODIFIED).or_else(|| field(&header::DATE)).and_then(fields::date);
    let since = fields::bytes(request, header::IF_MODIFIED_SINCE).and_then(fields::date);
    modified.zip(since).is_some_and(|(modified, since)| modified <= since)
}

/// Turns the headers of a 200 into those of a 304 (RFC 9110 §15.4.5).
pub fn remove_content_fields(headers: &mut HeaderMap) {
    for name in [
        header::CONTENT_LENGTH,
        header::CONTENT_TYPE,
        header::CONTENT_ENCODING,
        header::CONTENT_LANGUAGE,
        header::TRAILER,
    ] {
        headers.remove(name);
    }
    // The client's body may be of an earlier fetch than the entry's, with the same ETag and another nonce.
    for name in with_nonces(headers) {
        headers.remove(name);
    }
}

/// The fields that hold a nonce, as a Content-Security-Policy may. A nonce is right only for the body it came with.
fn with_nonces(headers: &HeaderMap) -> Vec<HeaderName> {
    let speaks_of_nonce = |text: &[u8]| text.windows(5).any(|word| word.eq_ignore_ascii_case(b"nonce"));
    let fields =
        headers.iter().filter(|(name, value)| speaks_of_nonce(name.as_ref()) || speaks_of_nonce(value.as_bytes()));
    fields.map(|(name, _)| name.clone()).filter(|name| !matches!(*name, header::ETAG | header::SET_COOKIE)).collect()
}

pub fn add_validators(request: &mut HeaderMap, entry: &Entry) {
    for (validator, condition) in
        [(header::ETAG, header::IF_NONE_MATCH), (header::LAST_MODIFIED, header::IF_MODIFIED_SINCE)]
    {
        if let Some(value) = entry.field(&validator).and_then(|value| HeaderValue::from_bytes(value).ok()) {
            request.insert(condition, value);
        }
    }
}

/// The entry's headers, updated by those of a 304 (RFC 9111 §3.2). The fields that describe the stored bytes stay.
pub fn freshened(entry: &Entry, mut update: HeaderMap) -> HeaderMap {
    let mut headers = entry.headers();
    let nonces = [with_nonces(&headers), with_nonces(&update)].concat();
    fields::remove_where(&mut update, |name| {
        let of_bytes = ["content-length", "content-encoding", "content-range", "content-md5", "etag"];
        of_bytes.contains(&name.as_str()) || name.as_str().ends_with("digest") || nonces.contains(name)
    });
    headers.remove(header::DATE);
    if let Some(count) = entry.meta.replicas {
        headers.insert("herdgate-replicas", u16::from(count).into());
    }
    headers.extend(update);
    headers
}
