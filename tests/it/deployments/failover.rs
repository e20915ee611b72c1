//! A master is replaced under load: no error, no purged answer, no restart, and no warm entry fetched again.

use super::*;

/// `replace` makes `standby` a master.
#[track_caller]
fn survives(url: &str, replace: impl FnOnce(), standby: &Redis) {
    let shop = Versioned::start(9);
    let mut fleet = fleet_at(url, 2, &shop.origin, Versioned::CONFIG);
    fleet.add(NO_MEMORY);
    // No purge of the load matches this node's entries, since its origin gives them no tags.
    let origin = Origin::caching("max-age=600");
    let calm = fleet.add(&format!("origin: {{url: '{}'}}", origin.url()));
    let read_warm = || (0..20).for_each(|id| assert_eq!(fleet[calm].get(&format!("/warm/{id}")).text(), "v1"));
    read_warm();

    let load = shop.load(&fleet.nodes[..calm]);
    load.await_purges(15);
    replace();
    load.await_reads(50);
    await_master(&fleet, standby);
    load.await_purges(15);
    load.finish();

    read_warm();
    assert_eq!(origin.total_calls(), 20);
    fleet.nodes.truncate(calm);
    assert_one_cache(&fleet, &shop.origin, aside);
}

#[test]
fn sentinel_replaces_a_dead_master() {
    let mut sentinels = Sentinels::start();
    let url = sentinels.url();
    let [master, standby] = &mut sentinels.servers;
    survives(&url, || master.kill(), standby);
}

#[test]
fn master_that_sentinel_demotes_is_left_while_it_still_answers() {
    let sentinels = Sentinels::start();
    // The first seed is dead.
    let dead = Port::free();
    let url = format!("redis-sentinel://{}?sentinelServiceName=main&node={}", dead.addr(), sentinels.sentinel.addr());
    survives(&url, || sentinels.sentinel.ok(&["SENTINEL", "FAILOVER", "main"]), &sentinels.servers[1]);
}

#[test]
fn cluster_replaces_the_dead_master_of_the_log_which_is_also_the_only_seed() {
    let mut cluster = Cluster::start(3, &[]);
    let log = cluster.slot_of("{fleet}") * 3 / 16384;
    cluster.add_standby(log);
    let url = format!("redis-cluster://{}", cluster.servers[log].addr());
    let (standby, masters) = cluster.servers.split_last_mut().unwrap();
    survives(&url, || masters[log].kill(), standby);
}

#[test]
fn cluster_hands_a_live_masters_slots_to_its_standby() {
    let mut cluster = Cluster::start(3, &[]);
    let standby = cluster.add_standby((cluster.slot_of("{fleet}") * 3 / 16384 + 1) % 3);
    let standby = &cluster.servers[standby];
    survives(&cluster.url(), || standby.ok(&["CLUSTER", "FAILOVER"]), standby);
}

#[test]
fn standalone_server_that_turns_read_only_is_left_until_it_is_a_master_again() {
    let origin = Origin::caching("max-age=600");
    let (fleet, nowhere) = (Fleet::start(2, &origin, ""), Port::free());
    fleet.redis.ok(&["REPLICAOF", "127.0.0.1", &nowhere.number.to_string()]);
    eventually("the cause is shown", || fleet[0].status()["redis"]["error"].to_string().contains("read-only copy"));
    assert_eq!((fleet[0].get("/a").status, fleet[0].metric("redis_up")), (200, 0.0));

    fleet.redis.ok(&["REPLICAOF", "NO", "ONE"]);
    await_whole(&fleet);
    assert_one_cache(&fleet, &origin, aside);
}
