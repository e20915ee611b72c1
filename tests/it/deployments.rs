//! Sentinel, Cluster, TLS and logins, and what goes wrong with each.

mod access;
mod failover;
mod faults;
mod replicas;
mod shards;

use serde_json::Value as Json;

use crate::support::*;

const NO_MEMORY: &str = "memory: {max_size: 0}";

/// Nodes on any deployment, each connected to all masters. `fleet.redis` is not used.
#[track_caller]
fn fleet_at(url: &str, size: usize, origin: &Origin, yaml: &str) -> Fleet {
    let fleet = Fleet::on(Redis::absent(), size, origin, &format!("{}\n{yaml}", redis_config(url)));
    await_whole(&fleet);
    fleet
}

#[track_caller]
fn await_whole(fleet: &Fleet) {
    fleet.await_joined();
    eventually("all masters are up", || fleet.metric("redis_masters_down") == 0.0);
}

/// Waits until every node uses this server as a master.
#[track_caller]
fn await_master(fleet: &Fleet, server: &Redis) {
    let is_it = |master: &Json| master["server"] == server.addr().to_string() && master["up"] == true;
    let uses = |node: &Node| node.status()["redis"]["masters"].as_array().unwrap().iter().any(is_it);
    eventually("every node has found the master", || fleet.nodes.iter().all(uses));
    await_whole(fleet);
}

/// What `/entries` says of a target, once it is listed.
#[track_caller]
fn listed(node: &Node, target: &str) -> Json {
    eventually_some("the entry is listed", || {
        node.admin_get(&format!("/entries?url={target}")).json()["entries"].get(0).cloned()
    })
}

/// Fills enough new targets to reach every master, and checks that all nodes share each fill.
#[track_caller]
fn assert_one_cache(fleet: &Fleet, origin: &Origin, target: impl Fn(usize) -> String) {
    for target in (100..112).map(target) {
        fleet.nodes.iter().for_each(|node| assert_eq!(node.get(&target).status, 200));
        assert_eq!(origin.calls(&target), 1, "{target}");
    }
}

/// A target that [`Versioned`] keeps fresh, and that its load does not read.
fn aside(row: usize) -> String {
    format!("/rows/{row}/1")
}
