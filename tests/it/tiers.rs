//! Memory in front, and Redis behind it.

use crate::support::*;

#[test]
fn entry_moves_from_redis_into_memory_intact() {
    let body: Vec<u8> = (0..=255).cycle().take(300_000).collect();
    let sent = body.clone();
    let origin = Origin::start(move |_| {
        let reply = Reply::status(203).cache("max-age=600").header("Age", 100);
        reply.header("Link", "<a>").header("Link", "<caf\u{e9}>").body(sent.clone())
    });
    let fleet = Fleet::start(2, &origin, "");
    fleet[0].get("/a");
    fleet.redis.await_entries(1);
    outlive(1);

    for tier in ["redis", "memory"] {
        let hit = fleet[1].get("/a");
        assert_eq!((hit.status, hit.tier()), (203, Some(tier)));
        assert_eq!(hit.headers.all("link"), ["<a>", "<caf\u{e9}>"]);
        assert!(hit.body == body);
        assert!(hit.ttl() < 500 && hit.header("age").unwrap().parse::<u32>().unwrap() > 100, "{hit:?}");
        assert_eq!(fleet[1].metric(&format!("requests_total{{result=hit_{tier}}}")), 1.0);
    }
}

#[test]
fn copy_from_redis_expires_with_the_original() {
    let origin = Origin::caching("max-age=2");
    let fleet = Fleet::start(2, &origin, "defaults: {refresh_ahead: false}");
    fleet[0].get("/a");
    outlive(1);
    fleet[1].get("/a");
    outlive(1);

    assert_ne!(fleet[1].get("/a").text(), "v1");
}

#[test]
fn redis_holds_the_body_once_and_every_entry_key_expires() {
    let origin = Origin::start(|_| Reply::ok().cache("max-age=100").body("the-body"));
    let fleet = Fleet::start(1, &origin, "defaults: {stale: 200s, stale_if_error: 900s, jitter: 0%}");
    fleet[0].get("/a");
    fleet.redis.await_entries(1);

    let ttl = |pattern| fleet.redis.run(&["TTL", &fleet.redis.keys(pattern)[0]]).int();
    assert!((70..=100).contains(&ttl("shop:*:fresh")));
    assert!((970..=1000).contains(&ttl("shop:*:stale")));
    assert_eq!(fleet.redis.contents().matches("the-body").count(), 1);
}

#[test]
fn damaged_or_misplaced_value_in_redis_is_a_miss() {
    let origin = Origin::start(|call| Reply::ok().cache("max-age=600").body(call.target.repeat(50)));
    let fleet = Fleet::start(1, &origin, "memory: {max_size: 0}");
    let redis = &fleet.redis;
    let value = |key: &str| match redis.run(&["GET", key]) {
        Resp::Bytes(bytes) => bytes,
        other => panic!("{other:?}"),
    };
    fleet[0].get("/a");
    redis.await_entries(1);
    let key = redis.keys("*:stale").remove(0);
    fleet[0].get("/b");
    redis.await_entries(2);
    let other = redis.keys("*:stale").into_iter().find(|other| *other != key).unwrap();
    let good = value(&key);

    for bad in [b"".to_vec(), b"garbage".to_vec(), good[..good.len() - 9].to_vec(), value(&other)] {
        redis.run(&[b"SET", key.as_bytes(), &bad, b"KEEPTTL"]);
        assert_eq!(fleet[0].get("/a").text(), "/a".repeat(50));
        eventually("the entry is mended", || fleet[0].get("/a").is_hit());
    }
    assert_eq!(origin.calls("/a"), 5);
}

#[test]
fn zero_memory_sends_every_lookup_to_redis() {
    let origin = Origin::caching("max-age=60");
    let fleet = Fleet::start(1, &origin, "memory: {max_size: 0}");
    fleet[0].get("/a");
    eventually("the fill is over", || fleet[0].get("/a").is_hit());

    for _ in 0..3 {
        assert_eq!(fleet[0].get("/a").tier(), Some("redis"));
    }
    assert_eq!(origin.calls("/a"), 1);
}

#[test]
fn memory_stays_within_its_bound() {
    const MIB: u64 = 1 << 20;
    let origin = Origin::start(|_| Reply::ok().cache("max-age=600").body(vec![0; 128 << 10]));
    let node = Node::start(&origin, "memory: {max_size: 4MiB}");
    let mut client = node.connect();
    client.get("/warm-up");
    let before = node.process.resident();

    for id in 0..1000 {
        client.get(&format!("/{id}"));
    }

    eventually("memory is within its bound", || node.metric("memory_bytes") <= (4 * MIB) as f64);
    assert!(node.metric("memory_bytes") > (2 * MIB) as f64);
    assert!(node.metric("memory_evictions_total") > 900.0);
    let grown = node.process.resident().saturating_sub(before);
    assert!(grown < 48 * MIB, "grew by {grown} bytes after 125 MiB of entries");
}

#[test]
fn memory_counts_keys_and_headers() {
    let origin = Origin::start(|_| Reply::ok().cache("max-age=600").header("X-Long", "h".repeat(4000)));
    let node = Node::start(&origin, "");
    for id in 0..10 {
        node.get(&format!("/{id}/{}", "k".repeat(2000)));
    }

    node.await_metric("memory_entries", 10.0);
    assert!(node.metric("memory_bytes") >= 60_000.0);
}
