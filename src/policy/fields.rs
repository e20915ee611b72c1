//! Syntax that many header fields share (RFC 9110 §5.6).

use std::borrow::Cow;
use std::time::SystemTime;

use http::header::{self, AsHeaderName, HeaderMap, HeaderName};
use smallvec::SmallVec;

/// Splits at each `separator` outside quotes, trims the pieces and drops the empty ones.
pub fn split(value: &[u8], separator: u8) -> impl Iterator<Item = &[u8]> {
    let (mut quoted, mut escaped) = (false, false);
    let pieces = value.split(move |&byte| {
        match byte {
            _ if escaped => escaped = false,
            b'\\' if quoted => escaped = true,
            b'"' => quoted = !quoted,
            _ => return byte == separator && !quoted,
        }
        false
    });
    pieces.map(<[u8]>::trim_ascii).filter(|piece| !piece.is_empty())
}

/// The members of a comma-separated field, over all its lines.
pub fn list(headers: &HeaderMap, name: impl AsHeaderName) -> impl Iterator<Item = &[u8]> {
    headers.get_all(name).into_iter().flat_map(|line| split(line.as_bytes(), b','))
}

pub fn lists(headers: &HeaderMap, name: impl AsHeaderName, token: &str) -> bool {
    list(headers, name).any(|member| member.eq_ignore_ascii_case(token.as_bytes()))
}

/// Splits `name=value`.
pub fn pair(member: &[u8]) -> (&[u8], Option<&[u8]>) {
    let mut halves = member.splitn(2, |&byte| byte == b'=');
    (halves.next().unwrap_or_default(), halves.next())
}

pub fn unquote(value: &[u8]) -> Cow<'_, [u8]> {
    let [b'"', inner @ .., b'"'] = value else {
        return value.into();
    };
    let mut escaped = false;
    let unescaped = inner.iter().copied().filter(|&byte| {
        escaped = byte == b'\\' && !escaped;
        !escaped
    });
    unescaped.collect()
}

/// A run of digits; one too large to hold saturates (RFC 9111 §1.2.2).
pub fn number(digits: &[u8]) -> Option<u64> {
    let push = |sum: u64, &byte: &u8| {
        let digit = char::from(byte).to_digit(10)?;
        Some(sum.saturating_mul(10).saturating_add(digit.into()))
    };
    digits.iter().try_fold(0, push).filter(|_| !digits.is_empty())
}

pub fn date(value: &[u8]) -> Option<SystemTime> {
    httpdate::parse_http_date(str::from_utf8(value).ok()?).ok()
}

pub fn bytes(headers: &HeaderMap, name: impl AsHeaderName) -> Option<&[u8]> {
    headers.get(name).map(|value| value.as_bytes())
}

/// Whether Content-Type starts with `prefix`.
pub fn has_type(headers: &HeaderMap, prefix: &str) -> bool {
    let start = bytes(headers, header::CONTENT_TYPE).and_then(|value| value.get(..prefix.len()));
    start.is_some_and(|start| start.eq_ignore_ascii_case(prefix.as_bytes()))
}

pub fn remove_where(headers: &mut HeaderMap, unwanted: impl Fn(&HeaderName) -> bool) {
    let names: Vec<_> = headers.keys().filter(|name| unwanted(name)).cloned().collect();
    for name in names {
        headers.remove(name);
    }
}

/// Removes the fields that speak of one connection only (RFC 9110 §7.6.1).
pub fn remove_hop_by_hop(headers: &mut HeaderMap) {
    let is_fixed = |name: &[u8]| {
        matches!(name, b"connection" | b"keep-alive" | b"proxy-connection" | b"te" | b"transfer-encoding" | b"upgrade")
    };
    let mut names: SmallVec<[HeaderName; 4]> = SmallVec::new();
    for (name, value) in headers.iter().filter(|(name, _)| is_fixed(name.as_ref())) {
        names.push(name.clone());
        if name == header::CONNECTION && value != "keep-alive" {
            names.extend(split(value.as_bytes(), b',').filter_map(|named| HeaderName::from_bytes(named).ok()));
        }
    }
    for name in names {
        headers.remove(name);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn separators_inside_quotes_do_not_split() {
        let pieces: Vec<_> = split(br#" a="x,\",y" ,, b"#, b',').collect();
        assert_eq!(pieces, [&br#"a="x,\",y""#[..], b"b"]);
        assert_eq!(&*unquote(br#""x\\\"y""#), br#"x\"y"#);
    }

    #[test]
    fn numbers_are_digits_only_and_saturate() {
        assert_eq!(number(b"007"), Some(7));
        assert_eq!(number(b"99999999999999999999999"), Some(u64::MAX));
        assert_eq!([number(b""), number(b"-1"), number(b"+1"), number(b"1.0")], [None; 4]);
    }
}
