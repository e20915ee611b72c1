//! Request bodies: `Expect`, early answers and size.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::thread;

use super::manual::*;
use crate::support::*;

const REFUSAL: &str = "HTTP/1.1 413 Too Large\r\nConnection: close\r\nContent-Length: 2\r\n\r\nno";

fn put(node: &Node, length: u64) -> Request {
    node.request("PUT", "/file").header("Content-Length", length)
}

#[test]
fn client_is_told_to_continue_by_the_origin_or_after_its_silence() {
    for interim in ["HTTP/1.1 100 Continue\r\n\r\n", ""] {
        let (origin, node) = Manual::with_node();
        let mut client = put(&node, 4).header("Expect", "100-Continue").begin();
        let (mut peer, head) = origin.accept();
        assert!(head.contains("expect: 100-Continue"), "{head}");

        peer.say(interim);
        assert_eq!(client.finish().status, 100);
        client.write("body");
        assert_eq!(peer.until("body"), "body");
        peer.say(EMPTY_OK);
        let response = client.finish();
        assert_eq!((response.status, response.header("connection")), (200, None));
    }
}

#[test]
fn client_is_not_told_to_continue_when_the_origin_refuses() {
    for refusal in [REFUSAL.to_owned(), REFUSAL.replace("Connection: close\r\n", "")] {
        let (origin, node) = Manual::with_node();
        let mut client = put(&node, 4).header("Expect", "100-continue").begin();
        let (mut peer, _) = origin.accept();
        peer.say(&refusal);

        let response = client.finish();
        assert_eq!((response.status, response.header("connection")), (413, Some("close")));
        assert_eq!(response.text(), "no");
        drop(client);
        assert_eq!(peer.rest(), "");
    }
}

/// Such a client, like Python's, reads nothing until it has sent everything.
#[test]
fn answer_in_the_middle_of_an_upload_reaches_a_client_that_keeps_sending() {
    const SIZE: u64 = 32 << 20;
    let (origin, node) = Manual::with_node();

    for _ in 0..5 {
        let mut client = put(&node, SIZE).begin();
        let sender = thread::spawn(move || {
            client.write(vec![b'x'; SIZE as usize]);
            client.finish()
        });
        let (mut peer, _) = origin.accept();
        peer.set_nodelay(true).unwrap();
        io::copy(&mut (&peer).take(1 << 20), &mut io::sink()).unwrap();
        peer.say(REFUSAL);
        drop(peer);
        let response = sender.join().unwrap();
        assert_eq!((response.status, response.text().as_str()), (413, "no"));
    }
}

#[test]
fn upload_and_response_stream_at_the_same_time() {
    let (origin, node) = Manual::with_node();
    let mut client = put(&node, 4).begin();
    let (mut peer, _) = origin.accept();
    peer.say("HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\n");
    client.socket().head();

    for piece in ["ab", "cd"] {
        client.write(piece);
        let heard = peer.until(piece);
        peer.say(&heard.to_uppercase());
        assert_eq!(client.socket().until(&piece.to_uppercase()).len(), 2);
    }
}

#[test]
fn cut_upload_does_not_look_whole_to_the_origin() {
    let (origin, node) = Manual::with_node();
    let mut client = node.request("POST", "/a").header("Transfer-Encoding", "chunked").begin();
    client.write("2\r\nhi\r\n");
    let (mut peer, _) = origin.accept();
    peer.until("hi\r\n");

    client.socket().get_ref().shutdown(Shutdown::Write).unwrap();
    assert_eq!(peer.rest(), "");
    assert_eq!(client.finish().status, 400);
}

#[test]
fn large_upload_streams_in_flat_memory() {
    const MEBIBYTES: u64 = 256;
    let (origin, node) = Manual::with_node();
    let before = node.process.resident();

    let mut client = put(&node, MEBIBYTES << 20).begin();
    let sender = thread::spawn(move || {
        let piece = vec![b'x'; 1 << 20];
        (0..MEBIBYTES).for_each(|_| client.socket().get_mut().write_all(&piece).unwrap());
        client.finish()
    });
    let (mut peer, _) = origin.accept();
    for _ in 0..8 {
        let part = (MEBIBYTES << 20) / 8;
        assert_eq!(io::copy(&mut (&peer).take(part), &mut io::sink()).unwrap(), part);
        assert!(node.process.resident() < before + (48 << 20));
    }
    peer.say(EMPTY_OK);
    assert_eq!(sender.join().unwrap().status, 200);
}
