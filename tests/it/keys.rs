//! Which requests share an entry: the key, and `Vary`.

use serde_json::json;

use crate::support::*;

/// Asserts that each set of headers gets an entry of its own, and finds it again.
#[track_caller]
fn assert_separate(node: &Node, target: &str, requests: &[&[(&str, &str)]]) {
    for _miss_then_hit in 0..2 {
        for (headers, number) in requests.iter().zip(1..) {
            assert_eq!(node.get_with(target, headers).text(), format!("v{number}"), "{headers:?}");
        }
    }
}

#[test]
fn hosts_and_forwarded_hosts_and_schemes_have_separate_entries() {
    let origin = Origin::caching("max-age=60");
    let node = Node::start(&origin, "");

    assert_separate(
        &node,
        "/a",
        &[
            &[],
            &[("Host", "other.test")],
            &[("Host", "shop.test:8443")],
            &[("X-Forwarded-Host", "one.test")],
            &[("X-Forwarded-Host", "two.test")],
            &[("X-Forwarded-Host", "two.test"), ("X-Forwarded-Host", "three.test")],
            &[("Forwarded", "host=four.test")],
            &[("Forwarded", "for=192.0.2.1, host=four.test")],
            &[("Forwarded", "for=\"a;host=five.test\"")],
            &[("X-Forwarded-Proto", "https")],
        ],
    );
}

#[test]
fn clients_addresses_do_not_split_an_entry() {
    let origin = Origin::caching("max-age=60");
    let node = Node::start(&origin, "");

    for client in ["192.0.2.1", "192.0.2.2"] {
        let forwarded = format!("for={client};proto=https");
        let headers = [("X-Forwarded-For", client), ("Forwarded", &forwarded), ("User-Agent", client)];
        assert_eq!(node.get_with("/a", &headers).text(), "v1");
    }
}

#[test]
fn path_and_query_count_as_sent() {
    let origin = Origin::start(|call| Reply::ok().cache("max-age=60").body(call.target.clone()));
    let node = Node::start(&origin, "");
    let targets = ["/a", "/A", "/a/", "//a", "/%61", "/a?x=1&y=2", "/a?y=2&x=1", "/a%3Fx=1&y=2"];

    for target in targets.iter().chain(&targets) {
        assert_eq!(node.get(target).text(), *target);
    }
    assert_eq!(origin.total_calls(), targets.len());
}

#[test]
fn absolute_target_is_keyed_under_the_host_that_the_origin_sees() {
    let origin = Origin::start(|call| Reply::ok().cache("max-age=60").body(call.header("host").unwrap().to_owned()));
    let node = Node::start(&origin, "");

    let absolute = node.get_with(&format!("http://{}/a", origin.addr()), &[("Host", HOST)]);
    assert_eq!(absolute.text(), origin.addr().to_string());
    assert_eq!(node.get("/a").text(), HOST);
}

#[test]
fn configured_host_replaces_the_clients() {
    let origin = Origin::caching("max-age=60");
    let node = Node::start(&origin, "origin: {host: inner.test}");

    assert_eq!(node.get_with("/a", &[("Host", "one.test")]).text(), "v1");
    assert_eq!(node.get_with("/a", &[("Host", "two.test")]).text(), "v1");
    let headers = origin.last_request().headers;
    assert_eq!(headers.all("host"), ["inner.test"]);
    assert!(!format!("{headers:?}").contains("one.test"), "an unkeyed host in {headers:?}");
}

#[test]
fn keyed_headers_cannot_run_into_each_other() {
    let origin = Origin::caching("max-age=60");
    let node = Node::start(&origin, "defaults: {key: {headers: [X-One, X-Two]}}");

    assert_separate(
        &node,
        "/a",
        &[
            &[("X-One", "ab"), ("X-Two", "c")],
            &[("X-One", "a"), ("X-Two", "bc")],
            &[("X-One", "abc")],
            &[("X-Two", "abc")],
            &[("X-Two", "abc"), ("X-Two", "d")],
            &[("X-Two", "")],
            &[],
        ],
    );
}

#[test]
fn header_named_in_connection_cannot_poison_its_entry() {
    let origin = Origin::start(|call| {
        let seen = ["x-keyed", "x-varied", "x-forwarded-host"].map(|name| call.header(name).is_some());
        Reply::ok().cache("max-age=60").header("Vary", "X-Varied").body(format!("{seen:?}"))
    });
    let node = Node::start(&origin, "defaults: {key: {headers: [X-Keyed]}}");

    for name in ["X-Keyed", "X-Varied", "X-Forwarded-Host"] {
        let target = format!("/{name}");
        node.get_with(&target, &[(name, "a"), ("Connection", name)]);
        assert!(node.get_with(&target, &[(name, "a")]).text().contains("true"), "{name}");
    }
}

#[test]
fn ignored_parameters_are_out_of_the_key_and_of_fills() {
    let origin = Origin::caching("max-age=60");
    let node = Node::start(&origin, "defaults: {ttl: 1m, key: {ignore_query: ['utm_*', ref]}}");

    for target in ["/a?utm_source=x&id=1&ref", "/a?id=1", "/a?ref=2&id=1&utm_medium=y"] {
        assert_eq!(node.get(target).text(), "v1");
    }
    node.get("/a?utm_source=x");
    node.get("/a?id=utm_x&referrer=1");

    let targets: Vec<_> = origin.requests().into_iter().map(|call| call.target).collect();
    assert_eq!(targets, ["/a?id=1", "/a", "/a?id=utm_x&referrer=1"]);
}

#[test]
fn versions_and_changed_rules_keep_entries_apart() {
    let origin = Origin::caching("max-age=60");
    let mut fleet = Fleet::start(1, &origin, "defaults: {key: {version: blue}}");
    assert_eq!(fleet[0].get("/a").text(), "v1");
    fleet.redis.await_entries(1);

    for (yaml, body) in
        [("", "v1"), ("defaults: {key: {version: green}}", "v2"), ("defaults: {credentials: share}", "v3")]
    {
        let added = fleet.add(yaml);
        assert_eq!(fleet[added].get("/a").text(), body, "{yaml}");
    }
}

#[test]
fn get_with_a_body_passes_and_gets_exactly_one_response() {
    let origin = Origin::caching("max-age=60");
    let node = Node::start(&origin, "");
    let inner = format!("GET /inner HTTP/1.1\r\nHost: {HOST}\r\n\r\n");
    let with_body = node.request("GET", "/a").body(inner.clone());

    let mut client = node.connect();
    assert_eq!(client.send(&with_body).text(), "v1");
    assert_eq!(client.get("/a").text(), "v2");
    assert_eq!(client.send(&with_body).text(), "v3");
    assert_eq!(client.get("/a").text(), "v2");

    assert_eq!(origin.last_request().body, inner.as_bytes());
    assert_eq!(origin.calls("/inner"), 0);
}

/// Varies on two header lines, and answers with the first header's value.
fn varied(call: &Call) -> Reply {
    let reply = Reply::ok().cache("max-age=60").header("Vary", "X-Colour").header("Vary", "x-size");
    reply.body(call.header("x-colour").unwrap_or("none").to_owned())
}

#[test]
fn every_vary_line_selects_the_variant() {
    let origin =
        Origin::start(|_| Reply::ok().cache("max-age=60").header("Vary", "X-Colour").header("Vary", "x-size, X-Fit"));
    assert_separate(
        &Node::start(&origin, ""),
        "/a",
        &[
            &[("X-Colour", "red"), ("X-Size", "1")],
            &[("X-Colour", "blue"), ("X-Size", "1")],
            &[("X-Colour", "red"), ("X-Size", "2")],
            &[("X-Colour", "red"), ("X-Size", "1"), ("X-Fit", "slim")],
            &[("X-Colour", "red1")],
            &[],
        ],
    );
}

#[test]
fn cold_herd_gets_one_fetch_for_each_variant_across_nodes() {
    let gate = Gate::closed();
    let origin = Origin::start(move |call| varied(call).after(gate));
    let fleet = Fleet::start(2, &origin, "");
    let colours = ["red", "green", "blue"].repeat(4);

    let ask = |node: &Node| -> Vec<_> {
        colours.iter().map(|c| node.request("GET", "/a").header("X-Colour", c).begin()).collect()
    };
    let herds = [ask(&fleet[0]), ask(&fleet[1])];
    fleet[0].await_waiters(12);
    fleet[1].await_waiters(12);
    gate.open();

    for herd in herds {
        assert_eq!(texts(herd), colours);
    }
    assert_eq!(origin.calls("/a"), 3);
}

#[test]
fn variants_are_found_in_redis_and_purged_together() {
    let origin = Origin::start(varied);
    let fleet = Fleet::start(2, &origin, "");
    let ask = |node: usize| ["red", "blue"].map(|c| fleet[node].get_with("/a", &[("X-Colour", c)]).text());

    assert_eq!([ask(0), ask(1)], [["red", "blue"]; 2]);
    assert_eq!(origin.calls("/a"), 2);

    assert_eq!(fleet[0].admin_post("/purge", json!({"urls": ["/a"]})).status, 200);
    assert_eq!([ask(1), ask(0)], [["red", "blue"]; 2]);
    assert_eq!(origin.calls("/a"), 4);
}

#[test]
fn vary_star_is_not_shared_even_with_waiters() {
    let gate = Gate::closed();
    let origin = Origin::start(move |_| {
        Reply::ok().cache("max-age=60").header("Vary", "X-Colour").header("Vary", "*").after(gate)
    });
    let node = Node::start(&origin, "");

    let herd = node.request("GET", "/a").herd(3);
    node.await_waiters(3);
    gate.open();

    let mut bodies = texts(herd);
    bodies.sort();
    assert_eq!(bodies, ["v1", "v2", "v3"]);
}

#[test]
fn url_that_starts_to_vary_stops_sharing_its_entry() {
    let origin = Origin::start(|call| match call.number {
        1 => Reply::ok().cache("max-age=1"),
        _ => varied(call),
    });
    let fleet = Fleet::start(2, &origin, "");
    fleet[0].get("/a");
    outlive(1);

    for (node, colour) in [(0, "red"), (1, "blue"), (0, "blue"), (1, "red")] {
        assert_eq!(fleet[node].get_with("/a", &[("X-Colour", colour)]).text(), colour);
    }
}

/// An origin that prefers Forwarded takes the first of each pair for plain http, or for the Host.
#[test]
fn forwarded_that_hides_the_scheme_or_the_host_gets_its_own_entry() {
    let origin = Origin::caching("max-age=60");
    let node = Node::start(&origin, "");

    for ingress in [("X-Forwarded-Proto", "https"), ("X-Forwarded-Host", "www.test")] {
        assert!(node.get_with("/a", &[ingress, ("Forwarded", "for=192.0.2.1")]).is_stored());
        assert!(node.get_with("/a", &[ingress, ("Forwarded", "for=192.0.2.2")]).is_hit());
        assert!(node.get_with("/a", &[ingress]).is_stored());
    }
}

#[test]
fn method_override_spelled_for_cgi_fills_nothing() {
    let origin = Origin::caching("max-age=60");
    let node = Node::start(&origin, "");

    node.get_with("/a", &[("X_HTTP_Method_Override", "HEAD")]);
    assert_eq!(node.get("/a").text(), "v2");
}
