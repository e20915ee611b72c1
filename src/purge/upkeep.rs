//! Frees the memory of purged and expired entries, here and in Redis. No answer depends on it.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use tokio::time::{Instant, sleep, timeout};

use super::Purger;
use crate::clock;
use crate::fleet::{Fleet, Search};
use crate::machine::Unavailable;
use crate::memory::Stamp;
use crate::policy::{Descriptor, Listing, Selector, Verdict};

const SWEPT_EVERY: Duration = Duration::from_secs(2);
/// Once a node is joined, an entry that was fetched without a lease stays fresh for between this many seconds.
const BLIND_FOR: std::ops::Range<f64> = 5.0..30.0;
const RECLAIMED_AT_ONCE: usize = 20_000;

impl Purger {
    pub(super) async fn sweep(self: Arc<Purger>) {
        loop {
            let (started, this) = (Instant::now(), self.clone());
            let _ = tokio::task::spawn_blocking(move || this.sweep_once()).await;
            // Takes a hundredth of a core, or up to a tenth while purges press.
            let took = started.elapsed();
            sleep(took * 9 + Duration::from_millis(50)).await;
            let _ = timeout(SWEPT_EVERY.max(took * 90), self.cache.memory.purges.sweep_due.notified()).await;
        }
    }

    fn sweep_once(&self) {
        let unheard = self.unheard.swap(false, Acquire);
        let (now, joined, lost) = (clock::now(), self.cache.fleet().is_some(), self.redis_lost.swap(false, Relaxed));
        self.cache.memory.sweep(now, |entry| {
            if lost && entry.listing() == Listing::Listed {
                entry.set_listing(Listing::Unlisted);
            }
            if unheard && entry.listing() == Listing::Unlisted {
                entry.set_listing(Listing::Unleased);
            }
            if joined && entry.listing() == Listing::Unleased {
                entry.shorten(now + Duration::from_secs_f64(rand::random_range(BLIND_FOR)));
                entry.set_listing(Listing::Unlisted);
            }
        });
        self.cache.memory.usage();
    }

    pub(super) async fn reclaim(self: Arc<Purger>, fleet: Arc<Fleet>) {
        let mut rest = Duration::ZERO;
        loop {
            self.reclaim_due.notified().await;
            sleep(rest + Duration::from_millis(200)).await;
            let (selectors, started) = (self.outbox.lock().take_to_reclaim(), Instant::now());
            while self.reclaim_some(&fleet, &selectors).await.is_ok_and(|more| more) {}
            rest = (started.elapsed() * 4).min(Duration::from_secs(60));
        }
    }

    /// True if more may be left.
    async fn reclaim_some(&self, fleet: &Fleet, selectors: &[Selector]) -> Result<bool, Unavailable> {
        let purges = &self.cache.memory.purges;
        // A write that is applied only here has yet to ask Redis for a trace of its URL, and must still find one.
        let (stamp, mut purged) = (Stamp::logged_only(), Vec::new());
        let collect = |summary: crate::policy::stored::Summary| {
            if purged.len() < RECLAIMED_AT_ONCE
                && purges.verdict_in_redis(&summary.descriptor(), summary.stamp, stamp) == Verdict::Purged
            {
                purged.push(summary);
            }
        };
        fleet.index.visit(selectors, Search::Quick, collect).await?;
        let more = purged.len() == RECLAIMED_AT_ONCE;
        let reclaim = |summary: crate::policy::stored::Summary| async move {
            // Nodes may hold earlier copies with other tags. Unless those are purged too, a write must still be logged.
            let untagged = Descriptor { tags: Vec::new(), ..summary.descriptor() };
            let forgets = purges.verdict_in_redis(&untagged, summary.stamp, stamp) == Verdict::Purged;
            fleet.entries.reclaim(&summary, forgets).await
        };
        let mut reclaimed = stream::iter(purged).map(reclaim).buffer_unordered(32);
        while let Some(result) = reclaimed.next().await {
            result?;
        }
        Ok(more)
    }
}
