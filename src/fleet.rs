//! Everything that the nodes share through Redis. Any call may fail, and the caller then carries on as a single node.
//!
//! [`redis`] knows how to talk to Redis. The other modules each know one kind of data that is kept there, and
//! [`Fleet`] puts them together. The scripts that they call are in `src/fleet/lua`.

mod entries;
mod entry_reply;
mod hot_entries;
mod index;
mod keys;
mod large_values;
mod leader;
mod lease;
mod limits;
mod log;
mod queue;
mod rankings;
mod redis;
mod replicas;
mod segments;
mod token;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use crate::config;
use crate::machine::Roster;
use keys::Keys;
use redis::Link;
use replicas::ReplicaStore;

pub use entries::EntryStore;
pub use index::{EntryIndex, Search};
pub use leader::LeaderElection;
pub use lease::Lease;
pub use limits::{FleetLimits, Ticket, WindowAction};
pub use log::FleetLog;
pub use queue::{Claim, FleetQueue};
pub use rankings::{FleetRankings, RANKED_PER_MINUTE};
pub use redis::Result;
pub use replicas::Replica;
pub use segments::{DownloadToken, SegmentLookup, SegmentStore};

/// The state of one master, as this node sees it.
#[derive(serde::Serialize)]
pub struct MasterHealth {
    pub server: String,
    pub up: bool,
    pub error: Option<String>,
}

/// This node's access to the fleet. Its fields reach the data in Redis, and its methods tell the state of the link.
pub struct Fleet {
    pub entries: EntryStore,
    pub segments: SegmentStore,
    pub index: EntryIndex,
    pub log: FleetLog,
    /// This node's copy of the list of members. Whoever sends a heartbeat updates it with the reply.
    pub roster: Arc<Mutex<Roster>>,
    pub limits: FleetLimits,
    pub rankings: FleetRankings,
    pub leader: LeaderElection,
    namespace: String,
    link: Arc<Link>,
    keys: Keys,
    /// Whether this node has caught up with the purge log. Only then can it tell if an entry in Redis is purged.
    joined: AtomicBool,
}

impl Fleet {
    /// Connects in the background, for as long as the runtime lives. Fails only on settings that can never work.
    pub fn start(config: &config::Redis, node: &str) -> anyhow::Result<Fleet> {
        let keys = Keys::new(&config.namespace);
        // A master that has lost entries stays in doubt until their replicas on other masters have expired.
        let link = redis::connect(config, keys.clone(), replicas::LONGEST_LIFE)?;
        let roster = Arc::new(Mutex::new(Roster::default()));
        let index = EntryIndex::new(link.clone(), keys.clone());
        let replicas = ReplicaStore::new(link.clone(), keys.clone(), roster.clone());
        Ok(Fleet {
            entries: EntryStore::new(link.clone(), keys.clone(), index.clone(), replicas),
            segments: SegmentStore::new(link.clone(), keys.clone(), config.large_size),
            index,
            log: FleetLog::new(link.clone(), keys.clone(), node.into()),
            roster,
            limits: FleetLimits::new(link.clone(), keys.clone()),
            rankings: FleetRankings::new(link.clone(), keys.clone()),
            leader: LeaderElection::new(link.clone(), keys.clone(), node.into()),
            namespace: config.namespace.clone(),
            link,
            keys,
            joined: false.into(),
        })
    }

    /// Checks what the config's own validation cannot, without connecting.
    pub fn check(config: &config::Redis) -> anyhow::Result<()> {
        redis::check_settings(config)
    }

    /// The queue of refreshes for the nodes that run this release.
    pub fn queue(&self, release: u64) -> FleetQueue<'_> {
        FleetQueue::new(&self.link, &self.keys, release)
    }

    /// The number of members when they were last listed. It is at least 1.
    pub fn size(&self) -> u32 {
        self.roster.lock().size()
    }

    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    /// Whether this node follows the purge log.
    pub fn is_joined(&self) -> bool {
        self.joined.load(Relaxed) && self.link.is_up()
    }

    /// Whether it is worth making calls to Redis.
    ///
    /// While the master of the purge log is down, the other masters of a Cluster stay in use. This node may then fall
    /// behind the log and stamp its entries as older than they are. That costs some hits, but hides no purge. A node
    /// that has lost all masters has probably missed purges, so it must catch up with the log first.
    pub fn is_usable(&self) -> bool {
        self.is_joined() || (self.link.is_in_touch() && self.link.is_sharded())
    }

    /// Records whether this node has caught up with the purge log.
    pub fn set_joined(&self, joined: bool) {
        self.joined.store(joined, Relaxed);
        if joined {
            self.link.set_in_touch();
        }
    }

    /// Whether a master of a Cluster is down, evicts keys, or has recently lost some.
    pub fn in_doubt(&self) -> bool {
        self.link.in_doubt()
    }

    /// Whether a master of a Cluster has been restarted, replaced or flushed since the last call.
    pub fn take_loss(&self) -> bool {
        self.link.take_loss()
    }

    pub fn masters(&self) -> Vec<MasterHealth> {
        let layout = self.link.layout();
        let masters = layout.masters();
        masters.map(|it| MasterHealth { server: it.server.to_string(), up: it.is_up(), error: it.error() }).collect()
    }

    /// Waits until the master of the purge log is up.
    pub async fn connected(&self) {
        self.link.connected().await;
    }

    /// What is wrong with Redis, or with one of its servers.
    pub fn error(&self) -> Option<String> {
        self.link.error()
    }
}
