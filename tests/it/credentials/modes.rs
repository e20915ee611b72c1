//! `strip`, `key`, `share` and `session_cookies`.

use super::*;

#[test]
fn strip_hides_credentials_from_reads_and_drops_set_cookie() {
    let origin = Origin::start(|call| greet(call).header("Set-Cookie", "session=new"));
    let node = Node::start(&origin, "defaults: {credentials: strip, ttl: 60s}");

    for headers in [&[ALICE[0], ("Authorization", "alice")][..], &BOB, &[]] {
        let response = node.get_with("/a", headers);
        assert_eq!((response.text().as_str(), response.header("set-cookie")), ("nobody", None));
    }
    assert_eq!(origin.calls("/a"), 1);

    let write = node.request("POST", "/login").header("Authorization", "alice").send();
    assert_eq!((write.text().as_str(), write.header("set-cookie")), ("alice", Some("session=new")));
}

#[test]
fn key_gives_each_credential_its_own_entry_across_the_fleet() {
    let origin = Origin::start(greet);
    let fleet = Fleet::start(2, &origin, "defaults: {credentials: key, ttl: 60s}");

    for node in &fleet.nodes {
        for (headers, name) in [
            (&ALICE[..], "alice"),
            (&BOB, "bob"),
            (&[("Authorization", BOB[0].1)], "bob"),
            (&[("Cookie", "theme=dark"), ALICE[0]], "alice"),
            (&[("Cookie", "theme=dark"), BOB[0]], "bob"),
            (&[("X-Auth-Request-User", "alice-secret")], "alice"),
            (&[("X-Auth-Request-Email", "alice-secret")], "alice"),
            (&[], "nobody"),
        ] {
            assert_eq!(node.get_with("/me", headers).text(), name, "{headers:?}");
        }
    }
    assert_eq!(origin.calls("/me"), 8);

    let node = &fleet[0];
    let shown = ["/metrics", "/status", "/entries", "/events"].map(|path| node.admin_get(path).text());
    for text in shown.into_iter().chain([fleet.redis.contents(), node.process.output()]) {
        assert!(!text.contains("-secret"), "{text}");
    }
}

#[test]
fn override_stores_private_answers_only_where_credentials_are_stripped_or_keyed() {
    let origin = Origin::start(greet);

    for (mode, stored, bob_gets) in
        [("guard", false, "bob"), ("share", false, "bob"), ("strip", true, "nobody"), ("key", true, "bob")]
    {
        let yaml = format!("defaults: {{credentials: {mode}, override: true, ttl: 60s}}");
        let node = Node::start(&origin, &yaml);
        for target in ["/a?private", "/a?no-store"] {
            assert_eq!(node.get_with(target, &ALICE).is_stored(), stored, "{mode} {target}");
            assert_eq!(node.get_with(target, &BOB).text(), bob_gets, "{mode} {target}");
        }
    }
}

#[test]
fn set_cookie_is_never_stored_unless_stripped() {
    let origin = Origin::start(|call| {
        Reply::ok().cache("public, max-age=60").header("Set-Cookie", format!("id={}", call.number))
    });

    for mode in ["guard", "key", "share"] {
        let node = Node::start(&origin, &format!("defaults: {{credentials: {mode}}}"));
        for cookie in ["id=1", "id=2"] {
            let response = node.get_with(&format!("/{mode}"), &ALICE);
            assert_eq!(response.header("set-cookie"), Some(cookie), "{mode}");
            assert_eq!(response.detail(), Some("set-cookie"), "{mode}");
        }
    }
}

#[test]
fn share_forwards_credentials_and_shares_the_answer() {
    let origin = Origin::start(greet);
    let fleet = Fleet::start(2, &origin, "defaults: {credentials: share, ttl: 60s}");

    assert_eq!(fleet[0].get_with("/a", &ALICE).text(), "alice");
    assert_eq!(fleet[1].get_with("/a", &BOB).text(), "alice");
    assert!(!fleet.redis.contents().contains("-secret"));
}

#[test]
fn share_never_shares_a_refusal() {
    let gate = Gate::closed();
    let origin = Origin::start(move |call| match caller(call) {
        "bob" => Reply::status(call.target[1..].parse().unwrap()).cache("public, max-age=60").after(gate),
        _ => greet(call),
    });
    let node = Node::start(&origin, "defaults: {credentials: share, ttl: 60s}");

    for status in [401, 403] {
        let request = node.request("GET", &format!("/{status}"));
        gate.close();
        let mut bob = request.clone().header("Authorization", "bob").begin();
        origin.await_calls(&format!("/{status}"), 1);
        let mut alice = request.header("Authorization", "alice").begin();
        node.await_waiters(2);
        gate.open();

        assert_eq!(bob.finish().status, status);
        assert_eq!(alice.finish().text(), "alice");
    }
}

#[test]
fn only_session_cookies_are_credentials_and_the_rest_stay_out_of_cached_reads() {
    let origin = Origin::start(greet);
    let node = Node::start(&origin, "defaults: {session_cookies: [session], ttl: 60s}");

    for cookie in ["_ga=bob", "xsession=bob; note=session", "a=session=bob"] {
        assert_eq!(node.get_with("/a", &[("Cookie", cookie)]).text(), "nobody", "{cookie}");
    }
    assert_eq!(origin.calls("/a"), 1);

    for headers in [
        &ALICE[..],
        &[("Cookie", "_ga=1;session=alice")],
        &[("Cookie", "_ga=1; session =alice")],
        &[("Cookie", "_ga=caf\u{e9}; session=alice")],
        &[("Cookie", "_ga=1"), ALICE[0]],
        &[("Cookie", "_ga=1"), ("Authorization", "alice")],
    ] {
        assert_eq!(node.get_with("/a", headers).text(), "alice", "{headers:?}");
    }

    node.request("POST", "/b").header("Cookie", "csrf=1").send();
    assert_eq!(origin.last_request().header("cookie"), Some("csrf=1"));
}

#[test]
fn keyed_session_ignores_the_other_cookies() {
    let origin = Origin::start(greet);
    let node = Node::start(&origin, "defaults: {credentials: key, session_cookies: [session], ttl: 60s}");

    for cookie in ["_ga=1; session=alice", "session=alice; _ga=2"] {
        assert_eq!(node.get_with("/me", &[("Cookie", cookie)]).text(), "alice");
    }
    assert_eq!(origin.calls("/me"), 1);
    assert_eq!(origin.last_request().header("cookie"), Some("session=alice"));
    assert_eq!(node.get_with("/me", &BOB).text(), "bob");
}
