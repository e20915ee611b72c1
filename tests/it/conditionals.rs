//! Validators in both directions, and HEAD (RFC 9111 §4.3).

use crate::support::*;

const ETAG: &str = "\"one\"";
const MODIFIED: &str = "Wed, 01 Jan 2020 00:00:00 GMT";

fn validated(reply: Reply) -> Reply {
    reply.header("ETag", ETAG).header("Last-Modified", MODIFIED)
}

/// Like a real origin, answers 304 when it is asked with its ETag.
fn honest(call: &Call) -> Reply {
    validated(Reply::status(if call.header("if-none-match") == Some(ETAG) { 304 } else { 200 }))
}

#[test]
fn cold_conditional_request_is_followed_by_one_fill_of_the_whole_entry() {
    let origin = Origin::start(|call| honest(call).cache("max-age=60"));
    let node = Node::start(&origin, "");

    let conditional = node.get_with("/a", &[("If-None-Match", ETAG)]);
    assert_eq!((conditional.status, conditional.header("etag")), (304, Some(ETAG)));

    let plain = node.get("/a");
    assert_eq!((plain.status, plain.text().as_str()), (200, "v2"));
    let asked: Vec<_> = origin.requests().iter().map(|call| call.header("if-none-match").is_some()).collect();
    assert_eq!(asked, [true, false]);
}

#[test]
fn each_waiter_gets_the_answer_to_its_own_condition() {
    let gate = Gate::closed();
    let origin = Origin::start(move |call| honest(call).cache("max-age=60").after(gate));
    let node = Node::start(&origin, "");

    let conditional = node.request("GET", "/a").header("If-None-Match", ETAG);
    let leader = conditional.begin();
    origin.await_calls("/a", 1);
    let herd = [leader, node.begin("/a"), conditional.begin()];
    node.await_waiters(3);
    gate.open();

    let answers: Vec<_> = finish_all(herd).iter().map(|r| (r.status, r.text())).collect();
    assert_eq!(answers, [(304, "".into()), (200, "v2".into()), (304, "".into())]);
}

#[test]
fn conditions_are_answered_from_the_entry() {
    let origin = Origin::start(|call| honest(call).cache("max-age=60"));
    let node = Node::start(&origin, "");
    node.get("/a");

    let mut client = node.connect();
    for (conditions, status) in [
        (&[("If-None-Match", ETAG)][..], 304),
        (&[("If-None-Match", "W/\"one\"")], 304),
        (&[("If-None-Match", "\"a,b\", \"one\"")], 304),
        (&[("If-None-Match", "*")], 304),
        (&[("If-None-Match", "\"two\"")], 200),
        (&[("If-None-Match", "\"two\""), ("If-Modified-Since", MODIFIED)], 200),
        (&[("If-Modified-Since", MODIFIED)], 304),
        (&[("If-Modified-Since", "Tue, 31 Dec 2019 23:59:59 GMT")], 200),
        (&[("If-Modified-Since", "yesterday")], 200),
    ] {
        let request = node.request("GET", "/a").headers(conditions.iter().copied());
        let response = client.send(&request);
        assert_eq!(response.status, status, "{conditions:?}");
        assert_eq!(response.header("cache-control"), Some("max-age=60"));
    }
    assert_eq!(origin.calls("/a"), 1);
}

#[test]
fn cached_404_is_never_answered_with_304() {
    let origin = Origin::start(|_| validated(Reply::status(404)).cache("max-age=60"));
    let node = Node::start(&origin, "");

    for _miss_then_hit in 0..2 {
        assert_eq!(node.get_with("/a", &[("If-None-Match", ETAG)]).status, 404);
    }
}

#[test]
fn conditional_request_for_an_uncacheable_url_still_gets_its_304() {
    let origin = Origin::start(|call| honest(call).cache("private, max-age=60"));
    let node = Node::start(&origin, "");

    for _unknown_then_remembered in 0..2 {
        assert_eq!(node.get_with("/a", &[("If-None-Match", ETAG)]).status, 304);
    }
    assert_eq!(node.get("/a").status, 200);
}

#[test]
fn revalidation_keeps_the_body_and_updates_the_headers() {
    let origin = Origin::start(|call| match call.number {
        1 => honest(call).cache("max-age=1").header("X-Old", 1).header("X-Changed", 1),
        _ => honest(call).cache("max-age=600").header("X-Changed", 2).header("Content-Length", 0),
    });
    let node = Node::start(&origin, "");
    node.get("/a");
    outlive(1);

    for response in [node.get_with("/a", &[("If-None-Match", "\"mine\"")]), node.get("/a")] {
        assert_eq!((response.status, response.text().as_str()), (200, "v1"));
        assert_eq!(response.header("x-old"), Some("1"));
        assert_eq!(response.headers.all("x-changed"), ["2"]);
    }
    assert_eq!(origin.calls("/a"), 2);
    assert_eq!(origin.last_request().headers.all("if-none-match"), [ETAG]);
}

#[test]
fn revalidation_uses_the_date_when_there_is_no_etag() {
    let origin = Origin::start(|call| match call.header("if-modified-since") {
        Some(MODIFIED) => Reply::status(304).cache("max-age=60"),
        _ => Reply::ok().cache("max-age=1").header("Last-Modified", MODIFIED),
    });
    let node = Node::start(&origin, "");
    node.get("/a");
    outlive(1);

    assert_eq!(node.get("/a").text(), "v1");
    assert_eq!(origin.calls("/a"), 2);
}

#[test]
fn no_cache_answer_is_checked_on_every_request() {
    let origin = Origin::start(|call| honest(call).cache("no-cache"));
    let node = Node::start(&origin, "defaults: {stale: 1h}");

    for calls in 1..=3 {
        let response = node.get("/a");
        assert_eq!((response.status, response.body.len()), (200, 2));
        assert_eq!(origin.calls("/a"), calls);
    }
}

#[test]
fn cookie_set_by_a_304_reaches_one_client_only() {
    let origin = Origin::start(|call| match call.number {
        1 => honest(call).cache("max-age=1"),
        2 => honest(call).cache("max-age=60").header("Set-Cookie", "id=alice"),
        _ => honest(call).cache("max-age=60"),
    });
    let node = Node::start(&origin, "");
    node.get("/a");
    outlive(1);

    let alice = node.get("/a");
    assert_eq!((alice.status, alice.body.len()), (200, 2));
    assert_eq!(node.get("/a").header("set-cookie"), None);
}

#[test]
fn head_on_a_cold_url_leaves_the_body_for_get() {
    let origin = Origin::caching("max-age=60");
    let node = Node::start(&origin, "");
    let head = node.request("HEAD", "/a");

    // On one connection, a stray body after a HEAD would break the next response.
    let mut client = node.connect();
    assert_eq!(client.send(&head).header("content-length"), Some("2"));
    assert_eq!(client.get("/a").text(), "v2");
    let warm = client.send(&head);
    assert_eq!((warm.is_hit(), warm.header("content-length")), (true, Some("2")));
    assert_eq!(client.get("/a").text(), "v2");
}

#[test]
fn get_that_joins_a_heads_fill_has_the_whole_body() {
    let gate = Gate::closed();
    let origin = Origin::start(move |_| Reply::ok().cache("max-age=60").after(gate));
    let node = Node::start(&origin, "");

    let head = node.request("HEAD", "/a").begin();
    origin.await_calls("/a", 1);
    let get = node.begin("/a");
    node.await_waiters(2);
    gate.open();

    assert_eq!(texts([head, get]), ["", "v2"]);
    assert_eq!(origin.calls("/a"), 2);
}

#[test]
fn head_on_a_url_remembered_as_uncacheable_stores_no_empty_body() {
    let origin = Origin::start(|call| match call.number {
        1 => Reply::ok().cache("no-store"),
        _ => Reply::ok().cache("max-age=60"),
    });
    let node = Node::start(&origin, "");
    node.get("/a");

    node.request("HEAD", "/a").send();
    assert_eq!(node.get("/a").body.len(), 2);
}
