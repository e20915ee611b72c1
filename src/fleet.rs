//! Everything in Redis. Any call may fail, and the caller then carries on as a single node would.

mod call;
mod connection;
mod entries;
mod index;
mod jobs;
mod keys;
mod limits;
mod link;
mod log;
mod rankings;
mod roster;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use crate::config;
use keys::Keys;
use link::Link;
use roster::Roster;

pub use entries::{Ending, Found, Lease, Lookup, Stored};
pub use jobs::{Claim, Claimed, Queue};
pub use limits::{Tallying, Ticket};
pub use log::Record;
pub use rankings::RANKED_PER_MINUTE;
pub use roster::{Beat, Report};

/// Redis did not answer, or refused. The cause has been logged.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("Redis is not available")]
pub struct Unavailable;

pub type Result<T> = std::result::Result<T, Unavailable>;

pub struct Fleet {
    node: String,
    namespace: String,
    link: Arc<Link>,
    keys: Keys,
    /// Whether this node has caught up with the purge log, and so can judge what it finds in Redis.
    joined: AtomicBool,
    roster: Mutex<Roster>,
}

impl Fleet {
    /// Connects in the background, for as long as the runtime lives. Fails only on settings that can never work.
    pub fn start(config: &config::Redis, node: &str) -> anyhow::Result<Fleet> {
        let keys = Keys::new(&config.namespace);
        let link = Link::start(config, keys.channel())?;
        Ok(Fleet {
            node: node.into(),
            namespace: config.namespace.clone(),
            link,
            keys,
            joined: false.into(),
            roster: Mutex::default(),
        })
    }

    /// Checks what the config's own validation cannot, without connecting.
    pub fn check(config: &config::Redis) -> anyhow::Result<()> {
        connection::Settings::new(config).map(drop)
    }

    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    pub fn is_up(&self) -> bool {
        self.joined.load(Relaxed) && self.link.is_up()
    }

    pub fn set_joined(&self, joined: bool) {
        self.joined.store(joined, Relaxed);
    }

    pub async fn connected(&self) {
        self.link.connected().await;
    }

    /// Why Redis was last unavailable.
    pub fn error(&self) -> Option<String> {
        self.link.error()
    }
}

/// Names one lease, claim or event.
fn token() -> String {
    format!("{:016x}", rand::random::<u64>())
}
