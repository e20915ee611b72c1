//! Where purges and writes are handed in. It carries out the commands of a [`Publication`].

use std::sync::Arc;
use std::time::Duration;

use http::HeaderMap;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout};

use super::catalog;
use super::request::PurgeRequest;
use super::source::PurgeSource;
use super::writes::Write;
use crate::clock;
use crate::fill::Cache;
use crate::fleet::Fleet;
use crate::machine::{
    Confirmations, HeartbeatReply, Publication, PublishCommand, PublishEvent, PurgeState, Unavailable,
};
use crate::metrics::METRICS;
use crate::policy::stored::Summary;
use crate::policy::{Job, Position, Priority, Purge, Selector};
use crate::refresh::Refreshes;

/// A purge comes back to its own node through the log within this time, unless that node is behind.
const ECHOES_WITHIN: Duration = Duration::from_millis(100);
const MOST_REFRESHED: usize = 100_000;

pub enum PurgeResult {
    /// A dry run, with the entries that would go.
    Counted(u64),
    Done {
        confirmations: Confirmations,
        queued: Option<usize>,
    },
}

pub struct Purger {
    pub(super) cache: Arc<Cache>,
    refreshes: Arc<Refreshes>,
    node: String,
    pub(super) state: PurgeState,
    /// How far the follower has applied the log.
    pub(super) applied: watch::Sender<Position>,
    /// Told when this node has logged a purge, whose bodies can now be deleted from Redis.
    pub(super) reclaim_due: Notify,
}

impl Purger {
    pub fn new(cache: Arc<Cache>, refreshes: Arc<Refreshes>, node: String) -> Purger {
        let (state, applied) = (PurgeState::default(), watch::Sender::default());
        Purger { cache, refreshes, node, state, applied, reclaim_due: Notify::new() }
    }

    /// The outer error is the request's, and nothing is purged then. The work goes on if the caller stops waiting.
    pub async fn submit(
        self: &Arc<Purger>,
        request: PurgeRequest,
        source: PurgeSource,
    ) -> Result<Result<PurgeResult, Unavailable>, String> {
        let selectors = request.selectors(&self.cache.live.load())?;
        if selectors.is_empty() {
            return Err("nothing is selected: give urls, prefixes, tags, all_tags or everything".into());
        }
        let this = self.clone();
        let task = self.cache.tasks.spawn(async move { this.carry_out(&request, selectors, source).await });
        Ok(task.await.unwrap_or(Err(Unavailable)))
    }

    async fn carry_out(
        &self,
        request: &PurgeRequest,
        selectors: Vec<Selector>,
        source: PurgeSource,
    ) -> Result<PurgeResult, Unavailable> {
        if request.dry_run {
            return Ok(PurgeResult::Counted(catalog::fold(&self.cache, selectors, 0, |count, _| *count += 1).await?));
        }
        // The entries are listed first, since the purge hides them.
        let mut jobs = Vec::new();
        if request.refresh {
            let collect = |jobs: &mut Vec<Job>, summary: Summary| {
                jobs.extend(Job::for_entry(&summary.descriptor()).filter(|_| jobs.len() < MOST_REFRESHED));
            };
            jobs = catalog::fold(&self.cache, selectors.clone(), jobs, collect).await.unwrap_or_default();
        }
        let purges: Vec<_> = selectors.into_iter().map(|selector| Purge { selector, soft: request.soft }).collect();
        source.note(&purges);
        let confirmations = self.purge(purges).await;
        // They are queued even if Redis was not reached, because the caller's retry would no longer find the entries.
        let queued = if request.refresh { Some(self.refreshes.submit(&jobs, Priority::Normal).await) } else { None };
        Ok(PurgeResult::Done { confirmations: confirmations?, queued })
    }

    async fn purge(&self, purges: Vec<Purge>) -> Result<Confirmations, Unavailable> {
        let Some(fleet) = &self.cache.redis else {
            self.cache.memory.purges.apply_local(&purges, clock::now());
            self.cache.memory.purges.request_sweep();
            return Ok(Confirmations { confirmed: vec![self.node.clone()], ..Default::default() });
        };
        let started = Instant::now();
        let confirmations = self.publish(fleet, Publication::of_purge(purges, self.cache.context())).await?;
        if confirmations.unconfirmed.is_empty() {
            METRICS.purge_lag.observe(started.elapsed().as_secs_f64());
        }
        Ok(confirmations)
    }

    /// Returns when the write's purges are logged, or are known to need no logging. It must be run to its end.
    pub async fn after_write(&self, write: Write, response: &HeaderMap) {
        let purges = write.purges(&self.cache.live.load(), response);
        PurgeSource::Write.note(purges.iter().map(|(purge, _)| purge));
        match &self.cache.redis {
            Some(fleet) => {
                drop(self.publish(fleet, Publication::of_write(purges, &self.state, self.cache.context())).await)
            }
            None => drop(self.cache.memory.purges.apply_local(purges.iter().map(|(purge, _)| purge), clock::now())),
        }
    }

    /// Logs what is still unlogged, and ends this node's membership.
    pub async fn leave(&self) {
        if let Some(fleet) = self.cache.fleet() {
            let _ = self.publish(fleet, Publication::of_unlogged(&self.state, self.cache.context())).await;
            fleet.roster.lock().leave();
            let _ = self.heartbeat(fleet, false).await;
        }
    }

    async fn publish(
        &self,
        fleet: &Fleet,
        (mut publication, mut command): (Publication, PublishCommand),
    ) -> Result<Confirmations, Unavailable> {
        loop {
            tracing::debug!(command = <&str>::from(&command), "next step of the purge");
            let event = match command {
                PublishCommand::Done(result) => return result,
                PublishCommand::FindTrace(_) if !fleet.is_joined() => PublishEvent::Traced(Err(Unavailable)),
                PublishCommand::FindTrace(target) => PublishEvent::Traced(fleet.entries.knows_of(&target).await),
                PublishCommand::Append { .. } if !fleet.is_joined() => PublishEvent::Appended(Err(Unavailable)),
                PublishCommand::Append { records, applied, delay, is_urgent } => {
                    PublishEvent::Appended(Box::pin(fleet.log.append(&records, applied, delay, is_urgent)).await)
                }
                PublishCommand::AwaitEcho(logged) => {
                    self.reclaim_due.notify_one();
                    let mut applied = self.applied.subscribe();
                    let _ = Box::pin(timeout(ECHOES_WITHIN, applied.wait_for(|applied| *applied >= logged))).await;
                    PublishEvent::Echoed
                }
                PublishCommand::PollMembers { after, logged } => {
                    Box::pin(self.poll_members(fleet, after, logged)).await
                }
            };
            command = publication.handle(event, &self.state, self.cache.context());
        }
    }

    async fn poll_members(&self, fleet: &Fleet, after: Duration, logged: Position) -> PublishEvent {
        if !after.is_zero() {
            sleep(after).await;
        }
        let head = self.heartbeat(fleet, true).await.map(|reply| reply.head);
        PublishEvent::Polled { head, confirmations: fleet.roster.lock().confirmations(logged) }
    }

    /// Reports this node's position, and brings its copy of the roster up to date.
    pub(super) async fn heartbeat(&self, fleet: &Fleet, wants_members: bool) -> Result<HeartbeatReply, Unavailable> {
        let (memory, asked) = (&self.cache.memory, clock::now());
        let heartbeat =
            fleet.roster.lock().heartbeat(memory.purges.position(), memory.has_unlisted(), wants_members, asked);
        fleet.log.heartbeat(heartbeat).await.inspect(|reply| fleet.roster.lock().update(&reply.members, asked))
    }
}
