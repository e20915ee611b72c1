//! How purges reach every node: [`Publication`] writes one to the log, and each node's [`Follower`] reads it.

mod epochs;
mod follower;
mod outbox;
mod publication;
mod state;

pub use follower::{Follower, FollowerCommand, FollowerEvent, ShardHealth};
pub use publication::{Publication, PublishCommand, PublishEvent};
pub use state::PurgeState;
