//! A stored entry has every tag that the origin gave it, since a lost tag is a purge that misses.
#![no_main]

use herdgate_fuzz::policy::Refusal;
use herdgate_fuzz::policy::tags::{LONGEST, MOST, Template};
use herdgate_fuzz::{admit, fields};
use http::HeaderValue;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let mut headers = fields(&["cache-groups", "surrogate-key", "cache-tag"], data);
    headers.insert("cache-control", HeaderValue::from_static("max-age=60"));
    // Any text can be written as a quoted string (RFC 9651 §3.3.3), whatever the other lines hold.
    let text = str::from_utf8(data).unwrap_or_default();
    let quoted = HeaderValue::try_from(format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))).ok();
    headers.extend(quoted.clone().map(|line| ("cache-groups".parse::<http::HeaderName>().unwrap(), line)));
    match admit(&headers, false) {
        Err(refusal) => assert_eq!(refusal, Refusal::Tags),
        Ok(entry) => {
            let tags = entry.descriptor().tags;
            assert!(tags.len() <= MOST && tags.iter().all(|tag| (1..=LONGEST).contains(&tag.len())));
            let lines = |name| headers.get_all(name).into_iter().map(|line| str::from_utf8(line.as_bytes()).unwrap());
            let keys = lines("surrogate-key").flat_map(str::split_ascii_whitespace);
            let listed = lines("cache-tag").flat_map(|line| line.split(',')).map(str::trim_ascii);
            for tag in keys.chain(listed).chain(quoted.map(|_| text)).filter(|tag| !tag.is_empty()) {
                assert!(tags.contains(&tag), "{tag:?} is not in {tags:?}");
            }
        }
    }

    if let Ok(template) = text.parse::<Template>() {
        let braces = template.render(|_| Some("\0".into())).matches('\0').count();
        assert!(text.contains('\0') || braces == template.parameters().count());
    }
    if let Ok(plain) = text.replace('{', "{{").replace('}', "}}").parse::<Template>() {
        assert_eq!(plain.render(|_| None), text);
    }
});
