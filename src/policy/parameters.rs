//! The parameters of a request's query or form, and what they say of it.

use http::Uri;
use http::header::{self, HeaderMap, HeaderName};
use url::form_urlencoded::{self, Parse};

use super::fields;
use super::header_table::{self, Known, speaks_of_secret};

/// The decoded names and values of the query.
pub(super) fn of_query(uri: &Uri) -> Parse<'_> {
    form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes())
}

/// The decoded names and values of the body, if it is a form.
pub(super) fn of_form<'a>(headers: &HeaderMap, body: &'a [u8]) -> Parse<'a> {
    let is_form = fields::has_type(headers, "application/x-www-form-urlencoded");
    form_urlencoded::parse(if is_form { body } else { &[] })
}

fn is_signature(name: &str) -> bool {
    let last_word = name.rsplit(['-', '_']).next().unwrap_or_default();
    name.contains("signature") || name.contains("hmac") || matches!(last_word, "sig" | "sign" | "dpop")
}

pub(super) fn has_signed_query(uri: &Uri) -> bool {
    of_query(uri).any(|(name, _)| is_signature(&name.to_ascii_lowercase()))
}

pub(super) fn has_signed_headers(headers: &HeaderMap) -> bool {
    // These schemes carry a token or a password, which is the same for any request. Others are signatures.
    let is_plain = |scheme: &[u8]| {
        ["basic", "bearer", "token", "apikey", "api-key", "jwt"]
            .iter()
            .any(|it| scheme.eq_ignore_ascii_case(it.as_bytes()))
    };
    let is_everyday = |name| matches!(header_table::look_up(name), Known::Protocol | Known::Client | Known::Trace);
    let mut authorization = fields::split(fields::bytes(headers, header::AUTHORIZATION).unwrap_or_default(), b' ');
    authorization.next().zip(authorization.next()).is_some_and(|(scheme, _)| !is_plain(scheme))
        || headers.keys().map(HeaderName::as_str).any(|name| !is_everyday(name) && is_signature(name))
}

/// Whether the URL holds something that the origin may accept only once, as a link in an email does.
pub(super) fn may_be_single_use(uri: &Uri) -> bool {
    const SHORTEST_TOKEN: usize = 20;
    // Unlike a slug, a token mixes letters and digits within a word. Unlike a file, it has no extension.
    let is_mixed = |word: &str| {
        word.len() >= 8 && word.contains(|it: char| it.is_ascii_digit()) && word.contains(char::is_alphabetic)
    };
    let is_token = |segment: &str| segment.len() >= SHORTEST_TOKEN && segment.split('-').any(is_mixed);
    let is_file = uri.path().rsplit_once('.').is_some_and(|(_, extension)| extension.len() <= 5);
    (!is_file && uri.path().split('/').any(is_token))
        || of_query(uri).any(|(name, _)| {
            let name = name.to_ascii_lowercase();
            speaks_of_secret(&name) || matches!(&*name, "code" | "state" | "nonce" | "hash")
        })
}
