//! One purge or write on its way to the fleet. It is applied on this node at once, and then appended to the log.
//! An operator's purge goes on to wait until every member has applied it.

use std::time::Duration;

use super::state::{Batch, PurgeState};
use crate::machine::context::Context;
use crate::machine::log::LogRecord;
use crate::machine::roster::Confirmations;
use crate::machine::unavailable::Unavailable;
use crate::policy::{Position, Purge, Time};

const CONFIRMED_WITHIN: Duration = Duration::from_secs(2);
/// The first polls are spaced by their own round trips, which are shorter than any sleep.
const POLLS_WITHOUT_PAUSE: u32 = 4;

/// Each command names the event that answers it. While the node is not joined, none but
/// [`PublishCommand::PollMembers`] reaches Redis, and they are answered with [`Unavailable`].
#[derive(Debug, strum::IntoStaticStr)]
pub enum PublishCommand {
    /// Ask whether Redis has a trace of this target. Answered by [`PublishEvent::Traced`].
    FindTrace(String),
    /// Answered by [`PublishEvent::Appended`]. `is_urgent` is set if a writing client waits.
    /// `delay` is how long ago the purges were applied on this node.
    Append { records: Vec<LogRecord>, applied: Position, delay: Duration, is_urgent: bool },
    /// Wait briefly for this node's follower to read the records back, since they would throw away a fill that
    /// began in between. Answered by [`PublishEvent::Echoed`].
    AwaitEcho(Position),
    /// Pause, send a heartbeat that lists the members, and see which have passed `logged`.
    /// Answered by [`PublishEvent::Polled`].
    PollMembers { after: Duration, logged: Position },
    /// On `Err`, the purges are applied here and will be logged when Redis is back. A write has no confirmations.
    Done(Result<Confirmations, Unavailable>),
}

pub enum PublishEvent {
    Traced(Result<bool, Unavailable>),
    Appended(Result<Position, Unavailable>),
    Echoed,
    /// `head` is the end of the log. If Redis did not answer, `confirmations` are the last that were known.
    Polled {
        head: Result<Position, Unavailable>,
        confirmations: Confirmations,
    },
}

pub struct Publication {
    /// What is to be appended next.
    batch: Option<Batch>,
    /// The purges of a write that have not been looked at yet, last first, with the targets of those of URLs.
    unchecked: Vec<(Purge, Option<String>)>,
    /// The purges that the members must confirm, in case they have to be appended again. Empty for a write.
    to_confirm: Vec<Purge>,
    logged: Position,
    started: Time,
    polls: u32,
}

impl Publication {
    fn new(batch: Option<Batch>, cx: Context) -> Publication {
        let (unchecked, to_confirm) = (Vec::new(), Vec::new());
        Publication { batch, unchecked, to_confirm, logged: Position::default(), started: cx.now, polls: 0 }
    }

    /// A purge that an operator, an application or a database asked for.
    pub fn of_purge(purges: Vec<Purge>, cx: Context) -> (Publication, PublishCommand) {
        let mut publication = Publication { to_confirm: purges, ..Publication::new(None, cx) };
        let command = publication.apply_and_append(cx);
        (publication, command)
    }

    /// The purges of a write, each of a URL with its target. Most writes go to URLs that nobody has cached, and
    /// would only flood the log, so those that Redis has no trace of are left out.
    pub fn of_write(
        purges: Vec<(Purge, Option<String>)>,
        state: &PurgeState,
        cx: Context,
    ) -> (Publication, PublishCommand) {
        let pending = cx.memory.purges.apply_local(purges.iter().map(|(purge, _)| purge), cx.now);
        let mut publication = Publication::new(Some(Batch { purges: Vec::new(), pending }), cx);
        publication.unchecked = purges;
        publication.unchecked.reverse();
        let command = publication.check_next(state, cx);
        (publication, command)
    }

    /// The purges that Redis did not take earlier, for a node that is about to stop.
    pub fn of_unlogged(state: &PurgeState, cx: Context) -> (Publication, PublishCommand) {
        let publication = Publication::new(state.take_unlogged(), cx);
        let command = publication.append(cx);
        (publication, command)
    }

    pub fn handle(&mut self, event: PublishEvent, state: &PurgeState, cx: Context) -> PublishCommand {
        match event {
            PublishEvent::Traced(Ok(false)) => {
                if let Some((purge, Some(target))) = self.unchecked.pop() {
                    cx.memory.unlogged_paths.add(&target);
                    state.outbox.lock().keep_skipped(purge, cx.now);
                }
                self.check_next(state, cx)
            }
            PublishEvent::Traced(Ok(true) | Err(Unavailable)) => {
                self.include_next();
                self.check_next(state, cx)
            }
            PublishEvent::Appended(result) => {
                if let Some(batch) = self.batch.take() {
                    state.appended(batch, result);
                }
                let Ok(position) = result else { return PublishCommand::Done(Err(Unavailable)) };
                self.logged = position;
                PublishCommand::AwaitEcho(position)
            }
            PublishEvent::Echoed => {
                state.outbox.lock().settle(cx.memory.purges.position());
                if self.to_confirm.is_empty() {
                    PublishCommand::Done(Ok(Confirmations::default()))
                } else {
                    self.poll(cx)
                }
            }
            // The log has been lost since, and the records with it.
            PublishEvent::Polled { head: Ok(head), .. } if head.epoch != self.logged.epoch => self.apply_and_append(cx),
            PublishEvent::Polled { head, confirmations } => {
                let is_late = cx.now.since(self.started) > CONFIRMED_WITHIN;
                let goes_on = head.is_ok() && !confirmations.unconfirmed.is_empty() && !is_late;
                if goes_on { self.poll(cx) } else { PublishCommand::Done(Ok(confirmations)) }
            }
        }
    }

    fn include_next(&mut self) {
        if let Some((batch, (purge, _))) = self.batch.as_mut().zip(self.unchecked.pop()) {
            batch.purges.push(purge);
        }
    }

    fn check_next(&mut self, state: &PurgeState, cx: Context) -> PublishCommand {
        while let Some((_, target)) = self.unchecked.last() {
            match target.clone().filter(|_| !state.logs_all_writes()) {
                Some(target) => return PublishCommand::FindTrace(target),
                None => self.include_next(),
            }
        }
        self.append(cx)
    }

    fn apply_and_append(&mut self, cx: Context) -> PublishCommand {
        let pending = cx.memory.purges.apply_local(&self.to_confirm, cx.now);
        self.batch = Some(Batch { purges: self.to_confirm.clone(), pending });
        self.append(cx)
    }

    fn append(&self, cx: Context) -> PublishCommand {
        let Some(batch) = self.batch.as_ref().filter(|batch| !batch.purges.is_empty()) else {
            return PublishCommand::Done(Ok(Confirmations::default()));
        };
        let (applied, is_urgent) = (cx.memory.purges.position(), self.to_confirm.is_empty());
        let delay = cx.now.since(batch.pending.applied_at());
        PublishCommand::Append { records: batch.records(), applied, delay, is_urgent }
    }

    fn poll(&mut self, cx: Context) -> PublishCommand {
        self.polls += 1;
        let pause = (cx.now.since(self.started) / 8).max(Duration::from_millis(1));
        let after = if self.polls <= POLLS_WITHOUT_PAUSE { Duration::ZERO } else { pause };
        PublishCommand::PollMembers { after, logged: self.logged }
    }
}
