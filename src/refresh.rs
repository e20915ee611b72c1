//! Refreshes that no client waits for: this node's queue and its workers, the fleet's queue, and schedules.

mod claims;
mod queue;
mod refreshes;
mod schedules;
mod work;

use std::sync::Arc;

use tokio::task::JoinSet;

pub use refreshes::Refreshes;

/// Runs the workers, the claims and the schedules until it is dropped.
pub async fn run(refreshes: Arc<Refreshes>) {
    let _running = refreshes.stopped.clone().drop_guard();
    let mut loops = JoinSet::new();
    loops.spawn(work::run(refreshes.clone()));
    loops.spawn(claims::run(refreshes.clone()));
    loops.spawn(schedules::run(refreshes));
    loops.join_all().await;
}
