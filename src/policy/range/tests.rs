use rand::RngExt;

use super::*;
use crate::policy::testing::{cases, jumble};

#[test]
fn part_is_exactly_the_offsets_that_were_named() {
    cases(5000, |random| {
        let [length, first, last] = [(); 3].map(|()| random.random_range(0..12usize));
        let named = |includes: &dyn Fn(usize) -> bool| {
            let offsets: Vec<_> = (0..length).filter(|&offset| includes(offset)).collect();
            offsets.first().map_or(Wanted::Unsatisfiable, |&start| Wanted::Part(start..start + offsets.len()))
        };
        let parsed = |range: String| parse(format!("bytes={range}").as_bytes(), length);

        assert_eq!(parsed(format!("{first}-")), named(&|offset| offset >= first));
        let between = if first > last { Wanted::Whole } else { named(&|offset| (first..=last).contains(&offset)) };
        assert_eq!(parsed(format!("{first}-{last}")), between);
        // RFC 9110 §14.1.1: a suffix of an empty body is satisfiable, but Content-Range cannot name it.
        let suffix = if length == 0 && last > 0 { Wanted::Whole } else { named(&|offset| offset + last >= length) };
        assert_eq!(parsed(format!("-{last}")), suffix);
    });
}

#[test]
fn no_text_selects_bytes_outside_the_body() {
    let mut parts = 0;
    cases(20_000, |random| {
        let pieces = ["0", "7", "18446744073709551615", "-", "-", ",", " ", "=", "\"", "+", "é"];
        let (text, length) = (format!("Bytes={}", jumble(random, &pieces, 5)), random.random_range(0..100));
        if let Wanted::Part(part) = parse(text.as_bytes(), length) {
            assert!(part.start < part.end && part.end <= length, "{text} of {length}");
            parts += 1;
        }
    });
    assert!(parts > 100);
}
