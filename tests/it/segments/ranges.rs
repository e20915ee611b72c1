//! A range of a large body costs only the segments that it needs.

use std::ops::Range;

use super::file::*;
use crate::support::*;

#[track_caller]
fn assert_part(node: &Node, file: &LargeFile, part: Range<usize>) -> Response {
    let (content, last) = (file.content(), part.end - 1);
    let answer = node.get_with("/video", &[("Range", &format!("bytes={}-{last}", part.start))]);
    assert_eq!(answer.status, 206);
    assert_eq!(answer.header("content-range").unwrap(), format!("bytes {}-{last}/{}", part.start, content.len()));
    assert!(answer.body == content[part]);
    answer
}

#[test]
fn cold_range_fetches_its_segments_and_they_serve_the_fleet() {
    for (yaml, start) in [("", 0), ("", 3 * MIB + 5), ("defaults: {ttl: 10m}", 20 * MIB - 500)] {
        let file = LargeFile::new(Serving::Ranges, HUGE);
        let origin = file.origin();
        let fleet = Fleet::start(2, &origin, yaml);
        assert_part(&fleet[0], &file, start..start + 1024);
        assert!(file.offered() < MIB, "{} bytes for {start}", file.offered());
        let calls = origin.total_calls();
        fleet.nodes.iter().for_each(|node| drop(assert_part(node, &file, start + 100..start + 2000)));
        assert_eq!(origin.total_calls(), calls);
    }
}

#[test]
fn whole_body_is_put_together_from_the_parts_that_are_missing() {
    let file = LargeFile::new(Serving::Ranges, LARGE);
    let origin = file.origin();
    let node = Node::start(&origin, "");
    for part in [2 * MIB..3 * MIB, LARGE - 10..LARGE] {
        assert_part(&node, &file, part);
    }
    let whole = node.get("/video");
    assert_eq!((whole.status, whole.header("content-range")), (200, None));
    assert!(whole.body == file.content());
    assert_eq!(file.offered(), LARGE);
    assert!(origin.requests()[1..].iter().all(|call| call.header("if-range") == Some("\"0\"")));
}

#[test]
fn head_conditions_and_ranges_past_the_end_need_no_segment() {
    let file = LargeFile::new(Serving::Ranges, HUGE);
    let origin = file.origin();
    let node = Node::start(&origin, "");
    assert_part(&node, &file, MIB..2 * MIB);
    assert_eq!(node.request("HEAD", "/video").send().header("content-length").unwrap(), HUGE.to_string());
    assert_eq!(node.get_with("/video", &[("If-None-Match", "\"0\"")]).status, 304);
    assert_eq!(node.get_with("/video", &[("Range", &format!("bytes={HUGE}-"))]).status, 416);
    assert_eq!(origin.total_calls(), 1);
}

#[test]
fn range_of_a_file_that_has_changed_comes_from_the_new_file() {
    let file = LargeFile::new(Serving::Ranges, HUGE);
    let origin = file.origin();
    let fleet = Fleet::start(2, &origin, "");
    assert_part(&fleet[0], &file, 0..MIB);
    fleet.redis.await_entries(1);
    file.change();
    assert_eq!(assert_part(&fleet[0], &file, 9 * MIB..10 * MIB).header("etag"), Some("\"1\""));
    assert_part(&fleet[0], &file, 0..MIB);
}

#[test]
fn range_is_right_whatever_the_origin_offers() {
    for serving in [Serving::Tagged, Serving::Sized] {
        let file = LargeFile::new(serving, LARGE);
        let origin = file.origin();
        let node = Node::start(&origin, "");
        node.get("/video");
        assert!(assert_part(&node, &file, 5 * MIB - 1..LARGE).is_hit());
    }
}

#[test]
fn part_for_a_signed_in_client_is_not_stored() {
    let mut file = LargeFile::new(Serving::Ranges, LARGE);
    file.cache_control = "public, max-age=600";
    let origin = file.origin();
    let node = Node::start(&origin, "");
    let own = node.get_with("/video", &[("Range", "bytes=0-262143"), ("Authorization", "Bearer ann")]);
    assert_eq!((own.status, own.detail()), (206, Some("credentials")));
    assert_eq!(node.metric("memory_segment_bytes") + node.metric("memory_entries"), 0.0);
}
