//! Ranges give a bounded list that changes only their own part of the text, and a URL reads back as it is written.
#![no_main]

use herdgate_fuzz::policy::{Url, expand_ranges};

libfuzzer_sys::fuzz_target!(|pattern: &str| {
    if let Ok(texts) = expand_ranges(pattern) {
        assert!((1..=10_000).contains(&texts.len()));
        assert!(pattern.contains("..") || texts == [pattern]);
        let (before, after) = (pattern.split('{').next().unwrap(), pattern.rsplit('}').next().unwrap());
        for text in &texts {
            assert!(text.len() <= pattern.len() && text.starts_with(before) && text.ends_with(after));
        }
    }
    if let Ok(url) = pattern.parse::<Url>() {
        assert!(url.target.starts_with('/') && url.target.len() <= Url::LONGEST_TARGET);
        assert!(url.target.bytes().all(|byte| byte.is_ascii_graphic()) && !url.host.contains(['@', '/']));
        assert_eq!(url.to_string().parse(), Ok(url));
    }
});
