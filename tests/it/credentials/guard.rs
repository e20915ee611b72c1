//! The default mode: nothing fetched with a credential is stored.

use super::*;

#[test]
fn every_credential_header_keeps_an_answer_out_of_the_cache() {
    let origin = Origin::start(greet);
    let node = Node::start(&origin, "credential_headers: [X-Tenant-Secret]");

    for name in [
        "Authorization",
        "Cookie",
        "X-API-Key",
        "API-Key",
        "X-Auth-Token",
        "X-Access-Token",
        "X-User-Id",
        "Remote-User",
        "X-Remote-User",
        "X-Forwarded-User",
        "X-Forwarded-Email",
        "X-Forwarded-Access-Token",
        "X-Forwarded-Client-Cert",
        "X-Auth-Request-Email",
        "X-Amzn-Oidc-Identity",
        "X-Goog-Authenticated-User-Id",
        "Cf-Access-Jwt-Assertion",
        "x-tenant-SECRET",
    ] {
        let target = format!("/{name}?max-age=60");
        assert_eq!(node.get_with(&target, &[(name, "alice")]).text(), "alice", "{name}");
        assert_eq!(node.get(&target).text(), "nobody", "{name}");
        assert_eq!(node.get_with(&target, &[(name, "bob")]).text(), "bob", "{name}");
    }
    assert!(!node.get_with("/proxy?max-age=60", &[("Proxy-Authorization", "alice")]).is_stored());
}

#[test]
fn routes_lifetimes_do_not_apply_to_a_request_with_credentials() {
    let origin = Origin::start(|call| match (call.target.as_str(), caller(call)) {
        ("/account/hidden", "alice") => Reply::status(404),
        _ => greet(call),
    });
    let yaml = "routes: [{name: all, path: '/{*rest}', ttl: 1h, null_ttl: 1h, override: true}]";
    let fleet = Fleet::start(2, &origin, yaml);

    for target in ["/account/x.css", "/account/hidden"] {
        assert!(!fleet[0].get_with(target, &ALICE).is_stored());
        for node in &fleet.nodes {
            assert_eq!(node.get(target).text(), "nobody");
            assert_eq!(node.get_with(target, &BOB).text(), "bob");
        }
    }
}

#[test]
fn guard_keeps_a_user_out_of_an_anonymous_fill() {
    let gate = Gate::closed();
    let origin = Origin::start(move |call| match caller(call) {
        "nobody" => greet(call).after(gate),
        _ => greet(call),
    });
    let fleet = Fleet::start(2, &origin, "");
    let target = "/a?max-age=60";

    let mut anonymous = fleet[0].begin(target);
    origin.await_calls(target, 1);
    for node in &fleet.nodes {
        assert_eq!(node.get_with(target, &ALICE).text(), "alice");
    }
    gate.open();
    assert_eq!(anonymous.finish().text(), "nobody");
}

#[test]
fn guard_keeps_others_out_of_a_users_fetch() {
    let gate = Gate::closed();
    let origin = Origin::start(move |call| greet(call).after(gate));
    let fleet = Fleet::start(2, &origin, "defaults: {ttl: 60s}");

    let alice = fleet[0].request("GET", "/a").header("Authorization", "alice").begin();
    origin.await_calls("/a", 1);
    let bob = fleet[0].request("GET", "/a").header("Authorization", "bob").begin();
    let herd = [alice, bob, fleet[0].begin("/a"), fleet[1].begin("/a")];
    fleet[0].await_waiters(3);
    fleet[1].await_waiters(1);
    gate.open();

    assert_eq!(texts(herd), ["alice", "bob", "nobody", "nobody"]);
}

#[test]
fn failure_of_a_users_fetch_does_not_reach_anonymous_waiters() {
    let gate = Gate::closed();
    let origin = Origin::start(move |call| match caller(call) {
        "alice" => Reply::status(429).header("Retry-After", 3600).after(gate),
        _ => greet(call).cache("max-age=60"),
    });
    let fleet = Fleet::start(2, &origin, "");

    let mut alice = fleet[0].request("GET", "/a").header("Authorization", "alice").begin();
    origin.await_calls("/a", 1);
    let mut anonymous = fleet[1].begin("/a");
    fleet.redis.await_waiting_node();
    gate.open();

    assert_eq!(alice.finish().status, 429);
    assert_eq!(anonymous.finish().text(), "nobody");
}

#[test]
fn users_private_answers_leave_the_anonymous_entry_in_use() {
    let origin = Origin::start(|call| match caller(call) {
        "nobody" => greet(call).cache("max-age=60"),
        _ => greet(call).cache("private"),
    });
    let node = Node::start(&origin, "");

    node.get("/a");
    assert_eq!(node.get_with("/a", &ALICE).text(), "alice");
    assert!(node.get("/a").is_hit());
}

#[test]
fn anonymous_stale_copy_does_not_cover_a_users_failure() {
    let origin = Origin::start(|call| match call.number {
        1 => Reply::ok().cache("max-age=1, stale-while-revalidate=600"),
        _ => Reply::status(503),
    });
    let node = Node::start(&origin, "");
    node.get("/a");
    outlive(1);

    assert_eq!(node.get_with("/a", &ALICE).status, 503);
    assert_eq!(node.get("/a").text(), "v1");
}

#[test]
fn kubelet_probes_always_reach_the_origin() {
    let origin = Origin::caching("public, max-age=60");
    let node = Node::start(&origin, "");
    let probe = [("User-Agent", "kube-probe/1.34")];

    node.get("/health");
    assert_eq!(node.get_with("/health", &probe).text(), "v2");
    assert_eq!(node.get_with("/health", &probe).text(), "v3");
}
