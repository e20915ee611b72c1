//! Targets with bytes that a URL should escape, and that origins accept as they are.

use std::io::{BufRead, BufReader, Read};
use std::net::Shutdown;
use std::os::unix::net::UnixListener;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::manual::*;
use super::origins::{accept_tls, certificate, node_trusting};
use crate::real_programs::curl;
use crate::support::*;

/// It has every kind of byte that needs help, beside an escape that must stay one.
const ODD: &[u8] = b"/a`<\xe9>%3C?q=\"<\xff>\"%22\xc3\xa9";
const UPGRADE: &str = "Connection: upgrade\r\nUpgrade: websocket\r\n";

fn line(method: &str, target: &[u8]) -> Vec<u8> {
    [method.as_bytes(), b" ", target, b" HTTP/1.1\r\n"].concat()
}

fn head(method: &str, target: &[u8], fields: &str) -> Vec<u8> {
    [line(method, target), format!("Host: {HOST}\r\n{fields}\r\n").into_bytes()].concat()
}

/// Reads a head, and checks its first line byte for byte.
#[track_caller]
fn assert_asked(peer: &mut impl BufRead, method: &str, target: &[u8]) {
    let mut asked = Vec::new();
    peer.read_until(b'\n', &mut asked).unwrap();
    assert_eq!(asked.escape_ascii().to_string(), line(method, target).escape_ascii().to_string());
    peer.head();
}

fn echoing_origin() -> Origin {
    Origin::start(|call| Reply::ok().cache("no-store").body(call.target.clone()))
}

#[test]
fn every_visible_byte_reaches_the_origin_as_it_was_written() {
    let (origin, node) = Manual::with_node();
    let mut client = node.connect();

    // A `#` ends the target.
    for byte in (0x21..=0xff).filter(|byte| !matches!(byte, b'#' | 0x7f)) {
        for target in [[b"/a", &[byte][..], b"z"].concat(), [b"/?", &[byte][..], b"z"].concat()] {
            client.write(head("GET", &target, ""));
            let mut peer = BufReader::new(origin.connection());
            assert_asked(&mut peer, "GET", &target);
            peer.get_mut().say("HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n");
            assert_eq!(client.finish().status, 204);
        }
    }
}

#[test]
fn https_and_unix_origins_get_the_written_target() {
    fn exchange(node: &Node, accept: impl FnOnce() -> Box<dyn Peer>) {
        let mut client = node.connect();
        client.write([&head("PUT", ODD, "Content-Length: 4\r\n")[..], b"< >."].concat());
        let mut peer = BufReader::new(accept());
        assert_asked(&mut peer, "PUT", ODD);
        assert_eq!(peer.until("."), "< >.");
        peer.get_mut().say(EMPTY_OK);
        assert_eq!(client.finish().status, 200);
    }
    trait Peer: Read + std::io::Write {}
    impl<T: Read + std::io::Write> Peer for T {}

    let (origin, own, dir) = (Manual::start(), certificate("localhost"), TempDir::new().unwrap());
    exchange(&node_trusting(&origin, &own, &dir), || Box::new(accept_tls(&origin, &own)));

    let path = dir.path().join("origin");
    let origin = UnixListener::bind(&path).unwrap();
    origin.set_nonblocking(true).unwrap();
    exchange(&Node::builder().config(&format!("origin: 'unix:{}'", path.display())).start(), || {
        let (peer, _) = eventually_some("the node connects", || origin.accept().ok());
        peer.set_nonblocking(false).unwrap();
        peer.set_read_timeout(Some(PATIENCE)).unwrap();
        Box::new(peer)
    });
}

#[test]
fn pipeline_keeps_each_target_with_its_request_and_leaves_bodies_and_fields_alone() {
    let origin = echoing_origin();
    let node = Node::start(&origin, "");
    let (body, note) = (head("GET", ODD, ""), "\"<a> `b`\"");
    let chunks = [format!("{:x}\r\n", body.len()).as_bytes(), &body, b"\r\n0\r\n\r\n"].concat();

    let mut client = node.connect();
    let requests = [
        head("POST", b"/1?<", &format!("Note: {note}\r\nContent-Length: {}\r\n", body.len())),
        body.clone(),
        head("PUT", b"/2?>", "Transfer-Encoding: chunked\r\n"),
        chunks,
        head("GET", b"/3?\"", ""),
        head("GET", b"/4?%22", ""),
        head("GET", b"/5`", UPGRADE),
        head("DELETE", b"http://shop.test?6<#<", ""),
    ];
    client.write(requests.concat());
    client.socket().get_ref().shutdown(Shutdown::Write).unwrap();
    assert_eq!([(); 6].map(|()| client.finish().text()), ["/1?<", "/2?>", "/3?\"", "/4?%22", "/5`", "/?6<"]);
    assert!(client.is_closed());
    let calls = origin.requests();
    assert_eq!((calls[0].header("note"), &calls[0].body, &calls[1].body), (Some(note), &body, &body));
}

#[test]
fn request_line_may_be_split_at_any_point() {
    let origin = echoing_origin();
    let node = Node::start(&origin, "");
    let mut client = node.connect();

    for target in ["/é`?\"<é>\"", "/\"é?`"] {
        let request = head("GET", target.as_bytes(), "");
        for at in 1..=line("GET", target.as_bytes()).len() {
            // The answer to the request in front shows that the node has read the first part.
            client.write([&head("GET", b"/front", ""), &request[..at]].concat());
            assert_eq!(client.finish().text(), "/front");
            client.write(&request[at..]);
            assert_eq!(client.finish().text(), target, "split at {at}");
        }
    }
}

#[test]
fn large_upload_follows_its_written_target() {
    let origin = echoing_origin();
    let node = Node::start(&origin, "");
    let body: Vec<u8> = (0..=250).cycle().take(4 << 20).collect();

    assert_eq!(node.request("PUT", "/file?<").body(body.clone()).send().text(), "/file?<");
    assert!(origin.last_request().body == body);
}

#[test]
fn tunnel_opens_and_bytes_sent_ahead_of_it_do_not_change() {
    let (origin, node) = Manual::with_node();
    let early = head("GET", ODD, "");

    for target in [ODD, b"/plain"] {
        let mut client = node.connect();
        client.write([head("GET", target, UPGRADE), early.clone()].concat());
        let mut peer = BufReader::new(origin.connection());
        assert_asked(&mut peer, "GET", target);
        peer.get_mut().say(&format!("HTTP/1.1 101 Switching Protocols\r\n{UPGRADE}\r\n"));
        assert_eq!(client.finish().status, 101);
        client.write(&early);
        client.socket().get_ref().shutdown(Shutdown::Write).unwrap();
        let mut tunnelled = Vec::new();
        peer.read_to_end(&mut tunnelled).unwrap();
        assert_eq!(tunnelled, early.repeat(2));
    }
}

#[test]
fn malformed_and_oversized_requests_are_still_refused() {
    let origin = echoing_origin();
    let node = Node::start(&origin, "");
    let long = |filler: &str, length| format!("/<{}", filler.repeat(length)).into_bytes();

    let controls = (0..=0x20).chain([0x7f]).map(|byte| (head("GET", &[b'/', b'<', byte, b'z'], ""), 400));
    for (request, status) in controls.chain([
        (head("G<T", b"/<", ""), 400),
        (head("GET", b"<", ""), 400),
        (head("GET", b"http://a<b/", ""), 400),
        (head("POST", ODD, "Content-Length: 0\r\nContent-Length: 0\r\n"), 400),
        (head("POST", ODD, "Content-Length: 5\r\nTransfer-Encoding: chunked\r\n"), 400),
        (head("GET", &long("a", 16 * 1024), ""), 414),
        (head("GET", &long("<", 60 * 1024), ""), 414),
        (head("GET", &long("<", 1 << 20), ""), 431),
        (head("GET", ODD, &format!("Cookie: {}\r\n", "a".repeat(64 * 1024))), 431),
    ]) {
        let mut client = node.connect();
        client.write(&request);
        assert_eq!(client.finish().status, status, "{:.60}", request.escape_ascii().to_string());
    }
    assert_eq!(origin.total_calls(), 0);
}

#[test]
fn escapes_do_not_count_towards_the_size_of_a_head() {
    let origin = echoing_origin();
    let node = Node::start(&origin, "");
    let target = format!("/{}", "<".repeat(4000));

    assert_eq!(node.get_with(&target, &[("Cookie", &"a".repeat(60_000))]).text(), target);
}

#[test]
fn entry_is_cached_and_can_be_purged() {
    let origin = Origin::caching("max-age=60");
    let node = Node::start(&origin, "");
    let mut client = node.connect();
    let mut ask = |method, target| {
        client.write(head(method, target, ""));
        client.finish()
    };

    for (target, url) in [(&b"/a`?q=\"<>\""[..], "/a`?q=\"<>\""), (b"/caf\xe9?\xe9", "/caf%E9?%E9")] {
        assert_eq!(ask("GET", target).text(), "v1");
        assert!(ask("GET", target).is_hit());
        assert_eq!(node.admin_post("/purge", json!({"urls": [url]})).status, 200);
        assert_eq!(ask("GET", target).text(), "v2");
        assert_eq!(ask("DELETE", target).text(), "v3");
        assert_eq!(ask("GET", target).text(), "v4");
    }
}

#[test]
fn curl_queries_prometheus_without_escaping() {
    let (port, dir) = (Port::free(), TempDir::new().unwrap());
    std::fs::write(dir.path().join("prometheus.yml"), "").unwrap();
    let mut command = Command::new("prometheus");
    command.current_dir(&dir).args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]);
    let mut prometheus = Process::spawn(command.arg(format!("--web.listen-address={}", port.addr())));
    prometheus.await_listening(port.addr());
    eventually("Prometheus is ready", || Request::new(port.addr(), "GET", "/-/ready").send().status == 200);
    let node = Node::builder().config(&format!("{{origin: '{}', defaults: {{ttl: 60s}}}}", port.url())).start();

    let target = "/api/v1/query?query=absent(up{job=\"api\"})>0";
    let answer = curl(&node, target, &["--globoff"]);
    let series = &serde_json::from_slice::<Value>(&answer).unwrap()["data"]["result"][0];
    assert_eq!((&series["metric"], &series["value"][1]), (&json!({"job": "api"}), &json!("1")));
    prometheus.kill();
    assert_eq!(curl(&node, target, &["--globoff"]), answer);
}
