//! `node_fills`, `fleet_fills`, `origin_rate` and `queue_wait`.

use std::time::Instant;

use super::{await_total, refresh};
use crate::purge::{purge, warm};
use crate::support::{Connection, Fleet, Gate, Node, Origin, Reply, Response, eventually, finish_all, outlive};

/// Holds everything under `/held`.
fn origin(gate: Gate) -> Origin {
    Origin::start(move |call| {
        let reply = Reply::ok().cache("max-age=600");
        if call.target.starts_with("/held") { reply.after(gate) } else { reply }
    })
}

/// Waiting clients on each node, every one for a URL of its own.
fn crowd(nodes: &[Node], each: usize) -> Vec<Connection> {
    let begin = |node: &Node, id| node.begin(&format!("/held/{}/{id}", node.addr().port()));
    let crowd = nodes.iter().flat_map(|node| (0..each).map(move |id| begin(node, id))).collect();
    nodes.iter().for_each(|node| node.await_waiters(each));
    crowd
}

#[track_caller]
fn assert_held_to(limit: usize, origin: &Origin, gate: Gate, nodes: &[Node]) {
    let crowd = crowd(nodes, 10);
    await_total(origin, limit);
    assert_eq!(nodes.iter().map(|node| node.metric("fills_in_flight")).sum::<f64>(), limit as f64);
    gate.open();
    assert!(finish_all(crowd).iter().all(|response| response.status == 200));
    assert_eq!((origin.peak_concurrency(), origin.total_calls()), (limit, nodes.len() * 10));
}

#[track_caller]
fn assert_overloaded(response: &Response) {
    assert_eq!((response.status, response.detail()), (503, Some("overloaded")), "{response:?}");
    assert!(response.header("retry-after").unwrap().parse::<u32>().unwrap() >= 1);
}

#[test]
fn node_fills_bounds_a_nodes_fetches() {
    let gate = Gate::closed();
    let origin = origin(gate);
    assert_held_to(3, &origin, gate, &[Node::start(&origin, "limits: {node_fills: 3}")]);
}

#[test]
fn fleet_fills_bounds_the_fetches_of_all_nodes() {
    let gate = Gate::closed();
    let origin = origin(gate);
    let fleet = Fleet::start(3, &origin, "limits: {fleet_fills: 4}");
    assert_held_to(4, &origin, gate, &fleet.nodes);
}

#[test]
fn each_node_keeps_to_its_share_of_fleet_fills_without_redis() {
    let gate = Gate::closed();
    let origin = origin(gate);
    let mut fleet = Fleet::start(2, &origin, "limits: {fleet_fills: 6}");
    fleet.redis.kill();
    fleet[0].await_redis(false);
    assert_held_to(3, &origin, gate, &fleet.nodes[..1]);
}

#[test]
fn dead_nodes_places_come_back() {
    let origin = origin(Gate::closed());
    let mut fleet = Fleet::start(2, &origin, "limits: {fleet_fills: 2, queue_wait: 1m}");
    let _held = crowd(&fleet.nodes[..1], 2);
    await_total(&origin, 2);
    let mut waiting = fleet[1].begin("/a");
    fleet[1].await_waiters(1);
    assert_eq!(origin.calls("/a"), 0);
    fleet[0].process.kill();
    assert_eq!(waiting.finish().status, 200);
}

#[test]
fn clients_go_before_background_work_at_node_fills() {
    let gate = Gate::closed();
    let origin = origin(gate);
    let node = Node::start(&origin, "limits: {node_fills: 1}");
    let first = node.begin("/held");
    await_total(&origin, 1);
    refresh(&node, "/job/{1..5}", "high");
    node.await_metric("refreshes_total", 5.0);
    let clients: Vec<_> = (0..3).map(|id| node.begin(&format!("/client/{id}"))).chain([first]).collect();
    node.await_waiters(4);
    gate.open();
    finish_all(clients);
    await_total(&origin, 9);
    assert!(origin.requests()[1..4].iter().all(|call| call.target.starts_with("/client")), "{:?}", origin.requests());
}

#[test]
fn clients_go_before_background_work_at_fleet_fills() {
    let gate = Gate::closed();
    let origin = origin(gate);
    let fleet = Fleet::start(2, &origin, "limits: {fleet_fills: 1}");
    let in_line = || fleet.redis.keys("*:line").first().map_or(0, |key| fleet.redis.run(&["ZCARD", key]).int());
    let first = fleet[0].begin("/held");
    await_total(&origin, 1);
    refresh(&fleet[0], "/job", "high");
    eventually("the job is in line", || in_line() == 1);
    let client = fleet[1].begin("/client");
    eventually("the client is in line", || in_line() == 2);
    gate.open();
    finish_all([first, client]);
    await_total(&origin, 3);
    assert_eq!(Vec::from_iter(origin.requests().into_iter().map(|call| call.target)), ["/held", "/client", "/job"]);
}

#[test]
fn past_queue_wait_a_client_gets_a_stale_copy_or_a_503() {
    let gate = Gate::closed();
    let origin = origin(gate);
    let nodes = [Node::start(&origin, "limits: {node_fills: 1, queue_wait: 200ms}")];
    let node = &nodes[0];
    warm(&nodes, &["/stale", "/fresh"]);
    purge(node, serde_json::json!({"urls": ["/stale"], "soft": true}));
    let mut first = node.begin("/held");
    origin.await_calls("/held", 1);
    let started = Instant::now();
    finish_all(node.request("GET", "/cold").herd(3)).iter().for_each(assert_overloaded);
    assert!(started.elapsed().as_millis() >= 200);
    assert_eq!(["/stale", "/fresh"].map(|target| node.get(target).text()), ["v1", "v1"]);
    assert_eq!(node.metric("rejections_total{reason=overloaded}"), 3.0);
    assert_eq!(node.metric("requests_total{result=rejected}"), 3.0);
    gate.open();
    first.finish();
    assert_eq!(node.get("/cold").text(), "v1");
}

#[test]
fn origin_rate_counts_all_that_the_fleet_sends_and_no_hit() {
    let origin = origin(Gate::closed());
    let yaml = "{limits: {origin_rate: {max: 4, per: 1h}}, routes: [{path: /off, cache: false}]}";
    let fleet = Fleet::start(2, &origin, yaml);
    refresh(&fleet[0], "/job", "normal");
    await_total(&origin, 1);
    let requests = [("GET", "/a"), ("GET", "/off"), ("POST", "/write")];
    for (turn, (method, target)) in requests.into_iter().enumerate() {
        assert_eq!(fleet[turn % 2].request(method, target).send().status, 200);
    }
    for node in &fleet.nodes {
        assert_eq!(node.get("/a").status, 200);
        for (method, target) in [("GET", "/b"), ("GET", "/off"), ("POST", "/write")] {
            let response = node.request(method, target).send();
            assert_overloaded(&response);
            assert!(response.header("retry-after").unwrap().parse::<u32>().unwrap() > 3000);
        }
    }
    assert_eq!(origin.total_calls(), 4);
}

#[test]
fn clients_wait_for_origin_rate_and_go_before_background_work() {
    let origin = origin(Gate::closed());
    let node = Node::start(&origin, "limits: {origin_rate: {max: 1, per: 1s}}");
    let started = Instant::now();
    node.get("/first");
    refresh(&node, "/job/{1..8}", "high");
    node.await_metric("refreshes_total", 8.0);
    let clients = [node.begin("/a"), node.begin("/b")];
    node.await_waiters(2);
    let before = origin.total_calls();
    assert!(finish_all(clients).iter().all(|response| response.status == 200));
    assert!(started.elapsed().as_secs_f64() >= 1.99);
    let next = origin.requests().into_iter().skip(before).map(|call| call.target);
    assert!(next.skip_while(|target| !target.starts_with("/job")).all(|target| target.starts_with("/job")));
}

#[test]
fn each_node_keeps_to_its_share_of_origin_rate_without_redis() {
    let origin = origin(Gate::closed());
    let mut fleet = Fleet::start(2, &origin, "limits: {origin_rate: {max: 6, per: 1h}}");
    // What a node sent before the outage still counts against its share.
    assert_eq!(fleet[0].get("/before").status, 200);
    fleet.redis.kill();
    for (index, share) in [(0, 2), (1, 3)] {
        fleet[index].await_redis(false);
        assert_eq!((0..6).filter(|id| fleet[index].get(&format!("/{id}")).status == 200).count(), share);
    }
}

#[test]
fn kubelets_probes_pass_every_limit() {
    let origin = origin(Gate::closed());
    let yaml = "
limits: {origin_rate: {max: 1, per: 1h}}
defaults: {rate_limit: {windows: [{max: 1, per: 1h}]}}
routes: [{path: /health, cache: false}]";
    let node = Node::start(&origin, yaml);
    node.get("/a");
    let probe = ("User-Agent", "kube-probe/1.34");
    for target in ["/a", "/health", "/health"] {
        assert_eq!(node.get_with(target, &[probe]).status, 200, "{target}");
    }
    assert_eq!(node.get_with("/a", &[probe, ("X-Forwarded-For", "192.0.2.1")]).status, 429);
}

#[test]
fn flood_that_claims_to_be_probes_meets_the_limits() {
    let origin = origin(Gate::closed());
    let node = Node::start(&origin, "defaults: {rate_limit: {windows: [{max: 1, per: 1h}]}}");
    let (mut client, probe) = (node.connect(), node.request("GET", "/a").header("User-Agent", "kube-probe/1.34"));
    let passed = (0..500).take_while(|_| client.send(&probe).status == 200).count();
    assert!((61..500).contains(&passed), "{passed} passed");
}

#[test]
fn client_on_another_node_makes_a_background_fill_urgent() {
    let (first, rest) = (Gate::closed(), Gate::closed());
    let origin = Origin::start(move |call| {
        Reply::ok().cache("max-age=600").after(if call.target == "/first" { first } else { rest })
    });
    let mut fleet = Fleet::start(1, &origin, "limits: {node_fills: 1, queue_wait: 1m}");
    let _first = fleet[0].begin("/first");
    await_total(&origin, 1);
    refresh(&fleet[0], "/wanted", "low");
    eventually("the job has its lease", || fleet.redis.keys("*:lease").len() == 2);
    fleet.add("");
    let mut waiting = fleet[1].begin("/wanted");
    fleet[1].await_waiters(1);
    // The holder hears of the client when it next renews the lease.
    outlive(2);
    let _later = fleet[0].begin("/later");
    eventually("the later client has its lease", || fleet.redis.keys("*:lease").len() == 3);
    first.open();
    await_total(&origin, 2);
    assert_eq!(origin.last_request().target, "/wanted");
    rest.open();
    assert_eq!(waiting.finish().text(), "v1");
}
