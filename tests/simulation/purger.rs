//! Carries out the commands of a real [`Follower`] and of real [`Publication`]s against the models.
//! It mirrors `src/purge/{follow,purger}.rs` and the sweep in `src/purge/upkeep.rs`.

use std::rc::Rc;

use futures_util::FutureExt;
use herdgate::machine::{
    Confirmations, Follower, FollowerCommand, FollowerEvent, HeartbeatReply, LogRecord, Publication, PublishCommand,
    PublishEvent, ShardHealth, Unavailable,
};
use herdgate::policy::{Position, Time};

use crate::executor::{now, sleep, timeout};
use crate::network::{NORMAL, URGENT};
use crate::node::Node;
use crate::random;
use crate::trace::note;

const ECHOES_WITHIN: i64 = 100;
const SWEPT_EVERY: i64 = 2000;

/// Starts the tasks that run for as long as the node does.
pub fn start(node: &Rc<Node>) {
    node.spawn(node.link.clone().supervise());
    node.spawn(follow(node.clone()));
    node.spawn(sweep(node.clone()));
}

async fn follow(node: Rc<Node>) {
    let (mut follower, mut command) = (Follower::default(), Follower::START);
    loop {
        let event = perform(command, &node).await.unwrap_or(FollowerEvent::Unavailable);
        let before = (follower.is_joined(), node.memory.purges.position());
        command = follower.handle(event, &node.purge_state, node.context());
        follower.take_applied();
        let (is_joined, position) = (follower.is_joined(), node.memory.purges.position());
        if before != (is_joined, position) {
            note!("{} is at {position}, and is {}", node.name, if is_joined { "joined" } else { "not joined" });
        }
        node.is_joined.set(is_joined);
        node.has_ever_joined.set(node.has_ever_joined.get() || is_joined);
        node.followed.notify();
    }
}

async fn perform(command: FollowerCommand, node: &Node) -> Result<FollowerEvent, Unavailable> {
    Ok(match command {
        FollowerCommand::Connect { after } => {
            sleep(after.as_millis() as i64).await;
            node.link.connected().await;
            FollowerEvent::Connected
        }
        FollowerCommand::Heartbeat { wants_members } => {
            let reply = heartbeat(node, wants_members).await?;
            FollowerEvent::Heartbeat { reply, shards: ShardHealth::default(), fleet_size: node.roster.borrow().size() }
        }
        FollowerCommand::Read { after, wait } => {
            FollowerEvent::Records(node.link.read(after, wait.as_millis() as i64).await?)
        }
        FollowerCommand::Append { mut records, applied, delay } => {
            // Unlogged purges come out of a hash set, in an order that no seed fixes.
            records.sort_by_cached_key(|record| format!("{record:?}"));
            FollowerEvent::Appended(append(node, records, applied, delay, NORMAL).await?)
        }
    })
}

async fn sweep(node: Rc<Node>) {
    loop {
        let due = now() + SWEPT_EVERY;
        sleep(random::within(50..=60)).await;
        // It is the follower that asks for sweeps.
        let is_requested = || node.memory.purges.sweep_requested().now_or_never().is_some();
        let was_requested = timeout(due - now(), node.followed.wait_until(is_requested)).await.is_some();
        // Sweeps cost more than all else, so most of those that could only free memory are left out.
        if was_requested || node.memory.has_unlisted() || random::one_in(8) {
            node.purge_state.sweep(node.is_in_fleet(), node.context());
        }
    }
}

async fn heartbeat(node: &Node, wants_members: bool) -> Result<HeartbeatReply, Unavailable> {
    let (memory, name, asked) = (&node.memory, node.name.clone(), Time(now()));
    let beat = node.roster.borrow().heartbeat(memory.purges.position(), memory.has_unlisted(), wants_members, asked);
    let reply = node.link.call(NORMAL, move |redis| redis.beat(name, beat, now())).await?;
    node.roster.borrow_mut().update(&reply.members, asked);
    Ok(reply)
}

async fn append(
    node: &Node,
    records: Vec<LogRecord>,
    applied: Position,
    delay: std::time::Duration,
    limit: i64,
) -> Result<Position, Unavailable> {
    note!("{} appends {records:?}", node.name);
    let written = now() - delay.as_millis() as i64;
    node.link.call(limit, move |redis| redis.append(records, applied, written, now())).await
}

pub async fn publish(
    node: &Node,
    (mut publication, mut command): (Publication, PublishCommand),
) -> Result<Confirmations, Unavailable> {
    loop {
        let event = match command {
            PublishCommand::Done(result) => return result,
            PublishCommand::FindTrace(_) if !node.is_in_fleet() => PublishEvent::Traced(Err(Unavailable)),
            PublishCommand::FindTrace(target) => {
                PublishEvent::Traced(node.link.call(URGENT, |redis| redis.knows_of(target, now())).await)
            }
            PublishCommand::Append { .. } if !node.is_in_fleet() => PublishEvent::Appended(Err(Unavailable)),
            PublishCommand::Append { records, applied, delay, is_urgent } => PublishEvent::Appended(
                append(node, records, applied, delay, if is_urgent { URGENT } else { NORMAL }).await,
            ),
            PublishCommand::AwaitEcho(logged) => {
                timeout(ECHOES_WITHIN, node.followed.wait_until(|| node.memory.purges.position() >= logged)).await;
                PublishEvent::Echoed
            }
            PublishCommand::PollMembers { after, logged } => {
                sleep(after.as_millis() as i64).await;
                let head = heartbeat(node, true).await.map(|reply| reply.head);
                PublishEvent::Polled { head, confirmations: node.roster.borrow().confirmations(logged) }
            }
        };
        command = publication.handle(event, &node.purge_state, node.context());
    }
}
