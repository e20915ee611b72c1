//! Drives a [`Waiter`] through the fills that it meets, until it has its answer.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;
use tracing::debug;

use super::cache::Cache;
use super::driver;
use super::live_route::LiveRoute;
use super::mailbox::{Attachments, Delivery};
use crate::clock;
use crate::machine::{Join, Next, Overloaded, Resolution, Waiter};
use crate::memory::MemoryLookup;
use crate::metrics::{Gauged, METRICS};

const MOST_WAITERS: i64 = 20_000;
/// How long a client that has a stale copy waits for an origin that has been failing.
const PATIENCE_WHEN_FAILING: Duration = Duration::from_millis(500);

/// `found` is what memory held a moment ago, if the caller has looked.
pub async fn resolve(
    cache: &Arc<Cache>,
    route: &Arc<LiveRoute>,
    waiter: &mut Waiter,
    mut found: Option<MemoryLookup>,
) -> (Resolution, Attachments) {
    loop {
        let Join { request, previous, is_impatient } = match waiter.look(found.take(), &cache.flights, cache.context())
        {
            Next::Join(join) => join,
            Next::Done(resolution) => return (resolution, Attachments::default()),
        };
        let (is_client, copy) = (request.cause.is_client(), previous.clone());
        let substitute =
            || copy.clone().filter(|entry| entry.serves_on_error(clock::now())).map(Resolution::Substitute);
        // A fill outlives a client that hangs up, so fills are counted too.
        if is_client && METRICS.waiters.get().max(cache.tasks.len() as i64) >= MOST_WAITERS {
            let overloaded = Resolution::Overloaded(Overloaded { retry_after: Duration::from_secs(1) });
            return (substitute().unwrap_or(overloaded), Attachments::default());
        }
        let (flight, mut receipt) = driver::join(cache, route, request, previous);
        debug!(leads = receipt.leads(), has_copy = copy.is_some(), "waiting for a fill");
        let _waiting = is_client.then(|| Gauged::new(&METRICS.waiters));
        let early = if is_impatient { Some(timeout(PATIENCE_WHEN_FAILING, receipt.delivery()).await) } else { None };
        let Delivery { outcome, attachments } = match early {
            Some(Ok(delivery)) => delivery,
            Some(Err(_)) if let Some(substitute) = substitute() => return (substitute, Attachments::default()),
            _ => receipt.delivery().await,
        };
        debug!(outcome = <&str>::from(&outcome), "the fill has answered");
        if let Some(resolution) = waiter.take(outcome, &flight, receipt.leads(), cache.context()) {
            return (resolution, attachments);
        }
    }
}
