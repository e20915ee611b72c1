//! Applies purges on this node, logs them for the fleet, and follows the log. It carries out what
//! [`crate::machine::Publication`] and [`crate::machine::Follower`] decide.

pub mod catalog;
mod follow;
mod purger;
mod request;
mod source;
mod upkeep;
mod writes;

use std::sync::Arc;

use tokio::task::JoinSet;

pub use purger::{PurgeResult, Purger};
pub use request::PurgeRequest;
pub use source::PurgeSource;
pub use writes::Write;

/// Follows the log and frees what is purged, until it is dropped.
pub async fn run(purger: Arc<Purger>) {
    let mut loops = JoinSet::new();
    loops.spawn(upkeep::sweep(purger.clone()));
    if let Some(fleet) = purger.cache.redis.clone() {
        loops.spawn(follow::run(purger.clone(), fleet.clone()));
        loops.spawn(upkeep::reclaim(purger, fleet));
    }
    loops.join_all().await;
}
