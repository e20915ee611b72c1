//! Holds the model of Redis and the real scripts to the same answers, for seeded sequences of calls.
//!
//! The model's clock stands still between the steps that move it. Such a step shortens the life of every real key by
//! the same time, so the test never sleeps.

use std::collections::BTreeSet;
use std::time::{Duration, Instant, SystemTime};

use bytes::Bytes;
use herdgate::config::Source;
use herdgate::fleet::{Fleet, Lease};
use herdgate::machine::{Heartbeat, HeartbeatReply, LeaseEnd, LogRecord, Logged, Lookup, LookupReply};
use herdgate::policy::stored::Summary;
use herdgate::policy::{self, Answer, Blame, Entry, Moment, Position, Purge, Read, Refusal, Selector, Time, Vary};
use http::{HeaderMap, StatusCode};

use crate::application::{APPLICATION, Kind};
use crate::executor::START;
use crate::random;
use crate::redis::{Claim, Keys, Redis, Upload, span};
use crate::support::RedisServer;

const SEQUENCES: u64 = 100;
const STEPS: usize = 60;
/// No multiple of this is less than [`LONGEST_SEQUENCE`] before a time at which a key expires.
pub const TIME_STEP: i64 = 1500;
/// If a sequence takes longer, real time may have expired a key, and it is tried again.
pub const LONGEST_SEQUENCE: Duration = Duration::from_millis(450);
pub const AGE_KEYS: &str = "for _, key in ipairs(redis.call('KEYS', '*')) do
  local left = redis.call('PTTL', key)
  if left >= 0 then redis.call('PEXPIRE', key, left - ARGV[1]) end
end";

/// An epoch is a reading of the server's clock, so the two sides are compared by the order in which theirs appeared.
struct Epochs(Vec<u64>);

impl Epochs {
    fn rank(&mut self, Position { epoch, number }: Position) -> Position {
        if !self.0.contains(&epoch) {
            self.0.push(epoch);
        }
        Position { epoch: self.0.iter().position(|known| *known == epoch).unwrap() as u64, number }
    }

    fn position(&self, ranked: Position) -> Position {
        Position { epoch: self.0[ranked.epoch as usize], ..ranked }
    }

    fn describe_beat(&mut self, reply: HeartbeatReply) -> String {
        let mut members: Vec<_> =
            reply.members.iter().map(|it| (&it.name, it.applied.map(|applied| self.rank(applied)))).collect();
        members.sort();
        format!("beat {} {} {members:?}", self.rank(reply.head), reply.unlisted)
    }

    fn describe_records(&mut self, records: impl Iterator<Item = Logged>) -> String {
        format!("read {:?}", records.map(|it| (self.rank(it.position), it.record)).collect::<Vec<_>>())
    }
}

fn describe_lookup(reply: LookupReply) -> String {
    let kind = <&str>::from(&reply);
    match reply {
        LookupReply::Entry(stored) => {
            let content = stored.entry.map(|(entry, stamp)| (entry.id, entry.body.clone(), stamp));
            format!("{kind} {:?} {content:?}", stored.version)
        }
        LookupReply::Varies(vary) => format!("{kind} {}", vary.as_str()),
        LookupReply::Held { token, stamp } => format!("{kind} {token} {stamp}"),
        LookupReply::Ended(end) => format!("{kind} {}", end.encode()),
        LookupReply::Absent | LookupReply::Leased => kind.into(),
    }
}

/// One fill's lease, as each side names it.
struct Holder {
    read: &'static Read,
    vary: &'static str,
    lease: Lease,
    claim: Claim,
}

impl Holder {
    fn new(fleet: &Fleet) -> Holder {
        let resource = APPLICATION.resources.iter().find(|resource| resource.kind == Kind::Translated).unwrap();
        let (read, vary) = (&resource.reads[random::below(2)][0], random::pick(&["", "", "accept-language"]));
        let id = if vary.is_empty() { read.key } else { Vary::parse(vary).id(read) };
        let lease = fleet.entries.lease(&resource.target, read.key, id);
        // The product draws the token, and shows it only in its `Debug` text.
        let token = format!("{lease:?}").rsplit('"').nth(1).unwrap().to_owned();
        Holder { read, vary, lease, claim: Claim { target: resource.target.clone(), key: read.key, id, token } }
    }

    /// Its lifetime is a day, because the product counts what is left of it by the real clock.
    fn entry(&self) -> Entry {
        let mut headers = HeaderMap::new();
        headers.insert("cache-control", "max-age=86400".parse().unwrap());
        headers.extend(random::one_in(4).then(|| (http::header::VARY, "accept-language".parse().unwrap())));
        let answer =
            Answer { status: StatusCode::OK, headers: &headers, empty: false, offered_gzip: false, as_sent: true };
        let at =
            Moment { now: Time(0), wall: SystemTime::now(), took: Duration::ZERO, random: random::below(3) as u64 };
        let head =
            policy::admit(&APPLICATION.config.routes[Kind::Translated.route()], self.read, &[], answer, &at).unwrap();
        head.with_body(random::bits().to_string().into())
    }
}

/// The two sides of one sequence. Each step returns what the real one and the model have answered.
struct Sides<'a> {
    server: &'a RedisServer,
    fleets: &'a [Fleet],
    model: Redis,
    now: i64,
    holders: Vec<Holder>,
    real_epochs: Epochs,
    model_epochs: Epochs,
}

impl Sides<'_> {
    async fn step(&mut self) -> [String; 2] {
        match random::below(40) {
            0 => {
                self.server.ok(&["FLUSHALL"]);
                self.model.keys = Keys::default();
                ["flush"; 2].map(String::from)
            }
            1..3 => {
                self.server.run(&["EVAL", AGE_KEYS, "0", &TIME_STEP.to_string()]);
                self.now += TIME_STEP;
                ["wait"; 2].map(String::from)
            }
            3..12 => self.use_log().await,
            _ => self.use_lease().await,
        }
    }

    async fn use_lease(&mut self) -> [String; 2] {
        let (entries, model, now) = (&self.fleets[0].entries, &mut self.model, self.now);
        let any_holder = || &self.holders[random::below(self.holders.len())];
        let (holder, stamp) = (any_holder(), Position { epoch: 7, number: random::below(9) as u64 });
        let Holder { lease, claim, .. } = holder;
        match random::below(15) {
            14 => {
                let entry = holder.entry();
                entries.reclaim(&Summary::of(&entry, stamp, Time(0), 0), false).await.unwrap();
                model.reclaim(entry.id, entry.meta.version, now);
                ["reclaim"; 2].map(String::from)
            }
            0 => [entries.knows_of(&claim.target).await.unwrap(), model.knows_of(claim.target.clone(), now)]
                .map(|knows| format!("knows {knows}")),
            1..3 => [entries.renew(lease).await.unwrap(), model.renew(claim, now)].map(|it| format!("renew {it}")),
            3 => {
                let entry = holder.entry().into();
                let real = entries.commit(lease, &entry, stamp).await.unwrap();
                [real, model.commit(claim, Upload::new(&entry, stamp, 0), now)].map(|it| format!("commit {it}"))
            }
            4..7 => {
                let (status, backoff) = (StatusCode::BAD_GATEWAY, span(random::pick(&[0, 4000])));
                let failed = LeaseEnd::Failed { status, retry_after: None, backoff, blame: Blame::Nobody };
                let end = random::pick(&[LeaseEnd::HandedBack, LeaseEnd::Unshared(Refusal::Private), failed]);
                let retired = random::one_in(2).then(|| holder.entry());
                entries.release(lease, end, retired.as_ref()).await.unwrap();
                model.release(claim, end, retired.is_some(), now);
                ["release"; 2].map(String::from)
            }
            _ => {
                let token = |rarity| if random::one_in(rarity) { any_holder().claim.token.clone() } else { "".into() };
                let lookup = Lookup {
                    vary: holder.vary.into(),
                    known: Bytes::copy_from_slice(&(random::below(3) as u64).to_be_bytes()),
                    stamp: (!random::one_in(8)).then_some(stamp),
                    awaited_token: token(1),
                    purged_token: token(4),
                    heeds_backoff: random::one_in(2),
                    for_client: random::one_in(2),
                    follows_unlogged_write: random::one_in(2),
                    replicas: None,
                };
                let real = entries.look_up(lease, &lookup).await.unwrap();
                [real, model.look_up(claim, &lookup, now, now)].map(describe_lookup)
            }
        }
    }

    async fn use_log(&mut self) -> [String; 2] {
        let Sides { model, real_epochs: real, model_epochs: modelled, .. } = self;
        let (node, now) = (random::below(self.fleets.len()), self.now);
        // It may lie beyond the end of the log, which then counts as rolled back.
        let ranked = Position { epoch: random::below(real.0.len()) as u64, number: random::below(4) as u64 };
        let (log, real_at, model_at) = (&self.fleets[node].log, real.position(ranked), modelled.position(ranked));
        match random::below(3) {
            0 => {
                let purge = |_| Purge { selector: Selector::Tag(random::bits().to_string()), soft: random::one_in(2) };
                let records: Vec<_> = (0..=random::below(2)).map(purge).map(LogRecord::Purge).collect();
                let logged = real.rank(log.append(&records, real_at, Default::default(), false).await.unwrap());
                [logged, modelled.rank(model.append(records, model_at, now, now))].map(|at| format!("append {at}"))
            }
            // A read that finds nothing blocks until the server's next tick, which would make the sequence too slow.
            1 if model.last_position() > Some(model_at) => [
                real.describe_records(log.read(real_at, span(1)).await.unwrap().into_iter()),
                modelled.describe_records(model.read(model_at).into_iter().map(|(logged, _)| logged)),
            ],
            _ => {
                let (has_unlisted, has_left, known_size) = (random::one_in(6), random::one_in(6), random::below(3));
                let beat = Heartbeat { applied: real_at, has_unlisted, has_left, known_size };
                let reply = model.beat(format!("node-{node}"), Heartbeat { applied: model_at, ..beat }, now);
                [real.describe_beat(log.heartbeat(beat).await.unwrap()), modelled.describe_beat(reply)]
            }
        }
    }
}

/// Returns the model's answers, or all answers up to the first difference.
async fn run_sequence(seed: u64, server: &RedisServer, fleets: &[Fleet]) -> Result<Vec<String>, String> {
    server.ok(&["FLUSHALL"]);
    random::seed(seed);
    let holders = (0..3).map(|_| Holder::new(&fleets[0])).collect();
    let (real_epochs, model_epochs) = (Epochs(vec![0]), Epochs(vec![0]));
    let mut sides = Sides { server, fleets, model: Redis::default(), now: START, holders, real_epochs, model_epochs };
    let mut answers = Vec::new();
    for _ in 0..STEPS {
        let [real, model] = sides.step().await;
        if real != model {
            return Err(format!("seed {seed}, after\n{}\nRedis says {real}\nthe model  {model}", answers.join("\n")));
        }
        answers.push(model);
    }
    Ok(answers)
}

#[tokio::test]
async fn model_answers_as_the_real_scripts_do() {
    let server = RedisServer::start();
    let config = Source::default().parse(&format!("origin: http://127.0.0.1:1\n{}", server.config())).unwrap();
    let fleets = ["node-0", "node-1"].map(|name| Fleet::start(config.redis.as_ref().unwrap(), name).unwrap());
    for fleet in &fleets {
        fleet.connected().await;
    }
    let mut seen = BTreeSet::new();
    for seed in 0..SEQUENCES {
        for tries_left in (0..10).rev() {
            let started = Instant::now();
            match run_sequence(seed, &server, &fleets).await {
                Ok(answers) => {
                    seen.extend(answers);
                    break;
                }
                Err(_) if started.elapsed() > LONGEST_SEQUENCE && tries_left > 0 => {}
                Err(difference) => panic!("{difference}"),
            }
        }
    }
    let lookups = ["Entry", "Varies", "Absent", "Leased", "Held", "Ended failed", "Ended unshared"];
    let others = ["renew true", "commit true", "commit false", "knows true", "knows false", "append", "read", "beat"];
    for kind in lookups.iter().chain(&others) {
        assert!(seen.iter().any(|answer| answer.starts_with(kind)), "no sequence gave the answer {kind}");
    }
}
