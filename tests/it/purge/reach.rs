//! How far a purge or a write reaches: to every spelling of its URL, and no further.

use serde_json::json;

use super::{alone_and_in_a_fleet, await_log, purge, refetched, warm};
use crate::support::*;

fn origin() -> Origin {
    Origin::caching("max-age=600")
}

/// Sends a write, and waits until every node has applied what it logged.
#[track_caller]
fn write(node: &Node, target: &str) {
    assert_eq!(node.request("POST", target).body("").send().status, 200);
    await_log(node);
}

#[test]
fn write_purges_the_urls_that_add_parameters_to_its_own() {
    let targets = ["/posts/1?_rsc=x", "/posts/12?_rsc=x", "/i?id=1&v=a", "/i?v=a&x&id=1", "/i?id=1&v=b", "/i?id=2&v=a"];
    let cases: [(&str, &[&str]); 4] = [
        ("/posts/1", &targets[..1]),
        ("/i?id=1", &targets[2..5]),
        ("/i?v=a&id=1", &targets[2..4]),
        ("/i?id=1&v=a&unlike=any", &[]),
    ];
    alone_and_in_a_fleet(origin, "", |origin, nodes| {
        for (written, expected) in cases {
            assert_eq!(refetched(origin, nodes, &targets, || write(&nodes[0], written)), expected, "{written}");
        }
    });
}

#[test]
fn write_to_a_path_beats_another_nodes_fill_of_it_with_a_query() {
    let gate = Gate::closed();
    let origin = Origin::start(move |call| match (call.method.as_str(), call.number) {
        ("GET", 1) => Reply::ok().cache("max-age=600").after(gate),
        _ => Reply::ok().cache("max-age=600"),
    });
    let fleet = Fleet::start(2, &origin, "");
    let early = fleet[1].begin("/a?page=2");
    origin.await_calls("/a?page=2", 1);
    write(&fleet[0], "/a");
    gate.open();

    assert_eq!(texts([early]), ["v1"]);
    fleet.nodes.iter().rev().for_each(|node| assert_eq!(node.get("/a?page=2").text(), "v2"));
}

#[test]
fn purge_of_a_url_covers_every_order_of_its_parameters() {
    let targets = ["/s?b=2&a=1", "/s?a=1&b=2&", "/s?a=1&b=2&c=3", "/s?a=2&b=1"];
    alone_and_in_a_fleet(origin, "", |origin, nodes| {
        let action = || {
            assert_eq!(purge(&nodes[0], json!({"urls": ["/s?a=1&b=2"], "dry_run": true}))["entries"], 2);
            purge(&nodes[0], json!({"urls": ["/s?a=1&b=2"]}));
        };
        assert_eq!(refetched(origin, nodes, &targets, action), targets[..2]);
    });
}

#[test]
fn space_in_a_query_is_purged_in_either_spelling() {
    let long = |space: &str| format!("/long?q=a{space}b{}", "x".repeat(2000));
    let targets = ["/s?q=a+b+c", "/s?q=a%20b%20c", "/s?q=a+b%20c", "/s?q=abc", "/a+b", "/a%20b", &long("%20")];
    alone_and_in_a_fleet(origin, "", |origin, nodes| {
        for url in &targets[..2] {
            for body in [json!({"urls": [url]}), json!({"prefixes": [url.trim_end_matches('c')]})] {
                let action = || {
                    let mut dry_run = body.clone();
                    dry_run["dry_run"] = true.into();
                    assert_eq!(purge(&nodes[0], dry_run)["entries"], 3, "{body}");
                    purge(&nodes[0], body.clone());
                };
                assert_eq!(refetched(origin, nodes, &targets, action), targets[..3], "{body}");
            }
        }
        assert_eq!(refetched(origin, nodes, &targets, || write(&nodes[0], "/s?q=a%20b+c")), targets[..3]);
        assert_eq!(refetched(origin, nodes, &targets, || write(&nodes[0], &long("+"))), targets[6..]);
        // In a path, a `+` is no space.
        assert_eq!(refetched(origin, nodes, &targets, || drop(purge(&nodes[0], json!({"urls": ["/a+b"]})))), ["/a+b"]);
    });
}

#[test]
fn post_to_an_uncached_route_is_a_write_where_the_defaults_cache_posts() {
    let yaml = "
        defaults: {cache_methods: [GET, POST], tags: [all]}
        routes: [{path: /orders, cache: false, purge_on_write: {tags: [all]}}]";
    alone_and_in_a_fleet(origin, yaml, |origin, nodes| {
        assert_eq!(refetched(origin, nodes, &["/list"], || write(&nodes[0], "/orders")), ["/list"]);
    });
}

#[test]
fn nothing_that_a_writer_sends_widens_its_purge() {
    let long = |end: &str| format!("/{}{end}", "x".repeat(2000));
    let (written, neighbour) = (long("?a=1&b=2"), long("?a=1&b=3"));
    let targets = ["/", "/page", &neighbour, &long("?b=2&a=1")];
    alone_and_in_a_fleet(origin, "", |origin, nodes| {
        let as_host = |host: &str| nodes[0].request("POST", "/page").header("Host", host).body("").send().status;
        let action = || {
            assert_eq!([as_host(&"h".repeat(1025)), as_host(""), as_host(":80")], [400, 200, 200]);
            let mut old = nodes[0].connect();
            old.write("POST /page HTTP/1.0\r\nContent-Length: 0\r\n\r\n");
            assert_eq!(old.finish().status, 200);
            write(&nodes[0], &written);
        };
        refetched(origin, nodes, &targets, action);
        let bodies = targets.map(|target| nodes.last().unwrap().get(target).text());
        assert_eq!(bodies, ["v1", "v1", "v1", "v2"]);
    });
}

#[test]
fn stale_window_runs_from_the_soft_purge_and_not_from_the_next_read() {
    let origin = Origin::start(|_| Reply::ok());
    let mut fleet = Fleet::start(2, &origin, "defaults: {ttl: 24h, stale: 1s}");
    let targets = ["/in-memory", "/in-redis", "/for-a-new-node"];
    warm(&fleet.nodes[..1], &targets);
    purge(&fleet[0], json!({"prefixes": ["/"], "soft": true}));
    outlive(1);
    // A later soft purge does not open the window again.
    purge(&fleet[0], json!({"prefixes": ["/"], "soft": true}));
    fleet.add("");

    for (node, target) in fleet.nodes.iter().zip(targets) {
        assert_eq!(node.get(target).text(), "v2", "{target}");
    }
}
