//! The bytes of a request's target that origins accept and hyper refuses, and how a `Uri` holds them.
//!
//! hyper refuses `<` and `>`, a backtick in the path, a `"` in the query, and bytes that are not UTF-8.

use bytes::Bytes;
use http::Uri;
use percent_encoding::percent_encode_byte;

use crate::policy::{Malformed, Url};
use crate::proxy::Rejection;

/// A table, because every byte of every request line is looked up in it.
static SUSPECT: [bool; 256] = {
    let (mut table, mut byte) = ([false; 256], 0);
    while byte < table.len() {
        table[byte] = matches!(byte as u8, b'"' | b'<' | b'>' | b'`' | 0x80..);
        byte += 1;
    }
    table
};

/// Whether hyper refuses this byte in some targets. It depends on where the byte stands.
pub fn is_suspect(byte: u8) -> bool {
    SUSPECT[usize::from(byte)]
}

fn is_refused(byte: u8, in_query: bool) -> bool {
    matches!((byte, in_query), (b'<' | b'>', _) | (b'`', false) | (b'"', true))
}

/// Splits a target where its query begins.
fn path_and_query(target: &[u8]) -> (&[u8], &[u8]) {
    target.split_at(memchr::memchr(b'?', target).unwrap_or(target.len()))
}

/// Whether hyper would refuse a target for any of its suspect bytes.
pub fn has_refused_bytes(target: &[u8]) -> bool {
    let (path, query) = path_and_query(target);
    path.iter().any(|&byte| is_refused(byte, false))
        || query.iter().any(|&byte| is_refused(byte, true))
        || str::from_utf8(target).is_err()
}

/// A target in the two forms that a request carries.
#[derive(Debug, PartialEq)]
pub struct Target {
    /// Each byte that hyper refuses is percent-encoded here.
    pub uri: Uri,
    /// The path and query as the client wrote them, if `uri` differs from that.
    pub raw: Option<Bytes>,
}

impl Target {
    /// Apart from the escapes, it reads a target as hyper does: a fragment is dropped, and an authority must be valid.
    pub fn parse(written: &[u8]) -> Result<Target, Rejection> {
        let written = &written[..memchr::memchr(b'#', written).unwrap_or(written.len())];
        let (site, raw) = written.split_at(path_start(written));
        let (path, query) = path_and_query(raw);
        let mut escaped = site.to_vec();
        escape(path, false, &mut escaped);
        escape(query, true, &mut escaped);
        if escaped.len() - site.len() > Url::LONGEST_TARGET {
            return Err(Rejection::UrlTooLong);
        }
        let slash: &[u8] = if path.is_empty() { b"/" } else { b"" };
        let raw = (escaped != written).then(|| [slash, raw].concat().into());
        let uri = Uri::from_maybe_shared(Bytes::from(escaped)).map_err(|_| Rejection::Malformed(Malformed::Target))?;
        Ok(Target { uri, raw })
    }
}

/// The length of the scheme and authority that come before the path in the absolute form (RFC 9112 §3.2.2).
fn path_start(target: &[u8]) -> usize {
    if target.starts_with(b"/") {
        return 0;
    }
    let Some(authority) = memchr::memmem::find(target, b"://").map(|colon| colon + 3) else { return target.len() };
    memchr::memchr2(b'/', b'?', &target[authority..]).map_or(target.len(), |length| authority + length)
}

fn escape(part: &[u8], in_query: bool, escaped: &mut Vec<u8>) {
    for chunk in part.utf8_chunks() {
        for byte in chunk.valid().bytes() {
            if is_refused(byte, in_query) {
                escaped.extend(percent_encode_byte(byte).bytes());
            } else {
                escaped.push(byte);
            }
        }
        escaped.extend(chunk.invalid().iter().flat_map(|&byte| percent_encode_byte(byte).bytes()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// This fails if a new version of the `http` crate refuses other bytes.
    #[test]
    fn exactly_the_visible_bytes_that_a_uri_refuses_are_escaped() {
        for byte in (0x21..=0xff).filter(|&byte| byte != 0x7f) {
            for written in [[b"/a", &[byte][..], b"z"].concat(), [b"/?", &[byte][..], b"z"].concat()] {
                let (refused, target) = (Uri::try_from(&written[..]).is_err(), Target::parse(&written).unwrap());
                assert_eq!(has_refused_bytes(&written), refused, "{byte:#x}");
                assert!(is_suspect(byte) || !refused, "{byte:#x}");
                assert_eq!(target.raw, refused.then(|| written.into()));
            }
        }
    }

    #[test]
    fn only_the_path_and_query_are_escaped_and_kept() {
        let cases: [(&[u8], &str, &[u8]); 4] = [
            (b"/\"`\xc3\xa9\xe9?\"`%<", "/\"%60é%E9?%22`%%3C", b"/\"`\xc3\xa9\xe9?\"`%<"),
            (b"/a>#\xff", "/a%3E", b"/a>"),
            (b"http://a:1/<?u=b://c/", "http://a:1/%3C?u=b://c/", b"/<?u=b://c/"),
            (b"http://a?<", "http://a/?%3C", b"/?<"),
        ];
        for (written, uri, raw) in cases {
            let target = Target::parse(written).unwrap();
            assert_eq!((target.uri.to_string().as_str(), target.raw.as_deref()), (uri, Some(raw)));
        }
        for written in ["", "<", "?<", "#<", "http://<@a/", "http://a</", "h<://a/", "/<\t", "/<\x7f", "/< "] {
            assert!(Target::parse(written.as_bytes()).is_err(), "{written}");
        }
    }
}
