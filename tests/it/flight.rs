//! One fetch for all the clients of a node, and no more sharing than the answer allows.

use std::collections::HashSet;

use crate::support::*;

#[test]
fn herd_on_a_cold_url_asks_the_origin_once() {
    let gate = Gate::closed();
    let origin = Origin::start(move |_| Reply::ok().cache("max-age=60").after(gate));
    let node = Node::start(&origin, "");

    let herd = node.request("GET", "/a").herd(100);
    node.await_waiters(100);
    gate.open();

    let responses = finish_all(herd);
    assert!(responses.iter().all(|r| r.status == 200 && r.text() == "v1"));
    assert_eq!(responses.iter().filter(|r| r.is_collapsed()).count(), 99);
    assert_eq!(origin.calls("/a"), 1);
    assert_eq!(node.metric("requests_total{result=miss}"), 1.0);
    assert_eq!(node.metric("requests_total{result=collapsed}"), 99.0);
    node.await_waiters(0);
}

#[test]
fn a_held_fill_does_not_delay_other_urls() {
    let gate = Gate::closed();
    let origin = Origin::start(move |call| match call.target.as_str() {
        "/held" => Reply::ok().cache("max-age=60").after(gate),
        _ => Reply::ok().cache("max-age=60"),
    });
    let node = Node::start(&origin, "");

    let _held = node.begin("/held");
    origin.await_calls("/held", 1);
    assert_eq!(node.get("/other").text(), "v1");
}

/// The origin holds every call of a wave until all have arrived, so a queue would never finish.
fn uncacheable_waves_run_in_parallel(cache_control: &'static str) {
    let [leader, first_wave, second_wave] = [(); 3].map(|()| Gate::closed());
    let origin = Origin::start(move |call| match call.number {
        1 => Reply::ok().cache(cache_control).after(leader),
        2..=20 => Reply::ok().cache(cache_control).after(first_wave),
        21..=40 => Reply::ok().cache(cache_control).after(second_wave),
        _ => Reply::ok().cache("max-age=60"),
    });
    let node = Node::start(&origin, "");

    let herd = node.request("GET", "/a").herd(20);
    node.await_waiters(20);
    leader.open();
    origin.await_calls("/a", 20);
    first_wave.open();
    assert_eq!(HashSet::<_>::from_iter(texts(herd)).len(), 20);

    let herd = node.request("GET", "/a").herd(20);
    origin.await_calls("/a", 40);
    second_wave.open();
    assert_eq!(HashSet::<_>::from_iter(texts(herd)).len(), 20);

    assert_eq!(node.get("/a").text(), "v41");
    assert_eq!(node.get("/a").text(), "v41", "caching resumes with the first answer that allows it");
}

#[test]
fn no_store_waves_run_in_parallel() {
    uncacheable_waves_run_in_parallel("no-store");
}

#[test]
fn private_waves_run_in_parallel() {
    uncacheable_waves_run_in_parallel("private");
}

#[test]
fn zero_max_age_waves_run_in_parallel() {
    uncacheable_waves_run_in_parallel("max-age=0");
}

const PERSONAL: [&str; 3] = ["/set-cookie", "/private", "/no-store"];

fn personal(call: &Call) -> Reply {
    match call.target.as_str() {
        "/set-cookie" => Reply::ok().cache("public, max-age=60").header("Set-Cookie", "id=1"),
        "/private" => Reply::ok().cache("private, max-age=60"),
        _ => Reply::ok().cache("no-store, max-age=60"),
    }
}

fn assert_ten_different_answers(node: &Node, gate: Gate) {
    for target in PERSONAL {
        gate.close();
        let herd = node.request("GET", target).herd(10);
        node.await_waiters(10);
        gate.open();
        assert_eq!(HashSet::<_>::from_iter(texts(herd)).len(), 10, "{target}");
    }
}

#[test]
fn personal_answers_never_reach_other_waiters() {
    let gate = Gate::closed();
    let origin = Origin::start(move |call| personal(call).after(gate));
    assert_ten_different_answers(&Node::start(&origin, ""), gate);
}

#[test]
fn personal_answers_to_an_expired_entry_never_reach_other_waiters() {
    let gate = Gate::closed();
    let origin = Origin::start(move |call| match call.number {
        1 => Reply::ok().cache("max-age=1").header("ETag", "\"1\""),
        _ => personal(call).after(gate),
    });
    let node = Node::start(&origin, "");
    for target in PERSONAL {
        node.get(target);
    }
    outlive(1);
    assert_ten_different_answers(&node, gate);
}

#[test]
fn herd_on_a_cacheable_url_collapses_beside_uncacheable_traffic() {
    let gate = Gate::closed();
    let origin = Origin::start(move |call| match call.target.as_str() {
        "/api/list" => Reply::ok().cache("max-age=60").after(gate),
        _ => Reply::ok().cache("no-store"),
    });
    let node = Node::start(&origin, "");
    let mut client = node.connect();
    for id in 0..200 {
        client.get(&format!("/api/{id}"));
    }

    let herd = node.request("GET", "/api/list").herd(10);
    node.await_waiters(10);
    gate.open();
    assert_eq!(texts(herd), ["v1"; 10]);
    assert!(node.get("/api/list").is_hit());
}

#[test]
fn fill_outlives_the_client_that_began_it() {
    let gate = Gate::closed();
    let origin = Origin::start(move |_| Reply::ok().cache("max-age=60").after(gate));
    let node = Node::start(&origin, "");

    let first = node.begin("/a");
    origin.await_calls("/a", 1);
    let herd = node.request("GET", "/a").herd(5);
    node.await_waiters(6);
    drop(first);
    node.await_waiters(5);
    gate.open();

    assert_eq!(texts(herd), ["v1"; 5]);
    assert_eq!(origin.calls("/a"), 1);
}

#[test]
fn fill_is_stored_after_every_client_has_left() {
    let gate = Gate::closed();
    let origin = Origin::start(move |_| Reply::ok().cache("max-age=60").after(gate));
    let node = Node::start(&origin, "");

    let only = node.begin("/a");
    origin.await_calls("/a", 1);
    drop(only);
    node.await_waiters(0);
    gate.open();

    node.await_metric("memory_entries", 1.0);
    assert_eq!(node.get("/a").text(), "v1");
}

#[test]
fn client_that_stops_reading_does_not_hold_up_the_others() {
    const SIZE: usize = 7 << 20;
    let gate = Gate::closed();
    let origin = Origin::start(move |_| Reply::ok().cache("max-age=60").body(vec![7; SIZE]).after(gate));
    let node = Node::start(&origin, "");

    let mut stalled = node.begin("/big");
    origin.await_calls("/big", 1);
    let herd = node.request("GET", "/big").herd(3);
    node.await_waiters(4);
    gate.open();

    assert!(finish_all(herd).iter().all(|r| r.body.len() == SIZE));
    assert_eq!(stalled.finish().body.len(), SIZE);
    assert_eq!(origin.calls("/big"), 1);
}

#[test]
fn unanswered_fill_ends_at_its_deadline_and_the_key_recovers() {
    let never = Gate::closed();
    let origin = Origin::start(move |call| match call.number {
        1 => Reply::ok().after(never),
        _ => Reply::ok().cache("max-age=60"),
    });
    let node = Node::start(&origin, "origin: {timeout: 2s}");

    let herd = node.request("GET", "/a").herd(10);
    node.await_waiters(10);
    assert!(finish_all(herd).iter().all(|r| r.status == 504));
    assert_eq!(origin.calls("/a"), 1);

    assert_eq!(node.get("/a").text(), "v2");
    assert!(node.get("/a").is_hit());
}

#[test]
fn waiters_get_a_failures_status_but_not_its_body() {
    let gate = Gate::closed();
    let origin =
        Origin::start(move |_| Reply::status(503).header("Retry-After", 7).body("failed for alice").after(gate));
    let node = Node::start(&origin, "");

    let mut first = node.begin("/a");
    origin.await_calls("/a", 1);
    let herd = node.request("GET", "/a").herd(5);
    node.await_waiters(6);
    gate.open();

    assert_eq!(first.finish().text(), "failed for alice");
    for response in finish_all(herd) {
        assert_eq!((response.status, response.header("retry-after")), (503, Some("7")));
        assert!(!response.text().contains("alice"), "{response:?}");
    }
    assert_eq!(origin.calls("/a"), 1);
}

#[test]
fn one_clients_bad_request_does_not_reach_waiters_or_later_clients() {
    let gate = Gate::closed();
    let origin = Origin::start(move |call| match call.header("x-poison") {
        Some(_) => Reply::status(400).after(gate),
        None => Reply::ok(),
    });
    let node = Node::start(&origin, "defaults: {ttl: 60s, null_ttl: 60s}");

    let mut bad = node.request("GET", "/a").header("X-Poison", 1).begin();
    origin.await_calls("/a", 1);
    let herd = node.request("GET", "/a").herd(5);
    node.await_waiters(6);
    gate.open();

    assert_eq!(bad.finish().status, 400);
    assert!(finish_all(herd).iter().all(|r| r.status == 200));
    assert_eq!(node.get("/a").status, 200);
}

#[test]
fn herd_on_an_expired_entry_revalidates_once() {
    let gate = Gate::closed();
    let origin = Origin::start(move |call| match call.header("if-none-match") {
        Some("\"1\"") => Reply::status(304).cache("max-age=60").header("ETag", "\"1\"").after(gate),
        _ => Reply::ok().cache("max-age=1").header("ETag", "\"1\""),
    });
    let node = Node::start(&origin, "");
    node.get("/a");
    outlive(1);

    let herd = node.request("GET", "/a").herd(50);
    node.await_waiters(50);
    gate.open();

    assert!(finish_all(herd).iter().all(|r| r.status == 200 && r.text() == "v1"));
    assert_eq!(origin.calls("/a"), 2);
}

#[test]
fn one_clients_bad_header_does_not_stop_a_later_herd_from_collapsing() {
    let gate = Gate::closed();
    let origin = Origin::start(move |call| match call.header("x-padding") {
        Some(_) => Reply::status(431),
        None => Reply::ok().cache("max-age=60").after(gate),
    });
    let node = Node::start(&origin, "");
    assert_eq!(node.get_with("/a", &[("X-Padding", "long")]).status, 431);

    let herd = node.request("GET", "/a").herd(10);
    node.await_waiters(10);
    gate.open();
    assert_eq!(texts(herd), ["v2"; 10]);
}
