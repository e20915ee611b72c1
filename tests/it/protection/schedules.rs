//! `refreshers`.

use std::time::{Duration, Instant};

use super::{CallTimes, await_total};
use crate::purge::{alone_and_in_a_fleet, await_listed};
use crate::support::{Call, Fleet, Gate, Node, Origin, Reply, eventually};

const PAGES: [&str; 4] = ["/s?page=1", "/s?page=2", "/s?page=3", "/s?page=4"];
const EACH_SECOND: &str = "refreshers: [{urls: ['http://shop.test/s?page={1..4}'], every: 1s}]";

/// Waits for this many more fetches of every page, and checks that they came no faster than from `schedules` schedules.
#[track_caller]
fn assert_goes_on(origin: &Origin, fetches: usize, schedules: f64) {
    let (started, before) = (Instant::now(), PAGES.map(|page| origin.calls(page)));
    PAGES.iter().zip(before).for_each(|(page, calls)| origin.await_calls(page, calls + fetches));
    for (page, calls) in PAGES.iter().zip(before) {
        let (fetched, periods) = (origin.calls(page) - calls, started.elapsed().as_secs_f64());
        // One may be under way at either end of the span.
        assert!(fetched as f64 <= (periods + 2.0) * schedules, "{page}: {fetched} fetches in {periods} periods");
    }
}

#[test]
fn schedule_fetches_each_url_once_per_period_in_the_fleet_and_outlives_a_node() {
    let origin = Origin::caching("max-age=600");
    let mut fleet = Fleet::start(3, &origin, EACH_SECOND);
    assert_goes_on(&origin, 5, 1.0);
    fleet.nodes.drain(..2);
    assert_goes_on(&origin, 2, 1.0);
    assert!(PAGES.iter().all(|page| fleet[0].get(page).is_hit()));
    assert!(fleet[0].metric("refreshes_total{trigger=job}") >= 4.0);
}

#[test]
fn schedule_runs_on_each_node_without_redis_and_for_the_fleet_again_after() {
    let origin = Origin::caching("max-age=600");
    let mut fleet = Fleet::start(2, &origin, EACH_SECOND);
    fleet.redis.kill();
    for node in &fleet.nodes {
        node.await_redis(false);
    }
    for (node, before) in fleet.nodes.iter().map(|node| (node, node.metric("origin_requests_total"))) {
        eventually("it runs alone", || node.metric("origin_requests_total") >= before + 4.0);
    }
    fleet.redis.restart();
    fleet.await_joined();
    fleet.nodes.iter().for_each(|node| node.await_metric("queue_depth{queue=node}", 0.0));
    assert_goes_on(&origin, 2, 2.0);
    assert_goes_on(&origin, 5, 1.0);
}

#[test]
fn schedule_runs_at_start_and_once_for_nodes_that_start_later() {
    let origin = Origin::caching("max-age=600");
    let fleet = Fleet::start(3, &origin, "refreshers: [{urls: ['http://shop.test/s?from={0..90..10}'], every: 1h}]");
    await_listed(&fleet[0], 10);
    assert!(fleet[2].get("/s?from=90").is_hit());
    assert_eq!(origin.total_calls(), 10);
}

#[test]
fn schedule_is_spread_over_its_period() {
    let check = |origin: &Origin, nodes: &[Node]| {
        // After the run at start, the next period begins a step later with only the first URL due.
        await_total(origin, 5);
        let queued = || nodes[0].metric("queue_depth");
        eventually("the others wait for their turn", || (1.0..=3.0).contains(&queued()));
        assert_eq!([origin.calls(PAGES[0]), origin.calls(PAGES[3])], [2, 1]);
    };
    alone_and_in_a_fleet(|| Origin::caching("max-age=600"), &EACH_SECOND.replace("1s", "8s"), check);
}

#[test]
fn job_that_runs_into_the_next_period_keeps_its_turn_in_it() {
    let gate = Gate::closed();
    let origin = Origin::start(move |_| Reply::ok().cache("max-age=600").after(gate));
    let fleet = Fleet::start(1, &origin, "refreshers: [{urls: ['http://shop.test/{1..10}'], every: 10s}]");
    let jobs = || fleet.redis.keys("*{jobs}*:jobs").pop().map(|key| fleet.redis.run(&["HKEYS", &key]).text());
    eventually("the next period has begun", || jobs().is_some_and(|fields| fields.contains(":again")));
    gate.open();
    origin.await_calls("/1", 2);
    origin.await_calls("/2", 2);
    assert_eq!(origin.calls("/10"), 1);
}

#[test]
fn schedule_waits_out_retry_after() {
    let times = CallTimes::default();
    // The second failure takes longer than a period.
    let slow = |call: &Call| Duration::from_millis(if call.number == 2 { 700 } else { 0 });
    let origin = || times.origin(move |call| Reply::status(429).header("Retry-After", 2).delay(slow(call)));
    alone_and_in_a_fleet(origin, "refreshers: [{urls: ['http://shop.test/a'], every: 500ms}]", |_, _| {
        let gaps = times.gaps("/a", 2);
        assert!(gaps.iter().all(|gap| *gap >= 1.9), "{gaps:?}");
    });
}

#[test]
fn refresher_warms_the_entry_that_a_browser_behind_an_ingress_reads() {
    let origin = Origin::start(|_| Reply::ok().cache("max-age=600").header("Vary", "Accept-Encoding"));
    let yaml = "
routes: [{path: /find, cache_methods: [GET, POST], key: {headers: [Accept-Language]}}]
refreshers:
  - {urls: ['https://shop.example/s?q=red shoes'], every: 1h}
  - urls: ['https://shop.example/find']
    every: 1h
    method: POST
    headers: {Content-Type: application/json, Accept-Language: fr}
    body: '{}'";
    let fleet = Fleet::start(2, &origin, yaml);
    await_listed(&fleet[0], 2);
    let browser = |method, target| {
        let headers = [
            ("Host", "shop.example"),
            ("User-Agent", "Mozilla/5.0"),
            ("Accept", "text/html,*/*;q=0.8"),
            ("Accept-Encoding", "gzip, deflate, br, zstd"),
            ("Accept-Language", "fr"),
            ("X-Request-Id", "1f"),
            ("X-Real-IP", "203.0.113.7"),
            ("X-Forwarded-For", "203.0.113.7"),
            ("X-Forwarded-Host", "shop.example"),
            ("X-Forwarded-Port", "443"),
            ("X-Forwarded-Proto", "https"),
            ("X-Forwarded-Scheme", "https"),
            ("X-Scheme", "https"),
            ("Forwarded", "for=203.0.113.7;host=shop.example;proto=https"),
        ];
        fleet[1].request(method, target).headers(headers)
    };
    assert!(browser("GET", "/s?q=red%20shoes").send().is_hit());
    assert!(browser("POST", "/find").json(&serde_json::json!({})).send().is_hit());
    assert_eq!(origin.total_calls(), 2);
}

#[test]
fn node_that_is_slow_to_join_does_not_run_the_schedule_for_itself() {
    let origin = Origin::caching("max-age=600");
    let mut fleet = Fleet::start(1, &origin, "refreshers: [{urls: ['http://shop.test/a'], every: 1h}]");
    origin.await_calls("/a", 1);
    let relay = crate::support::Relay::to(fleet.redis.addr());
    relay.cut();
    fleet.nodes.push(fleet.builder().config(&relay.redis_config()).start());
    relay.restore();
    fleet.await_joined();
    super::refresh(&fleet[1], "/last", "low");
    origin.await_calls("/last", 1);
    assert_eq!(origin.calls("/a"), 1);
}
