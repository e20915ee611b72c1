//! HTTP/2 clients that keep a node waiting. The tests move the node's clock instead of waiting for its 75 s.

use std::time::Duration;

use super::frames::{DATA, FrameClient, HEADERS};
use crate::support::*;

const LARGE: usize = 3 << 20;

fn start(gate: Gate) -> (Shim, Origin, Node) {
    let origin = Origin::start(move |call| match &call.target[..] {
        "/small" => Reply::ok().cache("max-age=86400"),
        "/large" => Reply::ok().cache("max-age=86400").body(vec![b'x'; LARGE]),
        "/poll" => Reply::ok().cache("no-store").after(gate),
        _ => Reply::ok().cache("no-store").body(vec![b'x'; LARGE]),
    });
    let shim = Shim::compile();
    let node = shim.node().origin(&origin).config("origin: {timeout: 1h, connect_timeout: 1h}").start();
    for target in ["/small", "/large"] {
        assert!(node.get(target).is_stored());
    }
    (shim, origin, node)
}

/// Moves the clock by single seconds, so that the node can count each, until `done`.
#[track_caller]
pub fn pass_time_until(shim: &Shim, what: &str, mut done: impl FnMut() -> bool) {
    eventually(what, || {
        (0..100).any(|_| {
            shim.advance(1);
            std::thread::sleep(Duration::from_millis(3));
            done()
        })
    });
}

#[test]
fn client_that_only_pings_is_closed_whatever_it_has_asked_for() {
    let (shim, _origin, node) = start(Gate::closed());
    let asked = [(0, "/small"), (0, "/large"), (0, "/passed"), (65_535, "/large"), (65_535, "/passed")];
    let mut clients = Vec::from(asked.map(|(window, target)| {
        let mut client = FrameClient::connect(&node, window);
        let stream = client.get(target);
        client.expect(HEADERS, stream);
        client
    }));
    clients.push(FrameClient::connect(&node, 0));

    shim.advance(30);
    assert!(clients.iter_mut().all(|client| client.ping() && client.resets.is_empty()));
    pass_time_until(&shim, "every connection is closed", || {
        clients.retain_mut(FrameClient::ping);
        clients.is_empty()
    });
    node.await_metric("connections", 0.0);
}

#[test]
fn request_that_is_never_finished_is_refused_and_its_connection_closed() {
    let (shim, origin) = (Shim::compile(), Origin::caching("no-store"));
    let node = shim.node().origin(&origin).config("origin: {connect_timeout: 1h}").start();
    let mut client = FrameClient::connect(&node, 0);
    client.begin_post("/upload", "text/plain");

    pass_time_until(&shim, "the connection is closed", || !client.ping());
}

#[test]
fn stalled_streams_are_reset_beside_one_that_waits_for_the_origin() {
    let gate = Gate::closed();
    let (shim, origin, node) = start(gate);
    let mut client = FrameClient::connect(&node, 65_535);
    let poll = client.get("/poll");
    origin.await_calls("/poll", 1);
    let stalled = ["/large", "/passed"].map(|target| {
        let stream = client.get(target);
        client.expect(DATA, stream);
        stream
    });

    pass_time_until(&shim, "both streams are reset", || {
        assert!(client.ping());
        client.resets.len() == 2
    });
    client.resets.sort();
    assert_eq!(client.resets, stalled);
    gate.open();
    assert_eq!(client.expect(DATA, poll).payload, b"v1");
}

#[test]
fn slow_reader_gets_all_of_a_large_body() {
    const STEP: usize = 128 * 1024;
    let (shim, _origin, node) = start(Gate::closed());
    for target in ["/large", "/passed"] {
        let mut client = FrameClient::connect(&node, 0);
        let (stream, mut received) = (client.get(target), 0);
        for allowed in (STEP..=LARGE).step_by(STEP) {
            client.widen(stream, STEP as u32);
            while received < allowed {
                received += client.expect(DATA, stream).payload.len();
            }
            shim.advance(20);
        }
        assert_eq!((received, client.resets.len()), (LARGE, 0));
    }
}
