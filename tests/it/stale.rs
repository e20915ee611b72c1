//! Serving an entry past its freshness: while it is refreshed, and while the origin fails.

use std::time::{Duration, Instant};

use crate::support::*;

/// The first answer for each target is fresh for a second, with `first` added to its
/// `Cache-Control`. Later ones come from `then`.
fn origin(first: &'static str, then: impl Fn(&Call) -> Reply + Send + Sync + 'static) -> Origin {
    Origin::start(move |call| match call.number {
        1 => Reply::ok().cache(&format!("max-age=1, {first}")),
        _ => then(call),
    })
}

fn let_go_stale(node: &Node, targets: &[&str]) {
    for target in targets {
        assert_eq!(node.get(target).text(), "v1");
    }
    outlive(1);
}

#[test]
fn stale_entry_is_served_at_once_while_the_fleet_refreshes_it_once() {
    let gate = Gate::closed();
    let origin = origin("public", move |_| Reply::ok().cache("max-age=60").after(gate));
    let fleet = Fleet::start(3, &origin, "defaults: {stale: 1m}");
    let_go_stale(&fleet[0], &["/a"]);

    for node in &fleet.nodes {
        for response in finish_all(node.request("GET", "/a").herd(10)) {
            assert_eq!((response.text().as_str(), response.is_stale()), ("v1", true));
        }
    }
    origin.await_calls("/a", 2);
    gate.open();

    for node in &fleet.nodes {
        eventually("the node has the new copy", || node.get("/a").text() == "v2");
    }
    assert_eq!(origin.calls("/a"), 2);
    assert!(fleet.metric("requests_total{result=stale}") >= 30.0);
}

#[test]
fn refresh_does_not_hold_up_the_connection_that_caused_it() {
    let never = Gate::closed();
    let origin = origin("stale-while-revalidate=60", move |_| Reply::ok().after(never));
    let node = Node::start(&origin, "");
    let_go_stale(&node, &["/a"]);

    let mut client = node.connect();
    assert!(client.get("/a").is_stale());
    origin.await_calls("/a", 2);
    assert_eq!(client.get("/b").text(), "v1");
}

#[test]
fn refresh_that_cannot_replace_the_copy_retires_it_on_every_node() {
    let origin = origin("stale-while-revalidate=600", |call| match call.target.as_str() {
        "/gone" => Reply::status(404),
        "/private" => Reply::ok().cache("private"),
        _ => Reply::ok().cache("no-store"),
    });
    let mut fleet = Fleet::start(2, &origin, "");
    let targets = ["/gone", "/private", "/no-store"];
    for target in targets {
        fleet[0].get(target);
        fleet[1].get(target);
    }
    outlive(1);

    for target in targets {
        for node in &fleet.nodes {
            eventually("the old copy is gone", || node.get(target).text() != "v1");
            assert!(!node.get(target).is_hit(), "{target}");
        }
    }
    let late = fleet.add("");
    assert!(targets.iter().all(|target| !fleet[late].get(target).is_hit()));
}

#[test]
fn origins_stale_window_is_a_hard_limit() {
    let origin = origin("stale-while-revalidate=1", |_| Reply::ok().cache("max-age=60"));
    let fleet = Fleet::start(2, &origin, "defaults: {stale: 1h}");
    fleet[0].get("/in-memory");
    fleet[0].get("/in-redis");
    outlive(2);

    assert_eq!(fleet[0].get("/in-memory").text(), "v2");
    assert_eq!(fleet[1].get("/in-redis").text(), "v2");
}

#[test]
fn failing_refreshes_are_spaced_and_the_error_shows_when_the_window_ends() {
    const WINDOW: Duration = Duration::from_secs(5);
    let origin = origin("stale-while-revalidate=4, stale-if-error=4", |_| Reply::status(503));
    let node = Node::start(&origin, "defaults: {jitter: 0%, refresh_ahead: false}");

    let asked = Instant::now();
    node.get("/a");
    let stored = Instant::now();
    let mut calls_in_window = 0;
    eventually("the error shows", || {
        let (began, calls) = (Instant::now(), origin.calls("/a"));
        let response = node.get("/a");
        if response.status == 200 {
            assert!(began - stored < WINDOW + Duration::from_millis(100), "served past the window");
            calls_in_window = calls;
        }
        response.status == 503
    });

    assert!(asked.elapsed() > WINDOW - Duration::from_millis(100), "gave up the copy early");
    assert!((2..=5).contains(&calls_in_window), "{calls_in_window} calls");
}

#[test]
fn stale_copy_covers_every_kind_of_failure_by_default() {
    let never = Gate::closed();
    let mut origin = origin("public", move |call| match call.target.as_str() {
        "/hang-up" => Reply::hang_up(),
        "/slow" => Reply::ok().after(never),
        "/cacheable-error" => Reply::status(500).cache("max-age=60"),
        status => Reply::status(status[1..].parse().unwrap()),
    });
    let node = Node::start(&origin, "origin: {timeout: 2s}");
    let targets = ["/500", "/503", "/429", "/cacheable-error", "/hang-up", "/slow", "/refused"];
    let_go_stale(&node, &targets);

    for target in targets {
        if target == "/refused" {
            origin.stop();
        }
        for response in [node.get(target), node.get(target)] {
            assert_eq!((response.status, response.text().as_str()), (200, "v1"), "{target}");
            assert!(response.is_stale(), "{response:?}");
        }
    }
}

#[test]
fn waiters_on_every_node_get_the_stale_copy_when_the_fill_fails() {
    let gate = Gate::closed();
    let origin = origin("public", move |_| Reply::status(503).after(gate));
    let fleet = Fleet::start(2, &origin, "");
    let_go_stale(&fleet[0], &["/a"]);

    let herd = fleet.waiting_herd("/a", 5);
    gate.open();

    assert_eq!(texts(herd), ["v1"; 10]);
    assert_eq!(origin.calls("/a"), 2);
}

#[test]
fn origin_can_forbid_stale_copies() {
    let origin = Origin::start(|call| match call.number {
        1 => Reply::ok().cache(&call.target[1..]).header("ETag", "\"1\""),
        _ => Reply::status(503),
    });
    let node = Node::start(&origin, "");
    let targets = [
        "/max-age=1,must-revalidate",
        "/max-age=1,proxy-revalidate",
        "/max-age=1,no-cache",
        "/max-age=1,stale-if-error=0",
        "/s-maxage=1",
        "/max-age=0",
    ];
    let_go_stale(&node, &targets);

    for target in targets {
        assert_eq!(node.get(target).status, 503, "{target}");
    }
}

#[test]
fn must_revalidate_beats_a_configured_stale_window() {
    let origin = origin("must-revalidate", |_| Reply::ok());
    let node = Node::start(&origin, "defaults: {stale: 1h}");
    let_go_stale(&node, &["/a"]);

    assert_eq!(node.get("/a").text(), "v2");
}

#[test]
fn stale_if_error_can_be_turned_off() {
    let origin = origin("public", |_| Reply::status(503));
    let node = Node::start(&origin, "defaults: {stale_if_error: 0s}");
    let_go_stale(&node, &["/a"]);

    assert_eq!(node.get("/a").status, 503);
}

#[test]
fn retired_copy_does_not_come_back_to_cover_a_failure() {
    let origin = origin("public", |call| Reply::status(if call.number == 2 { 404 } else { 503 }));
    let fleet = Fleet::start(1, &origin, "");
    let_go_stale(&fleet[0], &["/a"]);

    assert_eq!(fleet[0].get("/a").status, 404);
    assert_eq!(fleet[0].get("/a").status, 503);
}

#[test]
fn refresh_with_a_cut_body_leaves_the_good_copy() {
    let origin = origin("stale-while-revalidate=600", |call| match call.number {
        2 => Reply::ok().cache("max-age=60").chunk("half").cut(),
        _ => Reply::ok().cache("max-age=60").body("whole"),
    });
    let node = Node::start(&origin, "");
    let_go_stale(&node, &["/a"]);

    eventually("a later refresh succeeds", || {
        let response = node.get("/a");
        assert!(response.is_hit() && response.text() != "half", "{response:?}");
        response.text() == "whole"
    });
}

#[test]
fn refresh_that_one_clients_header_spoils_leaves_the_copy_to_the_others() {
    let origin = Origin::start(|call| match call.header("x-padding") {
        Some(_) => Reply::status(431),
        None => Reply::ok().cache("max-age=0, stale-while-revalidate=600"),
    });
    let node = Node::start(&origin, "");
    node.get("/a");

    eventually("two refreshes were turned down", || {
        let response = node.get_with("/a", &[("X-Padding", "long")]);
        assert_eq!((response.status, &*response.text()), (200, "v1"));
        origin.calls("/a") >= 3
    });
    assert!(node.get("/a").is_hit());
}
