//! Takes jobs from the fleet's queue, and keeps their claims while they run.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::Refreshes;
use super::work::Retry;
use crate::fleet::{Claim, Fleet};

const POLL: Duration = Duration::from_secs(1);
/// Few enough that a long queue is shared among the nodes.
const MOST_AT_ONCE: usize = 32;

impl Refreshes {
    pub(super) async fn claim_jobs(self: Arc<Refreshes>) {
        while self.cache.redis.is_some() {
            let mut wait = POLL.mul_f64(rand::random_range(0.8..1.0));
            let release = self.cache.site.load().release;
            let free = MOST_AT_ONCE.saturating_sub(self.claimed.load(Relaxed));
            if let Some(fleet) = self.cache.fleet()
                && let Ok(claimed) = fleet.queue(release).claim(free).await
            {
                self.fleet_depth.store(claimed.depth, Relaxed);
                self.fleet_overdue_ms.store((-claimed.next_ms).max(0), Relaxed);
                if claimed.claims.len() < free {
                    wait = wait.min(Duration::from_millis(claimed.next_ms.max(1) as u64));
                }
                self.claimed.fetch_add(claimed.claims.len(), Relaxed);
                for claim in claimed.claims {
                    self.cache.tasks.spawn(self.clone().run_claim(fleet.clone(), release, claim));
                }
            }
            let _ = timeout(wait, self.claim_due.notified()).await;
        }
    }

    async fn run_claim(self: Arc<Refreshes>, fleet: Arc<Fleet>, release: u64, claim: Claim) {
        let queue = fleet.queue(release);
        let mut job = Box::pin(self.run_job(&claim.job, claim.tries));
        let result = loop {
            tokio::select! {
                result = &mut job => break result,
                () = sleep(Claim::RENEWED_EVERY) => drop(queue.renew(&claim).await),
            }
        };
        let _ = queue.finish(&claim, result.err().map(|Retry(delay)| delay)).await;
        self.claimed.fetch_sub(1, Relaxed);
        self.claim_due.notify_one();
    }
}
