//! Accepts refreshes and jobs, and holds the state that the workers, the claims and the schedules share.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicUsize};

use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::queue::{Backlog, Queue, Task};
use crate::clock;
use crate::fill::{Cache, LiveRoute};
use crate::machine::FillRequest;
use crate::policy::{Job, Priority, Time};

pub struct Refreshes {
    pub(super) cache: Arc<Cache>,
    pub(super) queue: Queue,
    /// Notified when the fleet's queue may have something due, or a worker is free for it.
    pub(super) claim_due: Notify,
    /// The jobs of the fleet's queue that this node is running.
    pub(super) claimed: AtomicUsize,
    pub(super) fleet_depth: AtomicI64,
    pub(super) fleet_overdue_ms: AtomicI64,
    pub(super) stopped: CancellationToken,
}

impl Refreshes {
    pub fn new(cache: Arc<Cache>) -> Refreshes {
        Refreshes {
            cache,
            queue: Queue::default(),
            claim_due: Notify::new(),
            claimed: 0.into(),
            fleet_depth: 0.into(),
            fleet_overdue_ms: 0.into(),
            stopped: CancellationToken::new(),
        }
    }

    /// Queues the refresh of an entry that a client has just read.
    pub fn refresh(&self, route: Arc<LiveRoute>, request: FillRequest, due: Time, is_stale: bool) {
        tracing::debug!(is_stale, "queued a refresh");
        let priority = if is_stale { Priority::High } else { Priority::Normal };
        self.queue.push(Task::Entry { route, request, is_stale }, priority, due);
    }

    /// Queues jobs for the fleet, or for this node while it has none. Returns how many found room.
    pub async fn submit(&self, jobs: &[Job], priority: Priority) -> usize {
        if let Some(fleet) = self.cache.fleet()
            && let Ok(queued) = fleet.queue(self.cache.live.load().release).push(jobs, priority).await
        {
            self.claim_due.notify_one();
            return queued;
        }
        let now = clock::now();
        jobs.iter().filter(|&job| self.queue.push(Task::Job { job: job.clone(), tries: 1 }, priority, now)).count()
    }

    /// This node's queue, and the fleet's as last seen.
    pub fn backlogs(&self) -> [Backlog; 2] {
        let overdue = self.fleet_overdue_ms.load(Relaxed) as f64 / 1000.0;
        [self.queue.backlog(clock::now()), Backlog { depth: self.fleet_depth.load(Relaxed), overdue }]
    }
}
