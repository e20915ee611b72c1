//! `credentials: public`: a request with credentials shares what the origin calls public.

use super::*;

const PUBLIC: &str = "defaults: {credentials: public}";

#[test]
fn what_the_origin_calls_public_is_shared() {
    let origin = Origin::start(greet);
    let fleet = Fleet::start(2, &origin, PUBLIC);

    for target in ["/a?public,max-age=60", "/a?s-maxage=60"] {
        assert!(fleet[0].get_with(target, &ALICE).is_stored());
        eventually("the entry is in Redis", || fleet.redis.contents().contains(target));
        for node in &fleet.nodes {
            assert!(node.get_with(target, &BOB).is_hit() && node.get(target).is_hit());
        }
        assert_eq!(origin.calls(target), 1);
    }
    assert!(!fleet.redis.contents().contains("-secret"));
}

#[test]
fn public_url_that_turns_personal_is_not_shared_with_its_waiters() {
    let gate = Gate::closed();
    let origin = Origin::start(move |call| match call.number {
        1 => greet(call).cache("public, max-age=1"),
        _ => greet(call).cache("max-age=60").after(gate),
    });
    let node = Node::start(&origin, PUBLIC);
    node.get("/a");
    outlive(1);

    let alice = node.request("GET", "/a").header("Authorization", "alice").begin();
    origin.await_calls("/a", 2);
    let bob = node.request("GET", "/a").header("Authorization", "bob").begin();
    let herd = [alice, bob, node.begin("/a")];
    node.await_waiters(3);
    gate.open();

    assert_eq!(texts(herd), ["alice", "bob", "nobody"]);
    assert_eq!(node.get("/a").text(), "nobody");
}

#[test]
fn refresh_caused_by_a_user_never_stores_that_users_page() {
    let origin = Origin::start(|call| match call.number {
        1 => Reply::ok().cache("public, max-age=1, stale-while-revalidate=600"),
        _ => greet(call).cache("max-age=60"),
    });
    let fleet = Fleet::start(2, &origin, PUBLIC);
    fleet[0].get("/a");
    outlive(1);

    assert_eq!(fleet[0].get_with("/a", &ALICE).text(), "v1");
    origin.await_calls("/a", 2);
    for node in &fleet.nodes {
        eventually("the old copy is replaced", || node.get("/a").text() != "v1");
        assert_eq!(node.get("/a").text(), "nobody");
    }
    assert!(!fleet.redis.contents().contains("alice"));
}

#[test]
fn public_answer_that_varies_on_a_credential_keeps_it_out_of_redis() {
    let origin = Origin::start(|call| greet(call).cache("public, max-age=60").header("Vary", "Cookie"));
    let fleet = Fleet::start(2, &origin, PUBLIC);

    for node in &fleet.nodes {
        assert_eq!(node.get_with("/a", &ALICE).text(), "alice");
        assert_eq!(node.get_with("/a", &BOB).text(), "bob");
        assert_eq!(node.get("/a").text(), "nobody");
    }
    assert!(!fleet.redis.contents().contains("-secret"));
}
