//! Bodies flow as they arrive, and a cut one never looks whole.

use bytes::Bytes;

use crate::support::*;

#[test]
fn late_client_gets_earlier_chunks_at_once_and_then_follows() {
    let (middle, end) = (Gate::closed(), Gate::closed());
    let origin = Origin::start(move |_| {
        let start = Reply::ok().cache("max-age=60").chunk("one ").chunk("two ");
        start.pause(middle).chunk("three ").pause(end).chunk("four")
    });
    let node = Node::start(&origin, "");

    let mut first = node.begin("/a");
    let mut first = first.stream();
    assert_eq!(first.read(8), "one two ");
    let mut late = node.begin("/a");
    let mut late = late.stream();
    assert_eq!(late.read(8), "one two ");

    middle.open();
    assert_eq!([first.read(6), late.read(6)], ["three "; 2]);
    end.open();
    assert_eq!([first, late].map(|body| body.finish().unwrap().text()), ["four"; 2]);
    assert_eq!(node.get("/a").text(), "one two three four");
    assert_eq!(origin.calls("/a"), 1);
}

fn assert_cut_body_is_cut_for_all(head: fn() -> Reply) {
    let gate = Gate::closed();
    let origin = Origin::start(move |call| match call.number {
        1 => head().cache("max-age=60").chunk("half").pause(gate).cut(),
        _ => Reply::ok().cache("max-age=60"),
    });
    let fleet = Fleet::start(1, &origin, "");

    let mut herd = fleet[0].request("GET", "/a").herd(5);
    let mut bodies: Vec<_> = herd.iter_mut().map(Connection::stream).collect();
    assert!(bodies.iter_mut().all(|body| body.read(4) == "half"));
    gate.open();

    assert!(bodies.into_iter().all(|body| body.finish().is_err()));
    assert_eq!(fleet.redis.keys("*:stale"), [""; 0]);
    assert_eq!(fleet[0].get("/a").text(), "v2");
}

#[test]
fn body_without_its_last_chunk_is_cut_for_all_and_not_stored() {
    assert_cut_body_is_cut_for_all(Reply::ok);
}

#[test]
fn body_short_of_its_length_is_cut_for_all_and_not_stored() {
    assert_cut_body_is_cut_for_all(|| Reply::ok().header("Content-Length", 8));
}

#[test]
fn cut_body_that_is_only_passed_through_is_cut_too() {
    let gate = Gate::closed();
    let origin = Origin::start(move |_| Reply::ok().cache("no-store").chunk("half").pause(gate).cut());
    let node = Node::start(&origin, "");

    for method in ["GET", "POST"] {
        gate.close();
        let mut client = node.request(method, "/a").begin();
        let mut body = client.stream();
        assert_eq!(body.read(4), "half");
        gate.open();
        assert!(body.finish().is_err(), "{method}");
    }
}

#[test]
fn fill_whose_body_stalls_is_cut_at_its_deadline() {
    let never = Gate::closed();
    let origin = Origin::start(move |call| match call.number {
        1 => Reply::ok().cache("max-age=60").chunk("half").pause(never),
        _ => Reply::ok().cache("max-age=60"),
    });
    let node = Node::start(&origin, "origin: {timeout: 2s}");

    assert!(node.begin("/a").try_finish().is_err());
    assert_eq!(node.get("/a").text(), "v2");
}

#[test]
fn event_stream_gives_each_client_its_own_events_at_once() {
    let (next, never) = (Gate::closed(), Gate::closed());
    let origin = Origin::start(move |call| {
        let reply = Reply::ok().header("Content-Type", "text/event-stream");
        let reply = reply.chunk(format!("data: {}\n\n", call.number));
        reply.pause(next).chunk("data: x\n\n").pause(never)
    });
    let node = Node::start(&origin, "defaults: {ttl: 60s}");

    let mut herd = node.request("GET", "/events").header("Accept", "*/*").herd(3);
    let mut streams: Vec<_> = herd.iter_mut().map(Connection::stream).collect();
    let mut firsts: Vec<_> = streams.iter_mut().map(|stream| stream.read(9)).collect();
    firsts.sort();
    assert_eq!(firsts, ["data: 1\n\n", "data: 2\n\n", "data: 3\n\n"]);

    next.open();
    assert!(streams.iter_mut().all(|stream| stream.read(9) == "data: x\n\n"));
}

#[test]
fn body_far_over_the_size_limit_streams_in_flat_memory() {
    const MIB: usize = 1 << 20;
    let block = Bytes::from(vec![b'x'; MIB]);
    let origin = Origin::start(move |call| match call.target.as_str() {
        "/huge" => (0..256).fold(Reply::ok().cache("max-age=60"), |r, _| r.chunk(block.clone())),
        _ => Reply::ok(),
    });
    let node = Node::start(&origin, "limits: {entry_size: 1MiB}");
    node.get("/warm-up");
    let before = node.process.resident();

    let mut client = node.begin("/huge");
    let mut body = client.stream();
    let (mut received, mut peak) = (0, before);
    while let Some(piece) = body.piece().unwrap() {
        if (received + piece.len()) / (16 * MIB) > received / (16 * MIB) {
            peak = peak.max(node.process.resident());
        }
        received += piece.len();
    }

    assert_eq!(received, 256 * MIB);
    assert!(peak - before < 48 * MIB as u64, "grew from {before} to {peak} bytes");
    assert_eq!(node.metric("memory_entries"), 0.0);
}

#[test]
fn every_waiter_gets_all_of_an_oversized_body() {
    let gate = Gate::closed();
    let whole: Bytes = (0..40_000).map(|n| format!("{n},")).collect::<String>().into();
    let body = whole.clone();
    let origin = Origin::start(move |call| {
        let reply = Reply::ok().cache("max-age=60").after(gate);
        match call.target.as_str() {
            "/sized" => reply.body(body.clone()),
            _ => body.chunks(5000).fold(reply, |reply, part| reply.chunk(body.slice_ref(part))),
        }
    });
    let node = Node::start(&origin, "limits: {entry_size: 16KiB}");

    for target in ["/sized", "/chunked"] {
        gate.close();
        let herd = node.request("GET", target).herd(4);
        node.await_waiters(4);
        gate.open();
        std::thread::scope(|scope| {
            for mut client in herd {
                let whole = &whole;
                scope.spawn(move || assert!(client.finish().body == *whole, "{target}"));
            }
        });
        assert!(!node.get(target).is_hit(), "{target}");
    }
}

#[test]
fn body_that_ends_with_the_connection_is_delivered() {
    let origin = Origin::start(|_| Reply::raw("HTTP/1.0 200 OK\r\n\r\nuntil the end"));
    assert_eq!(Node::start(&origin, "").get("/a").text(), "until the end");
}
