//! Purges: what they select, the races that they win, and what writes purge.

mod answers;
mod load;
mod races;
mod reach;
mod selectors;
mod tags;
mod writes;

use serde_json::{Value as Json, json};

use crate::support::{Fleet, Node, Origin, Reply, eventually};

/// Tags each answer with what follows `?tags=`, split at `+`.
pub fn tagging_origin(cache_control: &'static str) -> Origin {
    Origin::start(move |call| {
        let tags = call.target.split_once("?tags=").map_or("", |(_, tags)| tags);
        Reply::ok().cache(cache_control).header("Surrogate-Key", tags.replace('+', " "))
    })
}

/// A purge that every member must confirm.
#[track_caller]
pub fn purge(node: &Node, request: Json) -> Json {
    let response = node.admin_post("/purge", request);
    assert_eq!(response.status, 200, "{response:?}");
    response.json()
}

/// A write waits only until its purge is logged. Once a later purge is confirmed, every node has applied both.
#[track_caller]
pub fn await_log(node: &Node) {
    purge(node, json!({"tags": ["unused"]}));
}

/// Puts the targets in Redis, in its index and in the memory of every node.
#[track_caller]
pub fn warm(nodes: &[Node], targets: &[impl AsRef<str>]) {
    for node in nodes {
        let mut client = node.connect();
        targets.iter().for_each(|target| drop(client.get(target.as_ref())));
    }
    await_listed(&nodes[0], targets.len());
}

#[track_caller]
pub fn await_listed(node: &Node, count: usize) {
    let listed = || node.admin_get("/entries?limit=1").json()["total"] == count;
    eventually(&format!("{count} entries are listed"), listed);
}

/// Runs a check on a single node, and then on a fleet of two.
pub fn alone_and_in_a_fleet(origin: impl Fn() -> Origin, yaml: &str, check: impl Fn(&Origin, &[Node])) {
    let first = origin();
    check(&first, &[Node::start(&first, yaml)]);
    let second = origin();
    let fleet = Fleet::start(2, &second, yaml);
    check(&second, &fleet.nodes);
}

/// The targets that have to be fetched again after `action`. The nodes must agree on what they then serve.
#[track_caller]
fn refetched<'a>(origin: &Origin, nodes: &[Node], targets: &[&'a str], action: impl FnOnce()) -> Vec<&'a str> {
    warm(nodes, targets);
    let before: Vec<_> = targets.iter().map(|target| origin.calls(target)).collect();
    action();
    for target in targets {
        let bodies: Vec<_> = nodes.iter().rev().map(|node| node.get(target).text()).collect();
        assert!(bodies.iter().all(|body| *body == bodies[0]), "{target}: {bodies:?}");
    }
    targets.iter().zip(before).filter(|(target, calls)| origin.calls(target) > *calls).map(|(at, _)| *at).collect()
}

/// How many records the purge log holds.
fn log_length(fleet: &Fleet) -> i64 {
    fleet.redis.run(&["XLEN", &fleet.redis.keys("*:log")[0]]).int()
}
