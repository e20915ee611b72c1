//! `explain` names what was keyed, removed or taken for a credential, and the setting that changes it.

use serde_json::{Value as Json, json};

use super::*;

fn reasons(node: &Node, question: Json) -> Vec<String> {
    serde_json::from_value(node.admin_post("/explain", question).json()["reasons"].take()).unwrap()
}

#[track_caller]
fn assert_one_line_has(reasons: &[String], words: &[&str]) {
    assert!(reasons.iter().any(|line| words.iter().all(|word| line.contains(word))), "{words:?} in {reasons:#?}");
}

#[test]
fn each_header_cookie_and_parameter_is_named_with_its_setting_and_without_its_value() {
    let origin = Origin::start(|_| Reply::ok());
    let yaml = "
        credential_headers: [X-Acme]
        defaults: {ttl: 1m, key: {headers: [X-Colour], ignore_headers: [X-Shard], cookies: [lang], ignore_query: ['utm_*']}}
        routes: [{path: /listed, session_cookies: [sid]}]";
    let node = Node::start(&origin, yaml);
    let mut headers =
        ["X-Acme", "apikey", "X-Tenant", "X-Colour", "X-Shard", "HX-Request"].map(|it| (it, "hush")).to_vec();
    headers.push(("Cookie", "sid=hush; lang=hush; theme=hush"));
    let explain =
        |path| reasons(&node, json!({"url": format!("http://shop.test{path}?id=hush&utm_x=hush"), "headers": headers}));

    let lines = explain("/a");
    for words in [
        ["x-acme", "credential", "credential_headers"],
        ["apikey", "credential", "key.ignore_headers"],
        ["x-tenant", "in the key", "key.ignore_headers"],
        ["x-colour", "in the key", "key.headers"],
        ["x-shard", "left out", "key.ignore_headers"],
        ["hx-request", "in the key", "key.ignore_headers"],
        ["cookie theme", "credential", "session_cookies"],
        ["cookie lang", "in the key", "key.cookies"],
        ["parameter id", "in the key", "key.ignore_query"],
        ["parameter utm_x", "removed", "key.ignore_query"],
    ] {
        assert_one_line_has(&lines, &words);
    }
    assert_one_line_has(&explain("/listed"), &["cookie theme", "removed", "key.cookies"]);
    assert!(!lines.concat().contains("hush"), "{lines:#?}");
}

#[test]
fn write_and_purge_say_what_they_would_purge_and_purge_nothing() {
    let origin = Origin::caching("max-age=60");
    let yaml = "routes: [{path: '/items/{id}', cache_methods: [GET, POST], purge_on_write: {tags: ['item:{id}']}}]";
    let node = Node::start(&origin, yaml);
    node.get("/items/7");
    let url = "http://shop.test/items/7";

    for question in [
        json!({"url": url, "method": "PUT"}),
        json!({"url": url, "method": "POST", "body": r#"{"query":"mutation{a}"}"#}),
    ] {
        assert_one_line_has(&reasons(&node, question), &["purges", "shop.test/items/7", "adds parameters", "item:7"]);
    }
    let lines = reasons(&node, json!({"url": url, "method": "PURGE"}));
    assert_one_line_has(&lines, &["purges shop.test/items/7"]);
    assert_one_line_has(&lines, &["403", "purge_requests.allow"]);
    assert!(node.get("/items/7").is_hit() && origin.total_calls() == 1);
}

#[test]
fn ttl_is_advised_only_where_it_is_not_set_and_would_apply() {
    let origin = Origin::start(|call| match call.target.as_str() {
        "/moved" | "/set/moved" => Reply::status(301),
        "/set/stale" => Reply::ok().cache("max-age=0"),
        _ => Reply::ok(),
    });
    let node = Node::start(&origin, "routes: [{path: '/set/{*rest}', ttl: 1m}]");
    for (path, advised) in [("/page", true), ("/moved", false), ("/set/moved", false), ("/set/stale", false)] {
        let lines = reasons(&node, json!({"url": format!("http://shop.test{path}")}));
        assert_eq!(lines.last().unwrap().contains("ttl"), advised, "{path}: {lines:#?}");
    }
}
