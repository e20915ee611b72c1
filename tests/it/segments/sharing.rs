//! One fetch serves the fleet, and the entry is like any other.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::json;

use super::file::*;
use crate::support::*;

fn assert_all_get(herd: Vec<Connection>, content: &[u8]) {
    std::thread::scope(|scope| {
        for mut client in herd {
            scope.spawn(move || assert!(client.finish().body == content));
        }
    });
}

#[test]
fn two_waves_on_three_nodes_cost_one_fetch() {
    for serving in Serving::ALL {
        let (file, gate) = (LargeFile::new(serving, LARGE), Gate::closed());
        let served = file.clone();
        let origin = Origin::start(move |call| served.answer(call).after(gate));
        let mut fleet = Fleet::start(2, &origin, "");
        let herd = fleet.waiting_herd("/export", 2);
        gate.open();
        assert_all_get(herd, &file.content());
        fleet.add("");
        for node in &fleet.nodes {
            let again = node.get("/export");
            assert!(again.is_hit() && again.body == file.content(), "{serving:?}");
            assert_eq!(again.header("content-length").is_some(), serving != Serving::Chunked);
        }
        assert_eq!(origin.total_calls(), 1, "{serving:?}");
    }
}

#[test]
fn clients_on_all_nodes_follow_the_body_as_it_arrives() {
    for (serving, arrived) in [(Serving::Sized, MIB), (Serving::Chunked, 9 * MIB)] {
        let (mut file, gate) = (LargeFile::new(serving, LARGE), Gate::closed());
        file.pause = Some((arrived, gate));
        let origin = file.origin();
        let fleet = Fleet::start(2, &origin, "");
        let mut clients = [fleet[0].connect(), fleet[1].connect()];
        let begin = |(client, node): (&mut Connection, &Node)| client.begin(&node.request("GET", "/export"));
        clients.iter_mut().zip(&fleet.nodes).for_each(begin);
        let mut readers = clients.each_mut().map(|client| (client.stream(), Vec::new()));
        readers.iter_mut().for_each(|(stream, body)| read_to(stream, body, arrived));
        gate.open();
        for (stream, body) in &mut readers {
            assert!(read_rest(stream, body) && *body == file.content(), "{serving:?}");
        }
        assert_eq!(origin.total_calls(), 1);
    }
}

#[test]
fn reader_on_another_node_keeps_the_download_going_when_its_own_client_stalls() {
    let file = LargeFile::new(Serving::Sized, HUGE);
    let origin = file.origin();
    let fleet = Fleet::start(2, &origin, "");
    let mut stalled = fleet[0].begin("/export");
    let _head = stalled.stream();
    assert!(fleet[1].get("/export").body == file.content());
    assert_eq!(origin.total_calls(), 1);
}

#[test]
fn body_that_exceeds_its_shares_evicts_no_entry() {
    let file = LargeFile::new(Serving::Ranges, HUGE);
    let served = file.clone();
    let origin = Origin::start(move |call| match &*call.target {
        "/export" => served.answer(call),
        _ => Reply::ok().cache("max-age=600"),
    });
    let redis = Redis::start_with(&["--maxmemory", "24mb", "--maxmemory-policy", "allkeys-lru"]);
    let fleet = Fleet::on(redis, 1, &origin, "{memory: {max_size: 8MiB}, redis: {large_size: 4MiB}}");
    fleet[0].get("/page");
    assert!(fleet[0].get("/export").body == file.content());
    assert_eq!((file.offered(), fleet.redis.stat("evicted_keys")), (HUGE, 0));
    assert_eq!(fleet.redis.run(&["HLEN", &fleet.redis.keys("*:segments")[0]]).int(), 16);
    assert_eq!(fleet[0].get("/page").tier(), Some("memory"));
    assert!((15.0..17.0).contains(&(fleet[0].metric("memory_segment_bytes") / MIB as f64)));
}

#[test]
fn purge_ends_the_entry_on_every_node() {
    let file = LargeFile::new(Serving::Sized, LARGE);
    let origin = file.origin();
    let fleet = Fleet::start(2, &origin, "");
    fleet.nodes.iter().for_each(|node| drop(node.get("/export")));
    file.change();
    assert_eq!(fleet[0].admin_post("/purge", json!({"urls": ["/export"]})).status, 200);
    fleet.nodes.iter().rev().for_each(|node| assert!(node.get("/export").body == file.content()));
    assert_eq!(origin.total_calls(), 2);
}

#[test]
fn revalidation_keeps_the_segments_and_a_failing_origin_is_covered() {
    let mut file = LargeFile::new(Serving::Tagged, LARGE);
    file.cache_control = "max-age=1";
    let mut origin = file.origin();
    let node = Node::start(&origin, "defaults: {refresh_ahead: false}");
    node.get("/export");
    outlive(1);
    let confirmed = node.get("/export");
    assert!(confirmed.cache_status("fwd-status") == Some("304") && confirmed.body == file.content());
    origin.stop();
    outlive(1);
    let rescued = node.get("/export");
    assert!(rescued.is_stale() && rescued.body == file.content());
    assert_eq!(file.offered(), LARGE);
}

#[test]
fn body_that_a_304_makes_private_is_fetched_for_its_client() {
    let mut file = LargeFile::new(Serving::Tagged, LARGE);
    file.cache_control = "max-age=1";
    let mut private = file.clone();
    private.cache_control = "private";
    let content = file.content();
    let origin = Origin::start(move |call| if call.number == 1 { &file } else { &private }.answer(call));
    let node = Node::start(&origin, "defaults: {refresh_ahead: false}");
    node.get("/export");
    outlive(1);
    let own = node.get("/export");
    assert!(own.detail() == Some("private") && own.body == content);
}

#[test]
fn refresh_fetches_the_body_with_no_client() {
    let file = LargeFile::new(Serving::Sized, LARGE);
    let origin = file.origin();
    let node = Node::start(&origin, "");
    node.admin_post("/refresh", json!({"urls": [format!("http://{HOST}/export")]}));
    eventually("all of it has arrived", || node.metric("memory_segment_bytes") >= LARGE as f64);
    assert!(node.get("/export").body == file.content());
    assert_eq!(origin.total_calls(), 1);
}

#[test]
fn gzip_is_unpacked_for_clients_that_need_that() {
    let plain = LargeFile::new(Serving::Sized, LARGE).content();
    let mut encoder = GzEncoder::new(Vec::new(), Compression::none());
    encoder.write_all(&plain).unwrap();
    let packed = bytes::Bytes::from(encoder.finish().unwrap());
    let body = packed.clone();
    let origin = Origin::start(move |_| {
        let reply = Reply::ok().cache("max-age=600").header("Vary", "Accept-Encoding").header("ETag", "\"1\"");
        reply.header("Content-Encoding", "gzip").body(body.clone())
    });
    let node = Node::start(&origin, "");
    assert!(node.get_with("/export", &[("Accept-Encoding", "gzip")]).body == packed);
    let unpacked = node.get("/export");
    assert_eq!((unpacked.header("content-encoding"), unpacked.header("etag")), (None, Some("W/\"1\"")));
    assert!(unpacked.body == plain);
    assert_eq!(origin.total_calls(), 1);
}

#[test]
fn body_past_the_limit_or_for_a_signed_request_is_not_stored() {
    let cases = [
        (Serving::Sized, "/export", "limits: {entry_size: 9MiB}"),
        (Serving::Chunked, "/export", "limits: {entry_size: 9MiB}"),
        (Serving::Ranges, "/export?signature=abc", ""),
    ];
    for (serving, target, yaml) in cases {
        let file = LargeFile::new(serving, LARGE);
        let origin = file.origin();
        let node = Node::start(&origin, yaml);
        (0..2).for_each(|_| assert!(node.get(target).body == file.content()));
        assert_eq!(origin.total_calls(), 2, "{serving:?}");
    }
}
