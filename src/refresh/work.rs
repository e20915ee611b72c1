//! Runs refreshes, through the same fills as clients' misses.

use std::sync::Arc;
use std::time::Duration;

use http::Method;
use tokio::sync::Semaphore;
use tokio::time::sleep;

use super::queue::Task;
use super::refreshes::Refreshes;
use crate::clock;
use crate::fill::{self, Cache, LiveRoute, Routed};
use crate::fleet::Claim;
use crate::machine::{self, FillRequest, Purpose, RefreshNeed, Resolution, Waiter};
use crate::metrics::METRICS;
use crate::policy::{Entry, Job, Read};

/// Refreshes in progress on this node. They also need a place under the fill limits.
const WORKERS: usize = 128;

/// The job should be tried again, and not sooner than this.
pub struct Retry(pub Duration);

enum Attempt {
    Done,
    /// The origin's limits had no room for it.
    HeldBack,
}

pub async fn run(refreshes: Arc<Refreshes>) {
    let workers = Arc::new(Semaphore::new(WORKERS));
    while let Ok(worker) = workers.clone().acquire_owned().await {
        let ((task, priority), refreshes) = (refreshes.queue.pop().await, refreshes.clone());
        tokio::spawn(async move {
            match task {
                Task::Entry { route, request, is_stale } => {
                    refresh_entry(&refreshes.cache, route, request, is_stale).await
                }
                Task::Job { job, tries } => {
                    if let Err(Retry(delay)) = run_job(&refreshes, &job, tries).await
                        && tries < Claim::MOST_TRIES
                    {
                        refreshes.queue.push(Task::Job { job, tries: tries + 1 }, priority, clock::now() + delay);
                    }
                }
            }
            drop(worker);
        });
    }
}

/// A refresh can wait in the queue for minutes, and a reload in between may change its origin and its rules.
/// `None` if its entry is no longer cached under the same key.
fn under_current_config(
    cache: &Cache,
    route: Arc<LiveRoute>,
    fill: FillRequest,
) -> Option<(Arc<LiveRoute>, FillRequest)> {
    let live = cache.live.load();
    if live.routes.iter().any(|current| Arc::ptr_eq(current, &route)) {
        return Some((route, fill));
    }
    let mut request = fill.read.request.clone();
    let Routed { route, flags, unfit } = live.route(&mut request, !fill.read.body.is_empty());
    let read = Read::new(request, flags, fill.read.body.clone(), route.rules());
    let is_same = unfit.is_none() && flags.bypass.is_none() && read.key == fill.read.key;
    let tags = live.tags(&read, route.rules());
    is_same.then(|| (route.clone(), FillRequest::new(route.state.clone(), read.into(), tags, fill.vary, fill.cause)))
}

async fn refresh_entry(cache: &Arc<Cache>, route: Arc<LiveRoute>, request: FillRequest, is_stale: bool) {
    let Some((route, request)) = under_current_config(cache, route, request) else { return };
    let RefreshNeed::Needed(previous) = machine::refresh_need(&request, cache.context()) else { return };
    METRICS.refreshes.with_label_values(&[route.rules().name.as_str(), if is_stale { "stale" } else { "ahead" }]).inc();
    let (_, mut receipt) = fill::join(cache, &route, request, previous);
    // The worker stays busy until its own fill has an outcome. The body may then still be arriving.
    if receipt.leads() {
        receipt.delivery().await;
    }
}

/// Time spent waiting at the origin's limits does not count as an attempt, or the last jobs of a long queue would
/// use up theirs. The job keeps its worker meanwhile, so that the jobs behind it stay in the queue.
pub async fn run_job(refreshes: &Refreshes, job: &Job, tries: u32) -> Result<(), Retry> {
    while let Attempt::HeldBack = attempt(&refreshes.cache, job, tries).await? {
        let pause = sleep(Duration::from_millis(rand::random_range(500..1500)));
        refreshes.stopped.run_until_cancelled(pause).await.ok_or(Retry(Duration::ZERO))?;
    }
    Ok(())
}

/// A job that can never succeed, such as one whose answer cannot be stored, counts as done.
async fn attempt(cache: &Arc<Cache>, job: &Job, tries: u32) -> Result<Attempt, Retry> {
    let live = cache.live.load_full();
    let Some((mut request, body)) = job.request() else { return Ok(Attempt::Done) };
    let Routed { route, mut flags, unfit } = live.route(&mut request, false);
    if request.method == Method::POST {
        // A node of version 0.1.0 may have queued a GraphQL mutation, which must not be sent again.
        flags.scan_body(&request, Some(&body));
    }
    if flags.bypass.is_some() || unfit.is_some() {
        return Ok(Attempt::Done);
    }
    let backoff = machine::backoff(tries.saturating_sub(1), rand::random());
    if !route.state.breaker.allows(clock::now()) {
        return Err(Retry(backoff));
    }
    METRICS.refreshes.with_label_values(&[route.rules().name.as_str(), "job"]).inc();
    let read = Read::new(request, flags, body, route.rules());
    let tags = live.tags(&read, route.rules());
    let mut waiter = Waiter::new(route.state.clone(), read.into(), tags, Purpose::Job, cache.context());
    let (resolution, attachments) = fill::resolve(cache, route, &mut waiter, None).await;
    match (resolution, attachments.body) {
        (Resolution::Streaming { .. }, Some(body)) => {
            let is_current =
                |entry: &Arc<Entry>| cache.memory.purges.survives(entry, clock::now()) && !entry.is_softened();
            body.entry().await.filter(is_current).map(|_| Attempt::Done).ok_or(Retry(backoff))
        }
        (Resolution::Failed(failure) | Resolution::OwnFailure(failure), _) => {
            Err(Retry(backoff.max(failure.retry_after.unwrap_or_default())))
        }
        (Resolution::Overloaded(_), _) => Ok(Attempt::HeldBack),
        (Resolution::GaveUp, _) => Err(Retry(backoff)),
        _ => Ok(Attempt::Done),
    }
}
