//! `POST /refresh` and the queues.

use serde_json::json;

use super::{CallTimes, await_total, refresh};
use crate::purge::{alone_and_in_a_fleet, await_listed, purge};
use crate::support::{Fleet, Gate, Node, Origin, Reply, Signal, eventually};

/// As many jobs as one node claims at a time.
const CLAIMS: usize = 32;

/// Holds everything under `/held`, and `/held/1` at a gate of its own.
fn holding_origin(first: Gate, rest: Gate) -> Origin {
    Origin::start(move |call| match &*call.target {
        "/held/1" => Reply::ok().cache("max-age=600").after(first),
        target if target.starts_with("/held") => Reply::ok().cache("max-age=600").after(rest),
        _ => Reply::ok().cache("max-age=600"),
    })
}

#[test]
fn refresh_fills_cold_entries_and_replaces_fresh_ones() {
    let check = |origin: &Origin, nodes: &[Node]| {
        nodes[0].get("/p/1");
        await_listed(&nodes[0], 1);
        let response = nodes[0].admin_post("/refresh", json!({"urls": ["http://shop.test/p/{1..3}"]}));
        assert_eq!((response.status, response.json()), (202, json!({"queued": 3})));
        await_total(origin, 4);
        await_listed(&nodes[0], 3);
        assert!(nodes.iter().all(|node| node.get("/p/3").is_hit()));
        // A node that has a fresh copy keeps it, unless it runs the job itself.
        eventually("the new copy is served", || nodes.iter().any(|node| node.get("/p/1").text() == "v2"));
        assert_eq!(origin.total_calls(), 4);
    };
    alone_and_in_a_fleet(|| Origin::caching("max-age=600"), "", check);
}

#[test]
fn bad_refresh_names_its_cause_and_queues_nothing() {
    let origin = Origin::caching("max-age=600");
    let node = Node::start(&origin, "routes: [{path: /off, cache: false}]");
    let good = "http://shop.test/a";
    let cases = [
        (json!({}), "urls"),
        (json!({"urls": []}), "urls"),
        (json!({"urls": [good], "priority": "urgent"}), "priority"),
        (json!({"urls": [good, "/a"]}), "host"),
        (json!({"urls": [good, "http://shop.test/off"]}), "does not cache"),
        (json!({"urls": [good, "http://user:word@shop.test/a"]}), "password"),
        (json!({"urls": [good, "http://shop.test/{9..1}"]}), "range"),
        (json!({"urls": [good, "http://shop.test/{1..99999999999}"]}), "10000"),
    ];
    for (body, cause) in cases {
        let response = node.admin_post("/refresh", body);
        assert!(response.status == 400 && response.text().contains(cause), "{response:?}");
    }
    refresh(&node, "/last", "low");
    await_listed(&node, 1);
    assert_eq!(origin.calls("/a"), 0);
}

#[test]
fn job_stands_once_and_the_most_urgent_runs_first() {
    let (first, rest) = (Gate::closed(), Gate::closed());
    let origin = holding_origin(first, rest);
    let fleet = Fleet::start(1, &origin, "");
    refresh(&fleet[0], &format!("/held/{{1..{CLAIMS}}}"), "normal");
    await_total(&origin, CLAIMS);
    for (target, priority) in [("/c", "low"), ("/a", "low"), ("/b", "normal"), ("/a", "high"), ("/b", "low")] {
        refresh(&fleet[0], target, priority);
    }
    fleet[0].await_metric("queue_depth{queue=fleet}", (CLAIMS + 3) as f64);
    assert_eq!(fleet[0].status()["queue"]["fleet"], CLAIMS + 3);
    eventually("their wait shows", || fleet[0].metric("queue_age_seconds{queue=fleet}") > 0.0);
    first.open();
    await_total(&origin, CLAIMS + 3);
    rest.open();
    fleet[0].await_metric("queue_depth{queue=fleet}", 0.0);
    assert_eq!(Vec::from_iter(origin.requests().drain(CLAIMS..).map(|call| call.target)), ["/a", "/b", "/c"]);
}

#[test]
fn job_outlives_its_killed_worker() {
    let gate = Gate::closed();
    let origin = holding_origin(gate, gate);
    let mut fleet = Fleet::start(1, &origin, "");
    refresh(&fleet[0], "/held/1", "normal");
    origin.await_calls("/held/1", 1);
    fleet.add("");
    fleet.nodes.remove(0).process.kill();
    origin.await_calls("/held/1", 2);
    gate.open();
    await_listed(&fleet[0], 1);
    assert_eq!(fleet[0].get("/held/1").text(), "v2");
    eventually("the queue is empty", || fleet.redis.keys("*{jobs}*").is_empty());
}

#[test]
fn failed_job_is_retried_with_growing_gaps() {
    let times = CallTimes::default();
    let origin =
        || times.origin(|call| if call.number < 3 { Reply::status(500) } else { Reply::ok().cache("max-age=600") });
    alone_and_in_a_fleet(origin, "", |_, nodes| {
        refresh(&nodes[0], "/a", "normal");
        let gaps = times.gaps("/a", 2);
        assert!(gaps[0] >= 0.85 && gaps[1] >= 1.75, "{gaps:?}");
        await_listed(&nodes[0], 1);
        assert_eq!(nodes[0].get("/a").text(), "v3");
    });
}

#[test]
fn jobs_that_wait_for_the_origins_rate_are_not_given_up() {
    let origin = Origin::caching("max-age=600");
    let mut fleet = Fleet::start(1, &origin, "limits: {origin_rate: {max: 1, per: 1h}}");
    fleet[0].get("/first");
    refresh(&fleet[0], "/second", "normal");
    eventually("it has been held back twice", || fleet.metric("refreshes_total{trigger=job}") >= 3.0);
    // A job is dropped after a few tries.
    let fields = fleet.redis.run(&["HGETALL", &fleet.redis.keys("*{jobs}*:jobs")[0]]).text();
    assert!(fields.contains(":tries\n1"), "{fields}");

    // A stopping node hands it to one that has room.
    fleet.add("limits: {origin_rate: {max: 2, per: 1h}}");
    assert_eq!(origin.calls("/second"), 0);
    fleet[0].process.signal(Signal::SIGTERM);
    assert!(fleet[0].process.await_exit().success());
    origin.await_calls("/second", 1);
}

#[test]
fn no_queued_job_holds_a_credential() {
    let gate = Gate::closed();
    let origin = Origin::start(move |call| {
        let vary = if call.target == "/varies" { "Cookie" } else { "Accept" };
        let reply = Reply::ok().cache("public, max-age=600").header("Vary", vary);
        if call.number > 1 { reply.after(gate) } else { reply }
    });
    let yaml = "
origin: {headers: {X-Origin-Key: hush-origin}}
credential_headers: [X-Tenant]
defaults: {credentials: public}
routes:
  - {path: /keyed, credentials: key}
  - {path: /shared, credentials: share}
  - {path: /stripped, credentials: strip}
  - {path: /by-tenant, key: {headers: [X-Tenant]}}";
    let fleet = Fleet::start(1, &origin, yaml);
    let credentials =
        [("Authorization", "Bearer hush-token"), ("Cookie", "id=hush-cookie"), ("X-Tenant", "hush-tenant")];
    for target in ["/guarded", "/stripped", "/keyed", "/shared", "/varies", "/by-tenant"] {
        assert!(fleet[0].get_with(target, &credentials).is_stored(), "{target}");
    }
    await_listed(&fleet[0], 6);
    // Only the entries that can be asked for without a credential are queued.
    assert_eq!(purge(&fleet[0], json!({"everything": true, "refresh": true, "soft": true}))["queued"], 2);
    await_total(&origin, 8);
    let contents = fleet.redis.contents();
    assert!(contents.contains(":claim") && !contents.contains("hush"), "{contents}");
    assert!(!contents.contains(&origin.addr().to_string()));
    for call in &origin.requests()[6..] {
        assert!(credentials.iter().all(|(name, _)| call.header(name).is_none()), "{call:?}");
        assert_eq!(call.header("x-origin-key"), Some("hush-origin"));
    }
}
