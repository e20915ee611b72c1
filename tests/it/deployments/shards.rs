//! A Cluster's masters share the work, and fail apart.

use serde_json::json;

use super::*;

/// Fills targets until each master has one, and returns them in the masters' order.
fn target_on_each(cluster: &Cluster, node: &Node, folder: &str) -> Vec<String> {
    let on = |server: &Redis| {
        (0..).map(|id| format!("/{folder}/{id}")).find(|target| {
            node.get(target);
            listed(node, target)["server"] == server.addr().to_string()
        })
    };
    cluster.servers.iter().flat_map(on).collect()
}

#[test]
fn segments_are_shared_through_a_cluster() {
    let cluster = Cluster::start(3, &[]);
    let origin = Origin::start(|_| Reply::ok().cache("max-age=600").body(vec![7; 9_000_000]));
    let fleet = fleet_at(&cluster.url(), 2, &origin, "");
    fleet.nodes.iter().for_each(|node| assert_eq!(node.get("/export").body.len(), 9_000_000));
    assert_eq!(origin.total_calls(), 1);
}

#[test]
fn fills_tags_jobs_limits_and_rankings_work_across_masters() {
    let (cluster, gate) = (Cluster::start(3, &[]), Gate::closed());
    let origin = Origin::start(move |call| {
        let reply = Reply::ok().cache("max-age=600").header("Surrogate-Key", "all").after(gate);
        if call.target == "/large" { reply.body(vec![7; 300_000]) } else { reply }
    });
    let yaml = "limits: {fleet_fills: 4, origin_rate: {max: 1000, per: 1m}}\n\
                routes: [{name: few, path: /few, rate_limit: {by: ip, count: requests, windows: [{max: 2, per: 1m}]}}]";
    let fleet = fleet_at(&cluster.url(), 3, &origin, yaml);

    let herd = fleet.waiting_herd("/herd", 5);
    gate.open();
    assert_eq!(texts(herd), ["v1"; 15]);
    assert_one_cache(&fleet, &origin, aside);
    assert!(cluster.servers.iter().all(|server| !server.keys("*:stale").is_empty()));
    fleet.nodes.iter().for_each(|node| assert_eq!(node.get("/large").body.len(), 300_000));
    assert_eq!(origin.calls("/large"), 1);
    assert_eq!(Vec::from_iter(fleet.nodes.iter().map(|node| node.get("/few").status)), [200, 200, 429]);
    eventually("all are listed", || fleet[1].admin_get("/entries?tag=all").json()["total"] == 15);
    fleet[0].get("/herd");
    eventually("hits are ranked", || fleet[2].admin_get("/top").text().contains("/herd"));

    assert_eq!(fleet[2].admin_post("/purge", json!({"tags": ["all"], "refresh": true})).status, 200);
    origin.await_calls("/herd", 2);
    fleet.nodes.iter().for_each(|node| assert_eq!(node.get("/herd").text(), "v2"));
    assert_eq!(fleet.metric("redis_errors_total"), 0.0);
}

#[test]
fn dead_master_costs_only_its_own_keys_even_if_it_has_the_log() {
    let (mut cluster, origin) = (Cluster::start(3, &[]), Origin::caching("max-age=600"));
    let fleet = fleet_at(&cluster.url(), 2, &origin, NO_MEMORY);
    let log = cluster.holder_of("*:log");
    for dead in [(log + 1) % 3, log] {
        let targets = target_on_each(&cluster, &fleet[0], &dead.to_string());
        cluster.servers[dead].kill();
        for node in &fleet.nodes {
            node.await_metric("redis_masters_down", 1.0);
            assert_eq!(node.metric("redis_up"), f64::from(dead != log));
            assert!(node.status()["redis"]["error"].to_string().contains(&cluster.servers[dead].addr().to_string()));
            for (index, target) in targets.iter().enumerate() {
                let response = node.get(target);
                assert_eq!((response.status, response.tier()), (200, (index != dead).then_some("redis")));
            }
        }
        let live = &targets[(dead + 1) % 3];
        let purged = fleet[0].admin_post("/purge", json!({"urls": [live]}));
        assert_eq!(purged.status, if dead == log { 503 } else { 200 });
        assert_eq!(fleet[0].get(live).text(), "v2");

        cluster.servers[dead].restart();
        await_whole(&fleet);
        eventually("the purge reaches the other node", || fleet[1].get(live).text() != "v1");
    }
}

#[test]
fn slot_that_is_half_moved_is_not_read_and_holds_up_no_other() {
    let (cluster, origin) = (Cluster::start(2, &[]), Origin::caching("max-age=600"));
    let fleet = fleet_at(&cluster.url(), 1, &origin, NO_MEMORY);
    let targets = target_on_each(&cluster, &fleet[0], "a");
    let id = listed(&fleet[0], &targets[0])["id"].as_str().unwrap().to_owned();
    let slot = cluster.slot_of(&cluster.servers[0].keys(&format!("*{id}:stale"))[0]);

    cluster.begin_move(slot, 0, 1, 1);
    assert_eq!(fleet[0].get(&targets[0]).text(), "v2");
    assert_eq!(fleet[0].get(&targets[1]).tier(), Some("redis"));
    cluster.finish_move(slot, 0, 1);
    assert_eq!(fleet[0].get(&targets[0]).tier(), Some("redis"));
    assert_eq!(fleet.metric("redis_masters_down"), 0.0);
}

/// A write is logged only if Redis knows of its URL, so a master's loss must not hide an entry that a node holds.
#[test]
fn write_reaches_other_nodes_after_a_master_has_lost_the_entry() {
    let losses: [fn(&mut Redis); 3] = [
        |server| server.ok(&["FLUSHALL"]),
        Redis::restart,
        |server| {
            // Only keys with a lifetime are evicted, so the master's mark stays.
            server.ok(&["CONFIG", "SET", "maxmemory-policy", "volatile-lru", "maxmemory", "1"]);
            eventually("the entries are evicted", || server.keys("*:ids").is_empty());
            server.ok(&["CONFIG", "SET", "maxmemory", "0"]);
        },
    ];
    let check = |lose: fn(&mut Redis)| {
        let (mut cluster, origin) = (Cluster::start(2, &[]), Origin::caching("max-age=600"));
        let fleet = fleet_at(&cluster.url(), 2, &origin, "");
        let log = cluster.holder_of("*:log");
        let logged = |cluster: &Cluster| cluster.servers[log].run(&["XLEN", "shop:1:{fleet}:log"]).int();
        let [first, second] = ["a", "b"].map(|folder| target_on_each(&cluster, &fleet[0], folder).remove(1 - log));
        eventually("a write to an unknown URL goes unlogged", || {
            let before = logged(&cluster);
            fleet[1].request("PUT", "/unknown").body("").send();
            logged(&cluster) == before
        });

        lose(&mut cluster.servers[1 - log]);
        let write_reaches = |target: &str| {
            assert_eq!(fleet[0].get(target).text(), "v1");
            fleet[1].request("PUT", target).body("").send();
            eventually("the write reaches the other node", || fleet[0].get(target).text() != "v1");
        };
        write_reaches(&first);
        // Long after the loss, only the node that holds the entry can know of it.
        await_whole(&fleet);
        outlive(11);
        write_reaches(&second);
    };
    std::thread::scope(|scope| {
        for lose in losses {
            scope.spawn(move || check(lose));
        }
    });
}
