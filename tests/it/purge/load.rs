//! Purges against readers and writers that never stop.

use crate::support::{Fleet, Node, Versioned};

#[test]
fn no_read_after_a_purge_sees_an_older_version_in_a_fleet() {
    let shop = Versioned::start(1);
    let mut fleet = Fleet::start(3, &shop.origin, Versioned::CONFIG);
    let load = shop.load(&fleet.nodes);
    load.await_purges(60);
    let without_memory = fleet.add("memory: {max_size: 0}");
    load.add(&fleet[without_memory]);
    load.await_purges(60);
    load.finish();
}

#[test]
fn no_read_after_a_purge_sees_an_older_version_on_a_single_node() {
    let shop = Versioned::start(2);
    let node = Node::start(&shop.origin, Versioned::CONFIG);
    let load = shop.load([&node]);
    load.await_purges(40);
    assert_eq!(load.finish().unconfirmed, 0);
}

#[test]
fn no_read_after_a_purge_sees_an_older_version_when_redis_loses_the_log() {
    let shop = Versioned::start(3);
    let mut fleet = Fleet::start(3, &shop.origin, Versioned::CONFIG);
    let load = shop.load(&fleet.nodes);
    for _ in 0..3 {
        load.await_purges(15);
        fleet.redis.run(&["FLUSHALL"]);
    }
    load.await_purges(15);
    fleet.redis.kill();
    load.await_reads(200);
    fleet.redis.restart();
    load.await_purges(30);
    load.finish();
}
