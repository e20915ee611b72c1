//! What is cached and not purged: in the fleet, or on this node while it has none.

use std::cmp::Reverse;
use std::sync::Arc;

use crate::clock;
use crate::fill::Cache;
use crate::fleet::Search;
use crate::machine::Unavailable;
use crate::policy::stored::Summary;
use crate::policy::{Position, Selector, Time, Verdict};

/// Folds over the entries that any of the selectors matches, in no order.
pub async fn fold<T: Send + 'static>(
    cache: &Arc<Cache>,
    selectors: Vec<Selector>,
    mut state: T,
    mut add: impl FnMut(&mut T, Summary) + Send + 'static,
) -> Result<T, Unavailable> {
    let (now, unix_ms) = (clock::now(), clock::unix_ms());
    let Some(fleet) = cache.fleet() else {
        let cache = cache.clone();
        let folded = crate::blocking::spawn(move || {
            cache.memory.sweep(now, |entry| {
                let descriptor = entry.descriptor();
                if selectors.iter().any(|selector| selector.matches(&descriptor)) {
                    add(&mut state, Summary::of(entry, Position::default(), now, unix_ms));
                }
            });
            state
        });
        return folded.await.map_err(|_| Unavailable);
    };
    let purges = &cache.memory.purges;
    let stamp = purges.stamp();
    let visit = |mut summary: Summary| match purges.verdict_in_redis(&summary.descriptor(), summary.stamp, stamp) {
        Verdict::Valid => add(&mut state, summary),
        Verdict::Softened(Reverse(at)) => {
            summary.fresh_until = summary.fresh_until.min((Time(unix_ms) - now.since(at)).0);
            add(&mut state, summary);
        }
        Verdict::Purged => {}
    };
    fleet.index.visit(&selectors, Search::Complete, visit).await?;
    Ok(state)
}
