//! Large bodies do no harm to the small ones, or to a node's place in its fleet.

use bytes::Bytes;

use crate::support::*;

const MIB: usize = 1 << 20;

fn origin_of_size(size: usize) -> Origin {
    let body = Bytes::from(vec![b'x'; size]);
    Origin::start(move |_| Reply::ok().cache("max-age=600").body(body.clone()))
}

fn times_joined(node: &Node) -> usize {
    node.admin_get("/events").text().matches("joined the fleet").count()
}

#[test]
fn cold_node_reads_many_large_entries_over_a_slow_link() {
    let origin = origin_of_size(2 * MIB);
    let mut fleet = Fleet::start(1, &origin, "");
    let targets: Vec<_> = (0..32).map(|id| format!("/{id}")).collect();
    for (stored, target) in targets.iter().enumerate() {
        fleet[0].get(target);
        fleet.redis.await_entries(stored + 1);
    }
    // All of them together take longer than any one may.
    let relay = Relay::throttled(fleet.redis.addr(), 20_000_000);
    let cold = fleet.add(&relay.redis_config());

    let answers = finish_all(targets.iter().map(|target| fleet[cold].begin(target)).collect::<Vec<_>>());
    assert!(answers.iter().all(|answer| answer.body.len() == 2 * MIB));
    assert_eq!((origin.total_calls(), times_joined(&fleet[cold])), (targets.len(), 1));
}

#[test]
fn read_of_a_large_entry_that_stalls_costs_only_that_read() {
    let (origin, gate) = (origin_of_size(2 * MIB), Gate::closed());
    let mut fleet = Fleet::start(1, &origin, "");
    ["/a", "/b"].iter().for_each(|target| drop(fleet[0].get(target)));
    fleet.redis.await_entries(2);
    let relay = Relay::holding_after(fleet.redis.addr(), MIB, gate);
    let cold = fleet.add(&relay.redis_config());

    assert_eq!(fleet[cold].get("/a").body.len(), 2 * MIB);
    gate.open();
    assert_eq!(fleet[cold].get("/b").body.len(), 2 * MIB);
    assert_eq!((origin.calls("/a"), origin.calls("/b"), times_joined(&fleet[cold])), (2, 1, 1));
}

#[test]
fn node_stays_in_the_fleet_when_redis_closes_idle_connections() {
    let origin = origin_of_size(MIB);
    let fleet = Fleet::start(2, &origin, "");
    let share = |target, stored| {
        fleet[0].get(target);
        fleet.redis.await_entries(stored);
        assert_eq!((fleet[1].get(target).body.len(), origin.calls(target)), (MIB, 1));
    };
    share("/a", 1);
    let connected = fleet.redis.stat("connected_clients");
    fleet.redis.ok(&["CONFIG", "SET", "timeout", "4"]);
    eventually("the connections for large values are closed", || {
        fleet.redis.stat("connected_clients") <= connected - 2
    });
    share("/b", 2);
    assert_eq!([times_joined(&fleet[0]), times_joined(&fleet[1])], [1, 1]);
}

/// A node whose budget for large bodies is all taken by downloads of `/slow` that never end.
struct FullBuffers {
    origin: Origin,
    node: Node,
    _downloads: Vec<Connection>,
}

impl FullBuffers {
    /// That much memory has the smallest budget, of which large bodies may take 32 MiB.
    const CONFIG: &str = "{memory: {max_size: 8MiB}, limits: {node_fills: 9}}";

    /// `before` runs while the budget is still free.
    fn start(answer: impl Fn(&Call) -> Reply + Send + Sync + 'static, before: impl FnOnce(&Node)) -> FullBuffers {
        let never = Gate::closed();
        let origin = Origin::start(move |call| match call.target.starts_with("/slow") {
            true => Reply::ok().cache("max-age=600").header("Content-Length", 4 * MIB).chunk("x").pause(never),
            false => answer(call),
        });
        let node = Node::start(&origin, FullBuffers::CONFIG);
        before(&node);
        let mut downloads: Vec<_> = (0..8).map(|id| node.begin(&format!("/slow/{id}"))).collect();
        downloads.iter_mut().for_each(|download| drop(download.stream().read(1)));
        assert_eq!(node.metric("memory_body_bytes"), (32 * MIB) as f64);
        FullBuffers { origin, node, _downloads: downloads }
    }
}

#[test]
fn long_downloads_leave_room_for_small_entries() {
    let full = FullBuffers::start(|_| Reply::ok().cache("max-age=600"), |_| ());
    assert_eq!([full.node.get("/page").text(), full.node.get("/page").text()], ["v1", "v1"]);
}

#[test]
fn lack_of_buffers_leaves_the_old_copy() {
    let answer = |call: &Call| match call.number {
        1 => Reply::ok().cache("max-age=1"),
        2 => Reply::ok().cache("max-age=1").body(vec![b'x'; MIB]),
        _ => Reply::status(503),
    };
    let full = FullBuffers::start(answer, |node| drop(node.get("/page")));
    outlive(1);
    let unstored = full.node.get("/page");
    assert!(unstored.body.len() == MIB && unstored.header("cache-status").unwrap().contains("detail=busy"));
    assert_eq!(full.node.get("/page").text(), "v1");
}

#[test]
fn herd_that_finds_no_buffers_reaches_the_origin_under_its_limit() {
    let (first, others) = (Gate::closed(), Gate::closed());
    let answer = move |call: &Call| {
        Reply::ok().cache("max-age=600").body(vec![b'x'; MIB]).after(if call.number == 1 { first } else { others })
    };
    let FullBuffers { origin, node, .. } = &FullBuffers::start(answer, |_| ());
    let herd = node.request("GET", "/large").herd(6);
    node.await_waiters(6);
    first.open();
    origin.await_calls("/large", 2);
    node.await_waiters(5);
    // The downloads have eight of the nine places.
    assert_eq!((origin.calls("/large"), node.metric("fills_in_flight")), (2, 9.0));
    others.open();
    assert!(finish_all(herd).iter().all(|answer| answer.body.len() == MIB));
}

#[test]
fn segmented_body_passes_through_when_the_budget_is_full() {
    let body = Bytes::from(vec![b'x'; 9 * MIB]);
    let full = FullBuffers::start(move |_| Reply::ok().cache("max-age=600").body(body.clone()), |_| ());
    let answer = full.node.get("/export");
    assert_eq!((answer.body.len(), answer.detail()), (9 * MIB, Some("busy")));
}

#[test]
fn popular_large_page_gets_into_a_memory_that_is_full_of_small_ones_in_use() {
    let origin = Origin::start(|call| {
        Reply::ok().cache("max-age=600").body(vec![b'x'; if call.target == "/large" { 100_000 } else { 2048 }])
    });
    let node = Node::start(&origin, "memory: {max_size: 1MiB}");
    let mut client = node.connect();
    for id in (0..3).flat_map(|_| 0..400) {
        client.get(&format!("/small/{id}"));
    }
    (0..20).for_each(|_| drop(client.get("/large")));
    assert!(origin.calls("/large") <= 3, "{} fetches", origin.calls("/large"));
}

/// Seven clients stall on bodies of 8 MiB, which are then purged. Small entries fill the memory afterwards.
fn assert_stalled_clients_are_cut_only_when_memory_is_needed(stall: impl Fn(&Node, &str, Gate) -> Connection) {
    let ([large, small], gate) = ([8 * MIB - 1, 24 * 1024].map(|size| Bytes::from(vec![b'x'; size])), Gate::closed());
    let origin = Origin::start(move |call| match call.target.starts_with("/large") {
        true => Reply::ok()
            .cache("max-age=600")
            .header("Content-Length", 8 * MIB)
            .chunk(large.clone())
            .pause(gate)
            .chunk("x"),
        false => Reply::ok().cache("max-age=600").body(small.clone()),
    });
    let node = Node::start(&origin, "memory: {max_size: 64MiB}");
    let _stalled: Vec<_> = (0..7).map(|id| stall(&node, &format!("/large/{id}"), gate)).collect();
    node.admin_post("/purge", serde_json::json!({"everything": true}));
    eventually("the bodies are counted apart", || node.metric("memory_body_bytes") == (56 * MIB) as f64);
    assert!(!node.admin_get("/events").text().contains("slow clients"));

    let mut client = node.connect();
    (0..2400).for_each(|id| assert!(client.get(&format!("/small/{id}")).is_stored()));
    let total = || node.metric("memory_body_bytes") + node.metric("memory_bytes");
    eventually("all is within 64 MiB and the budget of 36 MiB", || total() <= (100 * MIB) as f64);
    assert!(node.metric("memory_body_bytes") > 0.0, "more clients were cut than was needed");
}

#[test]
fn clients_that_stall_on_hits_are_cut_only_when_memory_is_needed() {
    assert_stalled_clients_are_cut_only_when_memory_is_needed(|node, target, gate| {
        gate.open();
        node.get(target);
        // A new connection has small socket buffers, so most of the body stays in the node.
        let mut client = node.begin(target);
        assert!(client.stream().response.is_hit());
        client
    });
}

#[test]
fn clients_that_stall_while_a_body_arrives_are_cut_only_when_memory_is_needed() {
    assert_stalled_clients_are_cut_only_when_memory_is_needed(|node, target, gate| {
        gate.close();
        let mut client = node.begin(target);
        client.stream().read(1);
        gate.open();
        assert_eq!(node.get(target).body.len(), 8 * MIB);
        client
    });
}
