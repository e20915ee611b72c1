//! What is not cached passes through unchanged, and failures get the right status.

use crate::support::*;

#[test]
fn every_method_passes_with_its_target_headers_and_body() {
    let origin = Origin::start(|call| {
        let reply = Reply::status(201).header("X-Seen", "a").header("X-Seen", "b");
        reply.cache("max-age=60").body(call.body.clone())
    });
    let node = Node::start(&origin, "defaults: {ttl: 60s}");
    let target = "/a%20b//c/../%2F?x=%26&y&x=+";
    let body: Vec<u8> = (0..=255).cycle().take(100_000).collect();

    for method in ["POST", "PUT", "PATCH", "DELETE", "OPTIONS", "PROPFIND", "MKCOL", "POST"] {
        let request = node.request(method, target).header("X-Two", 1).header("X-Two", 2);
        let response = request.header("Cookie", "id=1").body(body.clone()).send();

        assert_eq!((response.status, response.is_hit()), (201, false), "{method}");
        assert_eq!(response.headers.all("x-seen"), ["a", "b"]);
        assert!(response.body == body, "{method}");
        let call = origin.last_request();
        assert_eq!((call.method.as_str(), call.target.as_str()), (method, target));
        assert_eq!(call.headers.all("x-two"), ["1", "2"]);
        assert_eq!((call.header("host"), call.header("cookie")), (Some(HOST), Some("id=1")));
    }
    assert_eq!(origin.calls(target), 8);
}

#[test]
fn chunked_upload_arrives_whole() {
    let origin = Origin::start(|call| Reply::ok().body(call.body.clone()));
    let node = Node::start(&origin, "");

    for method in ["POST", "GET"] {
        let mut client = node.request(method, "/a").header("Transfer-Encoding", "chunked").begin();
        client.write("3\r\none\r\n");
        client.write("3\r\ntwo\r\n0\r\n\r\n");
        assert_eq!(client.finish().text(), "onetwo", "{method}");
    }
}

#[test]
fn hop_by_hop_headers_stop_at_the_proxy() {
    const HOPS: [&str; 4] = ["x-hop", "keep-alive", "proxy-connection", "upgrade"];
    let origin = Origin::start(|_| {
        let reply = Reply::ok().cache("max-age=60").header("Connection", "X-Hop");
        HOPS.iter().fold(reply, |reply, name| reply.header(name, "1")).header("X-End", "1")
    });
    let node = Node::start(&origin, "");

    for method in ["GET", "GET", "POST"] {
        let request = node.request(method, "/a").header("Connection", "keep-alive, X-Hop");
        let request = HOPS.iter().fold(request, |request, name| request.header(name, "1"));
        let response = request.header("X-End", "1").send();

        for headers in [response.headers, origin.last_request().headers] {
            assert!(HOPS.iter().all(|name| headers.get(name).is_none()), "{method} {headers:?}");
            assert_eq!(headers.get("x-end"), Some("1"));
        }
    }
}

#[test]
fn origin_learns_who_asked() {
    let origin = Origin::caching("max-age=60");
    let node = Node::start(&origin, "");

    for method in ["GET", "POST"] {
        node.request(method, "/direct").send();
        assert_eq!(origin.last_request().header("x-forwarded-for"), Some("127.0.0.1"));

        let request = node.request(method, "/relayed").header("X-Forwarded-For", "192.0.2.7");
        request.header("X-Forwarded-Proto", "https").header("Via", "1.1 edge").send();
        let headers = origin.last_request().headers;
        assert_eq!(headers.all("x-forwarded-for").join(", "), "192.0.2.7, 127.0.0.1");
        assert_eq!(headers.all("x-forwarded-proto"), ["https"]);
        assert!(headers.all("via").join(", ").starts_with("1.1 edge, 1.1 herdgate"), "{headers:?}");
    }
}

#[test]
fn origin_headers_are_added_and_never_shown_or_stored() {
    let origin = Origin::caching("max-age=60");
    let fleet = Fleet::start(1, &origin, "origin: {headers: {Authorization: Bearer s3cret}}");

    let response = fleet[0].get("/a");
    assert_eq!(origin.last_request().headers.all("authorization"), ["Bearer s3cret"]);
    assert!(fleet[0].get("/a").is_hit());

    fleet.redis.await_entries(1);
    let status = fleet[0].status().to_string();
    for text in [format!("{response:?}"), status, fleet.redis.contents(), fleet[0].process.output()] {
        assert!(!text.contains("s3cret"), "{text}");
    }
}

#[test]
fn origin_connections_are_reused() {
    let origin = Origin::caching("no-store");
    let node = Node::start(&origin, "");

    for id in 0..40 {
        node.get(&format!("/{id}"));
    }
    // A request can come a moment before the previous connection is back in the pool.
    let opened = origin.requests().iter().map(|call| call.connection).max().unwrap();
    assert!(opened < 20, "{opened} connections");
}

/// Hangs up on any request but the first of a connection.
fn origin_that_drops_reused_connections() -> Origin {
    let used = std::sync::Mutex::new(std::collections::HashSet::new());
    Origin::start(move |call| match used.lock().unwrap().insert(call.connection) {
        true => Reply::ok(),
        false => Reply::hang_up(),
    })
}

#[test]
fn get_is_retried_once_when_a_reused_connection_dies() {
    let origin = origin_that_drops_reused_connections();
    let node = Node::start(&origin, "");

    let mut id = 0;
    eventually("a connection is reused", || {
        id += 1;
        let target = format!("/{id}");
        let response = node.get(&target);
        assert!(origin.calls(&target) <= 2);
        assert_eq!(response.status, 200);
        origin.calls(&target) == 2
    });
}

#[test]
fn post_is_not_replayed_when_a_reused_connection_dies() {
    let origin = origin_that_drops_reused_connections();
    let node = Node::start(&origin, "");

    let mut sent = 0;
    eventually("a connection is reused", || {
        sent += 1;
        node.request("POST", "/order").body("once").send().status == 502
    });
    assert_eq!(origin.calls("/order"), sent);
}

#[test]
fn pipelined_requests_are_answered_in_order() {
    let origin = Origin::start(|call| Reply::ok().cache("max-age=60").body(call.target.clone()));
    let node = Node::start(&origin, "");
    let targets = ["/a", "/b", "/a", "/c", "/b"];

    let mut client = node.connect();
    client.write(targets.map(|t| format!("GET {t} HTTP/1.1\r\nHost: {HOST}\r\n\r\n")).concat());
    assert_eq!(targets.map(|_| client.finish().text()), targets);
}

#[test]
fn http_1_0_client_gets_an_unchunked_body() {
    let origin = Origin::start(|_| Reply::ok().cache("max-age=60").chunk("one").chunk("two"));
    let node = Node::start(&origin, "");

    for _miss_then_hit in 0..2 {
        let mut client = node.connect();
        client.write("GET /a HTTP/1.0\r\n\r\n");
        let response = client.finish();
        assert_eq!((response.text().as_str(), response.header("transfer-encoding")), ("onetwo", None));
        assert!(client.is_closed());
    }
}

#[test]
fn malformed_requests_get_400_and_never_reach_the_origin() {
    let origin = Origin::caching("max-age=60");
    let node = Node::start(&origin, "");

    for request in [
        "nonsense\r\n\r\n",
        "GET /a b HTTP/1.1\r\nHost: a\r\n\r\n",
        "GET /a HTTP/1.1\r\nHost: a\r\nNo colon\r\n\r\n",
        "GET /a HTTP/1.1\r\n\r\n",
        "GET /a HTTP/1.1\r\nHost: a\r\nHost: b\r\n\r\n",
        "GET /a HTTP/1.1\r\nHost: a/b\r\n\r\n",
        "GET /a HTTP/1.1\r\nHost: a b\r\n\r\n",
        "POST /a HTTP/1.1\r\nHost: a\r\nContent-Length: -1\r\n\r\n",
        "POST /a HTTP/1.1\r\nHost: a\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nab",
    ] {
        let mut client = node.connect();
        client.write(request);
        assert_eq!(client.finish().status, 400, "{request:?}");
    }
    assert_eq!(origin.total_calls(), 0);
    assert_eq!(node.get("/a").status, 200);
}

#[test]
fn dead_origin_is_a_502_until_it_returns() {
    let mut origin = Origin::caching("max-age=60");
    let node = Node::start(&origin, "");
    origin.stop();

    for method in ["GET", "POST"] {
        let response = node.request(method, "/a").send();
        assert_eq!((response.status, response.is_hit()), (502, false), "{method}");
    }
    assert_eq!(node.metric("requests_total{result=error}"), 2.0);

    origin.resume();
    assert_eq!(node.get("/a").text(), "v1");
}

#[test]
fn origin_that_does_not_speak_http_is_a_502() {
    let origin = Origin::start(|call| match call.target.as_str() {
        "/silent" => Reply::hang_up(),
        "/half-a-head" => Reply::raw("HTTP/1.1 200 OK\r\nCache-Con"),
        "/two-lengths" => Reply::raw("HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nab"),
        _ => Reply::raw("hello\r\n\r\n"),
    });
    let node = Node::start(&origin, "");

    for target in ["/silent", "/half-a-head", "/two-lengths", "/garbage"] {
        assert_eq!(node.get(target).status, 502, "{target}");
    }
}

#[test]
fn slow_origin_is_a_504() {
    let never = Gate::closed();
    let origin = Origin::start(move |_| Reply::ok().after(never));
    let node = Node::start(&origin, "origin: {timeout: 200ms}");

    for method in ["GET", "POST"] {
        let response = node.request(method, "/a").send();
        assert_eq!((response.status, response.is_hit()), (504, false), "{method}");
    }
}

#[test]
fn cache_status_follows_that_of_a_cache_behind() {
    let origin = Origin::start(|_| Reply::ok().cache("max-age=60").header("Cache-Status", "inner; hit"));
    let node = Node::start(&origin, "");

    for method in ["GET", "GET", "POST"] {
        let members = node.request(method, "/a").send().headers.all("cache-status").join(", ");
        assert!(members.starts_with("inner; hit, herdgate;"), "{members}");
        assert_eq!(members.matches("herdgate").count(), 1, "{members}");
    }
}
