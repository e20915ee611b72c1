//! Everything in Redis. Any call may fail, and the caller then carries on as a single node would.

mod call;
mod checks;
mod connection;
mod discovery;
mod entries;
mod heat;
mod index;
mod jobs;
mod keys;
mod layout;
mod leader;
mod limits;
mod link;
mod log;
mod master;
mod notice;
mod rankings;
mod replicas;
mod roster;
mod uploads;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use crate::config;
use crate::machine::{Roster, Unavailable};
use heat::Heat;
use keys::Keys;
use link::Link;

pub use entries::Lease;
pub use index::Search;
pub use jobs::Claim;
pub use limits::{Tallying, Ticket};
pub use rankings::RANKED_PER_MINUTE;
pub use replicas::Replica;

pub type Result<T> = std::result::Result<T, Unavailable>;

/// One master, as this node sees it.
#[derive(serde::Serialize)]
pub struct Health {
    pub server: String,
    pub up: bool,
    pub error: Option<String>,
}

pub struct Fleet {
    node: String,
    namespace: String,
    link: Arc<Link>,
    keys: Keys,
    /// Whether this node has caught up with the purge log, and so can judge what it finds in Redis.
    joined: AtomicBool,
    pub roster: Mutex<Roster>,
    heat: Mutex<Heat>,
}

impl Fleet {
    /// Connects in the background, for as long as the runtime lives. Fails only on settings that can never work.
    pub fn start(config: &config::Redis, node: &str) -> anyhow::Result<Fleet> {
        let keys = Keys::new(&config.namespace);
        let link = Link::start(config, &keys)?;
        Ok(Fleet {
            node: node.into(),
            namespace: config.namespace.clone(),
            link,
            keys,
            joined: false.into(),
            roster: Mutex::default(),
            heat: Mutex::default(),
        })
    }

    /// Checks what the config's own validation cannot, without connecting.
    pub fn check(config: &config::Redis) -> anyhow::Result<()> {
        connection::Settings::new(config).map(drop)
    }

    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    /// Whether this node follows the purge log.
    pub fn is_up(&self) -> bool {
        self.joined.load(Relaxed) && self.link.is_up()
    }

    /// Whether calls are worth making. A Cluster's other masters stay in use while the log's is down: a node that is
    /// behind stamps what it stores as older than it is, which costs hits and hides no purge. But a node that has been
    /// cut off from them all has probably missed purges, and catches up first.
    pub fn is_usable(&self) -> bool {
        self.is_up() || (self.link.shared.in_touch.load(Relaxed) && self.link.layout.load().seats.len() > 1)
    }

    pub fn set_joined(&self, joined: bool) {
        self.joined.store(joined, Relaxed);
        self.link.shared.in_touch.fetch_or(joined, Relaxed);
    }

    /// Whether a master of a Cluster is down, evicts keys, or has lately lost some.
    pub fn in_doubt(&self) -> bool {
        self.link.in_doubt()
    }

    /// Whether a master of a Cluster has been restarted, replaced or flushed since the last call.
    pub fn take_loss(&self) -> bool {
        self.link.take_loss()
    }

    pub fn masters(&self) -> Vec<Health> {
        let layout = self.link.layout.load();
        let masters = layout.masters();
        masters.map(|it| Health { server: it.server.to_string(), up: it.is_up(), error: it.error() }).collect()
    }

    pub async fn connected(&self) {
        self.link.connected().await;
    }

    /// What is wrong with Redis, or with one of its servers.
    pub fn error(&self) -> Option<String> {
        self.link.error()
    }
}

/// Names one lease, claim or event.
fn token() -> String {
    format!("{:016x}", rand::random::<u64>())
}
