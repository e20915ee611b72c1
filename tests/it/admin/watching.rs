//! `/top`, `/events` and `/status`.

use serde_json::{Value as Json, json};

use crate::purge::{alone_and_in_a_fleet, purge, tagging_origin};
use crate::support::{Fleet, NAMESPACE, Node, Origin, Reply, Signal, eventually};

/// These fields of each object in a list.
fn rows(list: &Json, fields: [&str; 2]) -> Json {
    list.as_array().unwrap().iter().map(|row| json!(fields.map(|field| &row[field]))).collect()
}

#[test]
fn top_merges_the_hits_of_all_nodes() {
    let check = |_: &Origin, nodes: &[Node]| {
        let counts = [("/p/1?tags=sale", 6), ("/other?tags=sale", 4), ("/p/2", 2)];
        for (target, hits) in counts {
            (0..=hits).for_each(|turn| drop(nodes[turn % nodes.len()].get(target)));
        }
        let [first, second, third] = counts.map(|(target, hits)| json!([format!("shop.test{target}"), hits]));
        let top = |query| rows(&nodes[0].admin_get(&format!("/top?{query}")).json()["entries"], ["url", "hits"]);
        eventually("all hits are counted", || top("") == json!([first, second, third]));
        assert_eq!(top("route=product&window=1h"), json!([first, third]));
        assert_eq!(top("tag=sale&window=1m"), json!([first, second]));
        assert_eq!(top("limit=1"), json!([first]));
    };
    alone_and_in_a_fleet(|| tagging_origin("max-age=600"), "routes: [{name: product, path: '/p/{id}'}]", check);
}

#[test]
fn events_tell_of_fills_failures_and_purges_without_queries() {
    let origin = Origin::start(|call| match &*call.target {
        "/broken?key=hush" => Reply::status(500),
        _ => Reply::ok().cache("max-age=600"),
    });
    let node = Node::start(&origin, "");
    node.get("/a?key=hush");
    node.get("/broken?key=hush");
    purge(&node, json!({"urls": ["/a?key=hush"]}));
    let events = node.admin_get("/events");
    let expected = json!([["fill", "shop.test/a"], ["failure", "/broken"], ["purge", "url /a"]]);
    assert_eq!(rows(&events.json()["events"], ["kind", "subject"]), expected);
    assert!(!events.text().contains("hush") && !node.process.output().contains("hush"));

    let mut client = node.connect();
    (0..300).for_each(|id| drop(client.get(&format!("/{id}"))));
    let events = node.admin_get("/events").json()["events"].take();
    assert_eq!((events.as_array().unwrap().len(), &events[255]["subject"]), (256, &json!("shop.test/299")));
}

#[test]
fn live_events_bring_the_latest_then_other_nodes_purges_and_end_with_the_node() {
    let origin = Origin::caching("max-age=600");
    let mut fleet = Fleet::start(2, &origin, "");
    fleet[0].get("/earlier");
    let mut listener = fleet[0].admin("GET", "/events").header("Accept", "text/event-stream").begin();
    let mut stream = listener.stream();
    assert_eq!(stream.response.header("content-type"), Some("text/event-stream"));
    let mut text = String::new();
    let mut await_subject = |subject: &str| {
        while !(text.contains(subject) && text.ends_with("\n\n")) {
            text += &stream.read(1);
        }
    };
    await_subject("shop.test/earlier");
    purge(&fleet[1], json!({"tags": ["two\n\nlines"]}));
    await_subject("lines");
    let events: Vec<Json> =
        text.lines().filter_map(|line| line.strip_prefix("data: ")).map(|data| data.parse().unwrap()).collect();
    assert!(events.iter().zip(1..).all(|(event, seq)| event["seq"] == seq), "{text}");
    assert_eq!(events.last().unwrap()["subject"], "tag two\n\nlines");
    fleet[0].process.signal(Signal::SIGTERM);
    stream.finish().unwrap();
    assert!(fleet[0].process.await_exit().success());
}

#[test]
fn status_shows_nodes_redis_memory_and_requests() {
    let origin = Origin::caching("max-age=600");
    let node = Node::start(&origin, "memory: {max_size: 1MiB}");
    (0..3).for_each(|_| drop(node.get("/a")));
    let status = node.status();
    assert_eq!((&status["nodes"], &status["redis"]), (&json!([status["node"]]), &Json::Null));
    let counts = ["/memory/entries", "/memory/max_size", "/requests/miss", "/requests/hit_memory", "/origin_requests"];
    assert_eq!(json!(counts.map(|pointer| status.pointer(pointer))), json!([1, 1 << 20, 1, 2, 1]));

    let mut fleet = Fleet::start(2, &origin, "");
    let redis = fleet[0].status()["redis"].take();
    assert_eq!(json!([redis["up"], redis["namespace"], redis["error"]]), json!([true, NAMESPACE, null]));
    fleet.redis.kill();
    eventually("the cause shows", || fleet[0].status()["redis"]["error"].is_string());
    assert_eq!(fleet[0].status()["nodes"].as_array().unwrap().len(), 2);
}
