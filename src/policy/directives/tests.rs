use rand::RngExt;
use rand::seq::SliceRandom;

use super::*;
use crate::policy::testing::{cases, headers, jumble};

fn parse(value: &str) -> Directives {
    Directives::of(&headers(&format!("Cache-Control: {value}")))
}

#[test]
fn case_order_spacing_quotes_and_unknown_members_change_nothing() {
    cases(2000, |random| {
        let (seconds, private, no_store) = (random.random::<u32>(), random.random(), random.random());
        let quote = if random.random() { "\"" } else { "" };
        let mut members = vec![
            format!("max-age={quote}{seconds}{quote}"),
            format!("x=\"{}\"", jumble(random, &["private", "no-store", "max-age=1", ",", ";", " ", "\\\""], 6)),
        ];
        members.extend(
            [(private, "private"), (no_store, "no-store")]
                .iter()
                .filter(|(on, _)| *on)
                .map(|(_, name)| name.to_string()),
        );
        members.shuffle(random);
        let separator = [",", " ,\t", ",,", "\nCache-Control: "][random.random_range(0..4)];
        let text = members.join(separator);
        let text: String = text.chars().map(|c| if random.random() { c.to_ascii_uppercase() } else { c }).collect();
        let max_age = Some(Duration::from_secs(seconds.into()));
        assert_eq!(parse(&text), Directives { max_age, private, no_store, ..Default::default() }, "{text}");
    });
}

#[test]
fn nothing_that_follows_a_ban_lifts_it() {
    let pieces =
        ["max-age", "public", "no-cache", "=", "\"", "\\", ",", ";", " ", "+", "-", "9999999999", "?0", "(", "é"];
    cases(5000, |random| {
        let noise = jumble(random, &pieces, 10);
        assert!(parse(&format!("private, {noise}")).private, "{noise}");
        assert!(Directives::of(&headers(&format!("Cache-Control: private\nSurrogate-Control: {noise}"))).private);
        let lines = format!("Cache-Control: no-store\nCDN-Cache-Control: no-store, {noise}");
        assert!(Directives::of(&headers(&lines)).no_store, "{noise}");
    });
}

#[test]
fn ban_counts_even_with_the_wrong_separator() {
    assert!(parse("private; max-age=0").private);
    assert!(parse("public no-store").no_store);
    assert!(parse("max-age=60;No-Cache").no_cache);
}

#[test]
fn first_lifetime_counts_and_an_invalid_one_is_zero() {
    for (value, seconds) in [("max-age=5, max-age=9", 5), ("max-age=-1", 0), ("max-age=1.5", 0), ("max-age", 0)] {
        assert_eq!(parse(value).max_age, Some(Duration::from_secs(seconds)), "{value}");
    }
}
