//! On a route that caches POST, a write is never cached, collapsed or replayed, and errors are never stored.

use serde_json::{Value as Json, json};

use super::*;
use crate::config::{assert_refused, check};
use crate::purge::{await_log, purge};

const ROUTE: &str = "routes: [{path: /graphql, cache_methods: [GET, POST], ttl: 60s}]";
const EVERY_PATH: &str = "defaults: {cache_methods: [GET, POST], ttl: 60s}";

fn post(node: &Node, body: &Json) -> Request {
    node.request("POST", "/graphql").json(body)
}

fn counting(call: &Call) -> Reply {
    Reply::ok().header("Content-Type", "application/json").body(json!({"data": call.number}).to_string())
}

#[test]
fn mutation_runs_once_for_each_request_and_purges_the_queries() {
    let both = "query Read { n } mutation Add { add }";
    let writes = [
        json!({"query": "mutation { add }"}),
        json!({"query": "subscription { n }"}),
        json!({"query": both, "operationName": "Add"}),
        json!([{"query": "{ n }"}, {"query": "mutation { add }"}]),
        json!({"extensions": {"persistedQuery": {"version": 1, "sha256Hash": "ab"}}}),
        json!({"id": "abc123"}),
        json!({"query": "9f86d081884c"}),
        json!({"query": "mutation { add }", "variables": {"file": "x".repeat(70_000)}}),
    ];
    let query = json!({"query": both, "operationName": "Read"});
    alone_and_in_a_fleet(
        || Origin::start(counting),
        ROUTE,
        |origin, nodes| {
            for write in &writes {
                let before = nodes.iter().map(|node| post(node, &query).send().text()).next_back().unwrap();
                assert!(post(nodes.last().unwrap(), &query).send().is_hit());
                let calls = origin.total_calls();
                nodes.iter().cycle().take(4).for_each(|node| assert_eq!(post(node, write).send().status, 200));
                assert_eq!(origin.total_calls(), calls + 4, "{:.80}", write.to_string());

                assert_eq!(purge(&nodes[0], json!({"urls": ["/graphql"], "dry_run": true}))["entries"], 0);
                await_log(&nodes[0]);
                nodes.iter().for_each(|node| assert_ne!(post(node, &query).send().text(), before));
            }
        },
    );
}

#[test]
fn concurrent_mutations_are_not_collapsed() {
    let gate = Gate::closed();
    let origin = Origin::start(move |call| counting(call).after(gate));
    let node = Node::start(&origin, ROUTE);
    let by_get = node.request("GET", "/graphql?query=mutation%7Badd%7D").herd(2);
    let by_post = post(&node, &json!({"query": "mutation { add }"})).herd(3);

    eventually("all five are at the origin", || origin.total_calls() == 5);
    gate.open();
    assert!(finish_all(by_get.into_iter().chain(by_post)).iter().all(|it| it.detail() == Some("mutation")));
}

#[test]
fn post_that_names_another_method_is_a_write() {
    let origin = Origin::start(counting);
    let node = Node::start(&origin, ROUTE);
    let form = node.request("POST", "/graphql").header("Content-Type", "application/x-www-form-urlencoded");
    for write in [form.clone().body("id=1&_method=DELETE"), form.header("X-HTTP-Method-Override", "DELETE").body("")] {
        let before = node.get("/graphql").text();
        assert_ne!(write.send().text(), write.send().text());
        assert_ne!(node.get("/graphql").text(), before);
    }
}

#[test]
fn method_is_also_found_in_json_and_in_a_form_of_several_parts() {
    let origin = Origin::start(counting);
    let node = Node::start(&origin, EVERY_PATH);
    let part = |name: &str| format!("--b\r\nContent-Disposition: form-data; name={name}\r\n\r\nDELETE\r\n--b--\r\n");
    for (content_type, body, is_write) in [
        ("application/json", r#"{"_method": "DELETE"}"#, true),
        ("application/json", "{\"a\": NaN,\n \"\\u005fMETHOD\"\n: \"PUT\"}", true),
        ("multipart/form-data; boundary=b", &part("\"_method\""), true),
        ("multipart/form-data; boundary=b", &part("_method"), true),
        ("multipart/form-data; boundary=b", &part("payment_method"), false),
        ("application/json", r#"{"payment_method": "card", "fields": ["a", "_method"]}"#, false),
    ] {
        let before = node.get("/api").text();
        let request = node.request("POST", "/api").header("Content-Type", content_type).body(body);
        assert_eq!(request.send().text() != request.send().text(), is_write, "{body}");
        assert_eq!(node.get("/api").text() != before, is_write, "{body}");
    }
}

#[test]
fn post_that_is_too_large_to_read_purges_at_any_path() {
    let origin = Origin::start(counting);
    let node = Node::start(&origin, EVERY_PATH);
    let query = node.request("POST", "/api").json(&json!({"query": "{ n }"}));
    assert!(query.send().is_stored());

    node.request("POST", "/api").json(&json!({"a": "x".repeat(70_000), "query": "mutation { add }"})).send();
    assert!(query.send().is_stored());
}

#[test]
fn search_that_only_looks_like_graphql_is_still_cached() {
    let origin = Origin::start(counting);
    let node = Node::start(&origin, EVERY_PATH);
    for search in [json!({"query": "mutation testing"}), json!({"query": {"match": {"title": "subscription"}}})] {
        let request = node.request("POST", "/search").json(&search);
        assert!(request.send().is_stored() && request.send().is_hit(), "{search}");
    }
    assert_eq!(post(&node, &json!({"query": "{ broken"})).send().detail(), Some("syntax"));
}

#[test]
fn errors_of_a_persisted_get_are_not_stored() {
    let origin = Origin::start(|_| Reply::ok().body(r#"{"errors": [{"message": "down"}]}"#));
    let node = Node::start(&origin, EVERY_PATH);
    for target in ["/graphql?id=1", "/graphql/Likes", "/api?documentId=1", "/api?id=1&variables=", "/api?%51uery=a"] {
        assert!(!node.get(target).is_stored() && !node.get(target).is_hit(), "{target}");
    }
    assert!(node.get("/builds?id=1").is_stored());
}

#[test]
fn answer_with_errors_is_not_stored_and_does_not_replace_a_good_copy() {
    let query = json!({"query": "{ n }"});
    for cache in ["max-age=60", "no-store"] {
        let failing = Gate::closed();
        let server = move |call: &Call| match failing.is_open() {
            true => Reply::ok().cache(cache).chunk(r#"{"data": null, "#).chunk(r#""errors": [{"message": "down"}]}"#),
            false => counting(call),
        };
        alone_and_in_a_fleet(
            || Origin::start(server),
            ROUTE,
            |origin, nodes| {
                failing.open();
                nodes
                    .iter()
                    .chain(nodes)
                    .for_each(|node| assert!(post(node, &query).send().json()["errors"].is_array()));
                assert_eq!(origin.total_calls(), 2 * nodes.len());

                failing.close();
                eventually("a good copy is shared", || nodes.iter().all(|node| post(node, &query).send().is_hit()));
                failing.open();
                purge(&nodes[0], json!({"everything": true, "soft": true}));
                nodes.iter().for_each(|node| assert!(post(node, &query).send().json()["data"].is_number(), "{cache}"));
            },
        );
    }
}

#[test]
fn refresher_cannot_repeat_a_mutation() {
    let refresher = "{urls: ['http://a/graphql'], every: 1s, method: POST, body: 'mutation { add }', \
        headers: {Content-Type: application/graphql}}";
    assert_refused(&check(format!("origin: http://127.0.0.1:1\n{ROUTE}\nrefreshers: [{refresher}]")), &["mutation"]);
}

#[test]
fn answer_that_pauses_past_the_timeout_reaches_its_client_whole() {
    let rest = Gate::closed();
    let origin = Origin::start(move |_| Reply::ok().chunk("{\"data\":").pause(rest).chunk("1}"));
    let node = Node::start(&origin, &format!("{ROUTE}\norigin: {{timeout: 1s}}"));
    let mut client = post(&node, &json!({"query": "{ n }"})).begin();
    node.await_metric("not_stored_total{reason=stream}", 1.0);
    rest.open();

    assert_eq!(client.finish().text(), "{\"data\":1}");
}
