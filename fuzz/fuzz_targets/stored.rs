//! A damaged value is refused, and one whose checksum happens to fit is still safe to serve.
#![no_main]

use std::sync::LazyLock;

use herdgate_fuzz::policy::stored::{self, Summary};
use herdgate_fuzz::policy::{Entry, Id, Job, Position, Vary, coding};
use herdgate_fuzz::{NOW, admit, fields};

static SAMPLE: LazyLock<(Id, Vec<u8>)> = LazyLock::new(|| {
    let names = ["cache-control", "etag", "vary", "surrogate-key"];
    let entry = admit(&fields(&names, b"0max-age=60\n1\"a\"\n2Accept-Language\n3a b"), false).unwrap();
    (entry.id, stored::encode(&entry.with_body("the body".into()), Position::default()))
});

fn sealed(content: &[u8]) -> Vec<u8> {
    [content, &crc32fast::hash(content).to_be_bytes()].concat()
}

fn serve(entry: &Entry) {
    assert!(!entry.status().is_informational());
    assert!(entry.fresh_until() <= entry.expires());
    assert!(!entry.is_usable(entry.expires()) && !entry.serves_on_error(entry.expires()), "it outlives its key");
    let _ = (entry.age(NOW), entry.state(NOW), entry.claim_refresh(NOW), coding::recode(entry, 4096));
    let _ = (Vary::parse(entry.descriptor().vary), Job::for_entry(&entry.descriptor()).map(|job| job.request()));
    let (copy, _) = stored::decode(&stored::encode(entry, Position::default()), entry.id, entry.expires()).unwrap();
    assert_eq!((copy.headers(), &copy.body), (entry.headers(), &entry.body));
    assert!(Summary::decode(&Summary::of(entry, Position::default(), NOW, 0).encode()).is_some());
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let (id, sample) = &*SAMPLE;
    let _ = Summary::decode(&sealed(data)).map(|summary| summary.descriptor().url());

    // The input is spliced into a good value, so that most of it gets past the format and the id.
    let [at, removed, inserted @ ..] = data else { return };
    let (content, checksum) = sample.split_at(sample.len() - 4);
    let at = usize::from(*at) % content.len();
    let changed = [&content[..at], inserted, content.get(at + usize::from(*removed)..).unwrap_or_default()].concat();
    let value = sealed(&changed);
    if !value.ends_with(checksum) {
        assert!(stored::decode(&[&changed, checksum].concat(), *id, NOW).is_none(), "damage went unnoticed");
    }
    if let Some((entry, _)) = stored::decode(&value, *id, NOW) {
        assert!(stored::decode(&value, Id::of(&[id.as_bytes()]), NOW).is_none(), "it answers for another id");
        serve(&entry);
    }
});
