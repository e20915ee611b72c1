//! Copies of hot entries.

use std::collections::BTreeSet;

use serde_json::json;

use super::*;

const PINNED: &str = "memory: {max_size: 0}\ndefaults: {replicas: 3}";

#[track_caller]
fn await_replicas(node: &Node, target: &str, count: usize) -> Vec<Json> {
    eventually_some(&format!("{target} has {count} replicas"), || {
        node.get(target);
        listed(node, target)["replicas"].as_array().filter(|replicas| replicas.len() == count).cloned()
    })
}

fn distinct(replicas: &[Json], field: &str) -> usize {
    BTreeSet::from_iter(replicas.iter().map(|replica| replica[field].to_string())).len()
}

/// Enough reads to meet each of three replicas.
fn read_often(node: &Node, target: &str) -> BTreeSet<String> {
    let mut connection = node.connect();
    (0..30).map(|_| connection.get(target).text()).collect()
}

/// How often a server has run a command, also from scripts.
fn calls(server: &Redis, command: &str) -> usize {
    let stats = server.run(&["INFO", "commandstats"]).text();
    let calls = stats.split_once(&format!("cmdstat_{command}:calls=")).and_then(|(_, rest)| rest.split_once(','));
    calls.map_or(0, |(calls, _)| calls.parse().unwrap())
}

#[test]
fn hot_entry_spreads_over_the_masters_and_its_replicas_go_when_it_cools() {
    let (cluster, origin) = (Cluster::start(3, &[]), Origin::caching("max-age=600"));
    let yaml = format!("{NO_MEMORY}\nroutes: [{{name: never, path: /never, replicas: 0}}]");
    let fleet = fleet_at(&cluster.url(), 4, &origin, &yaml);
    fleet[0].get("/cold");
    eventually("the entry is hot", || {
        read_often(&fleet[0], "/never");
        read_often(&fleet[0], "/hot");
        distinct(listed(&fleet[0], "/hot")["replicas"].as_array().unwrap(), "server") == 3
            && fleet[0].metric("hot_entries") == 1.0
    });
    eventually("every master serves it", || {
        read_often(&fleet[0], "/hot");
        cluster.servers.iter().all(|server| calls(server, "hstrlen") > 10)
    });
    assert!(["/cold", "/never"].iter().all(|target| listed(&fleet[0], target)["replicas"] == json!([])));

    eventually("the replicas expire", || cluster.servers.iter().all(|server| server.keys("*:replica").is_empty()));
    fleet[0].await_metric("hot_entries", 0.0);
    assert_eq!(origin.total_calls(), 3);
}

#[test]
fn origin_names_replicas_that_lie_apart_expire_apart_and_are_rebuilt_from_the_entry() {
    let cluster = Cluster::start(3, &[]);
    let origin = Origin::start(|call| Reply::ok().cache("max-age=600").header("Herdgate-Replicas", &call.target[1..]));
    let fleet = fleet_at(&cluster.url(), 2, &origin, NO_MEMORY);

    assert_eq!(fleet[0].get("/2").header("herdgate-replicas"), None);
    let mut copies = await_replicas(&fleet[0], "/2", 2);
    copies.push(listed(&fleet[0], "/2"));
    assert_eq!(distinct(&copies, "server"), 3);

    let expiry = |replica: &Json| {
        let server = cluster.servers.iter().find(|server| replica["server"] == server.addr().to_string()).unwrap();
        assert!((0.0..10.0).contains(&replica["expires_in"].as_f64().unwrap()));
        server.run(&["PEXPIRETIME", replica["key"].as_str().unwrap()]).int()
    };
    eventually("each lies where it is listed, with an expiry of its own", || {
        let expiries = BTreeSet::from_iter(await_replicas(&fleet[0], "/9", 3).iter().map(expiry));
        expiries.len() == 3 && expiries.iter().all(|expiry| *expiry > 0)
    });
    for server in &cluster.servers {
        server.keys("*:replica").iter().for_each(|key| drop(server.run(&["DEL", key])));
    }
    await_replicas(&fleet[1], "/9", 3);
    assert_eq!(origin.total_calls(), 2);
}

#[test]
fn replicas_obey_purges_writes_refreshes_and_retirements() {
    let (cluster, gone) = (Cluster::start(3, &[]), Gate::closed());
    let origin = Origin::start(move |_| Reply::ok().cache(if gone.is_open() { "no-store" } else { "max-age=600" }));
    let mut fleet = fleet_at(&cluster.url(), 1, &origin, PINNED);
    // The node that changes the entry does not know that it is hot.
    fleet.add("defaults: {replicas: 0}");
    let (reader, changer) = (&fleet[0], &fleet[1]);
    let only = |text: &str| BTreeSet::from([text.to_owned()]);

    await_replicas(reader, "/a", 3);
    assert_eq!(changer.admin_post("/purge", json!({"urls": ["/a"]})).status, 200);
    assert_eq!(read_often(reader, "/a"), only("v2"));

    await_replicas(reader, "/a", 3);
    let purges = reader.metric("purges_total{source=fleet}");
    changer.request("PUT", "/a").body("").send();
    reader.await_metric("purges_total{source=fleet}", purges + 1.0);
    assert_eq!(read_often(reader, "/a"), only("v4"));

    // Replicas are made to last, so that only the refresh can end them.
    let refresh = || {
        for replica in await_replicas(reader, "/a", 3) {
            cluster.servers.iter().for_each(|server| drop(server.run(&["PERSIST", replica["key"].as_str().unwrap()])));
        }
        assert_eq!(changer.admin_post("/refresh", json!({"urls": [format!("http://{HOST}/a")]})).status, 202);
    };
    refresh();
    eventually("the refresh replaces all copies", || read_often(reader, "/a") == only("v5"));

    gone.open();
    refresh();
    eventually("all copies are retired", || !read_often(reader, "/a").contains("v5"));
}

#[test]
fn replicas_keep_variants_large_bodies_and_lifetimes_on_one_server_too() {
    let origin = Origin::start(|call| match &*call.target {
        "/large" => Reply::ok().cache("max-age=600").body(vec![7; 300_000]),
        "/short" => Reply::ok().cache("max-age=1"),
        _ => Reply::ok().cache("max-age=600").header("Vary", "X-A").body(call.header("x-a").unwrap().to_owned()),
    });
    let fleet = Fleet::start(1, &origin, PINNED);
    await_replicas(&fleet[0], "/large", 3);
    eventually("a replica serves the large body", || {
        let before = calls(&fleet.redis, "hstrlen");
        assert_eq!(fleet[0].get("/large").body, vec![7; 300_000]);
        calls(&fleet.redis, "hstrlen") > before
    });

    eventually("both variants and their Vary have replicas", || {
        ["a", "b"].iter().for_each(|value| assert_eq!(fleet[0].get_with("/v", &[("X-A", value)]).text(), *value));
        fleet[0].get("/large");
        fleet.redis.keys("*:replica").len() == 12
    });
    assert_eq!(origin.total_calls(), 3);

    fleet[0].get("/short");
    outlive(1);
    assert!(!read_often(&fleet[0], "/short").contains("v1"));
}

#[test]
fn damaged_replica_is_passed_over() {
    let origin = Origin::caching("max-age=600");
    let fleet = Fleet::start(1, &origin, PINNED);
    for replica in await_replicas(&fleet[0], "/a", 3) {
        fleet.redis.run(&["HSET", replica["key"].as_str().unwrap(), "value", "nonsense"]);
    }
    assert_eq!(read_often(&fleet[0], "/a"), BTreeSet::from(["v1".to_owned()]));
}
