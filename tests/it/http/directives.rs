//! Directives meant for gateways, those of requests, and what a write invalidates.

use crate::support::*;

/// The freshness left on a second request, in tens of seconds, if that is a hit.
fn lifetime(node: &Node, status: u16, lines: &[&str]) -> Option<i64> {
    let request = node.request("GET", &format!("/{}", rand::random::<u64>())).header("X-Status", status);
    let request = lines.iter().fold(request, |request, line| request.header("X-Line", line));
    request.send();
    Some(request.send()).filter(Response::is_hit).map(|hit| (hit.ttl() + 9) / 10 * 10)
}

#[test]
fn fields_for_gateways_overrule_cache_control() {
    let origin = Origin::start(|call| {
        let lines = call.headers.all("x-line").into_iter().filter_map(|line| line.split_once(": "));
        let reply = Reply::status(call.header("x-status").unwrap().parse().unwrap());
        lines.fold(reply, |reply, (name, value)| reply.header(name, value))
    });
    let node = Node::start(&origin, "defaults: {jitter: 0%}");

    for (lines, expected) in [
        (&["CDN-Cache-Control: max-age=600", "Cache-Control: no-store"][..], Some(600)),
        (&["CDN-Cache-Control: no-store", "Cache-Control: max-age=60"], None),
        (&["CDN-Cache-Control: private", "Cache-Control: max-age=60"], None),
        (&["CDN-Cache-Control: public", "Expires: Thu, 01 Jan 2099 00:00:00 GMT"], None),
        (&["CDN-Cache-Control: max-age = 600", "Cache-Control: max-age=60"], Some(60)),
        (&["CDN-Cache-Control: max-age=600", "Surrogate-Control: max-age=60"], Some(600)),
        (&["CDN-Cache-Control: max-age=600", "Set-Cookie: a=b"], None),
        (&["Surrogate-Control: max-age=600+30", "Cache-Control: no-cache"], Some(600)),
        (&["Surrogate-Control: max-age=600, max-age=60;herdgate"], Some(60)),
        (&["Surrogate-Control: max-age=600;other"], None),
        (&["Surrogate-Control: max-age=600", "Cache-Control: private"], None),
        (&["Surrogate-Control: no-store", "Cache-Control: max-age=60"], None),
        (&["Cache-Control: max-age=60, no-store, must-understand"], Some(60)),
        (&["Last-Modified: Mon, 01 Jan 2024 00:00:00 GMT"], None),
    ] {
        assert_eq!(lifetime(&node, 200, lines), expected, "{lines:?}");
    }
    assert_eq!(lifetime(&node, 299, &["Cache-Control: max-age=60, must-understand"]), None);
}

#[test]
fn only_if_cached_never_asks_the_origin() {
    let origin = Origin::caching("max-age=60");
    let node = Node::start(&origin, "");
    let cached = node.request("GET", "/a").header("Cache-Control", "only-if-cached");

    assert_eq!((cached.send().status, origin.total_calls()), (504, 0));
    node.get("/a");
    assert_eq!(cached.send().text(), "v1");
}

#[test]
fn request_no_store_adds_nothing_to_the_cache() {
    let origin = Origin::caching("max-age=60");
    let node = Node::start(&origin, "");

    assert_eq!(node.get_with("/a", &[("Cache-Control", "no-store")]).text(), "v1");
    assert_eq!(node.get("/a").text(), "v2");
}

#[test]
fn successful_write_purges_the_urls_that_it_names_on_its_own_host() {
    let origin = Origin::start(|call| match call.header("x-answer").map(|text| text.split(' ').collect::<Vec<_>>()) {
        Some(words) => Reply::status(words[0].parse().unwrap()).header(words[1], words[2]),
        None => Reply::ok().cache("max-age=60"),
    });
    let node = Node::start(&origin, "");
    let elsewhere = node.request("GET", "/items/1").header("Host", "other.test");
    node.get("/items/1");
    elsewhere.send();

    for (answer, purges) in [
        ("201 Location /items/1", true),
        ("303 Location https://shop.test/items/1#top", true),
        ("200 Content-Location 1", true),
        ("201 Location http://other.test/items/1", false),
        ("409 Location /items/1", false),
    ] {
        node.request("POST", "/items/new").header("X-Answer", answer).send();
        assert_eq!(node.get("/items/1").is_hit(), !purges, "{answer}");
        assert!(elsewhere.send().is_hit(), "{answer}");
    }
}

#[test]
fn gateway_field_without_a_lifetime_does_not_let_a_routes_ttl_past_a_ban() {
    let origin =
        Origin::start(|call| Reply::ok().cache(&call.target[1..]).header("CDN-Cache-Control", "stale-if-error=60"));
    let node = Node::start(&origin, "defaults: {ttl: 60s}");

    for (target, second) in [("/private", "v2"), ("/no-store", "v2"), ("/no-cache", "v2"), ("/public", "v1")] {
        assert_eq!([node.get(target).text(), node.get(target).text()], ["v1", second], "{target}");
    }
}
