use rand::RngExt;

use super::*;
use crate::policy::testing::{cases, jumble};

#[test]
fn ranges_give_every_combination_in_order() {
    cases(500, |random| {
        let [first, span, step, pages] = [(); 4].map(|()| random.random_range(1..12usize));
        let expected: Vec<_> = (first..=first + span)
            .step_by(step)
            .flat_map(|id| (1..=pages).map(move |page| format!("/{{é}}/{id}?p={page:02}")))
            .collect();
        let pattern = format!("/{{é}}/{{{first}..{}..{step}}}?p={{01..{pages}}}", first + span);
        assert_eq!(expand_ranges(&pattern), Ok(expected));
    });
}

#[test]
fn any_pattern_gives_a_bounded_list_or_an_error() {
    let pieces = ["{", "}", "..", "0", "9", "{0..", "{1..3}", "18446744073709551615", "}", "-", "é"];
    cases(5000, |random| {
        let pattern = jumble(random, &pieces, 7);
        assert!(
            expand_ranges(&pattern).ok().is_none_or(|texts| (1..=MOST_EXPANDED).contains(&texts.len())),
            "{pattern}"
        );
    });
    assert_eq!(expand_ranges("{1..100}{1..100}").map(|texts| texts.len()), Ok(MOST_EXPANDED));
    assert_eq!(expand_ranges("{1..100}{0..100}"), Err(UrlError::TooMany));
    assert_eq!(expand_ranges("{0..18446744073709551615}"), Err(UrlError::TooMany));
    assert_eq!(["{2..1}", "{1..2..0}", "{a..b}"].map(expand_ranges), [const { Err(UrlError::Range) }; 3]);
}

#[test]
fn url_that_parses_reads_back_as_itself() {
    let pieces = ["a", "B", "/", "?", "#", ":", "80", "@", "%", " ", "é", "..", "\\", "://"];
    let mut parsed = 0;
    cases(5000, |random| {
        let text =
            ["/", "http://", "https://h", ""][random.random_range(0..4)].to_owned() + &jumble(random, &pieces, 6);
        if let Ok(url) = text.parse::<Url>() {
            assert!(url.target.starts_with('/') && url.target.is_ascii(), "{text}");
            assert_eq!(url.to_string().parse(), Ok(url), "{text}");
            parsed += 1;
        }
    });
    assert!(parsed > 1000);
}
