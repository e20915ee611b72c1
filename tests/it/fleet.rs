//! Nodes that share a Redis act as one cache.

use std::collections::HashSet;

use crate::support::*;

#[test]
fn herd_on_every_node_asks_the_origin_once() {
    let gate = Gate::closed();
    let origin = Origin::start(move |_| Reply::ok().cache("max-age=60").after(gate));
    let fleet = Fleet::start(3, &origin, "");

    let herd = fleet.waiting_herd("/a", 20);
    gate.open();

    assert_eq!(texts(herd), ["v1"; 60]);
    assert_eq!(origin.calls("/a"), 1);
    assert_eq!(fleet.metric("requests_total{result=miss}"), 1.0);
    assert_eq!(fleet.metric("origin_requests_total"), 1.0);
}

#[test]
fn racing_nodes_fetch_each_url_once() {
    let origin = Origin::start(|call| Reply::ok().cache("max-age=600").body(call.target.clone()));
    let fleet = Fleet::start(3, &origin, "");

    std::thread::scope(|scope| {
        for node in fleet.nodes.iter().chain(&fleet.nodes) {
            scope.spawn(|| {
                let mut client = node.connect();
                for target in (0..200).map(|id| format!("/{id}")) {
                    assert_eq!(client.get(&target).text(), target);
                }
            });
        }
    });
    assert_eq!(origin.total_calls(), 200);
}

#[test]
fn lease_is_kept_while_a_slow_origin_works() {
    let gate = Gate::closed();
    let origin = Origin::start(move |_| Reply::ok().cache("max-age=60").after(gate));
    let fleet = Fleet::start(3, &origin, "");

    let herd = fleet.waiting_herd("/a", 5);
    let two_leases = 4;
    outlive(two_leases);
    gate.open();

    assert_eq!(texts(herd), ["v1"; 15]);
    assert_eq!(origin.calls("/a"), 1);
}

/// Leaves node 0 fetching `/a` from an origin that holds the first call at the gate.
fn held_leader(gate: Gate) -> (Origin, Fleet, Connection) {
    let origin = Origin::start(move |call| match call.number {
        1 => Reply::ok().cache("max-age=60").after(gate),
        _ => Reply::ok().cache("max-age=60"),
    });
    let fleet = Fleet::start(3, &origin, "");
    let client = fleet[0].begin("/a");
    origin.await_calls("/a", 1);
    (origin, fleet, client)
}

#[test]
fn one_node_takes_over_from_a_killed_leader() {
    let (origin, mut fleet, _client) = held_leader(Gate::closed());
    let mut leader = fleet.nodes.remove(0);

    let herd = fleet.waiting_herd("/a", 10);
    leader.process.kill();

    assert_eq!(texts(herd), ["v2"; 20]);
    assert_eq!(origin.calls("/a"), 2);
}

#[test]
fn leader_that_lost_its_lease_does_not_overwrite_its_successor() {
    let gate = Gate::closed();
    let (_origin, fleet, mut client) = held_leader(gate);

    fleet[0].process.signal(Signal::SIGSTOP);
    assert_eq!(fleet[1].get("/a").text(), "v2");
    fleet.redis.await_entries(1);
    fleet[0].process.signal(Signal::SIGCONT);
    gate.open();

    assert_eq!(client.finish().status, 200);
    fleet[0].await_metric("fills_in_flight", 0.0);
    assert_eq!(fleet[2].get("/a").text(), "v2");
}

#[test]
fn unshareable_answer_releases_the_waiters_of_every_node_in_parallel() {
    let (leader, rest) = (Gate::closed(), Gate::closed());
    let origin = Origin::start(move |call| {
        let reply = Reply::ok().cache("max-age=60").header("Set-Cookie", "id=mine");
        reply.after(if call.number == 1 { leader } else { rest })
    });
    let fleet = Fleet::start(3, &origin, "");

    let herd = fleet.waiting_herd("/a", 5);
    leader.open();
    origin.await_calls("/a", 15);
    rest.open();

    assert_eq!(HashSet::<_>::from_iter(texts(herd)).len(), 15);
    assert!(!fleet.redis.contents().contains("id=mine"));
}

#[test]
fn failure_is_told_to_other_nodes_without_its_body() {
    let gate = Gate::closed();
    let origin = Origin::start(move |call| match call.number {
        1 => Reply::status(503).header("Retry-After", 1).body("failed for alice").after(gate),
        _ => Reply::ok().cache("max-age=60"),
    });
    let fleet = Fleet::start(2, &origin, "");

    let herd = fleet.waiting_herd("/a", 3);
    fleet.redis.await_waiting_node();
    gate.open();

    let responses = finish_all(herd);
    assert!(responses.iter().all(|r| r.status == 503 && r.header("retry-after") == Some("1")));
    assert_eq!(responses.iter().filter(|r| r.text().contains("alice")).count(), 1);
    assert!(!fleet.redis.contents().contains("alice"));
    eventually("the key recovers", || fleet[1].get("/a").text() == "v2");
}

#[test]
fn request_right_after_a_failure_gets_a_fetch_of_its_own() {
    let origin = Origin::start(|call| Reply::status(if call.number == 1 { 503 } else { 200 }));
    let fleet = Fleet::start(1, &origin, "defaults: {ttl: 60s}");

    let mut client = fleet[0].connect();
    for target in (0..300).map(|id| format!("/{id}")) {
        assert_eq!([client.get(&target).status, client.get(&target).status], [503, 200], "{target}");
    }
}

#[test]
fn node_with_a_dead_origin_does_not_fail_the_others() {
    let origin = Origin::caching("max-age=60");
    let dead = Port::free();
    let mut fleet = Fleet::start(1, &origin, "");
    let broken = fleet.add(&format!("origin: {{url: '{}'}}", dead.url()));

    for target in (0..20).map(|id| format!("/{id}")) {
        let mut racing = fleet[broken].begin(&target);
        assert_eq!(fleet[0].get(&target).text(), "v1");
        racing.finish();
        eventually("the broken node serves the entry", || fleet[broken].get(&target).text() == "v1");
    }
}

#[test]
fn namespaces_share_nothing() {
    let origin = Origin::caching("max-age=60");
    let fleet = Fleet::start(1, &origin, "");
    let stranger = fleet.builder().config("redis: {namespace: blog}").start();
    stranger.await_redis(true);

    assert_eq!(fleet[0].get("/a").text(), "v1");
    assert_eq!(stranger.get("/a").text(), "v2");

    fleet.redis.await_entries(2);
    let keys = fleet.redis.keys("*");
    assert!(keys.iter().all(|key| key.starts_with("shop:") || key.starts_with("blog:")), "{keys:?}");
    assert_eq!(stranger.status()["nodes"].as_array().unwrap().len(), 1);
}
