//! What can go wrong. Any faults may be in force at the same time.

use std::cell::Cell;
use std::rc::Rc;

use crate::executor::{now, sleep};
use crate::fleet::Fleet;
use crate::random;
use crate::redis::Keys;
use crate::trace::note;

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// It cannot be reached, and keeps its keys.
    RedisFrozen,
    RedisSlow,
    /// It is down, and comes back empty.
    RedisKilled,
    /// It comes back with the keys that it had when the fault began, as after a failover.
    RedisRolledBack,
    RedisFlushed,
    RedisEvicting,
    /// The log keeps only its last record.
    LogTrimmed,
    RepliesLost,
    /// No word of an ended lease arrives.
    MessagesLost,
    NodeCutOff,
    NodeSlow,
    /// It is killed, and a new process takes its place when the fault ends.
    NodeKilled,
    /// It loses some of its entries.
    MemoryEvicting,
    /// Redis and all nodes lose some segments. Only the scenarios with large bodies have this fault.
    SegmentsEvicted,
    OriginSlow,
    OriginFailing,
}

impl Fault {
    pub fn any() -> Fault {
        use Fault::*;
        let of_redis = [RedisFrozen, RedisSlow, RedisKilled, RedisRolledBack, RedisFlushed, RedisEvicting, LogTrimmed];
        let of_nodes = [NodeCutOff, NodeCutOff, NodeCutOff, NodeSlow, NodeKilled, NodeKilled, MemoryEvicting];
        random::pick(&[&of_redis[..], &of_nodes, &[RepliesLost, MessagesLost, OriginSlow, OriginFailing]].concat())
    }

    pub async fn inflict(self, fleet: Rc<Fleet>, lasts: i64) {
        let (world, server, node) = (&fleet.world, &fleet.world.server, fleet.any_node());
        note!("FAULT {self:?} begins for {lasts} ms (on {}, if it is a node's)", node.name);
        world.begin_fault();
        let lose_keys = |lose: &dyn Fn()| {
            world.has_lost_keys.set(true);
            lose();
        };
        match self {
            Fault::RedisFrozen => hold(&server.impairments.cut, lasts).await,
            Fault::RedisSlow => hold(&server.impairments.slow, lasts).await,
            Fault::RedisKilled => {
                lose_keys(&|| server.restart(Keys::default()));
                hold(&server.impairments.cut, lasts).await;
            }
            Fault::RedisRolledBack => {
                let snapshot = server.redis.borrow().keys.clone();
                sleep(lasts).await;
                lose_keys(&|| server.restart(snapshot.clone()));
            }
            Fault::RedisFlushed => lose_keys(&|| server.redis.borrow_mut().keys = Keys::default()),
            Fault::RedisEvicting => repeat(lasts, || server.redis.borrow_mut().evict()).await,
            Fault::LogTrimmed => {
                world.has_trimmed_log.set(true);
                repeat(lasts, || server.redis.borrow_mut().trim_log()).await
            }
            Fault::SegmentsEvicted => {
                server.redis.borrow_mut().keys.segments.evict_some();
                fleet.nodes.borrow().iter().for_each(|node| node.segments.evict_some());
            }
            Fault::RepliesLost => hold(&server.impairments.loses_replies, lasts).await,
            Fault::MessagesLost => hold(&server.impairments.loses_messages, lasts).await,
            Fault::NodeCutOff => hold(&node.link.impairments().cut, lasts).await,
            Fault::NodeSlow => hold(&node.link.impairments().slow, lasts).await,
            Fault::NodeKilled if fleet.kill_node() => {
                sleep(lasts).await;
                fleet.add_node();
            }
            Fault::NodeKilled => {}
            Fault::MemoryEvicting => repeat(lasts, || node.evict_some()).await,
            Fault::OriginSlow => {
                hold(&world.origin.slow, lasts).await;
                sleep(world.origin.slow_until.get() - now()).await;
            }
            Fault::OriginFailing => hold(&world.origin.failing, lasts).await,
        }
        note!("FAULT {self:?} ends");
        world.end_fault();
    }
}

async fn hold(in_force: &Cell<u32>, lasts: i64) {
    in_force.update(|count| count + 1);
    sleep(lasts).await;
    in_force.update(|count| count - 1);
}

async fn repeat(lasts: i64, act: impl Fn()) {
    let until = now() + lasts;
    while now() <= until {
        act();
        sleep(random::within(50..=800)).await;
    }
}
