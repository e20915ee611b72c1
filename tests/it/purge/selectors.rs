//! What each field of `POST /purge` selects.

use serde_json::json;

use super::{alone_and_in_a_fleet, await_listed, purge, refetched, tagging_origin, warm};
use crate::support::{Gate, Node, Origin, Reply, eventually};

fn origin() -> Origin {
    tagging_origin("max-age=600")
}

#[test]
fn each_selector_takes_exactly_its_entries() {
    let [a, a_query, a_child, ab, red, big, both] =
        ["/a", "/a?x=1", "/a/1", "/ab", "/r?tags=red", "/b?tags=big", "/rb?tags=red+big"];
    let all = [a, a_query, a_child, ab, red, big, both];
    let cases = [
        (json!({"urls": ["/a"]}), vec![a]),
        (json!({"urls": ["https://SHOP.test/a?x=1", "/%61b"]}), vec![a_query, ab]),
        (json!({"urls": ["http://other.test/a"]}), vec![]),
        (json!({"prefixes": ["/a/"]}), vec![a_child]),
        (json!({"prefixes": ["http://shop.test/a"]}), vec![a, a_query, a_child, ab]),
        (json!({"prefixes": ["http://other.test"]}), vec![]),
        (json!({"tags": ["red", "big"]}), vec![red, big, both]),
        (json!({"all_tags": ["red", "big"]}), vec![both]),
        (json!({"all_tags": ["red", "unknown"]}), vec![]),
        (json!({"urls": ["/ab"], "tags": ["big"]}), vec![ab, big, both]),
        (json!({"everything": true}), all.to_vec()),
    ];
    alone_and_in_a_fleet(origin, "", |origin, nodes| {
        for (selection, expected) in &cases {
            let mut dry_run = selection.clone();
            dry_run["dry_run"] = json!(true);
            let count = || assert_eq!(purge(&nodes[0], dry_run), json!({"dry_run": true, "entries": expected.len()}));
            assert_eq!(refetched(origin, nodes, &all, count), [""; 0], "a dry run of {selection}");
            let gone = refetched(origin, nodes, &all, || drop(purge(&nodes[0], selection.clone())));
            assert_eq!(gone, *expected, "{selection}");
        }
    });
}

#[test]
fn url_purge_takes_every_variant_and_a_bare_path_every_host() {
    let origin = || Origin::start(|_| Reply::ok().cache("max-age=600").header("Vary", "Accept-Language"));
    alone_and_in_a_fleet(origin, "", |_, nodes| {
        let hits = || {
            [("a.test", "en"), ("a.test", "fr"), ("b.test", "en")].map(|(host, language)| {
                nodes[0].get_with("/page", &[("Host", host), ("Accept-Language", language)]).is_hit()
            })
        };
        hits();
        assert_eq!(hits(), [true; 3]);
        purge(nodes.last().unwrap(), json!({"urls": ["http://a.test/page"]}));
        assert_eq!(hits(), [false, false, true]);
        purge(nodes.last().unwrap(), json!({"urls": ["/page"]}));
        assert_eq!(hits(), [false; 3]);
    });
}

#[test]
fn url_purge_follows_the_key_rules() {
    let origin = origin();
    let node = Node::start(&origin, "defaults: {key: {ignore_query: ['utm_*']}, credentials: key, ttl: 1m}");
    let behind_ingress = [("Host", "backend:8080"), ("X-Forwarded-Host", "shop.example"), ("Cookie", "user=1")];
    assert_eq!(node.get_with("/a?utm_source=mail", &behind_ingress).text(), "v1");
    assert!(node.get_with("/a", &behind_ingress).is_hit());
    purge(&node, json!({"urls": ["https://shop.example/a?utm_medium=x"]}));
    assert_eq!(node.get_with("/a", &behind_ingress).text(), "v2");
}

#[test]
fn soft_purge_serves_stale_while_one_refresh_runs() {
    let gate = Gate::closed();
    let origin = || {
        Origin::start(move |call| {
            let reply = Reply::ok().cache("max-age=600, stale-while-revalidate=600");
            if call.number > 1 { reply.after(gate) } else { reply }
        })
    };
    alone_and_in_a_fleet(origin, "", |origin, nodes| {
        gate.close();
        warm(nodes, &["/a"]);
        purge(&nodes[0], json!({"urls": ["/a"], "soft": true}));
        assert_eq!(nodes[0].admin_get("/entries").json()["total"], 1);
        nodes.iter().for_each(|node| assert_eq!(node.get("/a").text(), "v1"));
        origin.await_calls("/a", 2);
        gate.open();
        nodes.iter().for_each(|node| eventually("it is refreshed", || node.get("/a").text() == "v2"));
        assert_eq!(origin.calls("/a"), 2);
    });
}

#[test]
fn soft_purge_without_a_stale_window_revalidates() {
    let origin = || {
        Origin::start(|call| {
            let status = if call.header("if-none-match").is_some() { 304 } else { 200 };
            Reply::status(status).cache("max-age=600").header("ETag", "\"1\"")
        })
    };
    alone_and_in_a_fleet(origin, "", |_, nodes| {
        warm(nodes, &["/a"]);
        purge(&nodes[0], json!({"everything": true, "soft": true}));
        let response = nodes.last().unwrap().get("/a");
        assert_eq!((response.text().as_str(), response.cache_status("fwd-status")), ("v1", Some("304")));
    });
}

#[test]
fn refresh_fetches_each_purged_variant_again() {
    let origin =
        || Origin::start(|_| Reply::ok().cache("max-age=600").header("Vary", "X-Size").header("Cache-Tag", "t"));
    alone_and_in_a_fleet(origin, "", |origin, nodes| {
        let get = |size| nodes[0].get_with("/a", &[("X-Size", size), ("X-Forwarded-Proto", "https")]);
        assert_eq!(["s", "m"].map(|size| get(size).text()), ["v1", "v2"]);
        await_listed(&nodes[0], 2);
        assert_eq!(purge(nodes.last().unwrap(), json!({"tags": ["t"], "refresh": true}))["queued"], 2);
        origin.await_calls("/a", 4);
        await_listed(&nodes[0], 2);
        for response in ["s", "m"].map(get) {
            assert!(response.is_hit() && ["v3", "v4"].contains(&&*response.text()), "{response:?}");
        }
        assert_eq!(origin.calls("/a"), 4);
    });
}
