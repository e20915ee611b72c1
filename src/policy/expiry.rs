//! When the token or signature that an entry is keyed by ends. The origin would refuse it from then on.
//!
//! Nothing is verified here: a forged time can only shorten the life of the forger's own entry.

use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use http::header;
use percent_encoding::percent_decode;

use super::{Audience, CredentialMode, HeaderClass, Read, Request, Route, Vary, key};

/// The earliest end of any JWT or signed URL among the parts of the request that choose its entry.
pub fn of(read: &Read, route: &Route, vary: &Vary, audience: &Audience) -> Option<SystemTime> {
    let headers = &read.request.headers;
    let is_keyed = |name| match HeaderClass::of(name, route) {
        _ if vary.names().contains(name) || route.key.names_header(name) => true,
        HeaderClass::Credential => name != header::COOKIE && route.credentials.mode == CredentialMode::Key,
        HeaderClass::Unknown => audience.is_narrow(),
        HeaderClass::Named | HeaderClass::Identity => true,
        HeaderClass::Harmless | HeaderClass::Forwarding => false,
    };
    let values = headers.iter().filter(|(name, _)| is_keyed(name)).map(|(_, value)| value.as_bytes());
    let cookies = key::keyed_cookies(route, headers);
    // A long session is cut into cookies named `name.0`, `name.1` and so on, and a cut may fall inside its token.
    let chunks = cookies.iter().filter(|cookie| cookie.name().ends_with(|last: char| last.is_ascii_digit()));
    let joined = chunks.filter_map(|cookie| cookie.value()).collect::<Vec<_>>().concat();
    let texts = values.chain(cookies.iter().map(|cookie| cookie.0));
    let texts = texts.chain([&joined, read.request.target().as_bytes(), &read.body]);
    let ends = texts.flat_map(|text| jwt_ends(text).chain(wrapped_jwt_end(text)));
    ends.chain(signed_url_end(&read.request)).min()
}

/// The earliest `exp` of the JWTs that lie inside one layer of base64, as in Basic credentials and Supabase's cookie.
/// Each byte is decoded four times at most.
fn wrapped_jwt_end(text: &[u8]) -> Option<SystemTime> {
    /// The length in base64 of the shortest JWT that has an `exp`.
    const SHORTEST: usize = 20;
    if text.len() < SHORTEST {
        return None;
    }
    let url_safe = percent_decode(text).map(|byte| match byte {
        b'+' => b'-',
        b'/' => b'_',
        _ => byte,
    });
    let text: Vec<u8> = url_safe.collect();
    let runs = text.split(|byte| !byte.is_ascii_alphanumeric() && !b"-_".contains(byte));
    // A prefix such as `base64-` is made of the same letters, so the data may begin at any place in a group of four.
    let starts = runs.filter(|run| run.len() >= SHORTEST).flat_map(|run| (0..4).map(move |skipped| &run[skipped..]));
    let end_in = |run: &[u8]| {
        // The last group may be incomplete. It holds the end of the signature at most, which is not needed.
        let decoded = URL_SAFE_NO_PAD.decode(&run[..run.len() / 4 * 4]).ok()?;
        jwt_ends(&decoded).min()
    };
    starts.filter_map(end_in).min()
}

fn from_unix(seconds: f64) -> Option<SystemTime> {
    SystemTime::UNIX_EPOCH.checked_add(Duration::try_from_secs_f64(seconds.max(0.0)).ok()?)
}

/// The `exp` of each JWT in the text (RFC 7519 §4.1.4).
fn jwt_ends(text: &[u8]) -> impl Iterator<Item = SystemTime> {
    let tokens = text.split(|byte| !byte.is_ascii_alphanumeric() && !b"-_.".contains(byte));
    // In base64, a JSON object begins with `e`. A padded token is split at its `=`, and so has a leading dot.
    let payloads =
        tokens.flat_map(|token| token.split(|&byte| byte == b'.').skip(1)).filter(|part| part.starts_with(b"e"));
    payloads.filter_map(|payload| {
        let claims: serde_json::Value = serde_json::from_slice(&URL_SAFE_NO_PAD.decode(payload).ok()?).ok()?;
        let exp = claims.get("exp")?;
        from_unix(exp.as_f64().or_else(|| exp.as_str()?.parse().ok())?)
    })
}

/// As S3, Cloud Storage, CloudFront, Azure and Laravel write it.
fn signed_url_end(request: &Request) -> Option<SystemTime> {
    request.uri.query().filter(|_| request.is_signed())?;
    let get = |wanted: &[&str]| {
        let mut parameters = request.parameters();
        parameters
            .find(|(name, _)| wanted.iter().any(|wanted| name.eq_ignore_ascii_case(wanted)))
            .map(|(_, value)| value)
    };
    if let Some((date, lasts)) = get(&["X-Amz-Date", "X-Goog-Date"]).zip(get(&["X-Amz-Expires", "X-Goog-Expires"])) {
        let [year, month, day, hour, minute, second] = [0..4, 4..6, 6..8, 9..11, 11..13, 13..15].map(|at| date.get(at));
        let signed = format!("{}-{}-{}T{}:{}:{}Z", year?, month?, day?, hour?, minute?, second?);
        return humantime::parse_rfc3339(&signed).ok()?.checked_add(Duration::from_secs(lasts.parse().ok()?));
    }
    let end = get(&["Expires", "exp", "se"])?;
    end.parse().ok().and_then(from_unix).or_else(|| humantime::parse_rfc3339(&end).ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seconds(time: SystemTime) -> u64 {
        time.duration_since(SystemTime::UNIX_EPOCH).unwrap().as_secs()
    }

    #[test]
    fn jwt_is_found_wherever_it_stands() {
        for claims in [r#"{"exp":1700}"#, r#"{ "sub": "ann", "exp": 1700.5 }"#, r#"{"exp":"1700"}"#] {
            let (header, claims) = (URL_SAFE_NO_PAD.encode(r#"{"alg":"HS256"}"#), URL_SAFE_NO_PAD.encode(claims));
            for text in ["Bearer H.C.sig", "t=Bearer%20H.C.sig&a=1", "\"H==.C==.sig\""] {
                let text = text.replace('H', "\0").replace('C', &claims).replace('\0', &header);
                assert_eq!(jwt_ends(text.as_bytes()).map(seconds).collect::<Vec<_>>(), [1700], "{text}");
            }
        }
        assert_eq!(jwt_ends(b"www.example.eu/e.e30.e").count(), 0);
    }

    #[test]
    fn jwt_is_found_inside_one_layer_of_base64() {
        use base64::engine::general_purpose::STANDARD;
        let jwt = format!("e30.{}.sig", URL_SAFE_NO_PAD.encode(r#"{"exp":1700}"#));
        for user in ["", "u", "??>", "~~~~~", "ann?>>"] {
            let (basic, session) = (STANDARD.encode(format!("{user}:{jwt}")), format!(r#"{{"{user}":"{jwt}"}}"#));
            let escaped = basic.replace('+', "%2B").replace('/', "%2F").replace('=', "%3D");
            let supabase = format!("sb-auth-token=base64-{}", URL_SAFE_NO_PAD.encode(session));
            for text in [format!("Basic {basic}"), format!("/a/b?t={escaped}&c"), supabase] {
                assert_eq!(wrapped_jwt_end(text.as_bytes()).map(seconds), Some(1700), "{text}");
            }
        }
        assert_eq!(wrapped_jwt_end(STANDARD.encode(STANDARD.encode(jwt)).as_bytes()), None);
    }

    #[test]
    fn signed_url_ends_when_it_says() {
        for (query, end) in [
            ("X-Amz-Date=19700101T000100Z&X-Amz-Expires=30&X-Amz-Signature=a", Some(90)),
            ("Expires=90&Signature=a", Some(90)),
            ("se=1970-01-01T00%3A01%3A30Z&sig=a", Some(90)),
            ("expires=90", None),
            ("X-Amz-Date=1970&X-Amz-Expires=30&X-Amz-Signature=a", None),
        ] {
            let request = Request { uri: format!("/a?{query}").parse().unwrap(), ..Default::default() };
            assert_eq!(signed_url_end(&request).map(seconds), end, "{query}");
        }
    }
}
