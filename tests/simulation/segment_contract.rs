//! Holds the model of the segment scripts and the real ones to the same answers, in the manner of `contract.rs`.

use std::collections::BTreeSet;
use std::time::Instant;

use herdgate::config::Source;
use herdgate::fleet::{DownloadToken, Fleet, SegmentLookup, SegmentStore};
use herdgate::policy::{Segment, SegmentId};

use crate::contract::{AGE_KEYS, LONGEST_SEQUENCE, TIME_STEP};
use crate::random;
use crate::redis::span;
use crate::redis_segments::SegmentKeys;
use crate::support::RedisServer;

const SEQUENCES: u64 = 40;
const STEPS: usize = 50;
/// How many segments Redis keeps, and for how long.
const KEPT: (usize, i64) = (4, 4000);
/// The model has no two segments of the same age, so the real ones grow older before each write.
const AGE_ORDER: &str = "for _, key in ipairs(redis.call('KEYS', '*:order')) do
  for _, field in ipairs(redis.call('ZRANGE', key, 0, -1)) do redis.call('ZINCRBY', key, -1000, field) end
end";

fn describe(lookup: SegmentLookup) -> String {
    match lookup {
        SegmentLookup::Found(segment) => format!("found {segment:?}"),
        SegmentLookup::Coming => "coming".into(),
        SegmentLookup::Absent => "absent".into(),
    }
}

/// Returns the model's answers, or all answers up to the first difference.
async fn run_sequence(seed: u64, server: &RedisServer, real: &SegmentStore) -> Result<Vec<String>, String> {
    server.ok(&["FLUSHALL"]);
    random::seed(seed);
    let (mut model, mut now, mut answers) = (SegmentKeys::default(), 0, Vec::new());
    let tokens: [DownloadToken; 2] = Default::default();
    for _ in 0..STEPS {
        let id = SegmentId { body: random::below(2) as u64, index: random::below(3) as u32 };
        let number = random::below(tokens.len());
        let (token, modelled) = (&tokens[number], number as u64);
        let [of_redis, of_model] = match random::below(16) {
            0 => {
                server.run(&["EVAL", AGE_KEYS, "0", &TIME_STEP.to_string()]);
                now += TIME_STEP;
                ["wait"; 2].map(String::from)
            }
            1..3 => {
                real.release(id, token).await.unwrap();
                model.release(id, modelled, now);
                ["release"; 2].map(String::from)
            }
            3..6 => {
                [real.claim(id, token).await.unwrap(), model.claim(id, modelled, now)].map(|it| format!("claim {it}"))
            }
            6..9 => {
                server.run(&["EVAL", AGE_ORDER, "0"]);
                let segment = Segment::new(random::bits().to_string().into(), random::bits() as u32);
                let next = random::one_in(2).then_some(SegmentId { index: id.index + 1, ..id });
                let stored = real.store((id, &segment), next, token, span(KEPT.1)).await.unwrap();
                [stored, model.store((id, segment), next, modelled, KEPT, now)].map(|it| format!("store {it}"))
            }
            _ => {
                let claims = !random::one_in(4);
                let found = real.look_up(id, claims.then_some(token)).await.unwrap();
                [found, model.look_up(id, claims.then_some(modelled), now)].map(describe)
            }
        };
        if of_redis != of_model {
            return Err(format!(
                "seed {seed}, after\n{}\nRedis says {of_redis}\nthe model  {of_model}",
                answers.join("\n")
            ));
        }
        answers.push(of_model);
    }
    Ok(answers)
}

#[tokio::test]
async fn model_of_segments_answers_as_the_real_scripts_do() {
    let server = RedisServer::start();
    let config = Source::default().parse(&format!("origin: http://127.0.0.1:1\n{}", server.config())).unwrap();
    let mut redis = config.redis.unwrap();
    redis.large_size = KEPT.0 as u64 * crate::large::SEGMENT;
    let fleet = Fleet::start(&redis, "node-0").unwrap();
    fleet.connected().await;
    let mut seen = BTreeSet::new();
    for seed in 0..SEQUENCES {
        for tries_left in (0..10).rev() {
            let started = Instant::now();
            match run_sequence(seed, &server, &fleet.segments).await {
                Ok(answers) => {
                    seen.extend(answers);
                    break;
                }
                Err(_) if started.elapsed() > LONGEST_SEQUENCE && tries_left > 0 => {}
                Err(difference) => panic!("{difference}"),
            }
        }
    }
    for kind in ["found", "coming", "absent", "claim true", "claim false", "store true", "store false"] {
        assert!(seen.iter().any(|answer| answer.starts_with(kind)), "no sequence gave the answer {kind}");
    }
}
