//! `/entries`, `/tags`, and the index in Redis behind them.

use std::collections::BTreeSet;

use serde_json::{Value as Json, json};

use crate::purge::{alone_and_in_a_fleet, await_listed, purge, tagging_origin, warm};
use crate::support::{Fleet, Node, Origin, Reply, eventually, outlive};

fn column(page: &Json, field: &str) -> Vec<String> {
    page["entries"].as_array().unwrap().iter().map(|entry| entry[field].as_str().unwrap().into()).collect()
}

/// The paths that a query lists, sorted.
fn listed(node: &Node, query: &str) -> String {
    let page = node.admin_get(&format!("/entries?{query}")).json();
    let urls = BTreeSet::from_iter(column(&page, "url"));
    assert_eq!(page["total"], urls.len());
    urls.iter().map(|url| url.trim_start_matches("shop.test").split('?').next().unwrap()).collect()
}

/// The members of all sorted sets whose key matches.
fn members(fleet: &Fleet, pattern: &str) -> i64 {
    fleet.redis.keys(pattern).iter().map(|key| fleet.redis.run(&["ZCARD", key]).int()).sum()
}

#[test]
fn entries_are_listed_by_url_union_and_intersection() {
    let check = |_: &Origin, nodes: &[Node]| {
        warm(&nodes[..1], &["/1?tags=a", "/2?tags=a+b", "/3?tags=a+b+c", "/4?tags=c", "/5"]);
        let node = nodes.last().unwrap();
        assert_eq!(listed(node, ""), "/1/2/3/4/5");
        assert_eq!(listed(node, "url=/5"), "/5");
        assert_eq!(listed(node, "url=http://other.test/5"), "");
        assert_eq!(listed(node, "tag=b&tag=c"), "/2/3/4");
        assert_eq!(listed(node, "all_tag=a&all_tag=c"), "/3");
        assert_eq!(listed(node, "all_tag=a&all_tag=none"), "");
        let top_two = json!([{"tag": "a", "entries": 3, "hits": 0}, {"tag": "b", "entries": 2, "hits": 0}]);
        assert_eq!(node.admin_get("/tags?limit=2").json(), json!({"total": 3, "tags": top_two}));
        purge(node, json!({"tags": ["b"]}));
        assert_eq!(listed(node, ""), "/1/4/5");
        assert_eq!(node.admin_get("/tags").json()["total"], 2);
    };
    alone_and_in_a_fleet(|| tagging_origin("max-age=600"), "", check);
}

#[test]
fn entry_shows_its_state_size_age_hits_and_tags() {
    let origin = || {
        Origin::start(|call| match &*call.target {
            "/p/1" => Reply::ok().cache("max-age=600").header("Age", 100).body(vec![b'x'; 5000]),
            _ => Reply::status(404),
        })
    };
    let yaml = "routes: [{name: product, path: '/p/{id}', tags: ['p:{id}'], jitter: 0%, null_ttl: 10m}]";
    alone_and_in_a_fleet(origin, yaml, |_, nodes| {
        let (first, last) = (&nodes[0], nodes.last().unwrap());
        warm(&nodes[..1], &["/p/1", "/p/2"]);
        (0..3).for_each(|_| drop(first.get("/p/1")));
        let entry = |url| last.admin_get(&format!("/entries?url={url}")).json()["entries"][0].take();
        eventually("the hits are counted", || entry("/p/1")["hits"] == 3);
        let found = entry("/p/1");
        let shown = ["url", "route", "status", "state", "null", "tags"].map(|field| &found[field]);
        assert_eq!(json!(shown), json!(["shop.test/p/1", "product", 200, "fresh", false, ["p:1"]]));
        let [size, age, ttl] = ["size", "age", "ttl"].map(|field| found[field].as_i64().unwrap());
        assert!((5000..6000).contains(&size) && (100..160).contains(&age) && (440..=500).contains(&ttl), "{found}");
        assert_eq!(json!([entry("/p/2")["status"], entry("/p/2")["null"]]), json!([404, true]));
        assert_eq!(last.admin_get("/tags").json()["tags"][0], json!({"tag": "p:1", "entries": 1, "hits": 3}));
        purge(first, json!({"urls": ["/p/1"], "soft": true}));
        assert_eq!(entry("/p/1")["state"], "stale");
    });
}

#[test]
fn paging_shows_each_lasting_entry_once_while_others_come_and_go() {
    let check = |_: &Origin, nodes: &[Node]| {
        let lasting: Vec<_> = (0..40).map(|id| format!("/lasting/{id}?tags=t")).collect();
        warm(&nodes[..1], &lasting);
        let (mut seen, mut cursor) = (Vec::new(), String::new());
        for round in 0.. {
            let page = nodes[round % nodes.len()].admin_get(&format!("/entries?tag=t&limit=7{cursor}")).json();
            seen.extend(column(&page, "url").into_iter().filter(|url| url.contains("lasting")));
            let Some(next) = page["next"].as_str() else { break };
            assert_eq!(column(&page, "id").len(), 7);
            cursor = format!("&cursor={next}");
            purge(&nodes[0], json!({"prefixes": ["/passing/"]}));
            (0..3).for_each(|id| drop(nodes[0].get(&format!("/passing/{round}/{id}?tags=t"))));
        }
        assert_eq!((seen.len(), BTreeSet::from_iter(&seen).len()), (40, 40));
    };
    alone_and_in_a_fleet(|| tagging_origin("max-age=600"), "", check);
}

#[test]
fn entry_leaves_a_tag_that_its_refill_lacks() {
    let origin =
        Origin::start(|call| Reply::ok().cache("max-age=600").header("Cache-Tag", format!("t{}", call.number)));
    let fleet = Fleet::start(1, &origin, "");
    warm(&fleet.nodes, &["/a"]);
    purge(&fleet[0], json!({"urls": ["/a"], "soft": true}));
    fleet[0].get("/a");
    eventually("it is listed under its new tag", || listed(&fleet[0], "tag=t2") == "/a");
    assert_eq!(listed(&fleet[0], "tag=t1"), "");
}

#[test]
fn index_follows_the_live_entries() {
    let origin = Origin::start(|call| {
        Reply::ok().cache(if call.target.starts_with("/brief") { "max-age=1" } else { "max-age=600" })
    });
    let fleet = Fleet::start(1, &origin, "defaults: {tags: [all], stale_if_error: 0s}");
    let mut client = fleet[0].connect();
    // Lasting entries keep the index's own keys from expiring.
    let mut fill = |name, count| (0..count).for_each(|id| drop(client.get(&format!("/{name}/{id}"))));
    fill("before", 60);
    fill("brief", 300);
    outlive(1);
    await_listed(&fleet[0], 60);
    fill("after", 100);
    await_listed(&fleet[0], 160);
    let summaries = fleet.redis.keys("*:summaries").iter().map(|key| fleet.redis.run(&["HLEN", key]).int()).sum();
    assert_eq!([members(&fleet, "*:tag:*"), members(&fleet, "*:entries"), summaries], [160; 3]);
}

#[test]
fn purged_bodies_are_reclaimed_in_redis_and_in_memory() {
    let origin = tagging_origin("max-age=600");
    let fleet = Fleet::start(2, &origin, "");
    let tagged = (0..40).map(|id| format!("/t/{id}?tags={}", ["gone+x", "gone"][id % 2]));
    warm(&fleet.nodes, &Vec::from_iter(tagged.chain(["/url", "/prefix/1", "/kept?tags=x"].map(String::from))));
    purge(&fleet[0], json!({"tags": ["gone"], "urls": ["/url"], "prefixes": ["/prefix/"]}));
    fleet.redis.await_entries(1);
    eventually("the index is emptied", || members(&fleet, "*:tag:*") == 1 && members(&fleet, "*:entries") == 1);
    fleet[1].await_metric("memory_entries", 1.0);
    assert!(fleet[1].get("/kept?tags=x").is_hit());
}

#[test]
fn node_without_redis_lists_its_own_entries() {
    let origin = tagging_origin("max-age=600");
    let mut fleet = Fleet::start(2, &origin, "");
    fleet[0].get("/mine");
    fleet[1].get("/theirs");
    await_listed(&fleet[0], 2);
    fleet.redis.kill();
    fleet[0].await_redis(false);
    assert_eq!(listed(&fleet[0], ""), "/mine");
}
