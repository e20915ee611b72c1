//! `/explain`.

use serde_json::{Value as Json, json};

use crate::purge::warm;
use crate::support::{Fleet, Node, Origin, Reply};

#[track_caller]
fn explain(node: &Node, target: &str, mut question: Json) -> Json {
    question["url"] = json!(format!("http://shop.test{target}"));
    let response = node.admin_post("/explain", question);
    assert_eq!(response.status, 200, "{response:?}");
    response.json()
}

#[test]
fn explain_finds_an_entry_in_either_tier_without_asking_the_origin() {
    let origin = Origin::caching("max-age=600");
    let fleet = Fleet::start(2, &origin, "routes: [{name: product, path: '/p/{id}', tags: ['p:{id}']}]");
    warm(&fleet.nodes[..1], &["/p/1"]);
    fleet.redis.await_entries(1);
    let id = fleet[0].admin_get("/entries").json()["entries"][0]["id"].take();
    for (node, tier) in fleet.nodes.iter().zip(["memory", "redis"]) {
        let answer = explain(node, "/p/1", json!({}));
        let shown = ["route", "key", "state", "tier", "cacheable"].map(|field| &answer[field]);
        assert_eq!(json!(shown), json!(["product", id, "fresh", tier, true]));
        assert!(answer["reasons"].to_string().contains("p:1"), "{answer}");
    }
    assert_eq!(origin.total_calls(), 1);
}

#[test]
fn explain_says_why_something_is_not_cached() {
    let origin = Origin::start(|call| match &*call.target {
        "/silent" => Reply::ok(),
        "/private" => Reply::ok().cache("private, max-age=60"),
        "/cookie" => Reply::ok().cache("max-age=60").header("Set-Cookie", "id=hush"),
        "/broken" => Reply::status(500),
        _ => Reply::ok().cache("max-age=60"),
    });
    let node = Node::start(&origin, "routes: [{path: /off, cache: false}, {path: '/p/{id}', params: {id: int}}]");
    let cases = [
        ("/silent", json!({}), "absent", "max-age"),
        ("/private", json!({}), "absent", "private"),
        ("/cookie", json!({}), "absent", "cookie"),
        ("/broken", json!({}), "absent", "500"),
        ("/a", json!({"headers": [["Authorization", "Bearer hush"]]}), "absent", "credentials"),
        ("/off", json!({}), "bypass", "straight to the origin"),
        ("/p/x", json!({}), "bypass", "params"),
        ("/a", json!({"method": "DELETE"}), "bypass", "method"),
    ];
    for (target, question, state, word) in cases {
        let answer = explain(&node, target, question);
        assert!(answer["cacheable"] == false && answer["state"] == state, "{answer}");
        assert!(answer["reasons"].to_string().contains(word) && !answer.to_string().contains("hush"), "{answer}");
    }
    assert!(origin.requests().iter().all(|call| call.method == "GET"));
}

#[test]
fn explain_stores_nothing() {
    let origin = Origin::caching("max-age=600");
    let node = Node::start(&origin, "");
    let answer = explain(&node, "/a", json!({}));
    assert!(answer["cacheable"] == true && answer["state"] == "absent", "{answer}");
    assert_eq!(node.get("/a").text(), "v2");
    let bare_path = node.admin_post("/explain", json!({"url": "/a"}));
    assert!(bare_path.status == 400 && bare_path.text().contains("host"), "{bare_path:?}");
}
