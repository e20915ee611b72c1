//! Runs the `refreshers`. Every node has a timer for each, and in each period Redis lets one node queue the jobs.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use super::queue::Task;
use super::refreshes::Refreshes;
use crate::{clock, config};

const RELOADS_NOTICED_WITHIN: Duration = Duration::from_millis(250);
const JOINS_WITHIN: Duration = Duration::from_secs(5);

/// Keeps one timer for each refresher of the current config. A reload leaves the unchanged ones running.
pub async fn run(refreshes: Arc<Refreshes>) {
    let mut running: Vec<(Arc<config::Refresher>, AbortOnDropHandle<()>)> = Vec::new();
    loop {
        let live = refreshes.cache.live.load_full();
        running.retain(|(schedule, _)| live.config.refreshers.contains(schedule));
        for schedule in &live.config.refreshers {
            if !running.iter().any(|(known, _)| **known == *schedule) {
                let schedule = Arc::new(schedule.clone());
                running.push((
                    schedule.clone(),
                    AbortOnDropHandle::new(tokio::spawn(keep_schedule(refreshes.clone(), schedule))),
                ));
            }
        }
        while Arc::ptr_eq(&live, &refreshes.cache.live.load()) {
            sleep(RELOADS_NOTICED_WITHIN).await;
        }
    }
}

async fn keep_schedule(refreshes: Arc<Refreshes>, schedule: Arc<config::Refresher>) {
    // A new node may be slow to join, as when the purge log is long. Without this wait, it would fetch every URL for
    // itself.
    let started = Instant::now();
    while refreshes.cache.redis.is_some() && refreshes.cache.fleet().is_none() && started.elapsed() < JOINS_WITHIN {
        sleep(Duration::from_millis(20)).await;
    }
    let mut first = true;
    loop {
        let by_fleet = match refreshes.cache.fleet() {
            Some(fleet) => fleet.queue(refreshes.cache.live.load().release).schedule(&schedule).await.ok(),
            None => None,
        };
        refreshes.claim_due.notify_one();
        let wait = by_fleet.unwrap_or_else(|| schedule_alone(&refreshes, &schedule, first));
        first = false;
        sleep(wait).await;
    }
}

/// The same timing as the fleet's: all at once at first, then spread over each period.
fn schedule_alone(refreshes: &Refreshes, schedule: &config::Refresher, first: bool) -> Duration {
    let (now, step) = (clock::now(), if first { Duration::ZERO } else { schedule.step() });
    for (job, steps) in schedule.jobs.iter().zip(0..).filter(|(job, _)| !refreshes.queue.backs_off(job)) {
        refreshes.queue.push(Task::Job { job: job.clone(), tries: 1 }, schedule.priority, now + step * steps);
    }
    if first { schedule.step() } else { schedule.every }
}
