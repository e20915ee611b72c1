//! Byte ranges, from entries and past them.

use crate::support::*;

const BODY: &str = "abcdefghijklmnopqrstuvwxyz";
const MODIFIED: &str = "Mon, 01 Jan 2024 00:00:00 GMT";

/// Honours `bytes=FIRST-LAST`, as a file server would.
fn file(call: &Call, cache: &str) -> Reply {
    let ends = call.header("range").and_then(|range| range.strip_prefix("bytes=")?.split_once('-'));
    let reply = match ends.map(|(first, last)| (first.parse().unwrap(), last.parse().unwrap())) {
        Some((first, last)) => {
            Reply::status(206).header("Content-Range", format!("bytes {first}-{last}/26")).body(&BODY[first..=last])
        }
        None => Reply::ok().header("Content-Digest", "sha-256=:AAAA:").body(BODY),
    };
    reply.cache(cache).header("ETag", "\"v\"").header("Last-Modified", MODIFIED)
}

fn ranged(node: &Node, range: &str) -> Request {
    node.request("GET", "/file").header("Range", range)
}

#[track_caller]
fn assert_answer(response: Response, status: u16, body: &str) {
    assert_eq!((response.status, response.text().as_str()), (status, body), "{response:?}");
}

#[test]
fn cold_range_leads_to_one_fill_of_the_whole_entry() {
    // A route's ttl says that the URL is cacheable, so the fill goes first.
    for (yaml, expected) in [("", &["bytes=0-9", "all"][..]), ("defaults: {ttl: 1m}", &["all"])] {
        let origin = Origin::start(|call| file(call, "max-age=60"));
        let node = Node::start(&origin, yaml);

        assert_answer(ranged(&node, "bytes=0-9").send(), 206, &BODY[..10]);
        assert_answer(node.get("/file"), 200, BODY);
        let calls = origin.requests();
        assert_eq!(calls.iter().map(|call| call.header("range").unwrap_or("all")).collect::<Vec<_>>(), expected);
    }
}

#[test]
fn ranged_and_plain_clients_share_a_fill_that_is_still_arriving() {
    let gate = Gate::closed();
    let origin =
        Origin::start(move |_| Reply::ok().cache("max-age=60").chunk(&BODY[..4]).pause(gate).chunk(&BODY[4..]));
    let node = Node::start(&origin, "");

    let mut first = ranged(&node, "bytes=0-9").begin();
    origin.await_calls("/file", 1);
    let (mut suffix, mut plain) = (ranged(&node, "bytes=-3").begin(), node.begin("/file"));
    let plain = plain.stream();
    gate.open();

    assert_answer(first.finish(), 206, &BODY[..10]);
    assert_answer(suffix.finish(), 206, "xyz");
    assert_answer(plain.finish().unwrap(), 200, BODY);
    assert_eq!(origin.total_calls(), 1);
}

#[test]
fn each_form_of_range_is_cut_from_the_entry() {
    let origin = Origin::start(|call| file(call, "max-age=60"));
    let node = Node::start(&origin, "");
    node.get("/file");

    for (range, status, span, body) in [
        ("bytes=1-3", 206, Some("bytes 1-3/26"), "bcd"),
        ("bytes=24-", 206, Some("bytes 24-25/26"), "yz"),
        ("bytes=25-99", 206, Some("bytes 25-25/26"), "z"),
        ("bytes=-2", 206, Some("bytes 24-25/26"), "yz"),
        ("bytes=-99", 206, Some("bytes 0-25/26"), BODY),
        ("bytes=26-", 416, Some("bytes */26"), ""),
        ("bytes=-0", 416, Some("bytes */26"), ""),
        ("bytes=0-1,4-5", 200, None, BODY),
        ("bytes=3-1", 200, None, BODY),
        ("all", 200, None, BODY),
    ] {
        let response = ranged(&node, range).send();
        assert_eq!(response.header("content-range"), span, "{range}");
        assert_eq!(response.header("content-digest").is_some(), status == 200, "{range}");
        assert_eq!(response.header("cache-control").is_some(), status != 416, "{range}");
        assert_answer(response, status, body);
    }
    let head = node.request("HEAD", "/file").header("Range", "bytes=1-3").send();
    assert_eq!((head.status, head.header("content-length")), (200, Some("26")));
    assert_eq!(origin.total_calls(), 1);
}

#[test]
fn conditions_come_first_and_if_range_needs_a_strong_match() {
    let origin = Origin::start(|call| file(call, "max-age=60"));
    let node = Node::start(&origin, "");
    node.get("/file");

    for (name, value, status, body) in [
        ("If-Range", "\"old\"", 200, BODY),
        ("If-Range", "\"v\"", 206, "bcd"),
        ("If-Range", "W/\"v\"", 200, BODY),
        ("If-Range", MODIFIED, 206, "bcd"),
        ("If-Range", "Tue, 02 Jan 2024 00:00:00 GMT", 200, BODY),
        ("If-None-Match", "\"v\"", 304, ""),
    ] {
        assert_answer(ranged(&node, "bytes=1-3").header(name, value).send(), status, body);
    }
    assert_eq!(origin.total_calls(), 1);
}

#[test]
fn only_a_200_is_cut() {
    let origin = Origin::start(|_| Reply::status(404).cache("max-age=60").body(BODY));
    let node = Node::start(&origin, "");

    (0..2).for_each(|_| assert_answer(ranged(&node, "bytes=1-3").send(), 404, BODY));
}

#[test]
fn ranges_of_a_body_that_is_not_kept_go_to_the_origin_as_they_are() {
    for (cache, yaml) in [("max-age=60", "limits: {entry_size: 20B}"), ("no-store", "")] {
        let origin = Origin::start(move |call| file(call, cache));
        let node = Node::start(&origin, yaml);

        assert_answer(ranged(&node, "bytes=0-2").send(), 206, "abc");
        assert_answer(ranged(&node, "bytes=3-5").send(), 206, "def");
        assert_answer(ranged(&node, "bytes=6-8").send(), 206, "ghi");
        assert_answer(node.get("/file"), 200, BODY);
        let calls = origin.requests();
        let asked: Vec<_> = calls.iter().map(|call| call.header("range").unwrap_or("all")).collect();
        assert_eq!(asked, ["bytes=0-2", "bytes=3-5", "bytes=6-8", "all"]);
    }
}

#[test]
fn part_that_passed_through_is_never_stored_as_the_whole() {
    let origin = Origin::start(|call| file(call, if call.number == 1 { "no-store" } else { "max-age=60" }));
    let node = Node::start(&origin, "");
    node.get("/file");

    assert_answer(ranged(&node, "bytes=0-2").send(), 206, "abc");
    assert_answer(node.get("/file"), 200, BODY);
    assert!(ranged(&node, "bytes=0-2").send().is_hit());
}

#[test]
fn range_that_the_origin_ignores_on_a_long_body_of_unknown_length_costs_one_more_fetch() {
    let origin = Origin::start(|_| Reply::ok().cache("max-age=60").chunk(BODY));
    let node = Node::start(&origin, "limits: {entry_size: 20B}");

    assert_answer(ranged(&node, "bytes=0-").send(), 200, BODY);
    assert_eq!(origin.total_calls(), 2);
}
