//! Entries in use are renewed before they expire.

use super::CallTimes;
use crate::support::{Fleet, Node, Origin, Reply, Signal, eventually, outlive};

/// Reads the targets until the node has planned a renewal, which it does in the second half of a short life.
#[track_caller]
fn read_until_planned(node: &Node, targets: &[&str]) {
    eventually("a renewal is planned", || {
        targets.iter().for_each(|target| drop(node.get(target)));
        node.metric("queue_depth{queue=node}") + node.metric("refreshes_total{trigger=ahead}") > 0.0
    });
}

#[test]
fn entry_in_use_is_renewed_once_for_the_fleet_with_its_validator() {
    let times = CallTimes::default();
    let origin = times.origin(|call| match call.header("if-none-match") {
        Some("\"1\"") => Reply::status(304).cache("max-age=600"),
        _ => Reply::ok().cache("max-age=6").header("ETag", "\"1\""),
    });
    let fleet = Fleet::start(2, &origin, "defaults: {jitter: 0%}");
    fleet.nodes.iter().for_each(|node| drop(node.get("/a")));
    fleet.nodes.iter().for_each(|node| read_until_planned(node, &["/a"]));
    // Nobody reads it meanwhile, so no client can have caused this.
    assert!(times.gaps("/a", 1)[0] >= 2.9);
    for node in &fleet.nodes {
        node.await_metric("refreshes_total{trigger=ahead}", 1.0);
        eventually("the renewed copy is served", || {
            node.get("/a").cache_status("ttl").is_some_and(|ttl| ttl.len() == 3)
        });
        assert_eq!(node.get("/a").text(), "v1");
    }
    assert_eq!(origin.calls("/a"), 2);
}

#[test]
fn entries_that_nobody_reads_are_left_to_expire() {
    let origin = Origin::start(|call| match (&*call.target, call.number) {
        ("/null", _) => Reply::status(404).cache("max-age=6"),
        (_, 1) => Reply::ok().cache("max-age=6"),
        _ => Reply::ok().cache("max-age=1"),
    });
    let node = Node::start(&origin, "{defaults: {jitter: 0%}, routes: [{path: /off, refresh_ahead: false}]}");
    for (target, reads) in [("/unread", 1), ("/read-early", 5)] {
        (0..reads).for_each(|_| drop(node.get(target)));
    }
    read_until_planned(&node, &["/off", "/null", "/was-read"]);
    origin.await_calls("/was-read", 2);
    outlive(1);
    let calls = ["/unread", "/read-early", "/off", "/null", "/was-read"].map(|target| origin.calls(target));
    assert_eq!(calls, [1, 1, 1, 1, 2]);
}

#[test]
fn planned_renewal_goes_to_the_origin_of_the_current_config() {
    let (old, new) = (Origin::caching("max-age=12"), Origin::caching("max-age=600"));
    let node = Node::start(&old, "");
    read_until_planned(&node, &["/a"]);
    node.edit_config(&format!("origin: {{url: '{}'}}", new.url()));
    node.process.signal(Signal::SIGHUP);
    new.await_calls("/a", 1);
    assert_eq!(old.calls("/a"), 1);
}
