//! Runs refreshes, through the same fills as clients' misses.

use std::sync::Arc;

use super::Refresher;
use super::queue::Task;
use crate::clock;
use crate::fill::{self, Cause, Order, Outcome, Source};
use crate::fleet::Claim;
use crate::metrics::METRICS;
use crate::policy::{Job, Read, Vary};

/// A job that meets flights for other variants, or flights that fetch nothing, starts over this often.
const MOST_ROUNDS: usize = 4;

/// The job should be tried again, and not sooner than this.
pub struct Retry(pub std::time::Duration);

impl Refresher {
    pub(super) async fn work(self: Arc<Refresher>) {
        loop {
            let Ok(worker) = self.workers.clone().acquire_owned().await else { return };
            let (task, priority) = self.queue.pop().await;
            let this = self.clone();
            tokio::spawn(async move {
                match task {
                    Task::Entry { order, stale } => this.refresh_entry(order, stale).await,
                    Task::Job { job, tries } => {
                        if let (Err(Retry(delay)), true) = (this.run_job(&job, tries).await, tries < Claim::MOST_TRIES)
                        {
                            this.queue.push(Task::Job { job, tries: tries + 1 }, priority, clock::now() + delay);
                        }
                    }
                }
                drop(worker);
            });
        }
    }

    async fn refresh_entry(&self, order: Order, stale: bool) {
        let now = clock::now();
        let held = self.cache.memory.find(&order.read, order.vary.as_ref(), now).entry;
        let replaced = held.as_ref().is_some_and(|entry| order.cause != Cause::Refresh(entry.facts.version));
        if replaced || !order.lane.breaker.allows(now) {
            return;
        }
        METRICS
            .refreshes
            .with_label_values(&[order.lane.route.name.as_str(), if stale { "stale" } else { "ahead" }])
            .inc();
        let joined = self.cache.fill(order, held);
        if joined.own.is_some() {
            drop(joined.own);
            joined.flight.outcome().await;
        }
    }

    /// A job that can never succeed, such as one whose answer cannot be stored, counts as done.
    pub(super) async fn run_job(&self, job: &Job, tries: u32) -> Result<(), Retry> {
        let site = self.cache.site.load_full();
        let Some((request, body)) = job.request() else { return Ok(()) };
        let resolved = site.resolve(&request, false);
        if resolved.traits.bypass.is_some() || !resolved.valid {
            return Ok(());
        }
        let (lane, retry) = (resolved.lane, fill::backoff(tries.saturating_sub(1)));
        if !lane.breaker.allows(clock::now()) {
            return Err(Retry(retry));
        }
        METRICS.refreshes.with_label_values(&[lane.route.name.as_str(), "job"]).inc();
        let tags = site.render(&request, &lane.route, &lane.route.tags);
        let read = Arc::new(Read::new(request, resolved.traits, body, &lane.route));
        let mut told = None;
        for _ in 0..MOST_ROUNDS {
            let found = self.cache.memory.find(&read, told.as_ref(), clock::now());
            let order = Order {
                lane: lane.clone(),
                read: read.clone(),
                tags: tags.clone(),
                id: found.id,
                vary: found.vary,
                cause: Cause::Job,
            };
            let flight = self.cache.fill(order, found.entry).flight;
            let entry = match flight.outcome().await {
                Outcome::Entry(entry, Source::Origin(_) | Source::Fleet) => entry.clone(),
                Outcome::Streaming(_, stream) => stream.entry().await.ok_or(Retry(retry))?,
                Outcome::Entry(..) | Outcome::Again => continue,
                Outcome::Varies(vary) => {
                    told = Some(vary.clone());
                    continue;
                }
                Outcome::Unshared { .. } => return Ok(()),
                Outcome::Failed(failure) => return Err(Retry(retry.max(failure.retry_after.unwrap_or_default()))),
                Outcome::Overloaded(overloaded) => return Err(Retry(retry.max(overloaded.retry_after))),
            };
            match Vary::mismatch(&entry, &read) {
                None if self.cache.memory.purges.survives(&entry, clock::now()) && !entry.is_softened() => {
                    return Ok(());
                }
                vary => told = vary.map(Arc::new).or(told),
            }
        }
        Err(Retry(retry))
    }
}
