//! A signed-in user's public assets are hits, and were fetched without anyone's credentials.

use super::*;

const ANN: Fields = &[("Cookie", "sid=ann")];

fn asset(call: &Call, content_type: &str, cache: &str) -> Reply {
    echo(call, "cookie").cache(cache).header("Content-Type", content_type)
}

#[test]
fn only_a_public_asset_is_served_to_a_request_with_credentials() {
    let cases = [
        ("/app.css", "text/css", "public, max-age=60", true),
        ("/logo", "image/svg+xml", "s-maxage=60", true),
        ("/data", "application/json", "public, max-age=60, immutable", true),
        ("/page.css", "text/html", "public, max-age=60", false),
        ("/api", "application/json", "s-maxage=60", false),
        ("/avatar.png", "image/png", "max-age=60", false),
    ];
    let serve = move |call: &Call| {
        let (_, content_type, cache, _) = cases.into_iter().find(|case| case.0 == call.target).unwrap();
        asset(call, content_type, cache)
    };
    alone_and_in_a_fleet(
        || Origin::start(serve),
        "",
        |_, nodes| {
            for (target, _, _, is_shared) in cases {
                assert_eq!(nodes[0].get_with(target, ANN).text(), "sid=ann", "{target}");
                if is_shared {
                    await_hits(nodes, target, ANN);
                }
                assert_bodies(nodes, target, &[(&[], "none"), (ANN, if is_shared { "none" } else { "sid=ann" })]);
            }
        },
    );
}

#[test]
fn signed_in_herd_on_a_cold_asset_costs_its_first_request_and_one_fill() {
    let gate = Gate::closed();
    let origin = Origin::start(move |call| asset(call, "text/css", "public, max-age=60").after(gate));
    let fleet = Fleet::start(2, &origin, "");
    let ask = |node: &Node, user| node.request("GET", "/app.css").header("Cookie", format!("sid={user}")).begin();

    let first = ask(&fleet[0], 0);
    origin.await_calls("/app.css", 1);
    let rest: Vec<_> = (1..9).map(|user| ask(&fleet[user % 2], user)).collect();
    fleet[0].await_waiters(5);
    fleet[1].await_waiters(4);
    gate.open();

    assert_eq!((texts([first]), texts(rest)), (vec!["sid=0".to_owned()], vec!["none".to_owned(); 8]));
    assert_eq!(origin.total_calls(), 2);
}

#[test]
fn asset_behind_a_login_is_never_stored_and_is_tried_without_credentials_only_once() {
    let protected = |call: &Call| match call.header("cookie") {
        Some(_) => asset(call, "image/png", "public, max-age=60"),
        None => Reply::status(403).body("who?"),
    };
    let origin = Origin::start(protected);
    let nodes = [Node::start(&origin, "")];
    nodes[0].get_with("/scan.png", ANN);
    nodes[0].await_metric("not_stored_total{reason=status}", 1.0);

    assert_bodies(&nodes, "/scan.png", &[(ANN, "sid=ann"), (&[("Cookie", "sid=bob")], "sid=bob")]);
    assert_eq!(origin.requests().iter().filter(|call| call.header("cookie").is_none()).count(), 1);
    assert_eq!(nodes[0].get("/scan.png").status, 403);
}

#[test]
fn asset_that_varies_on_a_credential_is_not_shared_with_any() {
    let origin = || Origin::start(|call| asset(call, "image/png", "public, max-age=60").header("Vary", "Cookie"));
    alone_and_in_a_fleet(origin, "", |_, nodes| assert_bodies(nodes, "/me.png", &[(&[], "none"), (ANN, "sid=ann")]));
}

#[test]
fn refresh_that_a_signed_in_user_causes_carries_no_credential() {
    let origin = Origin::start(|call| asset(call, "text/css", "public, max-age=0, stale-while-revalidate=60"));
    let node = Node::start(&origin, "");
    node.get("/app.css");

    assert!(node.get_with("/app.css", &[ANN[0], ("Authorization", "Bearer ann")]).is_hit());
    origin.await_calls("/app.css", 2);
    let refresh = origin.last_request();
    assert_eq!((refresh.header("cookie"), refresh.header("authorization")), (None, None));
}
