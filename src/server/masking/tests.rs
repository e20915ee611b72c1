use std::ops::Range;

use http::Uri;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::*;
use crate::server::framing::LARGEST_HEAD;
use crate::server::target::Target;

/// It stands in bodies, where it must not change.
const DECOY: &[u8] = b"\r\n\r\nGET /<\xe9?\" HTTP/1.1\r\n\r\n";

/// A connection's bytes, with the place of each target and the end of each head.
#[derive(Default)]
struct Pipeline {
    bytes: Vec<u8>,
    requests: Vec<(Range<usize>, usize)>,
}

impl Pipeline {
    fn add_request(&mut self, random: &mut StdRng) {
        let starts: [&[u8]; 3] = [b"GET ", b"\r\nPOST ", b"\nA`B "];
        let pieces: [&[u8]; 12] =
            [b"a", b"/", b"?", b"#", b"%3C", b"\"", b"<", b">", b"`", b"\xe9", b"\xc3\xa9", b"\xe2\x82\xac"];
        let chunked = [format!("{:x};a=\"<\"\r\n", DECOY.len()).as_bytes(), DECOY, b"\r\n0\r\nA: < >\r\n\r\n"].concat();
        let framings = [
            (String::new(), Vec::new()),
            (format!("Content-Length: {}\r\n", DECOY.len()), DECOY.to_vec()),
            ("Transfer-Encoding: chunked\r\n".to_owned(), chunked),
        ];
        self.bytes.extend(*starts.choose(random).unwrap());
        let start = self.bytes.len();
        self.bytes.extend(["/", "/", "http://a/"].choose(random).unwrap().bytes());
        for _ in 0..random.random_range(0..6) {
            self.bytes.extend(*pieces.choose(random).unwrap());
        }
        let target = start..self.bytes.len();
        let (field, body) = framings.choose(random).unwrap();
        self.bytes.extend(format!(" HTTP/1.1\r\nA: \"<é> `\r\n{field}\r\n").bytes());
        self.requests.push((target, self.bytes.len()));
        self.bytes.extend(body);
    }

    /// Plays the socket, hyper and the service. Returns the targets that the handler gets.
    fn serve(&self, mut read_size: impl FnMut() -> usize) -> Vec<Target> {
        let (mut masking, handoff) = (Masking::default(), Handoff::default());
        let (mut bytes, mut passed, mut targets) = (self.bytes.clone(), 0, Vec::new());
        while passed < bytes.len() {
            let end = bytes.len().min(passed + read_size());
            let length = masking.pass(&mut bytes[passed..end], &handoff);
            assert!(length > 0, "bytes are held though every request is answered");
            passed += length;
            while let Some((target, _)) = self.requests.get(targets.len()).filter(|(_, head_end)| *head_end <= passed) {
                let seen = str::from_utf8(&bytes[target.clone()]).expect("hyper refuses what is not UTF-8");
                let uri: Uri = seen.parse().expect("hyper refuses what is not a Uri");
                let restored = handoff.take_target().map(|written| Target::parse(&written).unwrap());
                targets.push(restored.unwrap_or(Target { uri, raw: None }));
                handoff.answer_now(targets.len() as u64);
            }
        }
        for (target, _) in &self.requests {
            bytes[target.clone()].copy_from_slice(&self.bytes[target.clone()]);
        }
        assert_eq!(bytes, self.bytes, "a byte outside the targets changed");
        assert!(masking.framing().is_between_requests());
        targets
    }
}

#[test]
fn requests_get_the_same_targets_however_the_bytes_are_split_into_reads() {
    for seed in 0..500 {
        let (mut random, mut pipeline) = (StdRng::seed_from_u64(seed), Pipeline::default());
        (0..5).for_each(|_| pipeline.add_request(&mut random));
        let parse = |(target, _): &(Range<usize>, _)| Target::parse(&pipeline.bytes[target.clone()]).unwrap();
        let expected: Vec<_> = pipeline.requests.iter().map(parse).collect();

        assert_eq!(pipeline.serve(|| pipeline.bytes.len()), expected, "seed {seed}, in one read");
        for longest in [1, 4, 30, 200] {
            assert_eq!(pipeline.serve(|| random.random_range(1..=longest)), expected, "seed {seed}, up to {longest}");
        }
    }
}

#[test]
fn line_behind_an_unanswered_request_is_held_unchanged() {
    let (mut masking, handoff) = (Masking::default(), Handoff::default());
    let (first, second) = (b"GET / HTTP/1.1\r\n\r\n", b"GET /< HTTP/1.1\r\n\r\n");
    let mut bytes = [&first[..], second].concat();

    assert_eq!(masking.pass(&mut bytes, &handoff), first.len());
    let held = &mut bytes[first.len()..];
    assert_eq!((masking.pass(held, &handoff), &*held, handoff.take_target()), (0, &second[..], None));
    handoff.answer_later(1);
    assert_eq!((masking.pass(held, &handoff), handoff.take_target()), (second.len(), Some(b"/<".to_vec())));
}

#[test]
fn whole_line_that_hyper_accepts_is_not_copied() {
    let (mut masking, handoff) = (Masking::default(), Handoff::default());
    let mut bytes = "GET /\"é\"?`é` HTTP/1.1\r\n\r\n".repeat(2).into_bytes();

    assert_eq!((masking.pass(&mut bytes, &handoff), handoff.take_target()), (bytes.len(), None));
}

#[test]
fn endless_target_is_not_kept() {
    let (mut masking, handoff) = (Masking::default(), Handoff::default());
    masking.pass(&mut b"GET /".to_owned(), &handoff);
    for _ in 0..LARGEST_HEAD / 1024 {
        assert_eq!(masking.pass(&mut [b'<'; 1024], &handoff), 1024);
    }
    assert!(masking.line.is_none());
    assert_eq!(masking.framing().sound_requests(), Some(0));
}
