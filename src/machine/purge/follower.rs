//! Follows the purge log. A node is joined to the fleet only while it keeps up.
//!
//! Each round is a heartbeat and a read of the log. After the read the node may have two things to append: where an
//! epoch that has ended stopped for it, and its own purges that Redis did not take earlier.

use std::time::Duration;

use super::epochs::{EVERYTHING, Epochs};
use super::outbox::SKIPPED_KEPT;
use super::state::{Batch, PurgeState};
use crate::machine::context::Context;
use crate::machine::log::{LogRecord, Logged};
use crate::machine::roster::HeartbeatReply;
use crate::machine::unavailable::Unavailable;
use crate::policy::{Position, Purge, Time};

const HEARTBEAT_EVERY: Duration = Duration::from_secs(1);
const RECONNECT_AFTER: Duration = Duration::from_millis(50);
/// After Redis has lost keys, every node needs this long to say what it still holds.
const SETTLES_WITHIN: Duration = Duration::from_secs(5);
/// Nodes take turns of this length to say where an epoch ended, so that the first spares the rest.
const TURN: Duration = Duration::from_millis(2);

/// Each command names the event that answers it. Any may be answered by [`FollowerEvent::Unavailable`].
#[derive(Debug, strum::IntoStaticStr)]
pub enum FollowerCommand {
    /// Pause, and then wait for a connection. Answered by [`FollowerEvent::Connected`].
    Connect { after: Duration },
    /// Answered by [`FollowerEvent::Heartbeat`].
    Heartbeat { wants_members: bool },
    /// Read the records after a position, waiting this long for the first. Answered by [`FollowerEvent::Records`].
    Read { after: Position, wait: Duration },
    /// Answered by [`FollowerEvent::Appended`]. `delay` is how long the oldest of these purges has waited for Redis.
    /// The log dates them all back by that, so that the stale window of a soft purge does not start again.
    Append { records: Vec<LogRecord>, applied: Position, delay: Duration },
}

pub enum FollowerEvent {
    Connected,
    Heartbeat { reply: HeartbeatReply, shards: ShardHealth, fleet_size: u32 },
    Records(Vec<Logged>),
    Appended(Position),
    Unavailable,
}

/// What is known of the masters of a Cluster that do not have the log. The default is a single server.
#[derive(Clone, Copy, Default)]
pub struct ShardHealth {
    /// One has been restarted, replaced or flushed since the last heartbeat.
    pub has_lost_keys: bool,
    /// One is down, evicts keys, or has lately lost some.
    pub is_in_doubt: bool,
}

/// What the follower is appending.
#[derive(Default)]
enum Appending {
    #[default]
    Nothing,
    /// Where an earlier epoch ended for this node.
    EpochEnd(Position),
    Unlogged(Batch),
}

#[derive(Default)]
pub struct Follower {
    epochs: Epochs,
    is_joined: bool,
    appending: Appending,
    /// The end of the log at the last heartbeat.
    head: Position,
    fleet_size: u32,
    last_heartbeat: Time,
    /// Until then, other nodes may not yet have said what they hold that Redis has lost.
    unsettled_until: Time,
    /// After a long absence, until this node has had time to learn what Redis lost meanwhile.
    returning_until: Time,
    /// The purges that it has applied while joined, for metrics and events.
    applied: Vec<Vec<Purge>>,
}

impl Follower {
    /// The first command.
    pub const START: FollowerCommand = FollowerCommand::Connect { after: Duration::ZERO };

    /// Whether this node has caught up with the log, and so can judge what it finds in Redis.
    pub fn is_joined(&self) -> bool {
        self.is_joined
    }

    /// The purges of each record that it has applied since the last call.
    pub fn take_applied(&mut self) -> Vec<Vec<Purge>> {
        std::mem::take(&mut self.applied)
    }

    pub fn handle(&mut self, event: FollowerEvent, state: &PurgeState, cx: Context) -> FollowerCommand {
        match (event, std::mem::take(&mut self.appending)) {
            (FollowerEvent::Connected, _) => self.heartbeat(),
            (FollowerEvent::Heartbeat { reply, shards, fleet_size }, _) => {
                (self.head, self.fleet_size) = (reply.head, fleet_size);
                self.on_heartbeat(&reply, shards, state, cx);
                self.read(cx)
            }
            (FollowerEvent::Records(records), _) => {
                records.into_iter().for_each(|logged| self.apply(logged, state, cx));
                state.outbox.lock().settle(cx.memory.purges.position());
                self.tell_epoch_end(cx).unwrap_or_else(|| self.join_and_flush(state, cx))
            }
            (FollowerEvent::Appended(_), Appending::EpochEnd(position)) => {
                self.epochs.told(position);
                self.join_and_flush(state, cx)
            }
            (FollowerEvent::Appended(position), Appending::Unlogged(batch)) => {
                state.appended(batch, Ok(position));
                self.heartbeat()
            }
            (FollowerEvent::Appended(_), Appending::Nothing) => self.heartbeat(),
            (FollowerEvent::Unavailable, Appending::Unlogged(batch)) => {
                state.appended(batch, Err(Unavailable));
                self.heartbeat()
            }
            (FollowerEvent::Unavailable, _) => {
                self.is_joined = false;
                FollowerCommand::Connect { after: RECONNECT_AFTER }
            }
        }
    }

    fn heartbeat(&self) -> FollowerCommand {
        FollowerCommand::Heartbeat { wants_members: !self.is_joined }
    }

    /// Decides whether every write must be logged until the next heartbeat.
    fn on_heartbeat(&mut self, reply: &HeartbeatReply, shards: ShardHealth, state: &PurgeState, cx: Context) {
        let applied = cx.memory.purges.position();
        let has_followed = applied.epoch != 0;
        // A restart or a failover keeps all nodes away alike and begins a new epoch. So only an absence that the
        // epoch has lasted through means that the others went on without this node.
        if has_followed && cx.now.since(self.last_heartbeat).min(reply.epoch_age) > SETTLES_WITHIN {
            self.returning_until = cx.now + SETTLES_WITHIN;
            state.note_unheard();
        }
        if shards.has_lost_keys {
            self.note_loss(state, cx);
        }
        let is_new_epoch = has_followed && reply.head.epoch != applied.epoch;
        let logs_all = reply.unlisted || shards.is_in_doubt || is_new_epoch || cx.now < self.unsettled_until;
        state.set_logs_all_writes(logs_all);
        if logs_all {
            // Redis may have been wrong to say that it knew nothing of the latest writes, so they are logged after all.
            let skipped = state.outbox.lock().take_skipped(self.last_heartbeat);
            if !skipped.is_empty() {
                let pending = cx.memory.purges.apply_local(&skipped, cx.now);
                state.outbox.lock().keep_unlogged(skipped, pending);
            }
        }
        cx.memory.unlogged_paths.forget_older_than(SKIPPED_KEPT, cx.now);
        self.last_heartbeat = cx.now;
    }

    /// Redis may have lost entries that nodes still hold.
    fn note_loss(&mut self, state: &PurgeState, cx: Context) {
        self.unsettled_until = cx.now + SETTLES_WITHIN;
        state.note_lost_entries();
        if cx.now < self.returning_until {
            state.note_unheard();
        }
        cx.memory.purges.request_sweep();
    }

    fn read(&self, cx: Context) -> FollowerCommand {
        let applied = cx.memory.purges.position();
        // A new node reads the current epoch from its start, so that it can judge the entries that Redis already has.
        let before_epoch = Position { epoch: self.head.epoch.saturating_sub(1), number: u64::MAX - 1 };
        let until_due = self.epochs.untold().map_or(HEARTBEAT_EVERY, |(_, due)| due.since(cx.now).min(HEARTBEAT_EVERY));
        let wait = if self.is_joined { until_due } else { Duration::ZERO };
        let after = if applied.epoch == 0 { before_epoch } else { applied };
        FollowerCommand::Read { after, wait: wait.max(Duration::from_millis(1)) }
    }

    fn apply(&mut self, Logged { position, record, age }: Logged, state: &PurgeState, cx: Context) {
        let purges = &cx.memory.purges;
        // A record of unknown age is new if this node is keeping up, and may otherwise be of any age.
        let written = cx.now - age.unwrap_or(if self.is_joined { Duration::ZERO } else { Duration::MAX });
        let applied = purges.position();
        if position.epoch != applied.epoch && applied.epoch != 0 {
            self.epochs.end(applied, cx.now + (TURN * self.fleet_size).mul_f64(cx.chance()));
            self.note_loss(state, cx);
        }
        let expected = if position.epoch == applied.epoch { applied.number + 1 } else { 0 };
        if position.number != expected {
            // The records in between have been trimmed away, and may have purged anything.
            let last_missed = Position { number: position.number.saturating_sub(1), ..position };
            purges.apply_logged(last_missed, &[EVERYTHING], written);
            self.epochs.read(None);
        }
        self.epochs.read(if let LogRecord::Purge(purge) = &record { Some(purge) } else { None });
        let found = match record {
            LogRecord::Epoch => Vec::new(),
            LogRecord::Purge(purge) => vec![purge],
            LogRecord::Reached(theirs) => self.epochs.missed(theirs),
        };
        purges.apply_logged(position, &found, written);
        if self.is_joined && !found.is_empty() {
            self.applied.push(found);
        }
    }

    /// Appends where an ended epoch stopped for this node, once its turn has come and nobody else has said so.
    fn tell_epoch_end(&mut self, cx: Context) -> Option<FollowerCommand> {
        let (reached, _) = self.epochs.untold().filter(|(_, due)| *due <= cx.now)?;
        self.appending = Appending::EpochEnd(reached.position);
        let records = vec![LogRecord::Reached(reached.clone())];
        Some(FollowerCommand::Append { records, applied: cx.memory.purges.position(), delay: Duration::ZERO })
    }

    fn join_and_flush(&mut self, state: &PurgeState, cx: Context) -> FollowerCommand {
        let applied = cx.memory.purges.position();
        if !self.is_joined && applied >= self.head {
            self.is_joined = true;
            cx.memory.purges.request_sweep();
        }
        let Some(batch) = self.is_joined.then(|| state.take_unlogged()).flatten() else { return self.heartbeat() };
        let (records, delay) = (batch.records(), cx.now.since(batch.pending.applied_at()));
        self.appending = Appending::Unlogged(batch);
        FollowerCommand::Append { records, applied, delay }
    }
}
