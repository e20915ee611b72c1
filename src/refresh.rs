//! Refreshes that no client waits for: this node's queue and its workers, the fleet's queue, and schedules.

mod claims;
mod queue;
mod schedules;
mod work;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicUsize};

use tokio::sync::{Notify, Semaphore};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::clock;
use crate::fill::{Cache, Order};
use crate::policy::{Job, Priority, Time};
use queue::{Queue, Task};

/// Refreshes in progress on this node. They also need a place under the fill limits.
const WORKERS: usize = 128;

pub struct Refreshes {
    cache: Arc<Cache>,
    queue: Queue,
    workers: Arc<Semaphore>,
    /// Told when the fleet's queue may have something due, or a worker is free for it.
    claim_due: Notify,
    claimed: AtomicUsize,
    fleet_depth: AtomicI64,
    fleet_overdue_ms: AtomicI64,
    stopped: CancellationToken,
}

/// How many refreshes wait in a queue, and for how many seconds the most overdue has been due.
#[derive(Clone, Copy, Default)]
pub struct Backlog {
    pub depth: i64,
    pub overdue: f64,
}

impl Refreshes {
    pub fn new(cache: Arc<Cache>) -> Refreshes {
        let workers = Arc::new(Semaphore::new(WORKERS));
        Refreshes {
            cache,
            queue: Queue::default(),
            workers,
            claim_due: Notify::new(),
            claimed: 0.into(),
            fleet_depth: 0.into(),
            fleet_overdue_ms: 0.into(),
            stopped: CancellationToken::new(),
        }
    }

    /// Runs until it is dropped.
    pub async fn run(self: Arc<Refreshes>) {
        let _running = self.stopped.clone().drop_guard();
        let mut loops = JoinSet::new();
        loops.spawn(self.clone().work());
        loops.spawn(self.clone().claim_jobs());
        loops.spawn(self.clone().follow_schedules());
        loops.join_all().await;
    }

    /// Queues the refresh of an entry that a client has just read.
    pub fn refresh(&self, order: Order, due: Time, stale: bool) {
        self.queue.push(Task::Entry { order, stale }, if stale { Priority::High } else { Priority::Normal }, due);
    }

    /// Queues jobs for the fleet, or for this node while it has none. Returns how many found room.
    pub async fn submit(&self, jobs: &[Job], priority: Priority) -> usize {
        if let Some(fleet) = self.cache.fleet()
            && let Ok(queued) = fleet.queue(self.cache.site.load().release).push(jobs, priority).await
        {
            self.claim_due.notify_one();
            return queued;
        }
        let now = clock::now();
        jobs.iter().filter(|&job| self.queue.push(Task::Job { job: job.clone(), tries: 1 }, priority, now)).count()
    }

    /// This node's queue, and the fleet's as last seen.
    pub fn backlogs(&self) -> [Backlog; 2] {
        let fleet = Backlog {
            depth: self.fleet_depth.load(Relaxed),
            overdue: self.fleet_overdue_ms.load(Relaxed) as f64 / 1000.0,
        };
        [self.queue.backlog(clock::now()), fleet]
    }
}
