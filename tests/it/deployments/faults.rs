//! Redis loses or refuses data under load, and no client gets an error or an answer that was purged.

use super::*;

/// Runs the load through `fault`, on one node with memory and one that reads all from Redis and its replicas.
#[track_caller]
fn survives(url: &str, fault: impl FnOnce(&Load, &Fleet)) {
    let shop = Versioned::start(5);
    let mut fleet = fleet_at(url, 1, &shop.origin, Versioned::CONFIG);
    fleet.add(&format!("{NO_MEMORY}\ndefaults: {{replicas: 2}}"));
    let load = shop.load(&fleet.nodes);
    load.await_purges(10);
    fault(&load, &fleet);
    await_whole(&fleet);
    load.await_purges(10);
    load.finish();
    eventually("the nodes share fills again", || {
        let target = aside(rand::random_range(100..usize::MAX));
        fleet.nodes.iter().all(|node| node.get(&target).status == 200) && shop.origin.calls(&target) == 1
    });
}

/// Puts each server of a standalone Redis, and then of a Cluster, through `fault` in turn.
#[track_caller]
fn each_server_survives(fault: impl Fn(&mut Redis, &Load) + Sync) {
    let mut redis = Redis::start();
    survives(&redis.url(), |load, _| fault(&mut redis, load));
    // One master has the purge log, and one does not.
    let mut cluster = Cluster::start(2, &[]);
    survives(&cluster.url(), |load, fleet| {
        for server in &mut cluster.servers {
            fault(server, load);
            await_whole(fleet);
        }
    });
}

#[test]
fn flush_brings_no_purged_answer_back() {
    each_server_survives(|server, load| {
        server.ok(&["FLUSHALL"]);
        load.await_purges(8);
    });
}

#[test]
fn flush_of_scripts_goes_unnoticed() {
    each_server_survives(|server, load| {
        server.ok(&["SCRIPT", "FLUSH"]);
        load.await_purges(5);
    });
}

#[test]
fn old_snapshot_brings_no_purged_answer_back() {
    each_server_survives(|server, load| {
        server.ok(&["SAVE"]);
        load.await_purges(12);
        server.restart();
        assert!(server.run(&["DBSIZE"]).int() > 0);
        load.await_purges(5);
    });
}

#[test]
fn full_server_still_takes_purges() {
    each_server_survives(|server, load| {
        server.ok(&["CONFIG", "SET", "maxmemory-policy", "noeviction", "maxmemory", "1"]);
        eventually("a write is refused", || server.run(&["INFO", "errorstats"]).text().contains("errorstat_OOM"));
        load.await_purges(8);
        server.ok(&["CONFIG", "SET", "maxmemory", "0"]);
    });
}

#[test]
fn eviction_brings_no_purged_answer_back() {
    each_server_survives(|server, load| {
        // Every key goes at once, and from then on some do whenever more are written.
        server.ok(&["CONFIG", "SET", "maxmemory-policy", "allkeys-lru", "maxmemory", "1"]);
        eventually("keys are evicted", || server.stat("evicted_keys") > 0);
        // The margin is above what new connections and scripts take, or the server would have room for no key at all.
        server.ok(&["CONFIG", "SET", "maxmemory", &(server.stat("used_memory") + 2_000_000).to_string()]);
        let mut ballast = 0;
        for _ in 0..4 {
            let evicted = server.stat("evicted_keys");
            eventually("more keys are evicted", || {
                for _ in 0..10 {
                    ballast += 1;
                    server.run(&["SETRANGE", &format!("ballast:{ballast}"), "100000", "x"]);
                }
                server.stat("evicted_keys") > evicted + 5
            });
            load.await_purges(2);
        }
        server.ok(&["CONFIG", "SET", "maxmemory", "0"]);
    });
}

fn freeze(server: &Redis, load: &Load, fleet: &Fleet) {
    server.freeze();
    fleet.nodes.iter().for_each(|node| node.await_metric("redis_masters_down", 1.0));
    load.await_reads(100);
    server.thaw();
    await_whole(fleet);
}

#[test]
fn frozen_server_costs_no_error() {
    let redis = Redis::start();
    survives(&redis.url(), |load, fleet| freeze(&redis, load, fleet));
}

#[test]
fn frozen_master_costs_no_error_whether_or_not_it_has_the_log() {
    let cluster = Cluster::start(3, &[]);
    survives(&cluster.url(), |load, fleet| {
        let log = cluster.holder_of("*:log");
        [log, (log + 1) % 3].iter().for_each(|index| freeze(&cluster.servers[*index], load, fleet));
    });
}

#[test]
fn resharding_under_load_costs_no_error() {
    let cluster = Cluster::start(3, &[]);
    survives(&cluster.url(), |load, _| {
        let log = cluster.holder_of("*:log");
        for from in [log, (log + 1) % 3] {
            let keys = cluster.servers[from].keys("*");
            let slots = std::collections::BTreeSet::from_iter(keys.iter().map(|key| cluster.slot_of(key)));
            for slot in slots {
                cluster.begin_move(slot, from, (from + 1) % 3, 1);
                load.await_reads(10);
                cluster.finish_move(slot, from, (from + 1) % 3);
            }
            load.await_purges(5);
        }
        assert_eq!(cluster.holder_of("*:log"), (log + 2) % 3);
    });
}

#[test]
fn node_cut_off_during_purges_catches_up() {
    let shop = Versioned::start(22);
    let mut fleet = Fleet::start(1, &shop.origin, Versioned::CONFIG);
    let relay = Relay::to(fleet.redis.addr());
    fleet.add(&relay.redis_config());
    let load = shop.load(&fleet.nodes);
    for cut in [Relay::cut, Relay::stall] {
        load.await_purges(10);
        let warm = fleet[1].get(&aside(100));
        cut(&relay);
        fleet[1].await_redis(false);
        let answer = fleet[0].admin_post("/purge", serde_json::json!({"urls": [aside(100)]}));
        assert_eq!((answer.status, &answer.json()["unconfirmed"][0]), (202, &fleet[1].status()["node"]));
        load.await_reads(50);
        relay.restore();
        fleet.await_joined();
        let after = fleet[1].get(&aside(100));
        assert!(!after.is_hit(), "{warm:?} was purged, yet {after:?}");
    }
    load.await_purges(10);
    load.finish();
}

#[test]
fn node_that_missed_a_purge_in_a_lost_log_drops_only_what_that_purged() {
    let origin = Origin::caching("max-age=600");
    let mut fleet = Fleet::start(1, &origin, "");
    let relay = Relay::to(fleet.redis.addr());
    fleet.add(&relay.redis_config());
    assert_eq!([fleet[1].get("/purged").text(), fleet[1].get("/kept").text()], ["v1"; 2]);

    relay.cut();
    assert_eq!(fleet[0].admin_post("/purge", serde_json::json!({"urls": ["/purged"]})).status, 202);
    fleet.redis.restart();
    relay.restore();
    eventually("the purge arrives", || fleet[1].get("/purged").text() == "v2");
    assert_eq!(fleet[1].get("/kept").text(), "v1");
}
