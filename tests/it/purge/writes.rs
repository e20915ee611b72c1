//! What a write through the proxy purges.

use serde_json::json;

use super::{alone_and_in_a_fleet, await_log, log_length, purge, refetched, warm};
use crate::support::{Call, Fleet, Gate, Node, Origin, Relay, Reply, eventually, outlive, texts};

/// A write gets the status and the header that it asks for. A read is tagged with its target.
fn answer(call: &Call) -> Reply {
    if call.method == "GET" {
        return Reply::ok().cache("max-age=600").header("Cache-Tag", &call.target);
    }
    let reply = Reply::status(call.header("x-status").map_or(200, |status| status.parse().unwrap()));
    match call.header("x-header").and_then(|line| line.split_once(": ")) {
        Some((name, value)) => reply.header(name, value),
        None => reply,
    }
}

#[test]
fn write_purges_its_url_its_routes_tags_and_what_the_answer_names() {
    let yaml = "routes:
      - {path: '/reviews/{id}', purge_on_write: {tags: ['/items/{id}', /list]}}
      - {path: /search, cache_methods: [GET, POST], purge_on_write: {tags: [/list]}}";
    let targets = ["/items/1", "/items/1?full", "/items/2", "/list"];
    let cases: [(&str, &str, u16, &str, &[&str]); 12] = [
        ("PUT", "/items/1", 200, "", &["/items/1", "/items/1?full"]),
        ("DELETE", "/items/2", 204, "", &["/items/2"]),
        ("PATCH", "/items/1?full", 303, "", &["/items/1?full"]),
        ("POST", "/reviews/2", 201, "", &["/items/2", "/list"]),
        ("POST", "/list", 201, "Location: /items/2", &["/items/2", "/list"]),
        ("POST", "/x", 200, "Content-Location: http://other.test/items/2", &[]),
        ("POST", "/x", 200, r#"Cache-Group-Invalidation: "/list", "/items/1""#, &["/items/1", "/list"]),
        ("POST", "/x", 403, r#"Cache-Group-Invalidation: "/list""#, &[]),
        ("OPTIONS", "/list", 200, r#"Cache-Group-Invalidation: "/list""#, &[]),
        ("PUT", "/items/1", 401, "", &[]),
        ("POST", "/reviews/2", 500, "", &[]),
        ("POST", "/search", 200, "", &[]),
    ];
    let check = |_: &Origin, nodes: &[Node]| {
        for (method, target, status, header, expected) in cases {
            warm(nodes, &targets);
            let before = targets.map(|target| nodes[0].get(target).text());
            let write = nodes[0].request(method, target).header("X-Status", status).header("X-Header", header);
            assert_eq!(write.body("").send().status, status);
            await_log(&nodes[0]);
            for node in nodes.iter().rev() {
                let changed = targets.iter().zip(&before).filter(|(target, old)| node.get(target).text() != **old);
                assert_eq!(Vec::from_iter(changed.map(|(target, _)| *target)), expected, "{method} {target} {header}");
            }
        }
    };
    alone_and_in_a_fleet(|| Origin::start(answer), yaml, check);
}

#[test]
fn writer_reads_its_own_write_and_a_created_item_ends_its_null_entry() {
    let origin = || Origin::start(|call| Reply::status(if call.number == 1 { 404 } else { 200 }));
    alone_and_in_a_fleet(origin, "routes: [{path: '/items/{id}', ttl: 10m, null_ttl: 10m}]", |_, nodes| {
        warm(nodes, &["/items/1"]);
        assert_eq!(nodes[0].get("/items/1").status, 404);
        nodes[0].request("PUT", "/items/1").body("new").send();
        assert_eq!(nodes[0].get("/items/1").status, 200);
        await_log(&nodes[0]);
        assert_eq!(nodes.last().unwrap().get("/items/1").status, 200);
    });
}

#[test]
fn soft_write_leaves_stale_copies() {
    let origin = Origin::start(answer);
    let yaml = "{defaults: {stale: 10m}, routes: [{path: /edit, purge_on_write: {tags: [/list], soft: true}}]}";
    let node = Node::start(&origin, yaml);
    node.get("/list");
    node.request("POST", "/edit").body("").send();
    assert_eq!(node.get("/list").text(), "v1");
    eventually("it is refreshed", || node.get("/list").text() == "v2");
}

#[test]
fn write_beats_another_nodes_fill_in_flight() {
    let gate = Gate::closed();
    let origin = Origin::start(move |call| if call.number == 1 { answer(call).after(gate) } else { answer(call) });
    let fleet = Fleet::start(2, &origin, "");
    let early = fleet[1].begin("/a");
    origin.await_calls("/a", 1);
    fleet[0].request("PUT", "/a").body("").send();
    await_log(&fleet[0]);
    gate.open();
    assert_eq!(texts([early]), ["v1"]);
    fleet.nodes.iter().rev().for_each(|node| assert_eq!(node.get("/a").text(), "v3"));
}

#[test]
fn writes_to_uncached_urls_stay_out_of_the_log() {
    let origin = Origin::start(answer);
    let fleet = Fleet::start(2, &origin, "");
    let logged = log_length(&fleet);
    let flood = || {
        let mut client = fleet[0].connect();
        for id in 0..300 {
            assert_eq!(client.send(&fleet[0].request("POST", &format!("/orders/{id}")).body("")).status, 200);
        }
    };
    assert_eq!(refetched(&origin, &fleet.nodes, &["/a"], flood), [""; 0]);
    assert_eq!(log_length(&fleet), logged);
    fleet[0].request("POST", "/a").body("").send();
    assert_eq!(log_length(&fleet), logged + 1);
}

#[test]
fn write_reaches_copies_that_redis_has_lost() {
    let origin = Origin::start(answer);
    let fleet = Fleet::start(2, &origin, "");
    warm(&fleet.nodes, &["/a"]);
    fleet.redis.run(&["FLUSHALL"]);
    fleet[0].request("PUT", "/a").body("").send();
    eventually("the other node drops its copy", || fleet[1].get("/a").text() != "v1");
}

#[test]
fn writer_reads_its_own_write_when_redis_has_just_evicted_the_trace_of_its_url() {
    let origin = Origin::start(answer);
    let fleet = Fleet::start(2, &origin, "");
    let (redis, targets) = (&fleet.redis, ["/a", "/b?page=2"]);
    targets.iter().for_each(|target| drop(fleet[1].get(target)));
    redis.await_entries(2);
    // Redis cannot be told which keys to evict. So the traces are deleted, and it evicts a key that expires sooner.
    redis.keys("*:ids").iter().for_each(|key| drop(redis.run(&["DEL", key])));
    let limit = (redis.stat("used_memory") + 4_000_000).to_string();
    redis.run(&["SETRANGE", "ballast", "8000000", "x"]);
    redis.run(&["EXPIRE", "ballast", "60"]);
    redis.ok(&["CONFIG", "SET", "maxmemory-policy", "volatile-ttl", "maxmemory-samples", "64", "maxmemory", &limit]);
    eventually("a key is evicted", || redis.stat("evicted_keys") > 0);

    ["/a", "/b"].iter().for_each(|path| assert_eq!(fleet[0].request("PUT", path).body("").send().status, 200));
    targets.iter().for_each(|target| assert_ne!(fleet[0].get(target).text(), "v1", "{target}"));
}

#[test]
fn entry_that_another_node_fetches_after_an_unlogged_write_is_shared() {
    let origin = Origin::start(answer);
    let fleet = Fleet::start(2, &origin, "");
    fleet[0].request("PUT", "/a").body("").send();
    assert_eq!([1, 0].map(|node| fleet[node].get("/a").text()), ["v2", "v2"]);
}

#[test]
fn write_purges_after_its_client_has_gone() {
    let gate = Gate::closed();
    let origin = Origin::start(move |call| if call.method == "PUT" { answer(call).after(gate) } else { answer(call) });
    let fleet = Fleet::start(2, &origin, "");
    warm(&fleet.nodes, &["/a"]);
    let writer = fleet[0].request("PUT", "/a").body("new").begin();
    origin.await_calls("/a", 2);
    drop(writer);
    fleet[0].await_metric("connections", 0.0);
    gate.open();
    fleet.nodes.iter().for_each(|node| eventually("the copy goes", || node.get("/a").text() != "v1"));
}

#[test]
fn write_with_no_answer_purges_because_it_may_have_happened() {
    let origin = Origin::start(|call| if call.method == "PUT" { Reply::hang_up() } else { answer(call) });
    let node = Node::start(&origin, "");
    node.get("/a");
    assert_eq!(node.request("PUT", "/a").body("").send().status, 502);
    assert_eq!(node.get("/a").text(), "v3");
}

#[test]
fn write_reaches_an_older_copy_after_the_newer_one_was_purged_by_its_tag() {
    let origin =
        Origin::start(|call| Reply::ok().cache("max-age=600").header("Cache-Tag", format!("t{}", call.number)));
    let fleet = Fleet::start(2, &origin, "");
    warm(&fleet.nodes, &["/a"]);
    fleet[0].admin_post("/refresh", json!({"urls": ["http://shop.test/a"]}));
    eventually("the new copy is listed", || fleet[0].admin_get("/entries?tag=t2").json()["total"] == 1);
    purge(&fleet[0], json!({"tags": ["t2"]}));
    eventually("its body is reclaimed", || fleet.redis.keys("*:stale").is_empty());
    fleet[0].request("PUT", "/a").body("").send();
    await_log(&fleet[0]);
    fleet.nodes.iter().for_each(|node| assert_ne!(node.get("/a").text(), "v1"));
}

#[test]
fn node_that_returns_cuts_short_the_copies_whose_writes_may_have_gone_unlogged() {
    let origin = Origin::start(answer);
    let mut fleet = Fleet::start(1, &origin, "");
    let relay = Relay::to(fleet.redis.addr());
    fleet.add(&relay.redis_config());
    warm(&fleet.nodes[1..], &["/a"]);
    relay.cut();
    fleet.redis.run(&["FLUSHALL"]);
    // For a few seconds after a loss every write is logged, and for a few more a skipped one is remembered.
    outlive(7);
    fleet[0].request("PUT", "/a").body("").send();
    outlive(5);
    relay.restore();
    fleet[1].await_redis(true);
    eventually("the copy is gone or soon will be", || {
        let response = fleet[1].get("/a");
        response.text() != "v1" || response.ttl() <= 30
    });
}
