//! An answer that is not stored was made for the client's own request, unchanged.

use super::*;

/// All of a request that a fill might have changed.
fn seen(call: &Call) -> String {
    let headers = ["range", "accept-encoding", "cookie", "if-none-match"].map(|name| call.header(name).unwrap_or("-"));
    format!("{} {} {}", call.method, call.target, headers.join(" | "))
}

#[test]
fn uncached_answer_is_for_the_clients_own_method_range_codings_cookies_and_query() {
    let rules = "session_cookies: [sessionid], key: {ignore_query: ['utm_*']}";
    for (ttl, most_calls) in [("0s", 1), ("60s", 2)] {
        let origin = || Origin::start(|call| Reply::ok().cache("no-store").header("X-Seen", seen(call)));
        alone_and_in_a_fleet(origin, &format!("defaults: {{ttl: {ttl}, {rules}}}"), |origin, nodes| {
            for (method, target, header, expected) in [
                ("HEAD", "/1", ("X-Other", "1"), "HEAD /1 - | - | - | -"),
                ("GET", "/2", ("Range", "bytes=0-1"), "GET /2 bytes=0-1 | - | - | -"),
                ("GET", "/3", ("Accept-Encoding", "br, gzip"), "GET /3 - | br, gzip | - | -"),
                ("GET", "/4", ("Cookie", "csrftoken=a; lang=de"), "GET /4 - | - | csrftoken=a; lang=de | -"),
                ("GET", "/5", ("Cookie", "lang=de; sessionid=1"), "GET /5 - | - | lang=de; sessionid=1 | -"),
                ("GET", "/6?utm_source=mail&id=3", ("X-Other", "1"), "GET /6?utm_source=mail&id=3 - | - | - | -"),
                ("GET", "/7", ("If-None-Match", "\"a\""), "GET /7 - | - | - | \"a\""),
            ] {
                for node in nodes.iter().chain(nodes) {
                    let before = origin.total_calls();
                    let response = node.request(method, target).header(header.0, header.1).send();
                    assert_eq!(response.header("x-seen"), Some(expected), "ttl: {ttl}");
                    assert!(origin.total_calls() - before <= most_calls, "{expected}");
                }
            }
        });
    }
}

#[test]
fn waiters_of_an_uncached_answer_each_send_their_own_request() {
    let gate = Gate::closed();
    let origin = Origin::start(move |call| echo(call, "cookie").cache("private").after(gate));
    let node = Node::start(&origin, "defaults: {ttl: 1m, session_cookies: [sessionid]}");
    let cookies = ["csrftoken=a", "csrftoken=b", "csrftoken=c"];

    let herd = cookies.map(|cookie| node.request("GET", "/login").header("Cookie", cookie).begin());
    node.await_waiters(3);
    gate.open();
    assert_eq!(texts(herd), cookies);
}

#[test]
fn what_is_stored_was_fetched_without_the_removed_cookies_and_parameters() {
    let origin = || Origin::start(|call| Reply::ok().cache("max-age=60").body(seen(call)));
    let yaml = "defaults: {session_cookies: [sessionid], key: {ignore_query: ['utm_*']}}";
    alone_and_in_a_fleet(origin, yaml, |origin, nodes| {
        let first = nodes[0].get_with("/a?utm_source=mail", &[("Cookie", "cart=7")]);
        assert_eq!(first.text(), "GET /a?utm_source=mail - | - | cart=7 | -");
        assert_bodies(nodes, "/a?utm_source=ad", &[(&[("Cookie", "cart=8")], "GET /a - | - | - | -")]);
        assert_eq!(origin.total_calls(), 2);
    });
}

#[test]
fn redirect_keeps_the_parameters_that_the_key_ignores() {
    let moved = |call: &Call| Reply::status(301).header("Location", call.target.replace("/old", "/new"));
    for ttl in ["0s", "60s"] {
        let yaml = format!("defaults: {{ttl: {ttl}, key: {{ignore_query: ['utm_*']}}}}");
        alone_and_in_a_fleet(
            || Origin::start(moved),
            &yaml,
            |_, nodes| {
                for node in nodes {
                    assert_eq!(
                        node.get("/old?utm_source=mail&id=3").header("location"),
                        Some("/new?utm_source=mail&id=3")
                    );
                }
            },
        );
    }
}

#[test]
fn single_use_link_is_sent_once_even_on_a_route_with_a_ttl() {
    let origin = Origin::start(|_| Reply::status(302).header("Set-Cookie", "sessionid=1"));
    let node = Node::start(&origin, "defaults: {ttl: 1m, session_cookies: [sessionid]}");

    node.get_with("/callback?code=once", &[("Cookie", "state=7")]);
    assert_eq!(origin.requests().iter().map(seen).collect::<Vec<_>>(), ["GET /callback?code=once - | - | state=7 | -"]);
}

#[test]
fn cold_head_gets_the_answer_to_a_head() {
    let upload = |call: &Call| match call.method.as_str() {
        "HEAD" => Reply::ok().header("Upload-Offset", 70).cache("no-store"),
        _ => Reply::ok().cache("max-age=60"),
    };
    for yaml in ["", TTL_ROUTE] {
        alone_and_in_a_fleet(
            || Origin::start(upload),
            yaml,
            |_, nodes| {
                let offset = |request: Request| request.send().header("upload-offset").map(String::from);
                assert_eq!(offset(nodes[0].request("HEAD", "/files/1")).as_deref(), Some("70"));
                await_hits(nodes, "/files/1", &[]);
                assert!(offset(nodes[0].request("HEAD", "/files/1").header("Tus-Resumable", "1.0.0")).is_some());
            },
        );
    }
}

#[test]
fn signed_request_is_never_altered_or_repeated() {
    let bucket = |call: &Call| {
        let is_intact =
            call.header("x-signed-over") == Some(&seen(call)) && call.header("surrogate-capability").is_none();
        Reply::status(if is_intact { 200 } else { 403 }).cache("public, max-age=60").header("Content-Type", "image/png")
    };
    for yaml in ["", TTL_ROUTE, "defaults: {ttl: 1m, credentials: key, key: {ignore_query: [v]}}"] {
        alone_and_in_a_fleet(
            || Origin::start(bucket),
            yaml,
            |origin, nodes| {
                for (query, authorization) in
                    [("v=1", Some("AWS4-HMAC-SHA256 Signature=a")), ("v=1&X-Amz-Signature=a", None)]
                {
                    for (number, method, range, codings) in
                        [(1, "HEAD", "-", "br"), (2, "GET", "bytes=0-1", "identity")]
                    {
                        let target = format!("/{number}.png?{query}");
                        let signed = format!("{method} {target} {range} | {codings} | - | -");
                        let headers = [("X-Signed-Over", &*signed), ("Accept-Encoding", codings), ("Range", range)];
                        let headers = headers.into_iter().filter(|(_, value)| *value != "-");
                        let headers = headers.chain(authorization.map(|value| ("Authorization", value)));
                        let request = nodes[0].request(method, &target).headers(headers);
                        assert!(request.send().status < 300, "{signed} with {yaml}");
                    }
                }
                nodes[0].await_metric("fills_in_flight", 0.0);
                assert_eq!(origin.total_calls(), 4);
            },
        );
    }
}

#[test]
fn range_of_rows_gets_each_page() {
    for (yaml, cache, status) in [(TTL_ROUTE, None, 200), ("", Some("max-age=60"), 200), (TTL_ROUTE, None, 206)] {
        let rows = move |call: &Call| {
            let range = call.header("range").unwrap_or("all rows").to_owned();
            let reply = Reply::status(call.header("range").map_or(200, |_| status)).header("Content-Range", &range);
            cache.into_iter().fold(reply.body(range), Reply::cache)
        };
        alone_and_in_a_fleet(
            || Origin::start(rows),
            yaml,
            |_, nodes| {
                let pages = ["0-1", "2-3", "items=0-1"].map(|range| [("Range", range)]);
                let clients = [(&pages[0][..], "0-1"), (&[], "all rows"), (&pages[1], "2-3"), (&pages[2], "items=0-1")];
                assert_bodies(nodes, "/rows", &clients);
            },
        );
    }
}

#[test]
fn link_that_works_once_is_not_spent_by_a_fill() {
    let origin = Origin::start(|call| match call.method.as_str() {
        "HEAD" => Reply::ok(),
        _ => Reply::ok().header("Set-Cookie", "sid=1"),
    });
    let node = Node::start(&origin, "defaults: {ttl: 10m, key: {ignore_query: ['utm_*']}}");
    for target in ["/login?token=abc&utm_source=mail", "/reset/MQ/c5x1kq-9f86d081884c7d659a2feaa0/?utm_source=mail"] {
        node.request("HEAD", target).send();
        assert_eq!(node.get(target).header("set-cookie"), Some("sid=1"));
    }
    let methods: Vec<_> = origin.requests().iter().map(|call| call.method.clone()).collect();
    assert_eq!(methods, ["HEAD", "GET", "HEAD", "GET"]);
}

#[test]
fn every_head_of_a_resumable_upload_is_answered_by_the_origin() {
    let origin = Origin::start(|call| match call.method.as_str() {
        "HEAD" => Reply::ok().header("Upload-Offset", call.number),
        _ => Reply::ok(),
    });
    let node = Node::start(&origin, "defaults: {ttl: 10m}");
    for offset in ["1", "2", "3"] {
        assert_eq!(node.request("HEAD", "/files/1").send().header("upload-offset"), Some(offset));
    }
}

#[test]
fn follow_up_that_failed_does_not_break_up_a_later_herd() {
    let gate = Gate::closed();
    let origin = Origin::start(move |call| match (call.method.as_str(), call.number) {
        ("HEAD", _) => Reply::ok().cache("max-age=600"),
        (_, 2) => Reply::status(503),
        _ => Reply::ok().cache("max-age=600").after(gate),
    });
    let node = Node::start(&origin, "");
    node.request("HEAD", "/a").send();
    node.await_metric("origin_failures_total", 1.0);
    node.await_metric("fills_in_flight", 0.0);
    node.request("HEAD", "/a").send();
    let herd = node.request("GET", "/a").herd(5);
    node.await_waiters(5);
    gate.open();

    assert_eq!((texts(herd), origin.calls("/a")), (vec!["v4".to_owned(); 5], 4));
}
