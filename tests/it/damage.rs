//! Whatever a key in Redis holds, clients get the right answer, and the fleet mends the key.

use serde_json::json;

use crate::support::*;

const LANGUAGES: [&str; 2] = ["en", "de"];
const HOUR: &[u8] = b"3600000";

type Damage = fn(&Redis, &[u8]);

/// Each takes the place of a key's value, for an hour or for ever.
const DAMAGES: [(&str, Damage); 7] = [
    ("garbage", |redis, key| drop(redis.run(&[b"SET", key, b"garbage", b"PX", HOUR]))),
    ("binary", |redis, key| drop(redis.run(&[b"SET", key, &[0xff; 40]]))),
    ("truncated", |redis, key| copy(redis, key, key, |value| value.truncate(value.len() / 2))),
    ("another's value", |redis, key| {
        let kind = String::from_utf8_lossy(key).rsplit(':').next().unwrap().to_owned();
        let other = redis.keys(&format!("*:{kind}")).into_iter().find(|other| other.as_bytes() != key);
        copy(redis, other.unwrap_or_default().as_bytes(), key, |_| {});
    }),
    ("a list", |redis, key| replace(redis, &[b"RPUSH", key, b"garbage"])),
    ("a sorted set", |redis, key| replace(redis, &[b"ZADD", key, b"inf", b"\xff"])),
    ("a hash", |redis, key| {
        replace(redis, &[b"HSET", key, b"token", b"\xff", b"stamp", b"garbage"]);
        redis.run(&[b"PEXPIRE", key, HOUR]);
    }),
];

fn copy(redis: &Redis, from: &[u8], to: &[u8], change: fn(&mut Vec<u8>)) {
    let mut value = if let Resp::Bytes(value) = redis.run(&[b"GET", from]) { value } else { Vec::new() };
    change(&mut value);
    redis.run(&[b"SET", to, &value, b"PX", HOUR]);
}

/// In one step, since the nodes write to some keys all the time.
fn replace(redis: &Redis, command: &[&[u8]]) {
    let script: [&[u8]; 3] = [b"EVAL", b"redis.call('DEL', ARGV[2]) return redis.call(unpack(ARGV))", b"0"];
    assert!(matches!(redis.run(&[&script, command].concat()), Resp::Int(_)));
}

/// Nodes without memory, so that every read meets Redis.
fn start() -> (Origin, Fleet) {
    let origin = Origin::start(|call| {
        let reply = Reply::ok().cache("max-age=600").header("Vary", "Accept-Language").header("Cache-Tag", "all");
        reply.body(format!("{} {}", call.target, call.header("accept-language").unwrap_or_default()))
    });
    let fleet = Fleet::start(2, &origin, "{memory: {max_size: 0}, defaults: {replicas: 0}}");
    (origin, fleet)
}

#[track_caller]
fn assert_right_and_shared(fleet: &Fleet, what: &str) {
    for (target, language) in ["/a", "/b"].into_iter().flat_map(|target| LANGUAGES.map(|language| (target, language))) {
        let read = |node: &Node| {
            let response = node.get_with(target, &[("Accept-Language", language)]);
            assert_eq!((response.status, response.text()), (200, format!("{target} {language}")), "{what}");
            response.tier() == Some("redis")
        };
        eventually(&format!("{target} is shared again after {what}"), || fleet.nodes.iter().all(read));
    }
}

#[test]
fn damaged_key_of_an_entry_is_mended() {
    let (_origin, fleet) = start();
    let redis = &fleet.redis;
    assert_right_and_shared(&fleet, "the start");
    for kind in ["stale", "fresh", "lease", "replicas", "vary", "variants", "ids"] {
        for (name, damage) in DAMAGES {
            let entries = redis.keys("*:stale");
            let keys = match kind {
                "lease" | "replicas" => entries.iter().map(|key| key.replace(":stale", &format!(":{kind}"))).collect(),
                _ => redis.keys(&format!("*:{kind}")),
            };
            assert!(keys.len() >= 2, "there are no {kind} keys");
            keys.iter().for_each(|key| damage(redis, key.as_bytes()));
            // These are read only by a fill.
            if !matches!(kind, "stale" | "fresh" | "vary") {
                entries.iter().for_each(|key| drop(redis.run(&["DEL", key])));
            }
            assert_right_and_shared(&fleet, &format!("{name} in {kind}"));
        }
    }
}

#[test]
fn damaged_keys_of_the_fleet_are_mended() {
    let (origin, fleet) = start();
    assert_right_and_shared(&fleet, "the start");
    for (name, damage) in DAMAGES.into_iter().filter(|(name, _)| ["binary", "a sorted set", "a hash"].contains(name)) {
        let refresh = json!({"urls": [format!("http://{HOST}/job")]});
        fleet[0].admin_post("/refresh", refresh.clone());
        let keys = ["fleet", "index?", "jobs", "top"].map(|tag| fleet.redis.keys(&format!("*{{{tag}}}*"))).concat();
        keys.iter().for_each(|key| damage(&fleet.redis, key.as_bytes()));
        assert_right_and_shared(&fleet, name);

        eventually("a purge is confirmed", || fleet[0].admin_post("/purge", json!({"tags": ["all"]})).status == 200);
        let before = origin.calls("/a");
        assert_right_and_shared(&fleet, name);
        assert!(origin.calls("/a") >= before + LANGUAGES.len(), "the purge missed after {name}");

        let before = origin.calls("/job");
        assert_eq!(fleet[1].admin_post("/refresh", refresh).status, 202);
        origin.await_calls("/job", before + 1);
    }
}
