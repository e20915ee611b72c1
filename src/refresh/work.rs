//! Runs refreshes, through the same fills as clients' misses.

use std::sync::Arc;
use std::time::Duration;

use http::Method;
use tokio::time::sleep;

use super::Refreshes;
use super::queue::Task;
use crate::clock;
use crate::fill::{self, CameFrom, Cause, LiveConfig, LiveRoute, Order, Outcome, Resolved};
use crate::fleet::Claim;
use crate::metrics::METRICS;
use crate::policy::{Access, Job, Read, Vary};

/// A job that meets flights for other variants, or flights that fetch nothing, starts over this often.
const MOST_ROUNDS: usize = 6;

/// The job should be tried again, and not sooner than this.
pub struct Retry(pub Duration);

enum Attempt {
    Done,
    /// The origin's limits had no room for it.
    HeldBack,
}

impl Refreshes {
    pub(super) async fn work(self: Arc<Refreshes>) {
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

    /// A refresh can wait in the queue for minutes, and a reload in between may change its origin and its rules.
    fn under_current_config(&self, order: Order) -> Option<Order> {
        let (site, read) = (self.cache.site.load(), &order.read);
        if site.lanes.iter().any(|lane| Arc::ptr_eq(lane, &order.lane)) {
            return Some(order);
        }
        let mut request = read.request.clone();
        let Resolved { lane, flags, unfit } = site.resolve(&mut request, !read.body.is_empty());
        let anew = Read::new(request, flags, read.body.clone(), &lane.route);
        (unfit.is_none() && flags.bypass.is_none() && anew.key == read.key)
            .then(|| Order::new(&site, lane, anew.into(), order.vary, order.cause))
    }

    async fn refresh_entry(&self, order: Order, stale: bool) {
        let Some(order) = self.under_current_config(order) else { return };
        let now = clock::now();
        let held = self.cache.memory.find(&order.read, order.vary.as_ref(), now).entry;
        let replaced = held.as_ref().is_some_and(|entry| order.cause != Cause::Refresh(entry.meta.version));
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

    /// Waiting for the origin's limits is no try, or a long queue would lose its tail. The job keeps its worker
    /// meanwhile, so that the jobs behind it stay in the queue.
    pub(super) async fn run_job(&self, job: &Job, tries: u32) -> Result<(), Retry> {
        while let Attempt::HeldBack = self.attempt(job, tries).await? {
            let rest = sleep(Duration::from_millis(rand::random_range(500..1500)));
            self.stopped.run_until_cancelled(rest).await.ok_or(Retry(Duration::ZERO))?;
        }
        Ok(())
    }

    /// A job that can never succeed, such as one whose answer cannot be stored, counts as done.
    async fn attempt(&self, job: &Job, tries: u32) -> Result<Attempt, Retry> {
        let site = self.cache.site.load_full();
        let Some((mut request, body)) = job.request() else { return Ok(Attempt::Done) };
        let Resolved { lane, mut flags, unfit } = site.resolve(&mut request, false);
        if request.method == Method::POST {
            // A node of format 1 may have queued the repeat of a mutation.
            flags.scan_body(&request, Some(&body));
        }
        if flags.bypass.is_some() || unfit.is_some() {
            return Ok(Attempt::Done);
        }
        let retry = fill::backoff(tries.saturating_sub(1));
        if !lane.breaker.allows(clock::now()) {
            return Err(Retry(retry));
        }
        METRICS.refreshes.with_label_values(&[lane.route.name.as_str(), "job"]).inc();
        self.fill_for_job(&site, lane, Read::new(request, flags, body, &lane.route), retry).await
    }

    async fn fill_for_job(
        &self,
        site: &LiveConfig,
        lane: &Arc<LiveRoute>,
        mut read: Read,
        retry: Duration,
    ) -> Result<Attempt, Retry> {
        let (memory, route, mut told) = (&self.cache.memory, &lane.route, None);
        for _ in 0..MOST_ROUNDS {
            let found = match &told {
                Some(vary) => memory.find(&read, Some(vary), clock::now()),
                None => memory.find_alike(&mut read, route, clock::now()),
            };
            let previous = found.entry.filter(|entry| read.access(entry, route) == Access::Granted);
            let flight =
                self.cache.fill(Order::new(site, lane, read.clone().into(), found.vary, Cause::Job), previous).flight;
            let (entry, is_new) = match flight.outcome().await {
                Outcome::Entry(entry, source) => {
                    (entry.clone(), matches!(source, CameFrom::Origin(_) | CameFrom::Fleet))
                }
                Outcome::Streaming(_, stream) => (stream.entry().await.ok_or(Retry(retry))?, true),
                Outcome::Varies(vary) => {
                    told = Some(vary.clone());
                    continue;
                }
                Outcome::Unshared { .. } => return Ok(Attempt::Done),
                Outcome::Failed(failure) if failure.blame.covers(&read, route) => {
                    return Err(Retry(retry.max(failure.retry_after.unwrap_or_default())));
                }
                Outcome::Failed(_) | Outcome::Again => continue,
                Outcome::Overloaded(_) => return Ok(Attempt::HeldBack),
            };
            if let Some(vary) = Vary::mismatch(&entry, &read) {
                told = Some(vary.into());
            } else if let Access::Unlike(difference) = read.access(&entry, route) {
                read.narrow(difference, route);
                told = None;
            } else if is_new && memory.purges.survives(&entry, clock::now()) && !entry.is_softened() {
                return Ok(Attempt::Done);
            }
        }
        Err(Retry(retry))
    }
}
