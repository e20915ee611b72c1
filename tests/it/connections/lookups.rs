//! A name whose lookup hangs. It stays so until the test ends, so whatever waits for it fails the test.

use crate::http::codings::{negotiate, text};
use crate::sql::database::USER_ROUTE;
use crate::support::*;

const SLOW: &str = Shim::SLOW_NAME;

/// Each request needs a new connection, and so a lookup.
fn closing_origin() -> Origin {
    Origin::start(|call| negotiate(call, "max-age=86400").header("Connection", "close"))
}

fn named(origin: &Origin, name: &str) -> String {
    format!("origin: {{url: 'http://{name}:{}', connect_timeout: 1h, timeout: 1h}}", origin.addr().port())
}

#[track_caller]
fn assert_fills_and_unpacks(node: &Node, target: &str) {
    let packed = node.get_with(target, &[("Accept-Encoding", "gzip")]);
    assert!(packed.is_stored() && packed.header("content-encoding") == Some("gzip"), "{packed:?}");
    let unpacked = node.get(target);
    assert!(unpacked.is_hit() && unpacked.text() == text());
}

#[test]
fn hanging_lookup_of_redis_delays_nothing_and_is_not_repeated() {
    let (shim, origin, redis) = (Shim::compile(), closing_origin(), Redis::start());
    shim.hang_lookups();
    let fleet = redis_config(&format!("redis://{SLOW}:{}", redis.addr().port()));
    let node = shim.node().config(&named(&origin, "app.test")).config(&fleet).start();
    eventually("the lookup hangs", || shim.hung_lookups() > 0);

    for round in 0..60 {
        shim.advance(3);
        assert_fills_and_unpacks(&node, &format!("/{round}"));
    }
    assert_eq!(shim.hung_lookups(), 1);
    assert!(node.process.output().contains("the lookup of its name takes too long"));
    shim.release_lookups();
    node.await_redis(true);
}

#[test]
fn hanging_lookups_of_a_database_delay_nothing_else() {
    for scheme in ["postgres", "mysql"] {
        let (shim, origin, absent) = (Shim::compile(), closing_origin(), Port::free());
        shim.hang_lookups();
        let url = format!("{scheme}://app@{SLOW}:{}/app?sslmode=disable", absent.number);
        let database = format!("databases: {{main: {{url: '{url}', pool: 20, timeout: 60s}}}}");
        let node = shim.node().config(&named(&origin, "app.test")).config(&database).config(USER_ROUTE).start();

        let _queries = Vec::from_iter((0..20).map(|id| node.begin(&format!("/users/{id}"))));
        eventually("many lookups hang", || shim.hung_lookups() >= 16);
        assert_fills_and_unpacks(&node, "/page");
    }
}

#[test]
fn origin_is_reached_at_its_last_address_while_its_lookup_hangs() {
    let (shim, origin) = (Shim::compile(), closing_origin());
    let node = shim.node().config(&named(&origin, SLOW)).start();
    assert_fills_and_unpacks(&node, "/before");

    shim.hang_lookups();
    eventually("a lookup hangs", || node.request("POST", "/write").send().status == 200 && shim.hung_lookups() > 0);
    for round in 0..20 {
        assert_fills_and_unpacks(&node, &format!("/{round}"));
    }
    assert_eq!(shim.hung_lookups(), 1);
}

#[test]
fn first_lookup_of_the_origin_is_given_up_after_the_connect_timeout() {
    let (shim, origin) = (Shim::compile(), closing_origin());
    shim.hang_lookups();
    let node = shim.node().config(&named(&origin, SLOW)).config("origin: {connect_timeout: 200ms}").start();

    let response = node.get("/a");
    assert_eq!((response.status, response.detail()), (502, Some("origin-unreachable")));
}
