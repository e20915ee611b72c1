//! An entry that is keyed by a token or a signature ends when that does.

use std::time::{SystemTime, UNIX_EPOCH};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use super::*;

fn unix_now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs()
}

#[test]
fn expired_token_gets_neither_a_fresh_nor_a_stale_copy() {
    let expired = Gate::closed();
    let origin = Origin::start(move |call| match (expired.is_open(), call.target.starts_with("/failing")) {
        (false, _) => Reply::ok().header("ETag", "\"a\""),
        (true, is_failing) => Reply::status(if is_failing { 503 } else { 401 }),
    });
    let fleet = Fleet::start(2, &origin, "defaults: {credentials: key, ttl: 60s, stale: 60s, stale_if_error: 60s}");
    let end = unix_now() + 4;
    let jwt =
        [r#"{"alg":"HS256"}"#, &format!(r#"{{"exp":{end}}}"#), "x"].map(|part| URL_SAFE_NO_PAD.encode(part)).join(".");
    let (bearer, cookie) = (format!("Bearer {jwt}"), format!("token={jwt}"));
    let basic = format!("Basic {}", URL_SAFE_NO_PAD.encode(format!("ann:{jwt}")));
    let session = URL_SAFE_NO_PAD.encode(format!(r#"{{"access_token":"{jwt}"}}"#));
    let chunks = format!("sb-auth-token.0=base64-{}; sb-auth-token.1={}", &session[..61], &session[61..]);
    let requests: [(&str, Fields, u16); 7] = [
        ("/basic", &[("Authorization", &basic)], 401),
        ("/chunks", &[("Cookie", &chunks)], 401),
        ("/header", &[("Authorization", &bearer)], 401),
        ("/failing", &[("Authorization", &bearer)], 503),
        ("/cookie", &[("Cookie", &cookie)], 401),
        (&format!("/query?access_token={jwt}"), &[], 401),
        (&format!("/signed?Expires={end}&Signature=x"), &[], 401),
    ];
    requests.iter().for_each(|(target, headers, _)| await_hits(&fleet.nodes, target, headers));

    outlive(end.saturating_sub(unix_now()));
    expired.open();
    for node in &fleet.nodes {
        for (target, headers, status) in requests {
            assert_eq!(node.get_with(target, headers).status, status, "{target}");
        }
    }
}

#[test]
fn token_that_is_not_in_the_key_does_not_shorten_the_entry() {
    let origin = Origin::caching("max-age=600");
    let node = Node::start(&origin, "defaults: {credentials: share}");
    let jwt = format!("e30.{}.x", URL_SAFE_NO_PAD.encode(r#"{"exp":1}"#));

    assert!(node.get_with("/a", &[("Authorization", &format!("Bearer {jwt}")), ("X-Note", &jwt)]).is_stored());
    assert!(node.get("/a").ttl() > 500);
}
