//! A segment that is lost is fetched again. If the body has changed meanwhile, its readers are cut, never spliced.

use serde_json::json;

use super::file::*;
use crate::support::*;

/// One client stalls near the start, while another reads so far ahead that the segments between them are evicted.
/// After `meanwhile`, the first goes on. Returns whether it got to a clean end. Whatever it got must be right.
fn slow_client_finishes(file: &LargeFile, node: &Node, meanwhile: impl FnOnce()) -> bool {
    let (content, mut client, mut body) = (file.content(), node.begin("/export"), Vec::new());
    let mut stream = client.stream();
    read_to(&mut stream, &mut body, 1);
    eventually("the other client has all of it", || node.get("/export").body == content);
    meanwhile();
    let is_clean = read_rest(&mut stream, &mut body);
    assert!(content.starts_with(&body) && is_clean == (body.len() == content.len()));
    is_clean
}

#[test]
fn slow_client_gets_evicted_segments_again() {
    for serving in Serving::ALL {
        let file = LargeFile::new(serving, HUGE);
        let origin = file.origin();
        let node = Node::start(&origin, SMALL_MEMORY);
        assert!(slow_client_finishes(&file, &node, || origin.forget()), "{serving:?}");
        assert!(origin.total_calls() > 0, "nothing was evicted");
    }
}

#[test]
fn slow_client_gets_the_rest_straight_from_the_origin_when_the_budget_is_full() {
    for (serving, end) in [(Serving::Ranges, HUGE - 1000), (Serving::Sized, HUGE)] {
        let (mut file, never) = (LargeFile::new(serving, HUGE), Gate::closed());
        file.longest_part = 9 * MIB;
        let served = file.clone();
        let origin = Origin::start(move |call| match &*call.target {
            "/export" => served.answer(call),
            _ => Reply::ok().cache("max-age=600").header("Content-Length", MIB).chunk("x").pause(never),
        });
        let node = Node::start(&origin, SMALL_MEMORY);
        node.get_with("/export", &[("Range", "bytes=0-0")]);
        let mut client = node.request("GET", "/export").header("Range", format!("bytes=0-{}", end - 1)).begin();
        let (mut stream, mut body) = (client.stream(), Vec::new());
        read_to(&mut stream, &mut body, 1);
        assert!(node.get("/export").body == file.content());

        let mut stuck = Vec::new();
        while stuck.last_mut().is_none_or(|last: &mut Connection| last.stream().response.detail() != Some("busy")) {
            stuck.push(node.begin(&format!("/stuck/{}", stuck.len())));
        }
        assert!(read_rest(&mut stream, &mut body) && body == file.content()[..end], "{serving:?}");
    }
}

#[test]
fn slow_client_is_cut_if_the_body_has_changed() {
    for serving in Serving::ALL {
        let file = LargeFile::new(serving, HUGE);
        let origin = file.origin();
        let node = Node::start(&origin, SMALL_MEMORY);
        assert!(!slow_client_finishes(&file, &node, || file.change()), "{serving:?}");
        assert!(node.get("/export").body == file.content());
    }
}

#[test]
fn body_that_has_come_to_vary_is_not_joined_to_the_old_one() {
    let (file, varies) = (LargeFile::new(Serving::Sized, HUGE), Gate::closed());
    let served = file.clone();
    let origin = Origin::start(move |call| match varies.is_open() {
        true => served.answer(call).header("Vary", "X-Tenant"),
        false => served.answer(call),
    });
    let node = Node::start(&origin, SMALL_MEMORY);
    assert!(!slow_client_finishes(&file, &node, || varies.open()));
}

#[test]
fn purged_body_is_not_resumed_even_under_the_same_tag() {
    let file = LargeFile::new(Serving::Ranges, HUGE);
    let origin = file.origin();
    let node = Node::start(&origin, SMALL_MEMORY);
    assert!(!slow_client_finishes(&file, &node, || drop(node.admin_post("/purge", json!({"everything": true})))));
}

#[test]
fn slow_client_is_cut_if_the_origin_has_gone() {
    let file = LargeFile::new(Serving::Chunked, HUGE);
    let mut origin = file.origin();
    let node = Node::start(&origin, SMALL_MEMORY);
    assert!(!slow_client_finishes(&file, &node, || origin.stop()));
}

#[test]
fn another_node_takes_over_when_the_downloading_one_is_killed() {
    for serving in Serving::ALL {
        let mut file = LargeFile::new(serving, LARGE);
        file.pause = Some((9 * MIB, Gate::closed()));
        let origin = file.origin();
        let mut fleet = Fleet::start(2, &origin, "");
        let _leader = fleet[0].begin("/export");
        origin.await_calls("/export", 1);
        let (mut client, mut body) = (fleet[1].begin("/export"), Vec::new());
        let mut stream = client.stream();
        read_to(&mut stream, &mut body, 9 * MIB);
        fleet.nodes[0].process.kill();
        assert!(read_rest(&mut stream, &mut body) && body == file.content(), "{serving:?}");
        assert_eq!(origin.total_calls(), 2);
    }
}

#[test]
fn body_that_always_breaks_off_never_ends_cleanly() {
    let start = LargeFile::new(Serving::Chunked, LARGE).content();
    let origin = Origin::start(move |_| Reply::ok().cache("max-age=600").chunk(start.clone()).cut());
    let fleet = Fleet::start(2, &origin, "");
    fleet.nodes.iter().for_each(|node| assert!(node.begin("/export").try_finish().is_err()));
}

#[test]
fn lost_or_damaged_segments_in_redis_cost_only_fetches() {
    for serving in [Serving::Ranges, Serving::Chunked] {
        let file = LargeFile::new(serving, LARGE);
        let origin = file.origin();
        let mut fleet = Fleet::start(1, &origin, "");
        fleet[0].get("/export");
        let key = fleet.redis.keys("*:segments").remove(0);
        let fields = fleet.redis.run(&["HKEYS", &key]);
        let mut fields: Vec<_> = fields.list().iter().map(Resp::text).collect();
        fields.sort();
        let damages: [&[&str]; 3] =
            [&["HSET", &key, &fields[3], "garbage"], &["HDEL", &key, &fields[7]], &["SET", &key, "x"]];
        for damage in damages {
            fleet.redis.run(damage);
            let cold = fleet.add("");
            assert!(fleet[cold].get("/export").body == file.content(), "{serving:?} after {}", damage[0]);
        }
    }
}

#[test]
fn refresh_that_breaks_off_at_once_leaves_the_old_copy() {
    let mut file = LargeFile::new(Serving::Sized, LARGE);
    file.cache_control = "max-age=1";
    let content = file.content();
    let origin = Origin::start(move |call| match call.number {
        1 => file.answer(call),
        _ => Reply::ok().cache("max-age=600").header("Content-Length", LARGE).chunk("x").cut(),
    });
    let node = Node::start(&origin, "defaults: {refresh_ahead: false}");
    node.get("/export");
    outlive(1);
    let rescued = node.get("/export");
    assert!(rescued.is_stale() && rescued.body == content);
}

#[test]
fn only_if_cached_never_fetches_a_segment() {
    let file = LargeFile::new(Serving::Ranges, LARGE);
    let origin = file.origin();
    let node = Node::start(&origin, "");
    node.get_with("/export", &[("Range", "bytes=0-262143")]);
    assert_eq!(node.get_with("/export", &[("Cache-Control", "only-if-cached")]).status, 504);
    assert_eq!(origin.total_calls(), 1);
}
