//! Follows the purge log. A node is joined to the fleet only while it keeps up.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::time::Duration;

use tokio::time::sleep;

use super::epochs::{EVERYTHING, Epochs};
use super::{Purger, Source, note};
use crate::clock;
use crate::events::{self, Kind};
use crate::fleet::Fleet;
use crate::machine::{LogRecord, Logged, Unavailable};
use crate::policy::{Position, Time};

const BEAT: Duration = Duration::from_secs(1);
/// After the log was lost, until every node has had time to say what it still holds.
const UNSETTLED: Duration = Duration::from_secs(5);
/// Nodes take turns to say where an epoch ended, so that the first spares the rest.
const TURN: Duration = Duration::from_millis(2);

#[derive(Default)]
struct Follower {
    epochs: Epochs,
    unsettled_until: Time,
    /// After a return, until this node has had time to learn what Redis lost in its absence.
    returning_until: Time,
    last_beat: Time,
    joined: bool,
}

impl Purger {
    pub(super) async fn follow(self: Arc<Purger>, fleet: Arc<Fleet>) {
        let mut follower = Follower::default();
        loop {
            fleet.connected().await;
            let Err(Unavailable) = self.keep_up(&fleet, &mut follower).await;
            fleet.set_joined(false);
            follower.joined = false;
            sleep(Duration::from_millis(50)).await;
        }
    }

    async fn keep_up(&self, fleet: &Fleet, follower: &mut Follower) -> Result<Infallible, Unavailable> {
        let purges = &self.cache.memory.purges;
        loop {
            let beat = self.heartbeat(fleet, !follower.joined).await?;
            let (applied, now) = (purges.position(), clock::now());
            let lost = applied.epoch != 0 && beat.head.epoch != applied.epoch;
            // A restart or a failover keeps all nodes away alike, and ends with a new epoch.
            if applied.epoch != 0 && now.since(follower.last_beat).min(beat.epoch_age) > UNSETTLED {
                follower.returning_until = now + UNSETTLED;
                self.unheard.store(true, Relaxed);
            }
            if fleet.take_loss() {
                self.note_loss(follower);
            }
            if beat.unlisted || fleet.in_doubt() || lost || now < follower.unsettled_until {
                self.log_all_writes(follower.last_beat);
            } else {
                self.logs_all_writes.store(false, Relaxed);
            }
            follower.last_beat = now;

            // A new node reads its epoch from the start, so that it can judge the entries that Redis already has.
            let after = if applied.epoch == 0 {
                Position { epoch: beat.head.epoch.saturating_sub(1), number: u64::MAX - 1 }
            } else {
                applied
            };
            let wait =
                follower.epochs.untold().map_or(BEAT, |(_, due)| due.since(now).min(BEAT)) * follower.joined.into();
            for logged in fleet.log.read(after, wait.max(Duration::from_millis(1))).await? {
                self.apply_record(fleet, follower, logged);
            }
            let applied = purges.position();
            self.applied.send_replace(applied);
            self.outbox.lock().settle(applied);
            if let Some((reached, _)) = follower.epochs.untold().filter(|(_, due)| *due <= clock::now()) {
                fleet.log.append(&[LogRecord::Reached(reached.clone())], applied, false).await?;
                follower.epochs.told(reached.position);
            }
            if !follower.joined && applied >= beat.head {
                follower.joined = true;
                fleet.set_joined(true);
                purges.sweep_due.notify_one();
                tracing::info!(members = fleet.size(), "joined the fleet");
                events::record(Kind::Redis, "Redis".into(), "joined the fleet".into());
            }
            if follower.joined {
                self.flush(fleet).await;
            }
        }
    }

    /// Redis may have lost entries that nodes still hold.
    fn note_loss(&self, follower: &mut Follower) {
        follower.unsettled_until = clock::now() + UNSETTLED;
        self.redis_lost.store(true, Relaxed);
        self.unheard.fetch_or(clock::now() < follower.returning_until, Release);
        self.cache.memory.purges.sweep_due.notify_one();
    }

    /// Writes that lately went unlogged, on the word of a Redis that may have been wrong, are logged after all.
    fn log_all_writes(&self, last_beat: Time) {
        self.logs_all_writes.store(true, Relaxed);
        let skipped = self.outbox.lock().take_skipped(last_beat);
        if !skipped.is_empty() {
            let pending = self.cache.memory.purges.apply_local(&skipped);
            self.outbox.lock().keep_unlogged(skipped, pending);
        }
    }

    fn apply_record(&self, fleet: &Fleet, follower: &mut Follower, logged: Logged) {
        let Logged { position, record, age } = logged;
        // A record of unknown age is new if this node is keeping up, and may otherwise be of any age.
        let written = clock::now() - age.unwrap_or(if follower.joined { Duration::ZERO } else { Duration::MAX });
        let purges = &self.cache.memory.purges;
        let applied = purges.position();
        if position.epoch != applied.epoch && applied.epoch != 0 {
            follower.epochs.end(applied, clock::now() + (TURN * fleet.size()).mul_f64(rand::random()));
            self.note_loss(follower);
        }
        let expected = if position.epoch == applied.epoch { applied.number + 1 } else { 0 };
        if position.number != expected {
            // The records in between have been trimmed away.
            purges.apply_logged(
                Position { number: position.number.saturating_sub(1), ..position },
                &[EVERYTHING],
                written,
            );
            follower.epochs.read(None);
        }
        follower.epochs.read(if let LogRecord::Purge(purge) = &record { Some(purge) } else { None });
        let found = match record {
            LogRecord::Epoch => Vec::new(),
            LogRecord::Purge(purge) => vec![purge],
            LogRecord::Reached(theirs) => follower.epochs.missed(theirs),
        };
        purges.apply_logged(position, &found, written);
        if follower.joined && !found.is_empty() {
            note(&found, Source::Fleet);
        }
    }

    /// Logs what Redis did not take earlier.
    /// It does not wait for the records to come back, so the follower can call it.
    pub(super) async fn flush(&self, fleet: &Fleet) {
        let Some((purges, pending)) = self.outbox.lock().take_unlogged() else { return };
        let _ = self.append(fleet, purges, pending, false).await;
    }
}
