//! Frees the memory of purged and expired entries, here and in Redis. No answer depends on it.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use tokio::time::{Instant, sleep, timeout};

use super::purger::Purger;
use crate::fleet::{Fleet, Search};
use crate::machine::Unavailable;
use crate::memory::Stamp;
use crate::policy::{Descriptor, Selector, Verdict};

const SWEPT_EVERY: Duration = Duration::from_secs(2);
const RECLAIMED_AT_ONCE: usize = 20_000;

pub async fn sweep(purger: Arc<Purger>) {
    loop {
        let (started, this) = (Instant::now(), purger.clone());
        let _ = crate::blocking::spawn(move || sweep_once(&this)).await;
        // Takes a hundredth of a core, or up to a tenth while purges press.
        let took = started.elapsed();
        sleep(took * 9 + Duration::from_millis(50)).await;
        let _ = timeout(SWEPT_EVERY.max(took * 90), purger.cache.memory.purges.sweep_requested()).await;
    }
}

pub async fn reclaim(purger: Arc<Purger>, fleet: Arc<Fleet>) {
    let mut rest = Duration::ZERO;
    loop {
        purger.reclaim_due.notified().await;
        sleep(rest + Duration::from_millis(200)).await;
        let (selectors, started) = (purger.state.take_to_reclaim(), Instant::now());
        while reclaim_some(&purger, &fleet, &selectors).await.is_ok_and(|more| more) {}
        rest = (started.elapsed() * 4).min(Duration::from_secs(60));
    }
}

/// True if more may be left.
async fn reclaim_some(purger: &Purger, fleet: &Fleet, selectors: &[Selector]) -> Result<bool, Unavailable> {
    let purges = &purger.cache.memory.purges;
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

fn sweep_once(Purger { cache, state, .. }: &Purger) {
    state.sweep(cache.fleet().is_some(), cache.context());
    // This also makes the memory tier carry out the removals.
    cache.memory.usage();
}
