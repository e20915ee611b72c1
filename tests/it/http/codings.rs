//! Accept-Encoding: one fill, and a body that each client can read.

use std::io::{Read, Write};

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;

use crate::support::*;

const MODIFIED: &str = "Mon, 01 Jan 2024 00:00:00 GMT";

pub fn text() -> String {
    (0..2000).map(|line| format!("line {line}\n")).collect()
}

/// Uses the best coding that it is offered, with a tag for each.
pub fn negotiate(call: &Call, cache: &str) -> Reply {
    let offered = call.header("accept-encoding").unwrap_or_default();
    let coding = ["br", "gzip"].into_iter().find(|coding| offered.contains(coding));
    let tag = format!("\"{}\"", coding.unwrap_or("plain"));
    let reply = match coding {
        _ if call.header("if-none-match") == Some(&tag) => Reply::status(304),
        Some("gzip") => {
            let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
            encoder.write_all(text().as_bytes()).unwrap();
            Reply::ok().header("Content-Encoding", "gzip").body(encoder.finish().unwrap())
        }
        Some(other) => Reply::ok().header("Content-Encoding", other).body("opaque"),
        None => Reply::ok().body(text()),
    };
    reply.cache(cache).header("Vary", "Accept-Encoding").header("ETag", tag).header("Last-Modified", MODIFIED)
}

fn accepting(node: &Node, codings: &str) -> Request {
    let request = node.request("GET", "/page");
    if codings.is_empty() { request } else { request.header("Accept-Encoding", codings) }
}

#[track_caller]
fn assert_text(response: &Response, gzip: bool) {
    assert_eq!(response.header("content-encoding"), gzip.then_some("gzip"), "{response:?}");
    assert_eq!(response.headers.all("vary"), ["Accept-Encoding"]);
    let mut body = response.text();
    if gzip {
        body.clear();
        GzDecoder::new(&response.body[..]).read_to_string(&mut body).unwrap();
    }
    assert!(body == text(), "{response:?}");
}

#[test]
fn one_fill_serves_every_list_of_codings() {
    let origin = Origin::start(|call| negotiate(call, "max-age=60"));
    let node = Node::start(&origin, "");
    assert_text(&accepting(&node, "gzip, deflate").send(), true);

    for (codings, gzip) in [
        ("gzip, deflate, br, zstd", true),
        ("", false),
        ("br", false),
        ("identity", false),
        ("GZIP;q=0.5", true),
        ("*", true),
        ("*, gzip;q=0.000", false),
    ] {
        let response = accepting(&node, codings).send();
        assert_text(&response, gzip);
        assert!(response.is_hit());
        assert_eq!(response.header("etag"), Some(if gzip { "\"gzip\"" } else { "W/\"gzip\"" }));
    }
    assert_eq!(origin.total_calls(), 1);
}

#[test]
fn entry_filled_plain_is_compressed_for_those_who_accept_it() {
    let origin = Origin::start(|call| negotiate(call, "max-age=60"));
    let node = Node::start(&origin, "");
    assert_eq!(node.get("/page").header("etag"), Some("\"plain\""));
    let plain = node.metric("memory_bytes");

    let response = accepting(&node, "gzip").send();
    assert_text(&response, true);
    assert_eq!(response.header("etag"), Some("W/\"plain\""));
    eventually("the compressed form is kept for later hits", || node.metric("memory_bytes") > plain);
    assert_eq!(accepting(&node, "gzip").header("If-None-Match", "W/\"plain\"").send().status, 304);
    assert_eq!(origin.total_calls(), 1);
}

#[test]
fn mixed_herd_shares_one_fill() {
    let gate = Gate::closed();
    let origin = Origin::start(move |call| negotiate(call, "max-age=60").after(gate));
    let node = Node::start(&origin, "");

    let browsers = accepting(&node, "gzip, deflate").herd(3);
    node.await_waiters(3);
    let scripts = accepting(&node, "").herd(3);
    node.await_waiters(6);
    gate.open();

    finish_all(browsers).iter().for_each(|response| assert_text(response, true));
    finish_all(scripts).iter().for_each(|response| assert_text(response, false));
    assert_eq!(origin.total_calls(), 1);
}

#[test]
fn first_client_gets_the_coding_it_asked_for_and_the_rest_of_its_herd_shares_one_fill() {
    let gate = Gate::closed();
    let origin = Origin::start(move |call| negotiate(call, "max-age=60").after(gate));
    let fleet = Fleet::start(2, &origin, "");

    let mut first = accepting(&fleet[0], "gzip, br").begin();
    origin.await_calls("/page", 1);
    let rest: Vec<_> = fleet.nodes.iter().flat_map(|node| accepting(node, "gzip, br").herd(3)).collect();
    fleet[0].await_waiters(4);
    fleet[1].await_waiters(3);
    gate.open();

    assert_eq!(first.finish().header("content-encoding"), Some("br"));
    finish_all(rest).iter().for_each(|response| assert_text(response, true));
    assert_eq!(origin.total_calls(), 2);
}

#[test]
fn range_is_of_the_form_that_the_client_gets_and_never_mixes_two() {
    let origin = Origin::start(|call| negotiate(call, "max-age=60"));
    let node = Node::start(&origin, "");
    let part = |codings| accepting(&node, codings).header("Range", "bytes=0-1");

    assert_eq!(part("gzip").send().body, [0x1f, 0x8b]);
    assert_eq!(part("").send().text(), "li");
    assert_text(&part("").header("If-Range", "\"gzip\"").send(), false);
    assert_text(&part("gzip").header("If-Range", MODIFIED).send(), true);
}

#[test]
fn plain_client_revalidates_a_compressed_entry() {
    let origin = Origin::start(|call| negotiate(call, "no-cache"));
    let node = Node::start(&origin, "");
    accepting(&node, "gzip").send();

    let response = node.get("/page");
    assert_text(&response, false);
    assert_eq!(response.cache_status("fwd-status"), Some("304"));
}

#[test]
fn no_transform_gets_a_fill_for_each_coding() {
    let origin = Origin::start(|call| negotiate(call, "max-age=60, no-transform"));
    let node = Node::start(&origin, "");

    assert_text(&accepting(&node, "gzip").send(), true);
    for _ in 0..2 {
        let plain = node.get("/page");
        assert_text(&plain, false);
        assert_eq!(plain.header("etag"), Some("\"plain\""));
    }
    assert_eq!(origin.total_calls(), 2);
}

#[test]
fn body_that_cannot_be_unpacked_within_the_limit_is_fetched_plain() {
    let origin = Origin::start(|call| negotiate(call, "max-age=60"));
    let node = Node::start(&origin, "limits: {entry_size: 12KiB}");

    assert!(accepting(&node, "gzip").send().is_stored());
    let plain = node.get("/page");
    assert_text(&plain, false);
    assert_eq!(plain.detail(), Some("coding"));
}

#[test]
fn coding_that_passed_through_is_not_stored_for_others() {
    let origin = Origin::start(|call| negotiate(call, if call.number == 1 { "no-store" } else { "max-age=60" }));
    let node = Node::start(&origin, "");
    node.get("/page");

    assert_eq!(accepting(&node, "gzip, br").send().header("content-encoding"), Some("br"));
    assert_text(&node.get("/page"), false);
}

#[test]
fn origin_that_never_compresses_is_left_alone() {
    let origin = Origin::start(|_| Reply::ok().cache("max-age=60").body(text()));
    let node = Node::start(&origin, "");

    for codings in ["", "gzip", "gzip"] {
        let response = accepting(&node, codings).send();
        assert_eq!((response.header("content-encoding"), response.header("vary")), (None, None));
    }
}

#[test]
fn null_response_in_place_of_a_gzip_page_serves_every_client() {
    let origin = Origin::start(|_| Reply::status(404).header("Content-Encoding", "gzip").body("opaque"));
    let node = Node::start(&origin, "routes: [{path: /page, null_ttl: 5m, null_response: {status: 200, body: none}}]");

    for codings in ["gzip", "", "br"] {
        let response = accepting(&node, codings).send();
        assert_eq!((response.status, &*response.text(), response.header("content-encoding")), (200, "none", None));
    }
    assert_eq!(origin.total_calls(), 1);
}
