//! When the token or signature that an entry is keyed by ends. The origin would refuse it from then on.
//!
//! Nothing is verified here: a forged time can only shorten the life of the forger's own entry.

use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use http::header;

use super::{Audience, CredentialMode, HeaderClass, Read, Request, Route, Vary, key};

/// The earliest end of any JWT or signed URL among the parts of the request that choose its entry.
pub fn of(read: &Read, route: &Route, vary: &Vary, audience: &Audience) -> Option<SystemTime> {
    let headers = &read.request.headers;
    let is_keyed = |name| match HeaderClass::of(name, route) {
        _ if vary.names().contains(name) || route.key.headers.matches(name.as_str()) => true,
        HeaderClass::Credential => name != header::COOKIE && route.credentials.mode == CredentialMode::Key,
        HeaderClass::Unknown => audience.is_narrow(),
        HeaderClass::Named | HeaderClass::Identity => true,
        HeaderClass::Harmless | HeaderClass::Forwarding => false,
    };
    let values = headers.iter().filter(|(name, _)| is_keyed(name)).map(|(_, value)| value.as_bytes());
    let cookies = key::keyed_cookies(route, headers).into_iter().map(|cookie| cookie.0);
    let texts = values.chain(cookies).chain([read.request.target().as_bytes(), &read.body]);
    texts.flat_map(jwt_ends).chain(signed_url_end(&read.request)).min()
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
