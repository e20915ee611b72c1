//! What passes through a node does not count against its limit on fills.

use super::frames::FrameClient;
use crate::support::*;

const MOST_FILLS: usize = 20_000;
const TUNNELS: usize = 20;

#[test]
fn tunnels_and_abandoned_writes_leave_room_for_every_fill() {
    let gate = Gate::closed();
    let origin = Origin::start(move |call| match call.header("upgrade") {
        Some(_) => Reply::status(101).header("Connection", "Upgrade").header("Upgrade", "websocket"),
        None => Reply::ok().after(gate),
    });
    let node = Node::start(&origin, "{origin: {timeout: 10m}, limits: {node_fills: 1, queue_wait: 10m}}");
    let upgrade = node.request("GET", "/live").header("Connection", "Upgrade").header("Upgrade", "websocket");
    let mut tunnels = upgrade.herd(TUNNELS);
    assert!(tunnels.iter_mut().all(|tunnel| tunnel.finish().status == 101));
    let writes = node.request("POST", "/write").body("").herd(5);
    origin.await_calls("/write", 5);
    drop(writes);
    node.await_metric("connections", TUNNELS as f64);

    let mut clients = Vec::new();
    for waiting in (0..MOST_FILLS).step_by(1000) {
        let mut client = FrameClient::connect(&node, 0);
        for page in waiting..waiting + 1000 {
            client.get(&format!("/{page}"));
        }
        clients.push(client);
        node.await_waiters(waiting + 1000);
    }
    assert_eq!(node.get("/one-too-many").status, 503);
}
