//! Whether a response is of a type and in a language that a client asks for (RFC 9110 §12.5).

use http::header::{self, HeaderMap, HeaderName};

use super::fields;

/// The members of an Accept field, each without its parameters and with its weight in thousandths.
fn weighted(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = (&[u8], u16)> {
    fields::list(headers, name).map(|member| {
        let mut pieces = fields::split(member, b';');
        let value = pieces.next().unwrap_or_default();
        let weight = pieces.map(fields::pair).find(|(name, _)| name.eq_ignore_ascii_case(b"q"));
        let weight = weight.and_then(|(_, weight)| str::from_utf8(weight?).ok()?.parse::<f32>().ok());
        (value, weight.map_or(1000, |weight| (weight.clamp(0.0, 1.0) * 1000.0) as u16))
    })
}

/// The members that share the highest weight, without the wildcard that accepts anything.
pub fn first_choices(headers: &HeaderMap, name: HeaderName) -> Vec<&[u8]> {
    let best = weighted(headers, name.clone()).map(|(_, weight)| weight).max().filter(|&weight| weight > 0);
    let chosen =
        weighted(headers, name).filter(|(value, weight)| Some(*weight) == best && !matches!(*value, b"*" | b"*/*"));
    chosen.map(|(value, _)| value).collect()
}

/// A Content-Type without its parameters.
pub fn media_type(content_type: &[u8]) -> &[u8] {
    content_type.split(|&byte| byte == b';').next().unwrap_or_default().trim_ascii()
}

fn starts_with(text: &[u8], start: &[u8]) -> bool {
    text.get(..start.len()).is_some_and(|own| own.eq_ignore_ascii_case(start))
}

fn covers(range: &[u8], media_type: &[u8]) -> bool {
    range
        .strip_suffix(b"*")
        .map_or_else(|| range.eq_ignore_ascii_case(media_type), |kind| starts_with(media_type, kind))
}

/// Whether this type is among the client's first choices. `None` if the client has none.
pub fn suits_type(request: &HeaderMap, media_type: &[u8]) -> Option<bool> {
    // What a browser or an API client wants most stands first, so most requests need no parsing.
    let accept = fields::bytes(request, header::ACCEPT).filter(|accept| *accept != b"*/*")?;
    if accept.strip_prefix(media_type).is_some_and(|rest| matches!(rest, [] | [b',', ..])) {
        return Some(true);
    }
    let choices = first_choices(request, header::ACCEPT);
    (!choices.is_empty()).then(|| choices.iter().any(|range| covers(range, media_type)) && !refines_type(request))
}

/// Whether a first choice in Accept has a parameter such as `version=2`, which the answer's type may not show.
pub fn refines_type(request: &HeaderMap) -> bool {
    let choices = first_choices(request, header::ACCEPT);
    let is_plain = |name: &[u8]| name.eq_ignore_ascii_case(b"q") || name.eq_ignore_ascii_case(b"charset");
    fields::list(request, header::ACCEPT).any(|member| {
        let mut pieces = fields::split(member, b';');
        pieces.next().is_some_and(|range| choices.contains(&range)) && pieces.any(|it| !is_plain(fields::pair(it).0))
    })
}

/// Whether the origin may have chosen this type because of the request's Accept.
pub fn may_be_negotiated(request: &HeaderMap, media_type: &[u8]) -> bool {
    let lower = media_type.to_ascii_lowercase();
    [&b"json"[..], b"xml"].iter().any(|end| lower.ends_with(end))
        || (lower.starts_with(b"text/") && !is_asset_type(media_type))
        || weighted(request, header::ACCEPT).any(|(range, _)| range.eq_ignore_ascii_case(media_type))
}

/// Whether the client's first language is among these. `en-GB` is content with `en` and the other way round,
/// but not with `en-US`. `None` if the client names no language.
pub fn suits_language(request: &HeaderMap, content_language: &[u8]) -> Option<bool> {
    let refines = |tag: &[u8], base: &[u8]| starts_with(tag, base) && matches!(tag.get(base.len()), None | Some(b'-'));
    let wanted = *first_choices(request, header::ACCEPT_LANGUAGE).first()?;
    Some(fields::split(content_language, b',').any(|given| refines(given, wanted) || refines(wanted, given)))
}

/// Whether this is a style, a script, a font, an image or media.
pub fn is_asset_type(content_type: &[u8]) -> bool {
    const STARTS: [&str; 12] = [
        "text/css",
        "text/javascript",
        "application/javascript",
        "application/x-javascript",
        "application/wasm",
        "font/",
        "application/font-",
        "application/x-font-",
        "application/vnd.ms-fontobject",
        "image/",
        "audio/",
        "video/",
    ];
    STARTS.iter().any(|start| starts_with(content_type, start.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::testing::headers;

    #[test]
    fn type_suits_when_it_is_a_first_choice() {
        let browser = "text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8";
        for (accept, media_type, suits) in [
            (browser, "text/html", true),
            (browser, "application/json", false),
            (browser, "application/xml", false),
            ("application/json, text/plain, */*", "text/html", false),
            ("text/html;q=0.1, Application/JSON;charset=utf-8", "application/json", true),
            ("application/json; version=2", "application/json", false),
            ("image/avif,image/*,*/*;q=0.8", "image/png", true),
            ("text/html;q=0.5, */*", "application/json", true),
        ] {
            let request = headers(&format!("Accept: {accept}"));
            assert_eq!(suits_type(&request, media_type.as_bytes()).unwrap_or(true), suits, "{media_type} for {accept}");
        }
    }

    #[test]
    fn language_suits_when_it_is_the_first_choice() {
        for (accept, language, suits) in [
            ("en-GB,en;q=0.9", "en", Some(true)),
            ("en", "EN-us", Some(true)),
            ("en-GB,en;q=0.9", "en-US", Some(false)),
            ("de,en;q=0.9", "en", Some(false)),
            ("fr;q=0.1, de", "it, de", Some(true)),
            ("eng", "en", Some(false)),
            ("*", "en", None),
        ] {
            let request = headers(&format!("Accept-Language: {accept}"));
            assert_eq!(suits_language(&request, language.as_bytes()), suits, "{language} for {accept}");
        }
    }
}
