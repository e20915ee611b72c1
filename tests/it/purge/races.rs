//! Content whose fetch began before a purge never comes back, however late it arrives.

use serde_json::{Value as Json, json};

use super::{alone_and_in_a_fleet, await_listed, purge, warm};
use crate::support::{Fleet, Gate, Node, Origin, Reply, eventually, texts};

const ROUTES: &str = "routes: [{path: '/items/{id}', tags: ['item:{id}']}]";

/// Every way to select `/items/ID`, each with an id of its own.
fn selections() -> Vec<(String, Json)> {
    let bodies = [
        json!({"urls": ["/items/0"]}),
        json!({"prefixes": ["/items/1"]}),
        json!({"tags": ["item:2"]}),
        json!({"tags": ["from-header"]}),
        json!({"all_tags": ["item:4", "from-header"]}),
        json!({"everything": true}),
    ];
    bodies.into_iter().enumerate().map(|(id, body)| (format!("/items/{id}"), body)).collect()
}

/// Holds each target's call number `held` at the gate.
fn origin(held: usize, gate: Gate, reply: impl Fn(usize) -> Reply + Send + Sync + 'static) -> Origin {
    Origin::start(move |call| {
        let reply = reply(call.number).header("Surrogate-Key", "from-header");
        if call.number == held { reply.after(gate) } else { reply }
    })
}

#[track_caller]
fn assert_all_serve(nodes: &[Node], target: &str, body: &str) {
    nodes.iter().for_each(|node| node.await_metric("fills_in_flight", 0.0));
    for node in nodes {
        assert_eq!(node.get(target).text(), body, "{target}");
    }
}

#[test]
fn purge_beats_fill_in_flight() {
    let gate = Gate::closed();
    let origin = || origin(1, gate, |_| Reply::ok().cache("max-age=600"));
    alone_and_in_a_fleet(origin, ROUTES, |origin, nodes| {
        for (target, selection) in selections() {
            gate.close();
            let mut early = nodes[0].begin(&target);
            origin.await_calls(&target, 1);
            purge(nodes.last().unwrap(), selection.clone());
            let late: Vec<_> = nodes.iter().map(|node| node.begin(&target)).collect();
            if selection.to_string().contains("from-header") {
                // The tag shows only with the headers, so the late readers wait for them and start over.
                eventually("all wait", || {
                    nodes.iter().map(|node| node.metric("waiters")).sum::<f64>() as usize == nodes.len() + 1
                });
                gate.open();
            }
            assert_eq!(texts(late), vec!["v2"; nodes.len()], "{selection}");
            gate.open();
            assert_eq!(early.finish().text(), "v1");
            assert_all_serve(nodes, &target, "v2");
        }
    });
}

#[test]
fn purge_beats_a_body_that_is_still_arriving() {
    let gate = Gate::closed();
    let reply = move |number| match number {
        1 => Reply::ok().cache("max-age=600").chunk("old").pause(gate).chunk(" end"),
        _ => Reply::ok().cache("max-age=600"),
    };
    alone_and_in_a_fleet(
        || origin(0, gate, reply),
        "",
        |origin, nodes| {
            gate.close();
            let mut early = nodes[0].begin("/a");
            let mut stream = early.stream();
            assert_eq!(stream.read(3), "old");
            purge(nodes.last().unwrap(), json!({"tags": ["from-header"]}));
            let late = nodes[0].begin("/a");
            eventually("it fetches or waits", || origin.calls("/a") == 2 || nodes[0].metric("waiters") == 1.0);
            gate.open();
            assert_eq!(texts([late]), ["v2"]);
            assert_eq!(stream.finish().unwrap().text(), " end");
            assert_all_serve(nodes, "/a", "v2");
        },
    );
}

/// The first answer is stale at once, the second is the held refresh, and later ones are current.
fn assert_purge_beats_refresh(refresh_status: u16) {
    let gate = Gate::closed();
    let reply = move |number| match number {
        1 => Reply::ok().cache("max-age=0, stale-while-revalidate=600").header("ETag", "\"1\""),
        2 => Reply::status(refresh_status).cache("max-age=600").header("ETag", "\"1\""),
        _ => Reply::ok().cache("max-age=600"),
    };
    let check = |origin: &Origin, nodes: &[Node]| {
        for (target, selection) in selections() {
            gate.close();
            nodes[0].get(&target);
            eventually("the refresh begins", || nodes[0].get(&target).is_stale() && origin.calls(&target) == 2);
            assert_eq!(origin.last_request().header("if-none-match"), Some("\"1\""));
            assert_eq!(nodes.last().unwrap().get(&target).text(), "v1");
            purge(nodes.last().unwrap(), selection.clone());
            let late: Vec<_> = nodes.iter().map(|node| node.begin(&target)).collect();
            gate.open();
            // A refresh that starts during the purge is thrown away too, so the current one may be the fourth.
            let late = texts(late);
            assert!(late.iter().all(|body| body == "v3" || body == "v4"), "{selection}: {late:?}");
            assert_eq!(origin.last_request().header("if-none-match"), None, "a purged copy was revalidated");
            assert_all_serve(nodes, &target, &late[0]);
        }
    };
    alone_and_in_a_fleet(|| origin(2, gate, reply), ROUTES, check);
}

#[test]
fn purge_beats_a_background_refresh() {
    assert_purge_beats_refresh(200);
}

#[test]
fn purge_beats_a_304() {
    assert_purge_beats_refresh(304);
}

#[test]
fn purged_copy_does_not_cover_a_failure() {
    let gate = Gate::closed();
    let reply = |number| if number == 1 { Reply::ok().cache("max-age=600") } else { Reply::status(500) };
    alone_and_in_a_fleet(
        || origin(0, gate, reply),
        "",
        |_, nodes| {
            warm(nodes, &["/a"]);
            purge(&nodes[0], json!({"urls": ["/a"]}));
            nodes.iter().for_each(|node| assert_eq!(node.get("/a").status, 500));
        },
    );
}

#[test]
fn node_that_joins_later_knows_earlier_purges() {
    let origin = origin(0, Gate::closed(), |_| Reply::ok().cache("max-age=600"));
    let mut fleet = Fleet::start(1, &origin, ROUTES);
    warm(&fleet.nodes, &["/items/1", "/items/2"]);
    // With no index nothing is reclaimed, so only the log can tell the newcomer.
    fleet.redis.keys("*{index*").iter().for_each(|key| drop(fleet.redis.run(&["DEL", key])));
    purge(&fleet[0], json!({"tags": ["item:1"]}));
    let late = fleet.add("");
    assert_eq!(fleet.redis.keys("*:stale").len(), 2);
    assert_eq!(fleet[late].get("/items/1").text(), "v2");
    assert_eq!(fleet[late].get("/items/2").tier(), Some("redis"));
}

#[test]
fn node_that_joins_later_does_not_wait_for_a_purged_fill() {
    let gate = Gate::closed();
    let origin = origin(1, gate, |_| Reply::ok().cache("max-age=600"));
    let mut fleet = Fleet::start(1, &origin, ROUTES);
    let mut early = fleet[0].begin("/items/1");
    origin.await_calls("/items/1", 1);
    purge(&fleet[0], json!({"tags": ["item:1"]}));
    let late = fleet.add("");
    assert_eq!(fleet[late].get("/items/1").text(), "v2");
    gate.open();
    assert_eq!(early.finish().text(), "v1");
    await_listed(&fleet[0], 1);
    assert_all_serve(&fleet.nodes, "/items/1", "v2");
}
