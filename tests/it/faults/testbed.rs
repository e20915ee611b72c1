//! The processes of the fault run: the origin, Redis, the nodes, and a relay between each node and Redis.

use std::sync::Arc;

use super::catalog::CONFIG;
use super::checker::{Checker, Promise};
use super::client::Client;
use super::node_slot::{NodeSlot, NodeSlots};
use super::origin::OriginScript;
use crate::support::{Fleet, NAMESPACE, Node, Origin, Relay};

/// The first is never restarted. The last has so little memory that it mostly reads from Redis.
pub const NODES: usize = 3;

pub struct Testbed {
    pub checker: Arc<Checker>,
    pub script: Arc<OriginScript>,
    pub origin: Origin,
    pub fleet: Fleet,
    pub relays: Vec<Relay>,
    pub slots: NodeSlots,
    nodes_started: usize,
}

impl Testbed {
    pub fn start(checker: Arc<Checker>) -> Testbed {
        let script = Arc::new(OriginScript::new(checker.clone()));
        let shared = script.clone();
        let origin = Origin::start(move |call| shared.answer(call));
        let fleet = Fleet::start(0, &origin, "");
        let relays = (0..NODES).map(|_| Relay::to(fleet.redis.addr())).collect();
        let mut testbed = Testbed { checker, script, origin, fleet, relays, slots: Arc::default(), nodes_started: 0 };
        testbed.fleet.nodes = (0..NODES).map(|index| testbed.start_node(index)).collect();
        testbed.fleet.await_joined();
        *testbed.slots.write().unwrap() = (0..NODES).map(|index| testbed.new_slot(index)).collect();
        testbed.checker.origin_healthy.begin();
        testbed.checker.caches_intact.begin();
        testbed.checker.drill_purges_arrived.begin();
        testbed
    }

    /// The harness's usual Redis config has a long timeout. It is not used here, so all timeouts are the defaults.
    fn start_node(&mut self, index: usize) -> Node {
        self.nodes_started += 1;
        let memory = if index == NODES - 1 { "64KiB" } else { "32MiB" };
        Node::builder()
            .origin(&self.origin)
            .config(CONFIG)
            .config(&format!("redis: {{url: 'redis://{}', namespace: {NAMESPACE}}}", self.relays[index].addr()))
            // Redis keeps less than a third of a segmented body, so a slow client finds segments missing.
            .config("redis: {large_size: 3MiB}")
            .config(&format!("memory: {{max_size: {memory}}}"))
            .config(&format!("origin: {{headers: {{X-Node: node-{}}}}}", self.nodes_started))
            .start()
    }

    fn new_slot(&self, index: usize) -> Arc<NodeSlot> {
        NodeSlot::new(&self.fleet[index], index != NODES - 1)
    }

    pub fn slot(&self, index: usize) -> Arc<NodeSlot> {
        self.slots.read().unwrap()[index].clone()
    }

    pub fn client(&self, index: usize) -> Client {
        Client::new(self.slots.clone(), index)
    }

    /// Starts a new process in place of one that has ended. It gets no clients until `admit_restarted_nodes`.
    pub fn restart_node(&mut self, index: usize) {
        self.check_logs();
        self.fleet[index] = self.start_node(index);
    }

    /// Sends clients to the restarted nodes once those are members, because a purge promises nothing about others.
    pub fn admit_restarted_nodes(&self) {
        for index in (0..NODES).filter(|&index| self.slot(index).is_leaving()) {
            self.fleet.await_joined();
            let slot = self.new_slot(index);
            self.slots.write().unwrap()[index] = slot;
        }
    }

    pub fn check_logs(&self) {
        for node in &self.fleet.nodes {
            if let Some(line) = node.process.output().lines().find(|line| line.contains("panicked")) {
                self.checker.violate(Promise::NoError, format!("a node logged: {line}"));
            }
        }
    }
}
