//! A part lies inside the body, and a plainly written range gets the bytes that RFC 9110 §14.1.2 gives it.
#![no_main]

use herdgate_fuzz::policy::range::{Wanted, parse};

/// `None` for anything but one range of numbers that fit in 32 bits.
fn expected(value: &[u8], length: usize) -> Option<Wanted> {
    let (first, last) = str::from_utf8(value).ok()?.strip_prefix("bytes=")?.split_once('-')?;
    let number = |text: &str| text.parse::<u32>().ok().filter(|_| !text.starts_with('+')).map(|n| n as usize);
    let part = match (first, last) {
        _ if length == 0 => return None,
        ("", suffix) => length.saturating_sub(number(suffix)?)..length,
        (first, "") => number(first)?..length,
        _ if number(first)? > number(last)? => return Some(Wanted::Whole),
        _ => number(first)?..length.min(number(last)? + 1),
    };
    Some(if part.is_empty() { Wanted::Unsatisfiable } else { Wanted::Part(part) })
}

libfuzzer_sys::fuzz_target!(|value: &[u8]| {
    for length in [0, 1, 10, 1000, usize::MAX] {
        let wanted = parse(value, length);
        if let Wanted::Part(part) = &wanted {
            assert!(part.start < part.end && part.end <= length);
        }
        assert!(expected(value, length).is_none_or(|expected| expected == wanted), "{wanted:?} of {length}");
    }
});
