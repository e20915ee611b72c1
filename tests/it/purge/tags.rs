//! Where tags come from, and their limits.

use serde_json::json;

use super::{alone_and_in_a_fleet, purge, refetched, tagging_origin, warm};
use crate::support::{Fleet, Node, Origin, Reply};

#[test]
fn tags_come_from_the_route_and_three_headers() {
    let origin = Origin::start(|_| {
        let reply = Reply::ok().cache("max-age=600").header("Cache-Groups", r#""g1", "g, \"2\"";p=1"#);
        reply.header("Surrogate-Key", "s1  s2").header("Surrogate-Key", "s3").header("Cache-Tag", "c1, c 2")
    });
    let yaml = "routes: [{path: '/p/{id}', params: {id: int}, tags: ['product:{id}', catalog]}]";
    let nodes = [Node::start(&origin, yaml)];
    let tags = ["c 2", "c1", "catalog", "g, \"2\"", "g1", "product:7", "s1", "s2", "s3"];
    for tag in tags {
        let gone = refetched(&origin, &nodes, &["/p/007"], || drop(purge(&nodes[0], json!({"tags": [tag]}))));
        assert_eq!(gone, ["/p/007"], "{tag}");
    }
    assert_eq!(nodes[0].admin_get("/entries").json()["entries"][0]["tags"], json!(tags));
}

#[test]
fn tags_are_plain_text() {
    const TAGS: [&str; 10] = ["/items", "/items/1", "中文", "user:42", "user:4", "{a}*", "{a}b", "*", "A", "a"];
    let origin = || {
        Origin::start(|call| {
            Reply::ok().cache("max-age=600").header("Cache-Tag", TAGS[call.target[1..].parse::<usize>().unwrap()])
        })
    };
    alone_and_in_a_fleet(origin, "", |origin, nodes| {
        let targets = ["/0", "/1", "/2", "/3", "/4", "/5", "/6", "/7", "/8", "/9"];
        for (tag, target) in TAGS.iter().zip(targets) {
            let action = || {
                assert_eq!(purge(&nodes[0], json!({"tags": [tag], "dry_run": true}))["entries"], 1, "{tag}");
                purge(&nodes[0], json!({"tags": [tag]}));
            };
            assert_eq!(refetched(origin, nodes, &targets, action), [target], "{tag}");
        }
    });
}

#[test]
fn purge_does_not_depend_on_the_index() {
    let origin = tagging_origin("max-age=600");
    let fleet = Fleet::start(2, &origin, "");
    let targets = ["/1?tags=a", "/2?tags=b"];
    warm(&fleet.nodes[..1], &targets);
    let tag_keys = fleet.redis.keys("*:tag:*");
    assert_eq!(tag_keys.len(), 2);
    tag_keys.iter().for_each(|key| drop(fleet.redis.run(&["DEL", key])));
    purge(&fleet[0], json!({"tags": ["a"]}));
    for node in fleet.nodes.iter().rev() {
        assert_eq!(targets.map(|target| node.get(target).text()), ["v2", "v1"]);
    }
}

#[test]
fn entry_whose_tags_cannot_all_be_kept_is_not_stored() {
    let origin = Origin::start(|call| {
        let (kind, size) = call.target[1..].split_once('/').unwrap();
        let size = size.parse().unwrap();
        let tags = if kind == "long" { "t".repeat(size) } else { (0..size).map(|n| format!("t{n} ")).collect() };
        Reply::ok().cache("max-age=600").header("Surrogate-Key", tags)
    });
    let fleet = Fleet::start(1, &origin, "");
    for target in ["/long/1025", "/many/513"] {
        assert_eq!(fleet[0].get(target).detail(), Some("tags"));
        assert_eq!(fleet[0].get(target).text(), "v2");
    }
    let action = || drop(purge(&fleet[0], json!({"tags": ["t".repeat(1024), "t511"]})));
    assert_eq!(refetched(&origin, &fleet.nodes, &["/long/1024", "/many/512"], action).len(), 2);
}

#[test]
fn tag_purge_ends_a_null_entry() {
    let origin =
        || Origin::start(|call| Reply::status(if call.number == 1 { 404 } else { 200 }).header("Cache-Tag", "h"));
    let yaml = "routes: [{path: '/items/{id}', ttl: 10m, null_ttl: 10m, tags: ['item:{id}']}]";
    alone_and_in_a_fleet(origin, yaml, |_, nodes| {
        for (target, tag) in [("/items/1", "item:1"), ("/items/2", "h")] {
            nodes.iter().chain(nodes).for_each(|node| assert_eq!(node.get(target).status, 404));
            purge(&nodes[0], json!({"tags": [tag]}));
            nodes.iter().for_each(|node| assert_eq!(node.get(target).status, 200));
        }
    });
}

#[test]
fn tags_outlive_a_304_that_does_not_repeat_them() {
    let origin = Origin::start(|call| match call.header("if-none-match") {
        Some(_) => Reply::status(304).cache("max-age=600"),
        None => Reply::ok().cache("max-age=600").header("ETag", "\"1\"").header("Surrogate-Key", "t"),
    });
    let node = Node::start(&origin, "");
    node.get("/a");
    purge(&node, json!({"urls": ["/a"], "soft": true}));
    assert_eq!(node.get("/a").cache_status("fwd-status"), Some("304"));
    purge(&node, json!({"tags": ["t"]}));
    assert_eq!(node.get("/a").text(), "v3");
}
