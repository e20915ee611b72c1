//! Redis is never a reason to fail.

use crate::support::*;

/// Every node answers from memory and from the origin, and keeps what it fetched.
#[track_caller]
fn assert_serving_alone(fleet: &Fleet) {
    for (index, node) in fleet.nodes.iter().enumerate() {
        for target in (0..10).map(|id| format!("/alone/{index}/{id}")) {
            assert_eq!([node.get(&target).text(), node.get(&target).text()], ["v1"; 2]);
        }
        assert_eq!(node.admin_get("/readyz").status, 200);
    }
    assert_eq!(fleet.metric("requests_total{result=error}"), 0.0);
}

#[track_caller]
fn assert_one_cache_again(fleet: &Fleet) {
    fleet.await_joined();
    for node in &fleet.nodes {
        assert_eq!(node.get("/together").text(), "v1");
        assert_eq!(node.metric("redis_up"), 1.0);
    }
}

#[test]
fn nodes_start_without_redis_and_join_when_it_comes() {
    let origin = Origin::caching("max-age=600");
    let mut fleet = Fleet::on(Redis::absent(), 0, &origin, "");
    fleet.nodes = vec![fleet.builder().start(), fleet.builder().start()];

    assert_serving_alone(&fleet);
    assert_eq!(fleet.metric("redis_up"), 0.0);
    assert!(fleet[0].status()["redis"]["error"].is_string());

    fleet.redis.restart();
    assert_one_cache_again(&fleet);
}

#[test]
fn killed_redis_costs_no_error_and_is_rejoined() {
    let origin = Origin::caching("max-age=600");
    let mut fleet = Fleet::start(2, &origin, "");
    fleet[0].get("/before");

    fleet.redis.kill();
    assert_serving_alone(&fleet);
    assert_eq!(fleet[0].get("/before").text(), "v1");
    fleet.nodes.iter().for_each(|node| node.await_redis(false));

    fleet.redis.restart();
    assert_one_cache_again(&fleet);
}

#[test]
fn frozen_redis_is_waited_for_once_and_is_rejoined() {
    let origin = Origin::caching("max-age=600");
    let fleet = Fleet::start(2, &origin, "");

    fleet.redis.freeze();
    for (index, node) in fleet.nodes.iter().enumerate() {
        assert_eq!(node.admin_get("/readyz").status, 200);
        assert_eq!(node.get(&format!("/first/{index}")).text(), "v1");
        assert_eq!(node.status()["redis"]["up"], false, "one timeout opens the breaker");
    }
    assert_serving_alone(&fleet);

    fleet.redis.thaw();
    assert_one_cache_again(&fleet);
}

#[test]
fn memory_hit_does_not_touch_redis() {
    let origin = Origin::caching("max-age=600");
    let fleet = Fleet::start(1, &origin, "redis: {timeout: 10m}");
    fleet[0].get("/a");

    fleet.redis.freeze();
    assert_eq!(fleet[0].get("/a").tier(), Some("memory"));
}

#[test]
fn herd_still_collapses_on_each_node_without_redis() {
    let gate = Gate::closed();
    let origin = Origin::start(move |_| Reply::ok().cache("max-age=60").after(gate));
    let mut fleet = Fleet::start(2, &origin, "");

    fleet.redis.kill();
    let herd = fleet.waiting_herd("/a", 10);
    gate.open();

    assert!(finish_all(herd).iter().all(|r| r.status == 200));
    assert_eq!(origin.calls("/a"), 2);
}

fn assert_waiters_survive(outage: fn(&mut Redis)) {
    let gate = Gate::closed();
    let origin = Origin::start(move |_| Reply::ok().cache("max-age=60").after(gate));
    let mut fleet = Fleet::start(2, &origin, "");

    let herd = fleet.waiting_herd("/a", 10);
    origin.await_calls("/a", 1);
    outage(&mut fleet.redis);
    gate.open();

    assert!(finish_all(herd).iter().all(|r| r.status == 200));
    assert!(origin.calls("/a") <= 2);
}

#[test]
fn waiters_survive_redis_dying_during_a_fill() {
    assert_waiters_survive(Redis::kill);
}

#[test]
fn waiters_survive_redis_freezing_during_a_fill() {
    assert_waiters_survive(|redis| redis.freeze());
}

#[test]
fn waiters_survive_a_flush_during_a_fill() {
    assert_waiters_survive(|redis| drop(redis.run(&["FLUSHALL"])));
}

#[test]
fn full_redis_costs_no_error() {
    let origin = Origin::caching("max-age=600");
    let fleet = Fleet::start(2, &origin, "");

    fleet.redis.run(&["CONFIG", "SET", "maxmemory", "1"]);
    assert_serving_alone(&fleet);

    fleet.redis.run(&["CONFIG", "SET", "maxmemory", "0"]);
    let mut id = 0;
    eventually("entries are shared again", || {
        id += 1;
        fleet.nodes.iter().all(|node| node.get(&format!("/after/{id}")).text() == "v1")
    });
}

#[test]
fn lost_scripts_are_loaded_again() {
    let origin = Origin::caching("max-age=600");
    let fleet = Fleet::start(2, &origin, "");
    fleet[0].get("/before");
    fleet.redis.await_entries(1);

    fleet.redis.run(&["SCRIPT", "FLUSH"]);
    assert_one_cache_again(&fleet);
}

#[test]
fn node_that_is_cut_off_keeps_to_lifetimes_and_rejoins() {
    let origin = Origin::start(|call| match call.target.as_str() {
        "/brief" => Reply::ok().cache("max-age=1"),
        _ => Reply::ok().cache("max-age=600"),
    });
    let mut fleet = Fleet::start(1, &origin, "");
    let relay = Relay::to(fleet.redis.addr());
    let cut_off = fleet.add(&relay.redis_config());
    fleet[cut_off].get("/brief");

    relay.cut();
    fleet[cut_off].await_redis(false);
    assert_serving_alone(&fleet);
    outlive(1);
    assert_eq!(fleet[cut_off].get("/brief").text(), "v2");

    relay.restore();
    assert_one_cache_again(&fleet);
}
