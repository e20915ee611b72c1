//! A POST that a route caches as a read.

use crate::support::*;

const ROUTE: &str = "routes: [{name: search, path: /search, cache_methods: [GET, POST], ttl: 60s}]";

fn search(node: &Node, content_type: &str, body: &str) -> Request {
    node.request("POST", "/search").header("Content-Type", content_type).body(body)
}

#[test]
fn post_is_keyed_on_its_body_and_type_and_purges_nothing() {
    let origin = Origin::start(|_| Reply::ok());
    let node = Node::start(&origin, ROUTE);

    let requests = [
        node.request("GET", "/search"),
        node.request("POST", "/search"),
        search(&node, "text/plain", "a"),
        search(&node, "text/plain", "b"),
        search(&node, "text/csv", "b"),
    ];
    for _ in 0..2 {
        assert_eq!(requests.each_ref().map(|request| request.send().text()), ["v1", "v2", "v3", "v4", "v5"]);
    }
    let call = origin.last_request();
    assert_eq!((call.method.as_str(), &call.body[..]), ("POST", &b"b"[..]));
    assert_eq!([(); 2].map(|()| node.request("POST", "/other").send().text()), ["v1", "v2"]);
}

#[test]
fn framing_of_a_body_is_no_part_of_its_key() {
    let origin = Origin::start(|_| Reply::ok());
    let node = Node::start(&origin, ROUTE);

    let request = node.request("POST", "/search").header("Content-Type", "text/plain");
    let mut client = request.header("Transfer-Encoding", "chunked").header("Expect", "100-continue").begin();
    assert_eq!(client.finish().status, 100);
    client.write("1\r\na\r\n1\r\nb\r\n0\r\n\r\n");
    assert!(client.finish().is_stored());
    assert_eq!(origin.last_request().body, b"ab");
    assert!(search(&node, "text/plain", "ab").send().is_hit());
}

#[test]
fn body_too_large_for_a_key_passes_whole() {
    let origin = Origin::start(|_| Reply::ok());
    let node = Node::start(&origin, ROUTE);
    let largest = "q".repeat(64 * 1024);
    assert!(search(&node, "text/plain", &largest).send().is_stored());

    let body = largest + "!";
    let mut chunked = node.request("POST", "/search").header("Transfer-Encoding", "chunked").begin();
    chunked.write(format!("{:x}\r\n{body}\r\n0\r\n\r\n", body.len()));
    for response in [chunked.finish(), search(&node, "text/plain", &body).send()] {
        assert_eq!(response.detail(), Some("body"));
    }
    assert_eq!(origin.requests().iter().filter(|call| call.body == body.as_bytes()).count(), 2);
}

#[test]
fn stale_post_is_refreshed_with_its_body() {
    let origin = Origin::caching("max-age=0, stale-while-revalidate=60");
    let node = Node::start(&origin, ROUTE);
    let request = search(&node, "text/plain", "shoes");

    assert_eq!([request.send().text(), request.send().text()], ["v1", "v1"]);
    eventually("the refresh is served", || request.send().text() != "v1");
    let refresh = &origin.requests()[1];
    assert_eq!((refresh.method.as_str(), &refresh.body[..]), ("POST", &b"shoes"[..]));
    assert_eq!(refresh.header("content-type"), Some("text/plain"));
}
