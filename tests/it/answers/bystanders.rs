//! What one client sends or provokes changes nothing for the others.

use serde_json::json;

use super::*;
use crate::purge::{purge, warm};

/// A header that makes the origin fail, and the status that it provokes.
const PROVOCATIONS: [(&str, &str, u16); 7] = [
    ("X-Forwarded-For", "192.0.2.66", 429),
    ("User-Agent", "crawler", 503),
    ("X-Debug", "crash", 500),
    ("Accept-Language", ";;", 500),
    ("Via", "1.1 crawler", 503),
    ("Pragma", "crash", 503),
    ("Cookie", "_ga=crash", 503),
];

fn touchy(call: &Call) -> Reply {
    let provoked =
        PROVOCATIONS.iter().find(|(name, value, _)| call.header(name).is_some_and(|it| it.starts_with(value)));
    match provoked {
        Some((_, _, status)) => Reply::status(*status).header("Retry-After", 600),
        None => Reply::ok().cache("max-age=600"),
    }
}

#[test]
fn one_clients_failure_does_not_keep_the_others_on_the_old_copy() {
    for yaml in ["", "defaults: {stale: 10m}"] {
        alone_and_in_a_fleet(
            || Origin::start(touchy),
            yaml,
            |origin, nodes| {
                let targets = PROVOCATIONS.map(|(name, ..)| format!("/{name}"));
                warm(nodes, &targets);
                purge(&nodes[0], json!({"everything": true, "soft": true}));
                for (target, (name, value, _)) in targets.iter().zip(PROVOCATIONS) {
                    assert_eq!(nodes[0].get_with(target, &[(name, value)]).text(), "v1");
                    origin.await_calls(target, 2);
                }
                for (target, (name, value, _)) in targets.iter().zip(PROVOCATIONS) {
                    eventually(&format!("others get a current {target}"), || {
                        // The offender keeps asking, and always comes first.
                        nodes.iter().for_each(|node| drop(node.get_with(target, &[(name, value)])));
                        nodes.iter().all(|node| node.get_with(target, &[("User-Agent", "browser")]).text() != "v1")
                    });
                }
            },
        );
    }
}

#[test]
fn offender_whose_header_keeps_changing_does_not_keep_the_others_on_the_old_copy() {
    let origin = Origin::start(touchy);
    let node = Node::start(&origin, "");
    node.get("/a");
    purge(&node, json!({"everything": true, "soft": true}));
    let mut tries = 0;
    eventually("the copy is replaced, though only the offender asks", || {
        tries += 1;
        node.get_with("/a", &[("X-Debug", &format!("crash {tries}"))]).text() != "v1"
    });
}

#[test]
fn answer_to_a_try_without_the_clients_headers_does_not_replace_a_page_that_needs_them() {
    for status in [403, 404, 500] {
        let origin = Origin::start(move |call| match (call.header("user-agent"), call.number) {
            (None, _) => Reply::status(status).cache("max-age=600"),
            (_, 2) => Reply::status(503),
            _ => Reply::ok().cache("max-age=600"),
        });
        let node = Node::start(&origin, "");
        let get = || node.get_with("/a", &[("User-Agent", "browser")]);
        get();
        purge(&node, json!({"everything": true, "soft": true}));
        eventually("a client's own request replaces the copy", || {
            let response = get();
            assert_eq!(response.status, 200, "{response:?}");
            response.text() == "v4"
        });
    }
}

#[test]
fn one_clients_403_does_not_break_up_the_herd() {
    let gates = [Gate::closed(), Gate::closed()];
    let origin = Origin::start(move |call| match call.header("user-agent") {
        Some("crawler") => Reply::status(403).after(gates[0]),
        _ => Reply::ok().cache("max-age=600").after(gates[1]),
    });
    let node = Node::start(&origin, "");
    let mut crawler = node.request("GET", "/a").header("User-Agent", "crawler").begin();
    origin.await_calls("/a", 1);
    let others = node.request("GET", "/a").herd(6);
    node.await_waiters(7);
    gates[0].open();
    assert_eq!(crawler.finish().status, 403);
    origin.await_calls("/a", 2);
    node.await_waiters(6);
    gates[1].open();

    assert_eq!((texts(others), origin.calls("/a")), (vec!["v2".to_owned(); 6], 2));
}

#[test]
fn waiters_do_not_share_a_failure_that_another_request_may_have_provoked() {
    for (name, value, status) in PROVOCATIONS {
        let gate = Gate::closed();
        let origin = Origin::start(move |call| touchy(call).after(gate));
        let fleet = Fleet::start(2, &origin, "");
        let mut offender = fleet[0].request("GET", "/a").header(name, value).begin();
        origin.await_calls("/a", 1);
        let others: Vec<_> = fleet.nodes.iter().flat_map(|node| node.request("GET", "/a").herd(3)).collect();
        fleet[0].await_waiters(4);
        fleet.redis.await_waiting_node();
        fleet[1].await_waiters(3);
        gate.open();

        assert_eq!(offender.finish().status, status);
        assert_eq!((texts(others), origin.calls("/a")), (vec!["v2".to_owned(); 6], 2), "{name}");
    }
}

#[test]
fn herd_of_different_clients_costs_a_failing_origin_two_fetches() {
    let gates = [Gate::closed(), Gate::closed()];
    let origin = Origin::start(move |call| Reply::status(503).after(gates[usize::from(call.number > 1)]));
    let node = Node::start(&origin, "");
    let herd: Vec<_> = (0..10).map(|n| node.request("GET", "/a").header("User-Agent", n).begin()).collect();
    node.await_waiters(10);
    gates[0].open();
    origin.await_calls("/a", 2);
    node.await_waiters(9);
    gates[1].open();

    assert!(finish_all(herd).iter().all(|response| response.status == 503));
    assert_eq!(origin.calls("/a"), 2);
}

#[test]
fn failure_that_states_a_lifetime_is_stored_only_for_its_client() {
    let origin = || Origin::start(|call| touchy(call).cache("max-age=600"));
    alone_and_in_a_fleet(origin, "", |_, nodes| {
        for (name, value, status) in &PROVOCATIONS[1..] {
            let target = format!("/{name}");
            await_hits(nodes, &target, &[(name, value)]);
            for node in nodes {
                assert_eq!([node.get_with(&target, &[(name, value)]).status, node.get(&target).status], [*status, 200]);
            }
        }
    });
}

#[test]
fn purge_from_a_stranger_is_refused_and_never_forwarded() {
    alone_and_in_a_fleet(
        || Origin::caching("max-age=600"),
        "",
        |origin, nodes| {
            warm(nodes, &["/post"]);
            for method in ["PURGE", "BAN", "PURGEKEYS", "purge", "SOFTPURGE", "FULLBAN", "URIBAN", "REFRESH"] {
                let response = nodes[0].request(method, "/post").send();
                assert!(response.status == 403 && response.text().contains("purge_requests.allow"), "{response:?}");
            }
            assert_bodies(nodes, "/post", &[(&[], "v1")]);
            assert_eq!(origin.total_calls(), 1);
        },
    );
}

#[test]
fn purge_from_an_allowed_sender_reaches_every_node() {
    let cases: [(&str, Fields, u16); 8] = [
        ("admin: {token: sesame}", &[("Authorization", "Bearer sesame")], 200),
        ("admin: {token: sesame}", &[("Authorization", "Bearer guess")], 403),
        ("purge_requests: {allow: [127.0.0.1]}", &[], 200),
        ("purge_requests: {allow: [127.0.0.1]}", &[("xkey", "a b")], 400),
        ("purge_requests: {allow: [127.0.0.1]}", &[("X-Forwarded-For", "127.0.0.1")], 403),
        (
            "{purge_requests: {allow: [127.0.0.0/8]}, trusted_proxies: [127.0.0.1]}",
            &[("X-Forwarded-For", "127.0.0.9")],
            200,
        ),
        (
            "{purge_requests: {allow: [127.0.0.0/8]}, trusted_proxies: [127.0.0.1]}",
            &[("X-Forwarded-For", "192.0.2.1")],
            403,
        ),
        (
            "{purge_requests: {allow: [127.0.0.0/8]}, trusted_proxies: [127.0.0.1]}",
            &[("X-Forwarded-For", "unknown")],
            403,
        ),
    ];
    for (yaml, headers, status) in cases {
        alone_and_in_a_fleet(
            || Origin::caching("max-age=600"),
            yaml,
            |origin, nodes| {
                warm(nodes, &["/post?a=1"]);
                let request = nodes[0].request("PURGE", "/post?a=1").headers(headers.iter().copied());
                assert_eq!(request.send().status, status, "{yaml} {headers:?}");
                assert_bodies(nodes, "/post?a=1", &[(&[], if status == 200 { "v2" } else { "v1" })]);
                assert!(origin.requests().iter().all(|call| call.method == "GET"));
            },
        );
    }
}
