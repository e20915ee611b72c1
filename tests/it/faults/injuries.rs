//! The faults, and what each of them excuses.

use std::thread::sleep;
use std::time::Duration;

use rand::prelude::*;
use serde_json::json;
use strum::VariantArray;

use super::ledger::Promise;
use super::shop::Mood;
use super::stage::{NODES, Stage};
use crate::support::{Signal, eventually};

#[derive(Clone, Copy, PartialEq, strum::IntoStaticStr, VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum Injury {
    NodeKilled,
    NodeDrained,
    NodeFrozen,
    NodeReloaded,
    NodeCutOff,
    /// Its bytes to and from Redis are held back, and arrive late.
    NodeStalled,
    /// Redis loses its data while a node is cut off, so the purges that the node missed are gone.
    NodeCutOffOverFlush,
    RedisKilled,
    /// It restarts from a snapshot, which brings purged entries back.
    RedisRolledBack,
    RedisFrozen,
    RedisFlushed,
    RedisFull,
    OriginStopped,
    OriginFrozen,
    OriginFailing,
    OriginCutting,
    EverythingPurged,
}

use Injury::*;

impl Injury {
    /// Each fault once. The kill comes last, because no purge answers 200 for 30 s after it.
    pub fn deck(rng: &mut StdRng) -> Vec<Injury> {
        let mut deck = Injury::VARIANTS.to_vec();
        deck.shuffle(rng);
        deck.sort_by_key(|injury| *injury == NodeKilled);
        deck
    }

    /// Returns when the fault has lasted for `hold` and is mended.
    pub fn inflict(self, stage: &mut Stage, hold: Duration, rng: &mut StdRng) {
        let ledger = stage.ledger.clone();
        ledger.note_fault(self.into());
        if matches!(self, OriginStopped | OriginFailing | OriginCutting) {
            ledger.origin_well.end();
        }
        // A node that may have missed a purge drops everything. A fetch that is cut off may be sent again.
        if matches!(self, NodeCutOffOverFlush | RedisRolledBack | RedisFlushed | EverythingPurged | OriginStopped) {
            ledger.intact.end();
        }
        let (any, mortal) = (rng.random_range(0..NODES), rng.random_range(1..NODES));
        let redis = &mut stage.fleet.redis;
        match self {
            NodeKilled | NodeDrained => {
                stage.seats.read().unwrap()[mortal].give_up(self == NodeKilled);
                let process = &mut stage.fleet[mortal].process;
                process.signal(if self == NodeKilled { Signal::SIGKILL } else { Signal::SIGTERM });
                let status = process.await_exit();
                if self == NodeDrained && !status.success() {
                    ledger.violate(Promise::NoError, format!("a node that drained ended with {status}"));
                }
                stage.replace(mortal);
            }
            NodeFrozen => {
                stage.fleet[any].process.signal(Signal::SIGSTOP);
                sleep(hold);
                stage.fleet[any].process.signal(Signal::SIGCONT);
            }
            NodeReloaded => {
                let node = &stage.fleet[any];
                let reloads = || node.metric("config_reloads_total{result=ok}");
                let before = reloads();
                node.edit_config(&format!("limits: {{node_fills: {}}}", rng.random_range(200..300)));
                node.process.signal(Signal::SIGHUP);
                eventually("the node has reloaded", || reloads() > before);
            }
            NodeCutOff | NodeStalled | NodeCutOffOverFlush => {
                let relay = &stage.relays[any];
                if self == NodeStalled {
                    relay.stall()
                } else {
                    relay.cut()
                }
                sleep(hold);
                if self == NodeCutOffOverFlush {
                    redis.ok(&["FLUSHALL"]);
                }
                relay.restore();
            }
            RedisKilled => {
                // It comes back empty, or with the snapshot of an earlier rollback.
                redis.kill();
                sleep(hold);
                ledger.intact.end();
                redis.restart();
            }
            RedisRolledBack => {
                redis.ok(&["SAVE"]);
                sleep(hold);
                redis.restart();
            }
            RedisFrozen => {
                redis.freeze();
                sleep(hold);
                redis.thaw();
            }
            RedisFlushed => redis.ok(&["FLUSHALL"]),
            RedisFull => {
                redis.ok(&["CONFIG", "SET", "maxmemory", "1"]);
                sleep(hold);
                redis.ok(&["CONFIG", "SET", "maxmemory", "0"]);
            }
            OriginStopped => {
                stage.origin.stop();
                sleep(hold);
                stage.origin.resume();
            }
            OriginFrozen => {
                stage.shop.awake.close();
                sleep(hold);
                stage.shop.awake.open();
            }
            OriginFailing | OriginCutting => {
                stage.shop.set_mood(if self == OriginFailing { Mood::Failing } else { Mood::Cutting });
                sleep(hold);
                stage.shop.set_mood(Mood::Well);
            }
            EverythingPurged => {
                let versions = super::ledger::Versions::default();
                versions.raise_all(&ledger.versions);
                if stage.fleet[any].admin_post("/purge", json!({"everything": true})).status == 200 {
                    ledger.promised.raise_all(&versions);
                }
            }
        }
    }
}
