//! Where messages and connections end.

use std::io::ErrorKind;
use std::net::Shutdown;

use super::manual::*;
use crate::support::*;

const AMBIGUOUS: [&str; 9] = [
    "Content-Length: 5\r\nTransfer-Encoding: chunked",
    "Transfer-Encoding: chunked\r\nContent-Length: 5",
    "transfer-encoding:chunked\nCONTENT-LENGTH: x",
    "Content-Length: 5\r\nContent-Length: 5",
    "Content-Length: 0\r\nAccept: */*\r\nContent-Length: 0",
    "Transfer-Encoding: gzip, chunked",
    "Transfer-Encoding: identity\r\nTransfer-Encoding: chunked",
    "Transfer-Encoding: chunked, chunked",
    "Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked",
];

fn message(method: &str, target: &str, fields: &str) -> String {
    format!("{method} {target} HTTP/1.1\r\nHost: {HOST}\r\n{fields}\r\n\r\n0\r\n\r\n")
}

#[test]
fn ambiguous_length_reaches_neither_the_origin_nor_the_cache() {
    let origin = Origin::caching("max-age=60");
    let node = Node::start(&origin, "");
    node.get("/a");

    for (fields, method) in AMBIGUOUS.iter().flat_map(|fields| [(fields, "GET"), (fields, "POST")]) {
        let mut reused = node.connect();
        assert!(reused.get("/a").is_hit());
        for mut client in [node.connect(), reused] {
            client.write(message(method, "/a", fields) + "GET /behind HTTP/1.1\r\nHost: a\r\n\r\n");
            let refusal = client.finish();
            assert_eq!((refusal.status, refusal.text().trim()), (400, "the request's length is ambiguous"), "{fields}");
            assert!(client.is_closed());
        }
    }
    assert_eq!(origin.total_calls(), 1);
}

#[test]
fn pipeline_is_served_up_to_its_ambiguous_request() {
    let origin = Origin::caching("max-age=60");
    let node = Node::start(&origin, "");

    for fields in AMBIGUOUS {
        let ambiguous = message("POST", "/ambiguous", fields);
        let (start, size) = ("POST /sound HTTP/1.1\r\nHost: a\r\n", ambiguous.len());
        let mut client = node.connect();
        client.write(format!(
            "{start}Content-Length: {size}\r\n\r\n{ambiguous}\
             {start}Transfer-Encoding: chunked\r\n\r\n{size:x}\r\n{ambiguous}\r\n0\r\n\r\n{ambiguous}"
        ));
        assert_eq!([(); 3].map(|()| client.finish().status), [200, 200, 400], "{fields}");
        assert_eq!(origin.last_request().body, ambiguous.as_bytes());
    }
    assert_eq!(origin.calls("/ambiguous"), 0);
}

#[test]
fn other_malformed_framing_is_refused() {
    let origin = Origin::caching("max-age=60");
    let node = Node::start(&origin, "");

    for request in [
        message("POST", "/", "Transfer-Encoding: gzip"),
        message("POST", "/", "Transfer-Encoding: chunked, identity"),
        message("POST", "/", "Transfer-Encoding : chunked"),
        message("POST", "/", "Content-Length: 5\r\n Transfer-Encoding: chunked"),
        message("POST", "/", "Content-Length: 5, 5"),
        message("POST", "/", "Content-Length: +5"),
        message("POST", "/", "Transfer-Encoding: chunked").replace("1.1", "1.0"),
        message("GET", "http://a/", "Host: a"),
        message("CONNECT", "shop.test:443", "Accept: */*"),
    ] {
        let mut client = node.connect();
        client.write(&request);
        assert_eq!(client.finish().status, 400, "{request:?}");
    }
    assert_eq!(origin.total_calls(), 0);
}

#[test]
fn oversized_head_is_refused_with_its_cause() {
    let origin = Origin::caching("max-age=60");
    let node = Node::start(&origin, "");

    assert_eq!(node.get(&"/".repeat(16 * 1024 + 1)).status, 414);
    assert_eq!(node.get_with("/", &[("Cookie", &"a".repeat(1 << 20))]).status, 431);
    assert_eq!(node.get_with("/", &[("Accept", "*/*"); 100]).status, 431);
    assert_eq!(origin.total_calls(), 0);
}

#[test]
fn origins_chunks_win_over_its_length_and_other_codings_are_refused() {
    let origin = Origin::start(|call| {
        let coding = if call.target == "/coded" { "gzip, chunked" } else { "chunked" };
        let fields = format!("Cache-Control: max-age=60\r\nContent-Length: 2\r\nTransfer-Encoding: {coding}");
        Reply::raw(format!("HTTP/1.1 200 OK\r\n{fields}\r\n\r\n5\r\nwhole\r\n0\r\n\r\n"))
    });
    let node = Node::start(&origin, "");

    assert_eq!([node.get("/a").text(), node.get("/a").text()], ["whole"; 2]);
    assert_eq!(node.get("/coded").status, 502);
}

#[test]
fn http_1_0_client_can_tell_a_cut_body_from_a_whole_one() {
    for (cache, cut) in [("max-age=60", true), ("no-store", true), ("max-age=60", false), ("no-store", false)] {
        let gate = Gate::closed();
        let origin = Origin::start(move |_| {
            let reply = Reply::ok().cache(cache).chunk("start").pause(gate);
            if cut { reply.cut() } else { reply }
        });
        let node = Node::start(&origin, "");

        let mut client = node.connect();
        client.write("GET /a HTTP/1.0\r\n\r\n");
        let mut body = client.stream();
        assert_eq!(body.read(5), "start");
        gate.open();
        assert_eq!(body.finish().err().map(|error| error.kind()), cut.then_some(ErrorKind::ConnectionReset));
    }
}

#[test]
fn http_1_0_client_may_keep_its_connection() {
    let origin = Origin::caching("max-age=60");
    let node = Node::start(&origin, "");

    let mut client = node.connect();
    for _ in 0..3 {
        client.write("GET /a HTTP/1.0\r\nConnection: Keep-Alive\r\n\r\n");
        let response = client.finish();
        assert_eq!((response.text().as_str(), response.header("connection")), ("v1", Some("keep-alive")));
    }
}

#[test]
fn client_that_closes_its_side_still_gets_its_answers() {
    let large = "x".repeat(6 << 20);
    let origin = Origin::start(move |call| match call.target.as_str() {
        "/large" => Reply::ok().cache("max-age=60").body(large.clone()),
        _ => Reply::ok().cache("max-age=60"),
    });
    let node = Node::start(&origin, "");
    node.get("/large");

    for (requests, lengths) in [
        (format!("GET /large HTTP/1.1\r\nHost: {HOST}\r\n\r\n"), vec![6 << 20]),
        ("GET /miss HTTP/1.0\r\n\r\n".into(), vec![2]),
        (message("POST", "/write", "Content-Length: 5").repeat(2), vec![2, 2]),
    ] {
        let mut client = node.connect();
        client.write(&requests);
        client.socket().get_ref().shutdown(Shutdown::Write).unwrap();
        for length in lengths {
            assert_eq!(client.finish().body.len(), length, "{requests:?}");
        }
        assert!(client.is_closed());
    }
}

#[test]
fn trailers_pass_in_both_directions_and_are_never_stored() {
    let (origin, node) = Manual::with_node();
    let chunked = "Transfer-Encoding: chunked\r\nTrailer: Checksum\r\n\r\n2\r\nhi\r\n0\r\nChecksum: 7\r\n\r\n";
    let mut client = node.connect();

    for (method, end) in [("PUT", chunked), ("GET", "\r\n"), ("GET", "\r\n")] {
        client.write(format!("{method} /a HTTP/1.1\r\nHost: a\r\nTE: trailers\r\nConnection: TE\r\n{end}"));
        let (mut peer, head) = origin.accept();
        assert!(head.contains("te: trailers"), "{head}");
        if method == "PUT" {
            assert_eq!(peer.head(), "2\r\nhi\r\n0\r\nchecksum: 7\r\n\r\n");
        }
        peer.say(&format!("HTTP/1.1 200 OK\r\nConnection: close\r\nCache-Control: max-age=60\r\n{chunked}"));
        assert!(client.socket().head().contains("trailer: Checksum"));
        assert_eq!(client.socket().head(), "2\r\nhi\r\n0\r\nchecksum: 7\r\n\r\n");
    }
}

#[test]
fn options_for_the_whole_server_keeps_its_asterisk() {
    let origin = Origin::start(|_| Reply::status(204).header("Allow", "GET"));
    let node = Node::start(&origin, "");

    assert_eq!(node.request("OPTIONS", "*").send().header("allow"), Some("GET"));
    assert_eq!(origin.last_request().target, "*");
    assert_eq!(node.get("*").status, 400);
}

#[test]
fn other_interim_responses_do_not_disturb_the_final_one() {
    let interim = "HTTP/1.1 102 Processing\r\n\r\nHTTP/1.1 103 Early Hints\r\nLink: </a.css>\r\n\r\n";
    let origin = Origin::start(move |_| Reply::raw(format!("{interim}{EMPTY_OK}")));
    let node = Node::start(&origin, "");

    let response = node.get("/a");
    assert_eq!((response.status, response.header("link")), (200, None));
}
