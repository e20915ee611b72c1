//! Routes, `defaults` and null entries.

use crate::support::*;

#[test]
fn most_specific_route_wins_and_inherits_the_defaults() {
    let origin = Origin::start(|_| Reply::ok());
    let node = Node::start(
        &origin,
        "
        defaults: {ttl: 1000s, jitter: 0%}
        routes:
          - {name: files, path: '/files/{*rest}', ttl: 2000s}
          - {name: readme, path: /files/readme, ttl: 3000s}
          - {name: item, path: '/items/{id}', ttl: 4000s}
          - {name: tenant, host: tenant.test, path: '/items/{id}', ttl: 5000s}
          - {name: plain, path: /plain}",
    );

    for (host, target, route, lifetime) in [
        (HOST, "/files/a/b?c", "files", 2000),
        (HOST, "/files/readme", "readme", 3000),
        (HOST, "/items/1", "item", 4000),
        ("tenant.test", "/items/1", "tenant", 5000),
        (HOST, "/plain", "plain", 1000),
        (HOST, "/items/1/more", "default", 1000),
    ] {
        node.get_with(target, &[("Host", host)]);
        let ttl = node.get_with(target, &[("Host", host)]).ttl();
        assert!((lifetime - 30..=lifetime).contains(&ttl), "{ttl} s for {host}{target}");
        assert_eq!(node.metric(&format!("requests_total{{route={route}}}")), 2.0, "{route}");
    }
}

#[test]
fn route_with_cache_off_passes_everything() {
    let gate = Gate::closed();
    let origin = Origin::start(move |_| Reply::ok().cache("public, max-age=60").after(gate));
    let node = Node::start(&origin, "routes: [{name: live, path: /live, cache: false}]");

    let herd = node.request("GET", "/live").header("If-None-Match", "\"1\"").herd(5);
    origin.await_calls("/live", 5);
    gate.open();

    assert!(finish_all(herd).iter().all(|r| r.cache_status("fwd") == Some("bypass")));
    assert_eq!(origin.last_request().header("if-none-match"), Some("\"1\""));
    assert_eq!(node.get("/live").text(), "v6");
    assert_eq!(node.metric("requests_total{route=live,result=pass}"), 6.0);
}

#[test]
fn route_can_cache_where_the_defaults_do_not() {
    let origin = Origin::caching("max-age=60");
    let yaml = "{defaults: {cache: false}, routes: [{name: a, path: /a, cache: true}]}";
    let node = Node::start(&origin, yaml);

    assert_eq!(["/a", "/a", "/b", "/b"].map(|t| node.get(t).text()), ["v1", "v1", "v1", "v2"]);
}

#[test]
fn missing_item_on_a_route_is_asked_for_once_in_the_fleet() {
    let gate = Gate::closed();
    let origin = Origin::start(move |call| Reply::status(call.target[7..].parse().unwrap()).after(gate));
    let fleet = Fleet::start(2, &origin, "routes: [{name: item, path: '/items/{id}', null_ttl: 5m}]");

    for status in [404, 410] {
        let target = format!("/items/{status}");
        gate.close();
        let herd = fleet.waiting_herd(&target, 5);
        gate.open();
        assert!(finish_all(herd).iter().all(|r| r.status == status && r.text() == "v1"));

        let again = fleet[1].get(&target);
        assert_eq!(again.status, status);
        assert!((240..=300).contains(&again.ttl()), "{again:?}");
        assert_eq!(origin.calls(&target), 1);
    }
    assert_eq!(fleet[1].metric("requests_total{result=null}"), 2.0);
}

#[test]
fn unrouted_404_is_stored_only_when_the_defaults_say_so() {
    let origin = Origin::start(|_| Reply::status(404));

    let node = Node::start(&origin, "routes: [{name: item, path: /item}]");
    assert!(!node.get("/unrouted").is_stored());
    assert_eq!(node.get("/unrouted").text(), "v2");
    assert!(node.get("/item").is_stored());

    let node = Node::start(&origin, "defaults: {null_ttl: 60s}");
    assert_eq!([node.get("/other").text(), node.get("/other").text()], ["v1"; 2]);
}

#[test]
fn null_ttl_yields_to_what_the_origin_says() {
    let origin = Origin::start(|call| Reply::status(404).cache(&call.target[1..]));
    let node = Node::start(&origin, "defaults: {null_ttl: 60s}");

    for target in ["/no-store", "/private", "/max-age=0"] {
        assert_eq!([node.get(target).text(), node.get(target).text()], ["v1", "v2"], "{target}");
    }
    node.get("/max-age=9000");
    assert!(node.get("/max-age=9000").ttl() > 8000);
}

#[test]
fn item_appears_when_its_null_entry_expires() {
    let origin = Origin::start(|call| Reply::status(if call.number == 1 { 404 } else { 200 }));
    let node = Node::start(&origin, "defaults: {ttl: 1h, null_ttl: 1s}");

    assert!(node.get("/a").is_stored());
    outlive(1);
    assert_eq!(node.get("/a").status, 200);
}

#[test]
fn null_response_stands_in_for_the_404_on_every_path() {
    let origin = Origin::start(|_| {
        let reply = Reply::status(404).header("Content-Type", "text/html");
        reply.header("Content-Encoding", "gzip").body("not really compressed")
    });
    let fleet = Fleet::start(
        2,
        &origin,
        "
        routes:
          - name: item
            path: /items/{id}
            null_ttl: 5m
            null_response: {status: 200, content_type: application/json, body: '{}'}",
    );

    for node in [0, 0, 1] {
        let response = fleet[node].get("/items/1");
        assert_eq!((response.status, response.text().as_str()), (200, "{}"));
        assert_eq!(response.headers.all("content-type"), ["application/json"]);
        assert_eq!(response.header("content-encoding"), None);
    }
    assert_eq!(origin.calls("/items/1"), 1);
}
