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

/// A node whose buffers for large bodies are all taken by downloads of `/slow`, which go on until the gate opens.
struct FullBuffers {
    origin: Origin,
    node: Node,
    _downloads: Vec<Connection>,
}

impl FullBuffers {
    const CONFIG: &str = "{memory: {max_size: 8MiB}, limits: {entry_size: 1MiB, node_fills: 9}}";

    /// `before` runs while the buffers are still free.
    fn start(answer: impl Fn(&Call) -> Reply + Send + Sync + 'static, before: impl FnOnce(&Node)) -> FullBuffers {
        let never = Gate::closed();
        let origin = Origin::start(move |call| match call.target.starts_with("/slow") {
            true => Reply::ok().cache("max-age=600").chunk(vec![b'x'; MIB]).pause(never).chunk("end"),
            false => answer(call),
        });
        let node = Node::start(&origin, FullBuffers::CONFIG);
        before(&node);
        let mut downloads: Vec<_> = (0..8).map(|id| node.begin(&format!("/slow/{id}"))).collect();
        downloads.iter_mut().for_each(|download| drop(download.stream().read(MIB)));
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
