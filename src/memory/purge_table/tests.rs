use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::*;

/// Purges are a second apart.
fn time_of(number: usize) -> Time {
    Time(1000 * number as i64)
}

#[test]
fn the_table_agrees_with_matching_each_purge_in_turn() {
    let mut rng = StdRng::seed_from_u64(7);
    let (hosts, tags) = (["", "a", "A:80", "b"], ["t", "t/1", "中文", "{a}*"]);
    let long = ["a=1&b=2", "b=2&a=1", "a=1&b=3"].map(|query| format!("/{}?{query}", "x".repeat(1100)));
    let short = ["/", "/x", "/%78", "/x/1", "/x?q", "/x?q&r=1", "/x?r=1&q", "/x?q&r=2", "/x?r=1&s&q", "/y"];
    let spaced = ["/x?q=a+b", "/x?q=a%20b", "/x?q=a%20b&r=1"];
    let targets: Vec<_> = short.into_iter().chain(spaced).chain(long.iter().map(String::as_str)).collect();
    for _ in 0..1000 {
        let mut marks = PurgeTable::new(4);
        let mut log = Vec::new();
        for number in 1..=8 {
            let (host, target) = (hosts.choose(&mut rng).unwrap(), targets.choose(&mut rng).unwrap());
            let selector = match rng.random_range(0..31) {
                0..5 => Selector::url(host, target),
                5..10 => Selector::prefix(host, target),
                10..15 => Selector::Tag(tags.choose(&mut rng).unwrap().to_string()),
                15..20 => Selector::AllTags(tags.sample(&mut rng, 2).map(|tag| tag.to_string()).collect()),
                20..30 => Selector::written(host, target),
                _ => Selector::Everything,
            };
            log.push((Purge { selector, soft: rng.random() }, time_of(number)));
            marks.add(&log[number - 1].0, number as u64, time_of(number));
        }
        for since in 0..=log.len() {
            let descriptor = Descriptor {
                host: hosts.choose(&mut rng).unwrap(),
                forwarded_host: hosts.choose(&mut rng).unwrap(),
                target: targets.choose(&mut rng).unwrap(),
                tags: tags.sample(&mut rng, 2).copied().collect(),
                ..Default::default()
            };
            let matching = log[since..].iter().filter(|(purge, _)| purge.selector.matches(&descriptor));
            let verdicts =
                matching.map(|(purge, at)| if purge.soft { Verdict::Softened(Reverse(*at)) } else { Verdict::Purged });
            let expected =
                if (since as u64) < marks.floor { Verdict::Purged } else { verdicts.max().unwrap_or(Verdict::Valid) };
            assert_eq!(marks.verdict(&descriptor, since as u64), expected, "{descriptor:?} after {:?}", &log[since..]);
        }
    }
}

#[test]
fn what_is_older_than_the_table_counts_as_purged() {
    let mut marks = PurgeTable::new(2);
    for number in 1..=5 {
        marks.add(&Purge { selector: Selector::Tag(number.to_string()), soft: false }, number, Time(0));
    }
    assert_eq!(marks.verdict(&Descriptor::default(), 1), Verdict::Purged);
    assert_eq!(marks.verdict(&Descriptor::default(), 2), Verdict::Valid);
}
