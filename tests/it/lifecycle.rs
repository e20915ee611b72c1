//! Health, metrics and a graceful stop.

use std::net::TcpStream;

use crate::support::*;

#[test]
fn health_needs_no_origin_no_redis_and_no_token() {
    let (dead, redis) = (Port::free(), Redis::absent());
    let yaml = format!("{{origin: '{}', admin: {{token: a-long-enough-secret}}}}", dead.url());
    let node = Node::builder().config(&yaml).config(&redis.config()).start();

    for path in ["/healthz", "/readyz", "/metrics"] {
        assert_eq!(Request::new(node.admin_addr(), "GET", path).send().status, 200, "{path}");
    }
}

#[test]
fn metrics_count_by_route_and_result_and_hold_no_url() {
    let origin = Origin::start(|call| match call.target.as_str() {
        "/items/mine" => Reply::ok().cache("private"),
        "/items/broken" => Reply::status(500),
        _ => Reply::ok().cache("max-age=60"),
    });
    let node = Node::start(&origin, "routes: [{name: item, path: '/items/{id}'}]");
    for target in ["/items/shoe", "/items/shoe", "/items/shoe", "/items/mine", "/items/broken"] {
        node.get(target);
    }

    for (selector, value) in [
        ("requests_total{route=item,result=miss}", 1.0),
        ("requests_total{route=item,result=hit_memory}", 2.0),
        ("requests_total{route=item,result=pass}", 1.0),
        ("requests_total{route=item,result=error}", 1.0),
        ("requests_total", 5.0),
        ("request_duration_seconds_count{route=item}", 5.0),
        ("origin_requests_total{route=item}", 3.0),
        ("origin_failures_total{route=item}", 1.0),
        ("not_stored_total{route=item,reason=private}", 1.0),
        ("memory_entries", 1.0),
        ("fills_in_flight", 0.0),
        ("build_info", 1.0),
    ] {
        node.await_metric(selector, value);
    }
    let text = node.admin_get("/metrics").text();
    assert!(!text.contains("shoe") && !text.contains("herdgate_redis_up"), "{text}");
    for source in ["admin", "request", "write", "database", "fleet"] {
        assert!(text.contains(&format!("herdgate_purges_total{{source=\"{source}\"}} 0")), "{source}: {text}");
    }
}

#[test]
fn sigterm_lets_a_fill_and_its_clients_finish() {
    let gate = Gate::closed();
    let origin = Origin::start(move |_| Reply::ok().cache("max-age=60").after(gate));
    let mut fleet = Fleet::start(2, &origin, "");
    let first = fleet[0].begin("/a");
    origin.await_calls("/a", 1);
    let herd = fleet[0].request("GET", "/a").herd(4);
    fleet[0].await_waiters(5);

    fleet[0].process.signal(Signal::SIGTERM);
    eventually("readiness fails", || fleet[0].admin_get("/readyz").status == 503);
    assert_eq!(fleet[0].admin_get("/healthz").status, 200);
    gate.open();

    assert_eq!(texts(herd.into_iter().chain([first])), ["v1"; 5]);
    assert_eq!(fleet[0].process.await_exit().code(), Some(0));
    assert_eq!(fleet.redis.keys("*:lease"), [""; 0]);
    assert_eq!(fleet[1].get("/a").tier(), Some("redis"));
    eventually("the node has left", || fleet[1].status()["nodes"].as_array().unwrap().len() == 1);
}

#[test]
fn sigterm_lets_a_write_finish() {
    let gate = Gate::closed();
    let origin = Origin::start(move |_| Reply::ok().chunk("one").pause(gate).chunk("two"));
    let mut node = Node::start(&origin, "");
    let mut client = node.request("POST", "/a").begin();
    origin.await_calls("/a", 1);

    node.process.signal(Signal::SIGTERM);
    eventually("new clients are refused", || TcpStream::connect(node.addr()).is_err());
    gate.open();

    assert_eq!(client.finish().text(), "onetwo");
    assert_eq!(node.process.await_exit().code(), Some(0));
}

#[test]
fn idle_connections_and_a_frozen_redis_do_not_hold_up_a_stop() {
    let origin = Origin::caching("max-age=60");
    let mut fleet = Fleet::start(2, &origin, "");
    let _silent: Vec<_> = fleet.nodes.iter().map(Node::connect).collect();
    let mut used: Vec<_> = fleet.nodes.iter().map(Node::connect).collect();
    assert!(used.iter_mut().all(|client| client.get("/a").status == 200));

    fleet.redis.freeze();
    fleet[0].process.signal(Signal::SIGTERM);
    fleet[1].process.signal(Signal::SIGINT);

    for node in &mut fleet.nodes {
        assert_eq!(node.process.await_exit().code(), Some(0));
    }
}
