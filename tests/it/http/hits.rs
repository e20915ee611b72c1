//! The shortcuts of a hit: large bodies that the kernel sends from a file, and the ready-made headers of hot entries.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixStream;

use bytes::Bytes;
use http_body_util::{BodyExt, Empty};
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde_json::json;
use tempfile::TempDir;

use super::codings::negotiate;
use super::manual::{ReadText, WriteText};
use crate::support::*;

/// More than the buffers of two sockets take in.
const LENGTH: usize = 8_000_000;
const RANGES: [(&str, std::ops::Range<usize>); 3] =
    [("all", 0..LENGTH), ("bytes=4099-7000000", 4099..7_000_001), ("bytes=-40001", LENGTH - 40_001..LENGTH)];

/// The first answer is random bytes, and later ones are as many zeros.
fn large() -> (Origin, Bytes) {
    let mut body = vec![0; LENGTH];
    rand::fill(&mut body[..]);
    let body = Bytes::from(body);
    let first = body.clone();
    let origin = Origin::start(move |call| {
        Reply::ok().cache("max-age=600").body(if call.number == 1 { first.clone() } else { vec![0; LENGTH].into() })
    });
    (origin, body)
}

fn purge(node: &Node) {
    assert_eq!(node.admin_post("/purge", json!({"everything": true})).status, 200);
}

fn slow_readers_outlast_their_entry<S: Read + Write>(node: &Node, body: &Bytes, connect: impl Fn() -> S) {
    let ask = |client: &mut S, range: &str| {
        client.say(&format!("GET /large HTTP/1.1\r\nHost: {HOST}\r\nRange: {range}\r\n\r\n"));
        client.head()
    };
    let read = |client: &mut S, length| {
        let mut bytes = vec![0; length];
        client.read_exact(&mut bytes).unwrap();
        bytes
    };
    let mut first = connect();
    ask(&mut first, "all");
    assert!(read(&mut first, LENGTH) == *body);

    let stalled = RANGES.map(|(range, part)| {
        let mut client = connect();
        let head = ask(&mut client, range);
        assert!(head.contains("; hit") && head.contains(&format!("content-length: {}\r", part.len())), "{head}");
        (client, part)
    });
    // This one leaves in the middle of its body.
    ask(&mut connect(), "all");
    purge(node);
    ask(&mut first, "all");
    assert!(read(&mut first, LENGTH) == vec![0; LENGTH]);

    for (mut client, part) in stalled {
        assert!(read(&mut client, part.len()) == body[part]);
        assert!(ask(&mut client, "bytes=0-0").starts_with("HTTP/1.1 206"));
    }
}

#[test]
fn slow_readers_over_tcp_get_the_bytes_of_an_entry_that_is_replaced_meanwhile() {
    let (origin, body) = large();
    let node = Node::start(&origin, "");
    slow_readers_outlast_their_entry(&node, &body, || node.connect().socket().get_ref().try_clone().unwrap());
}

#[test]
fn slow_readers_over_a_unix_socket_get_the_bytes_of_an_entry_that_is_replaced_meanwhile() {
    let ((origin, body), dir) = (large(), TempDir::new().unwrap());
    let path = dir.path().join("front");
    let node = Node::start(&origin, &format!("listen: 'unix:{}'", path.display()));
    slow_readers_outlast_their_entry(&node, &body, || {
        let client = UnixStream::connect(&path).unwrap();
        client.set_read_timeout(Some(PATIENCE)).unwrap();
        client
    });
}

/// The windows are wide and the client's runtime stands still, so it is the socket that fills.
#[test]
fn slow_readers_over_http2_get_the_bytes_of_an_entry_that_is_replaced_meanwhile() {
    let (origin, body) = large();
    let node = Node::start(&origin, "");
    node.get("/large");
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let socket = TcpStream::connect(node.addr()).unwrap();
    socket.set_nonblocking(true).unwrap();

    let asking = async {
        let mut builder = hyper::client::conn::http2::Builder::new(TokioExecutor::new());
        builder.initial_stream_window_size(1 << 24).initial_connection_window_size(1 << 26);
        let socket = TokioIo::new(tokio::net::TcpStream::from_std(socket).unwrap());
        let (mut sender, connection) = builder.handshake(socket).await.unwrap();
        tokio::spawn(connection);
        let asked = RANGES.map(|(range, _)| {
            let request = http::Request::get(format!("http://{HOST}/large")).header("range", range);
            sender.send_request(request.body(Empty::<Bytes>::new()).unwrap())
        });
        (futures_util::future::join_all(asked).await, sender)
    };
    let (responses, _sender) = runtime.block_on(async { tokio::time::timeout(PATIENCE, asking).await.unwrap() });
    purge(&node);
    assert!(node.get("/large").body == vec![0; LENGTH]);

    for (response, (_, part)) in responses.into_iter().zip(RANGES) {
        let read = runtime.block_on(async { tokio::time::timeout(PATIENCE, response.unwrap().collect()).await });
        assert!(read.unwrap().unwrap().to_bytes() == body[part]);
    }
}

#[test]
fn hot_entry_keeps_its_forms_apart_and_takes_the_headers_of_a_revalidation() {
    let origin =
        Origin::start(|call| negotiate(call, "max-age=600, stale-while-revalidate=600").header("X-Fetch", call.number));
    let node = Node::start(&origin, "");
    let mut client = node.connect();
    let plain = node.request("GET", "/page");
    let forms = [
        (plain.clone(), 200, None, true),
        (plain.clone().header("Accept-Encoding", "gzip"), 200, Some("gzip"), true),
        (plain.clone().header("If-None-Match", "\"plain\""), 304, None, false),
        (plain.clone().header("Range", "bytes=0-3"), 206, None, true),
        (node.request("HEAD", "/page"), 200, None, false),
    ];
    client.send(&plain);

    for fetch in ["1", "2"] {
        eventually("the entry is of this fetch", || client.send(&plain).header("x-fetch") == Some(fetch));
        for (request, status, coding, has_body) in forms.iter().cycle().take(60) {
            let response = client.send(request);
            assert_eq!((response.status, response.header("content-encoding")), (*status, *coding));
            assert_eq!((response.header("x-fetch"), !response.body.is_empty()), (Some(fetch), *has_body));
            assert_eq!(response.header("content-range").is_some(), *status == 206);
            assert_eq!(response.headers.all("cache-status").len(), 1);
        }
        node.admin_post("/purge", json!({"everything": true, "soft": true}));
    }
}
