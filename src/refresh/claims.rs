//! Takes jobs from the fleet's queue, and keeps their claims while they run.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::refreshes::Refreshes;
use super::work::{self, Retry};
use crate::fleet::{Claim, Fleet};

const POLL: Duration = Duration::from_secs(1);
/// The jobs that one node runs at a time. They are few enough that a long queue is shared among the nodes.
const MOST_AT_ONCE: usize = 32;

pub async fn run(refreshes: Arc<Refreshes>) {
    while refreshes.cache.redis.is_some() {
        let mut wait = POLL.mul_f64(rand::random_range(0.8..1.0));
        let release = refreshes.cache.live.load().release;
        let free = MOST_AT_ONCE.saturating_sub(refreshes.claimed.load(Relaxed));
        if let Some(fleet) = refreshes.cache.fleet()
            && let Ok(claimed) = fleet.queue(release).claim(free).await
        {
            refreshes.fleet_depth.store(claimed.depth, Relaxed);
            refreshes.fleet_overdue_ms.store((-claimed.next_ms).max(0), Relaxed);
            if claimed.claims.len() < free {
                wait = wait.min(Duration::from_millis(claimed.next_ms.max(1) as u64));
            }
            refreshes.claimed.fetch_add(claimed.claims.len(), Relaxed);
            for claim in claimed.claims {
                refreshes.cache.tasks.spawn(run_claim(refreshes.clone(), fleet.clone(), release, claim));
            }
        }
        let _ = timeout(wait, refreshes.claim_due.notified()).await;
    }
}

async fn run_claim(refreshes: Arc<Refreshes>, fleet: Arc<Fleet>, release: u64, claim: Claim) {
    let queue = fleet.queue(release);
    let mut job = Box::pin(work::run_job(&refreshes, &claim.job, claim.tries));
    let result = loop {
        tokio::select! {
            result = &mut job => break result,
            () = sleep(Claim::RENEWED_EVERY) => drop(queue.renew(&claim).await),
        }
    };
    let _ = queue.finish(&claim, result.err().map(|Retry(delay)| delay)).await;
    refreshes.claimed.fetch_sub(1, Relaxed);
    refreshes.claim_due.notify_one();
}
