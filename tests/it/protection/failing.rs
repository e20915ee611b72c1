//! A failing origin gets room to recover.

use std::time::Instant;

use serde_json::json;

use super::CallTimes;
use crate::purge::{purge, warm};
use crate::support::{Fleet, Gate, Node, Origin, Reply, eventually};

const STALE: &str = "defaults: {stale: 10m}";

fn make_stale(nodes: &[Node], targets: &[impl AsRef<str>]) {
    warm(nodes, targets);
    purge(&nodes[0], json!({"everything": true, "soft": true}));
}

/// Reads the targets on every node until `done`. Each read must get the first copy.
#[track_caller]
fn read_until(nodes: &[Node], targets: &[impl AsRef<str>], what: &str, mut done: impl FnMut() -> bool) {
    eventually(what, || {
        for mut client in nodes.iter().map(Node::connect) {
            targets.iter().for_each(|target| assert_eq!(client.get(target.as_ref()).text(), "v1"));
        }
        done()
    });
}

/// The gaps between the fleet's failing refreshes of one entry.
fn gaps_between_failures(yaml: &str, failure: fn() -> Reply, count: usize) -> Vec<f64> {
    let times = CallTimes::default();
    let origin = times.origin(move |call| if call.number == 1 { Reply::ok().cache("max-age=600") } else { failure() });
    let fleet = Fleet::start(2, &origin, yaml);
    make_stale(&fleet.nodes, &["/a"]);
    read_until(&fleet.nodes, &["/a"], "it is tried again", || origin.calls("/a") >= count + 2);
    assert!(fleet.metric("origin_failures_total") >= count as f64);
    times.gaps("/a", count + 1).split_off(1)
}

#[test]
fn failing_key_is_backed_off_by_the_whole_fleet() {
    let gaps = gaps_between_failures(STALE, || Reply::status(500), 2);
    assert!(gaps[0] >= 0.85 && gaps[1] >= 1.75, "{gaps:?}");
}

#[test]
fn retry_after_is_honoured_by_the_whole_fleet() {
    // In the background inside the stale window, and on clients' own fetches under stale_if_error.
    for yaml in [STALE, ""] {
        let gaps = gaps_between_failures(yaml, || Reply::status(429).header("Retry-After", 3), 1);
        assert!(gaps[0] >= 2.95, "{gaps:?}");
    }
}

#[test]
fn breaker_holds_refreshes_back_then_probes_and_closes() {
    let failing = Gate::closed();
    let origin =
        Origin::start(move |_| if failing.is_open() { Reply::status(503) } else { Reply::ok().cache("max-age=600") });
    let nodes = [Node::start(&origin, STALE)];
    let targets: Vec<_> = (0..40).map(|id| format!("/{id}")).collect();
    make_stale(&nodes, &targets);
    failing.open();
    read_until(&nodes, &targets[..5], "the breaker opens", || nodes[0].metric("origin_breaker_open") == 1.0);

    let (started, before) = (Instant::now(), origin.total_calls());
    read_until(&nodes, &targets, "it probes twice", || origin.total_calls() >= before + 2);
    let (probes, seconds) = (origin.total_calls() - before, started.elapsed().as_secs_f64());
    assert!(probes as f64 <= seconds + 2.0, "{probes} probes in {seconds} s");
    assert_eq!(nodes[0].get("/cold").status, 503);
    assert_eq!(origin.calls("/cold"), 1, "a client with no copy must still reach the origin");

    failing.close();
    eventually("all are refreshed", || {
        targets.iter().filter(|target| nodes[0].get(target).text() == "v1").count() == 0
    });
    assert_eq!(nodes[0].metric("origin_breaker_open"), 0.0);
}

#[test]
fn one_url_that_always_fails_does_not_harm_the_others() {
    let origin = Origin::start(|call| match &*call.target {
        "/bad" if call.number > 1 => Reply::status(500),
        "/worse" => Reply::status(500),
        _ => Reply::ok().cache("max-age=600"),
    });
    let nodes = [Node::start(&origin, STALE)];
    make_stale(&nodes, &["/bad", "/good"]);
    (0..20).for_each(|_| assert_eq!(nodes[0].get("/worse").status, 500));
    read_until(&nodes, &["/bad"], "it has failed twice", || origin.calls("/bad") >= 3);
    assert_eq!(nodes[0].metric("origin_breaker_open"), 0.0);
    eventually("the other is refreshed", || nodes[0].get("/good").text() == "v2");
    assert!(nodes[0].metric("refreshes_total{trigger=stale}") >= 3.0);
}
