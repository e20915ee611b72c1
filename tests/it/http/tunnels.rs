//! Upgrades and long polls.

use std::net::{Shutdown, TcpStream};

use super::manual::*;
use crate::support::*;

const SWITCH: &str = "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n";

fn upgrade(node: &Node, protocol: &str) -> Request {
    node.request("GET", "/live").header("Connection", "keep-alive, Upgrade").header("Upgrade", protocol)
}

/// Both ends send their first bytes right behind their heads.
fn open_tunnel(origin: &Manual, node: &Node) -> (Connection, TcpStream) {
    let mut client = upgrade(node, "websocket").header("Sec-WebSocket-Key", "key").begin();
    client.write("early.");
    let (mut peer, head) = origin.accept();
    for line in ["connection: upgrade", "upgrade: websocket", "sec-websocket-key: key"] {
        assert!(head.contains(line), "{head}");
    }
    peer.say(&format!("{SWITCH}Sec-WebSocket-Accept: proof\r\n\r\nhello."));
    let response = client.finish();
    assert_eq!((response.status, response.header("upgrade")), (101, Some("websocket")));
    assert_eq!(response.header("sec-websocket-accept"), Some("proof"));
    assert_eq!([peer.until("."), client.socket().until(".")], ["early.", "hello."]);
    (client, peer)
}

#[test]
fn tunnel_carries_any_bytes_and_each_side_closes_by_itself() {
    let (origin, node) = Manual::with_node();
    let (mut client, mut peer) = open_tunnel(&origin, &node);

    let bytes = "POST / HTTP/1.1\r\nContent-Length: 0\r\nContent-Length: 0\r\n\r\n\0";
    client.write(bytes);
    client.socket().get_ref().shutdown(Shutdown::Write).unwrap();
    assert_eq!(peer.rest(), bytes);
    peer.say("goodbye");
    drop(peer);
    assert_eq!(client.socket().rest(), "goodbye");
    node.await_metric("connections", 0.0);
}

#[test]
fn stopping_node_lets_a_tunnel_finish() {
    let (origin, mut node) = Manual::with_node();
    let (mut client, mut peer) = open_tunnel(&origin, &node);

    node.process.signal(Signal::SIGTERM);
    eventually("the listener is closed", || TcpStream::connect(node.addr()).is_err());
    // Longer than the second that idle connections are given.
    outlive(1);
    peer.say("going away");
    drop(peer);
    assert_eq!(client.socket().rest(), "going away");
    drop(client);
    assert!(node.process.await_exit().success());
}

#[test]
fn declined_upgrade_is_an_ordinary_answer_that_is_not_stored() {
    let origin = Origin::caching("max-age=60");
    let node = Node::start(&origin, "");

    let mut client = node.connect();
    assert_eq!(client.send(&upgrade(&node, "websocket")).detail(), Some("upgrade"));
    assert_eq!(client.get("/live").text(), "v2");
    assert_eq!(client.send(&upgrade(&node, "websocket")).text(), "v3");
}

#[test]
fn origin_is_not_offered_h2c_and_cannot_switch_unasked() {
    let origin = Origin::start(|_| Reply::raw(format!("{SWITCH}\r\n")));
    let node = Node::start(&origin, "");

    assert_eq!(upgrade(&node, "h2c").send().status, 502);
    assert_eq!(origin.last_request().header("upgrade"), None);
}

#[test]
fn long_polls_wait_side_by_side_once_their_url_is_known() {
    let gate = Gate::closed();
    let origin = Origin::start(move |call| match call.number {
        1 => Reply::ok().cache("no-store"),
        _ => Reply::ok().cache("no-store").after(gate),
    });
    let node = Node::start(&origin, "limits: {node_fills: 2}");
    node.get("/poll");

    let polls = node.request("GET", "/poll").herd(8);
    origin.await_calls("/poll", 9);
    gate.open();
    let mut answers = texts(polls);
    answers.sort();
    assert_eq!(answers, ["v2", "v3", "v4", "v5", "v6", "v7", "v8", "v9"]);
}

#[test]
fn long_poll_and_event_stream_end_with_their_clients() {
    let (origin, node) = Manual::with_node();
    let mut stream = node.begin("/live");
    let (mut events, _) = origin.accept();
    events.say("HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\ndata: 1\n\n");
    assert_eq!(stream.stream().read(9), "data: 1\n\n");
    let poll = node.begin("/live");
    let (mut silent, _) = origin.accept();

    drop((stream, poll));
    assert_eq!([events.rest(), silent.rest()], ["", ""]);
}

/// As `docker attach` and `kubectl exec` ask for theirs.
#[test]
fn post_can_open_a_tunnel() {
    let (origin, node) = Manual::with_node();
    let request = node.request("POST", "/attach").header("Connection", "Upgrade").header("Upgrade", "tcp");
    let mut client = request.begin();
    let (mut peer, _) = origin.accept();
    peer.say("HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n\r\nhello.");

    assert_eq!(client.finish().status, 101);
    client.write("hi.");
    assert_eq!([peer.until("."), client.socket().until(".")], ["hi.", "hello."]);
}
