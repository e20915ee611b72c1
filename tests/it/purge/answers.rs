//! 200, 202 and 503, and requests that purge nothing.

use serde_json::json;

use super::{log_length, purge, warm};
use crate::support::{Fleet, Node, Origin, Relay, Signal, eventually};

/// Two nodes that both hold `/a` and `/b`.
fn second_node_cut_off(origin: &Origin) -> (Fleet, Relay) {
    let mut fleet = Fleet::start(1, origin, "");
    let relay = Relay::to(fleet.redis.addr());
    fleet.add(&relay.redis_config());
    warm(&fleet.nodes, &["/a", "/b"]);
    relay.cut();
    fleet[1].await_redis(false);
    (fleet, relay)
}

#[test]
fn purge_names_the_members_that_confirmed() {
    let origin = Origin::caching("max-age=600");
    let node = Node::start(&origin, "");
    assert_eq!(purge(&node, json!({"tags": ["t"]})), json!({"confirmed": [node.status()["node"]], "unconfirmed": []}));
    assert_eq!(node.metric("purges_total{source=admin}"), 1.0);

    let fleet = Fleet::start(3, &origin, "");
    assert_eq!(purge(&fleet[0], json!({"tags": ["t"]}))["confirmed"], fleet[0].status()["nodes"]);
    assert_eq!(fleet[1].metric("purges_total{source=fleet}"), 1.0);
    assert_eq!(fleet[0].metric("purge_lag_seconds_count"), 1.0);
}

#[test]
fn member_that_is_cut_off_makes_a_202_and_catches_up() {
    let origin = Origin::caching("max-age=600");
    let (fleet, relay) = second_node_cut_off(&origin);
    let response = fleet[0].admin_post("/purge", json!({"urls": ["/a"]}));
    let [reached, cut_off] = [0, 1].map(|index| fleet[index].status()["node"].clone());
    assert_eq!((response.status, response.json()), (202, json!({"confirmed": [reached], "unconfirmed": [cut_off]})));
    relay.restore();
    fleet[1].await_redis(true);
    assert_eq!(fleet[1].get("/a").text(), "v2");
    assert_eq!(fleet[1].get("/b").tier(), Some("memory"));
}

#[test]
fn purge_without_redis_is_a_503_that_is_applied_here_and_logged_later() {
    let origin = Origin::caching("max-age=600");
    let (fleet, relay) = second_node_cut_off(&origin);
    let response = fleet[1].admin_post("/purge", json!({"urls": ["/a"], "refresh": true}));
    assert!(response.status == 503 && response.text().contains("retry"), "{response:?}");
    // A retry would no longer find the entry, so its refresh cannot wait for one.
    origin.await_calls("/a", 2);
    assert_eq!(fleet[1].get("/a").text(), "v2");
    assert_eq!(fleet[0].get("/a").text(), "v1");
    relay.restore();
    eventually("the other node hears of it", || fleet[0].get("/a").text() != "v1");
    assert_eq!(origin.calls("/b"), 1);
}

#[test]
fn node_that_missed_trimmed_records_drops_all_that_it_holds() {
    let origin = Origin::caching("max-age=600");
    let (fleet, relay) = second_node_cut_off(&origin);
    fleet[0].admin_post("/purge", json!({"urls": ["/a", "/other"]}));
    fleet.redis.run(&["XTRIM", &fleet.redis.keys("*:log")[0], "MAXLEN", "1"]);
    relay.restore();
    fleet[1].await_redis(true);
    assert_eq!(fleet[1].get("/a").text(), "v2");
}

#[test]
fn too_many_unlogged_purges_become_one_of_everything() {
    let origin = Origin::caching("max-age=600");
    let (fleet, relay) = second_node_cut_off(&origin);
    let logged = log_length(&fleet);
    for batch in 0..3 {
        let tags: Vec<_> = (0..7000).map(|tag| format!("{batch}:{tag}")).collect();
        assert_eq!(fleet[1].admin_post("/purge", json!({"tags": tags})).status, 503);
    }
    relay.restore();
    eventually("the other node drops an unrelated entry", || fleet[0].get("/b").text() != "v1");
    assert_eq!(log_length(&fleet), logged + 1);
}

#[test]
fn drained_node_is_not_waited_for() {
    let origin = Origin::caching("max-age=600");
    let mut fleet = Fleet::start(2, &origin, "");
    fleet[1].process.signal(Signal::SIGTERM);
    fleet[1].process.await_exit();
    assert_eq!(purge(&fleet[0], json!({"everything": true}))["confirmed"], json!([fleet[0].status()["node"]]));
}

#[test]
fn bad_request_names_its_cause_and_purges_nothing() {
    let origin = Origin::caching("max-age=600");
    let fleet = Fleet::start(1, &origin, "");
    warm(&fleet.nodes, &["/a"]);
    let logged = log_length(&fleet);
    let long_tag = json!({"urls": ["/a"], "tags": ["t".repeat(1025)]}).to_string();
    let many_tags = json!({"tags": vec!["t"; 10_001]}).to_string();
    let cases = [
        ("", "not JSON"),
        (r#"{"urls": ["/a"]"#, "not JSON"),
        (r#"{"urls": ["/a"]} x"#, "not JSON"),
        (r#"[["/a"]]"#, "object"),
        ("{}", "nothing is selected"),
        (r#"{"tags": [], "everything": false, "soft": true}"#, "nothing is selected"),
        (r#"{"everything": true, "dryrun": true}"#, "dryrun"),
        (r#"{"everything": "true"}"#, "everything"),
        (r#"{"everything": true, "dry_run": true, "dry_run": false}"#, "dry_run"),
        (r#"{"urls": "/a"}"#, "urls"),
        (r#"{"urls": ["/a", "shop.test/a"]}"#, "urls[1]"),
        (r#"{"prefixes": [""]}"#, "prefixes[0]"),
        (r#"{"all_tags": [""]}"#, "all_tags[0]"),
        (&long_tag, "tags[0]"),
        (&many_tags, "10000"),
    ];
    for (body, cause) in cases {
        let response = fleet[0].admin("POST", "/purge").body(body).send();
        assert_eq!(response.status, 400, "{response:?}");
        assert!(response.json()["error"].as_str().unwrap().contains(cause), "no {cause} in {response:?}");
    }
    assert_eq!(fleet[0].admin_post("/purge?dry_run=true", json!({"everything": true})).status, 400);
    assert_eq!(fleet[0].admin_get("/purge").status, 405);
    assert!(fleet[0].get("/a").is_hit());
    assert_eq!(log_length(&fleet), logged);
}
