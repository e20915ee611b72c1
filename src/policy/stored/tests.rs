use rand::RngExt;
use rand::rngs::StdRng;

use super::*;
use crate::policy::testing::{NOW, admitted, cases, jumble, moment, route};
use crate::policy::{Job, Moment};

fn sample(random: &mut StdRng) -> (Entry, Position) {
    let [fresh, stale, on_error] = [(); 3].map(|()| random.random_range(10..100_000));
    let text = jumble(random, &["a", "é", " ", ","], 20);
    let response = format!(
        "Cache-Control: max-age={fresh}, stale-while-revalidate={stale}, stale-if-error={on_error}\n\
         Age: 3\nVary: Accept\nCache-Tag: {text}\nLink: {text}\nLink: second"
    );
    let at = Moment { random: random.random(), ..moment() };
    let entry = admitted(&route(), &format!("Host: shop.test\nAccept: {text}"), 200, &response, &at).unwrap();
    let body: Vec<u8> = (0..random.random_range(0..200)).map(|_| random.random()).collect();
    (entry.with_body(body.into()), Position { epoch: random.random(), number: random.random() })
}

#[test]
fn entry_reads_back_as_it_was_written() {
    cases(300, |random| {
        let (entry, stamp) = sample(random);
        let (read, read_stamp) = decode(&encode(&entry, stamp), entry.id, entry.expires()).unwrap();
        assert_eq!((read.meta, read.descriptor(), read.headers()), (entry.meta, entry.descriptor(), entry.headers()));
        assert_eq!(read.audience(), entry.audience());
        assert_eq!((read.lifetimes(), &read.body, read_stamp), (entry.lifetimes(), &entry.body, stamp));

        let summary = Summary::decode(&Summary::of(&entry, stamp, NOW, 5000).encode()).unwrap();
        assert_eq!(
            (summary.id, summary.stamp, summary.descriptor(), summary.born),
            (entry.id, stamp, entry.descriptor(), 2000)
        );
    });
}

#[test]
fn damaged_or_misdelivered_value_is_nothing() {
    cases(10, |random| {
        let (entry, stamp) = sample(random);
        assert!(decode(&encode(&entry, stamp), Id::of(&[b"another"]), NOW).is_none());
        for value in [encode(&entry, stamp), Summary::of(&entry, stamp, NOW, 0).encode()] {
            for at in 0..value.len() {
                let mut changed = value.clone();
                changed[at] ^= random.random_range(1..=u8::MAX);
                for damaged in [&changed, &value[..at], &[&value[..=at], &value[at..]].concat()] {
                    assert!(decode(damaged, entry.id, NOW).is_none() && Summary::decode(damaged).is_none());
                }
            }
        }
    });
}

#[test]
fn nonsense_under_a_valid_checksum_is_refused_or_safe_to_use() {
    let mut usable = 0;
    cases(3000, |random| {
        let (entry, stamp) = sample(random);
        let mut value = encode(&entry, stamp);
        value.truncate(value.len() - 4);
        let (at, run) = (random.random_range(..value.len()), random.random_range(0..10));
        value.splice(at..=at, std::iter::repeat_n(0xff, run).chain([random.random()]));
        value.extend(crc32fast::hash(&value).to_be_bytes());

        if let Some((read, _)) = decode(&value, entry.id, entry.expires()) {
            assert!(
                matches!(value[0], FORMAT_1 | FORMAT_2)
                    && !read.status().is_informational()
                    && !read.is_usable(entry.expires())
            );
            assert!(read.headers().len() <= crate::policy::entry::decode_fields(read.head().1).count());
            assert!(
                Job::for_entry(&read.descriptor())
                    .and_then(|job| job.request())
                    .is_none_or(|(request, _)| request.target().starts_with('/'))
            );
            usable += 1;
        }
    });
    assert!(usable > 100);
}
