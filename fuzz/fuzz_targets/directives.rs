//! A response is stored only if the origin allows it, and never for longer than the limit.
#![no_main]

use std::time::Duration;

use herdgate_fuzz::policy::{Position, stored};
use herdgate_fuzz::{NOW, admit, fields};
use http::HeaderValue;

const NAMES: [&str; 9] =
    ["cache-control", "cdn-cache-control", "surrogate-control", "expires", "date", "age", "pragma", "vary", "etag"];
const LONGEST: Duration = Duration::from_secs(30 * 24 * 3600);

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let mut headers = fields(&NAMES, data);
    let text = String::from_utf8_lossy(data).to_ascii_lowercase();
    let says = |words: &[&str]| words.iter().any(|word| text.contains(word));
    let signed_in = admit(&headers, true);
    let Ok(entry) = admit(&headers, false) else {
        return assert!(signed_in.is_err(), "credentials made it storable");
    };
    assert!(says(&["max-age", "s-maxage", "no-cache"]) || headers.contains_key("expires"), "a lifetime was guessed");
    assert_eq!(signed_in.is_ok(), entry.meta.public);
    assert!(!entry.meta.public || says(&["public", "s-maxage"]));
    assert!(entry.fresh_until() <= NOW + LONGEST && entry.fresh_until() <= entry.expires());
    assert!(NOW < entry.expires() && entry.expires() <= NOW + LONGEST * 2);

    let value = stored::encode(&entry, Position::default());
    let (copy, _) = stored::decode(&value, entry.id, entry.expires()).expect("an entry does not read back");
    assert_eq!((copy.headers(), copy.fresh_until()), (entry.headers(), entry.fresh_until()));

    // RFC 9213 §2.2: only a targeted field can overrule Cache-Control.
    headers.remove("cdn-cache-control");
    headers.append("cache-control", HeaderValue::from_static("PRIVATE"));
    assert!(admit(&headers, false).is_err(), "another line hid `private`");
});
