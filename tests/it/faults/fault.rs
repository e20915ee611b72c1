//! The faults: how each begins and ends, and what it excuses.

use std::fmt;

use rand::prelude::*;
use serde_json::json;
use strum::VariantArray;

use super::catalog::Item;
use super::checker::Promise;
use super::origin::OriginBehaviour;
use super::testbed::{NODES, Testbed};
use super::writers;
use crate::support::{Signal, eventually};

#[derive(Clone, Copy, Debug, PartialEq, strum::IntoStaticStr, VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum FaultKind {
    NodeKilled,
    NodeDrained,
    NodeFrozen,
    NodeReloaded,
    NodeCutOff,
    /// Its bytes to and from Redis are held back, and arrive late.
    NodeStalled,
    /// Redis loses its data while a node is cut off, so the purges that the node missed are gone.
    NodeCutOffOverFlush,
    /// It comes back empty, or with the snapshot of an earlier rollback.
    RedisKilled,
    /// It restarts from a snapshot, which brings purged entries back.
    RedisRolledBack,
    RedisFrozen,
    RedisFlushed,
    RedisFull,
    OriginStopped,
    OriginFrozen,
    OriginFailing,
    OriginHangingUp,
    EverythingPurged,
}

use FaultKind::*;

impl FaultKind {
    pub fn stops_node(self) -> bool {
        matches!(self, NodeKilled | NodeDrained)
    }

    /// Whether it is a single event, and not a state that lasts.
    pub fn is_instant(self) -> bool {
        matches!(self, NodeReloaded | RedisFlushed | EverythingPurged)
    }
}

/// What a fault acts on. Two faults can overlap unless they act on the same part.
#[derive(PartialEq)]
enum Part {
    Process(usize),
    LinkToRedis(usize),
    Redis,
    Origin,
}

#[derive(Clone, Copy)]
pub struct Fault {
    pub kind: FaultKind,
    /// The index of the node. Faults of Redis and of the origin ignore it.
    node: usize,
}

impl Fault {
    pub fn on_random_node(kind: FaultKind, rng: &mut StdRng) -> Fault {
        // The first node is never stopped, so that a leak in it would show.
        Fault { kind, node: rng.random_range(usize::from(kind.stops_node())..NODES) }
    }

    fn parts(self) -> Vec<Part> {
        match self.kind {
            NodeKilled | NodeDrained | NodeFrozen | NodeReloaded | EverythingPurged => vec![Part::Process(self.node)],
            NodeCutOff | NodeStalled => vec![Part::LinkToRedis(self.node)],
            NodeCutOffOverFlush => vec![Part::LinkToRedis(self.node), Part::Redis],
            RedisKilled | RedisRolledBack | RedisFrozen | RedisFlushed | RedisFull => vec![Part::Redis],
            OriginStopped | OriginFrozen | OriginFailing | OriginHangingUp => vec![Part::Origin],
        }
    }

    pub fn can_overlap(self, other: Fault) -> bool {
        self.parts().iter().all(|part| !other.parts().contains(part))
    }

    pub fn begin(self, testbed: &mut Testbed, rng: &mut StdRng) {
        testbed.checker.note_fault(self.kind.into());
        if matches!(self.kind, OriginStopped | OriginFailing | OriginHangingUp) {
            testbed.checker.origin_healthy.end();
        }
        // A fetch whose connection is closed may be sent again, while the origin still works on the first.
        if matches!(self.kind, RedisFlushed | EverythingPurged | OriginStopped) {
            testbed.checker.caches_intact.end();
        }
        let process = &testbed.fleet[self.node].process;
        match self.kind {
            NodeKilled => {
                testbed.slot(self.node).mark_killed();
                testbed.fleet[self.node].process.kill();
            }
            NodeDrained => {
                testbed.slot(self.node).mark_leaving();
                process.signal(Signal::SIGTERM);
            }
            NodeFrozen => process.signal(Signal::SIGSTOP),
            NodeReloaded => self.reload(testbed, rng),
            NodeCutOff | NodeCutOffOverFlush => testbed.relays[self.node].cut(),
            NodeStalled => testbed.relays[self.node].stall(),
            RedisKilled => testbed.fleet.redis.kill(),
            RedisRolledBack => testbed.fleet.redis.ok(&["SAVE"]),
            RedisFrozen => testbed.fleet.redis.freeze(),
            RedisFlushed => testbed.fleet.redis.ok(&["FLUSHALL"]),
            RedisFull => testbed.fleet.redis.ok(&["CONFIG", "SET", "maxmemory", "1"]),
            OriginStopped => testbed.origin.stop(),
            OriginFrozen => testbed.script.unfrozen.close(),
            OriginFailing => testbed.script.set_behaviour(OriginBehaviour::Failing),
            OriginHangingUp => testbed.script.set_behaviour(OriginBehaviour::HangingUp),
            EverythingPurged => {
                let (body, items) = (json!({"everything": true}), Item::all_versioned().collect());
                writers::purge(&testbed.checker, &mut testbed.client(self.node), &body, items);
            }
        }
    }

    pub fn end(self, testbed: &mut Testbed) {
        // These lose the purge log as they end, and a node that may have missed a purge drops everything.
        if matches!(self.kind, NodeCutOffOverFlush | RedisKilled | RedisRolledBack) {
            testbed.checker.caches_intact.end();
        }
        match self.kind {
            NodeKilled => testbed.restart_node(self.node),
            NodeDrained => {
                let status = testbed.fleet[self.node].process.await_exit();
                if !status.success() {
                    testbed.checker.violate(Promise::NoError, format!("a node that drained ended with {status}"));
                }
                testbed.restart_node(self.node);
            }
            NodeFrozen => testbed.fleet[self.node].process.signal(Signal::SIGCONT),
            NodeCutOff | NodeStalled => testbed.relays[self.node].restore(),
            NodeCutOffOverFlush => {
                testbed.fleet.redis.ok(&["FLUSHALL"]);
                testbed.relays[self.node].restore();
            }
            RedisKilled | RedisRolledBack => testbed.fleet.redis.restart(),
            RedisFrozen => testbed.fleet.redis.thaw(),
            RedisFull => testbed.fleet.redis.ok(&["CONFIG", "SET", "maxmemory", "0"]),
            OriginStopped => testbed.origin.resume(),
            OriginFrozen => testbed.script.unfrozen.open(),
            OriginFailing | OriginHangingUp => testbed.script.set_behaviour(OriginBehaviour::Healthy),
            NodeReloaded | RedisFlushed | EverythingPurged => {}
        }
    }

    fn reload(self, testbed: &Testbed, rng: &mut StdRng) {
        let node = &testbed.fleet[self.node];
        let reloads = || node.metric("config_reloads_total{result=ok}");
        let before = reloads();
        node.edit_config(&format!("limits: {{node_fills: {}}}", rng.random_range(200..300)));
        node.process.signal(Signal::SIGHUP);
        eventually("the node has reloaded", || reloads() > before);
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let name: &str = self.kind.into();
        match self.parts()[0] {
            Part::Process(node) | Part::LinkToRedis(node) => write!(f, "{name}({node})"),
            Part::Redis | Part::Origin => f.write_str(name),
        }
    }
}
