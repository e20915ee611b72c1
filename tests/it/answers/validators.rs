//! A body, its headers and its validator always belong together.

use serde_json::json;

use super::*;
use crate::purge::purge;

#[test]
fn nonce_of_a_304_is_not_put_on_the_old_body() {
    let page = |call: &Call| {
        let status = if call.header("if-none-match").is_some() { 304 } else { 200 };
        let policy = format!("script-src 'nonce-v{}'", call.number);
        Reply::status(status).cache("no-cache").header("ETag", "W/\"a\"").header("Content-Security-Policy", policy)
    };
    alone_and_in_a_fleet(
        || Origin::start(page),
        "",
        |_, nodes| {
            for node in nodes.iter().chain(nodes).chain(nodes) {
                let response = node.get("/a");
                let policy = format!("script-src 'nonce-{}'", response.text());
                assert_eq!(response.header("content-security-policy"), Some(&*policy));
            }
            // This client's copy may be of any earlier fetch.
            let confirmed = nodes[0].get_with("/a", &[("If-None-Match", "W/\"a\"")]);
            assert_eq!((confirmed.status, confirmed.header("content-security-policy")), (304, None));
        },
    );
}

#[test]
fn archive_that_is_always_gzip_keeps_its_bytes_and_its_tag() {
    let packed = || {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        std::io::Write::write_all(&mut encoder, b"tar").unwrap();
        encoder.finish().unwrap()
    };
    let archive = move |_: &Call| {
        Reply::ok().cache("max-age=60").header("Content-Encoding", "gzip").header("ETag", "\"a\"").body(packed())
    };
    alone_and_in_a_fleet(
        || Origin::start(archive),
        "",
        |origin, nodes| {
            for node in nodes.iter().chain(nodes) {
                for headers in [&[("Accept-Encoding", "gzip")][..], &[]] {
                    let response = node.get_with("/a.tgz", headers);
                    assert_eq!((&response.body, response.header("etag")), (&packed(), Some("\"a\"")), "{headers:?}");
                }
            }
            assert_eq!(origin.total_calls(), 2);
        },
    );
}

#[test]
fn origin_that_compresses_without_vary_gives_each_client_its_own_form() {
    let compress = |call: &Call| match call.header("accept-encoding") {
        Some(_) => Reply::ok().cache("max-age=60").header("Content-Encoding", "gzip").body("packed"),
        None => Reply::ok().cache("max-age=60").body("plain"),
    };
    alone_and_in_a_fleet(
        || Origin::start(compress),
        "",
        |_, nodes| {
            nodes[0].get_with("/a", &[("Accept-Encoding", "gzip")]);
            assert_bodies(nodes, "/a", &[(&[], "plain")]);
        },
    );
}

/// Accepts a write only with this very text in If-Match.
fn document(tag: &'static str) -> Origin {
    Origin::start(move |call| match call.method.as_str() {
        "PUT" => Reply::status(if call.header("if-match") == Some(tag) { 204 } else { 412 }),
        "HEAD" => Reply::status(405),
        _ => {
            Reply::ok().cache("max-age=60").header("Vary", "Accept-Encoding").header("ETag", tag).body("x".repeat(5000))
        }
    })
}

fn put(node: &Node, tag: &str) -> u16 {
    node.request("PUT", "/doc").header("If-Match", tag).body("new").send().status
}

#[test]
fn tag_that_herdgate_weakened_still_lets_a_write_through() {
    alone_and_in_a_fleet(
        || document("\"a\""),
        "",
        |_, nodes| {
            await_hits(nodes, "/doc", &[]);
            let compressed = nodes[0].get_with("/doc", &[("Accept-Encoding", "gzip")]);
            assert_eq!(
                (compressed.header("content-encoding"), compressed.header("etag")),
                (Some("gzip"), Some("W/\"a\""))
            );

            let writer = nodes.last().unwrap();
            assert_eq!([put(writer, "W/\"older\""), put(writer, "W/\"a\"")], [412, 204]);
            purge(writer, json!({"everything": true}));
            assert_eq!([put(writer, "W/\"older\""), put(writer, "W/\"a\"")], [412, 204], "with nothing cached");
        },
    );
}

#[test]
fn origins_own_weak_tag_reaches_it_unchanged() {
    let origin = document("W/\"3\"");
    let node = Node::start(&origin, "");
    assert_eq!(put(&node, "W/\"3\""), 204);
    node.get("/doc");
    assert_eq!(put(&node, "W/\"3\""), 204);
}

#[test]
fn tag_of_an_unpacked_form_becomes_the_tag_of_the_origins_plain_one() {
    let origin = Origin::start(|call| match call.method.as_str() {
        "PUT" => Reply::status(if call.header("if-match") == Some("\"plain\"") { 204 } else { 412 }),
        _ => crate::http::codings::negotiate(call, "max-age=60"),
    });
    let node = Node::start(&origin, "");
    node.get_with("/doc", &[("Accept-Encoding", "gzip")]);
    let unpacked = node.get("/doc");
    assert!(unpacked.is_hit());
    assert_eq!(put(&node, unpacked.header("etag").unwrap()), 204);
}
