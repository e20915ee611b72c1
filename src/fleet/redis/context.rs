//! The settings and signals that the link shares with all of its masters.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use tokio::sync::Notify;

use super::connection::{BACKGROUND_TIMEOUT, ConnectSettings};
use crate::config::{self, Deployment};
use crate::fleet::keys::Keys;
use crate::policy::Id;

pub struct LinkContext {
    pub settings: ConnectSettings,
    pub keys: Keys,
    /// `redis.timeout`, the deadline of a call that a client waits for.
    pub timeout: Duration,
    pub clustered: bool,
    /// How long a master stays in doubt after it has lost keys.
    pub doubt_lasts: Duration,
    /// Notified when a master comes up, and when a new layout is installed.
    pub came_up: Notify,
    /// Notified when the layout may be out of date, so that discovery runs at once.
    pub layout_outdated: Notify,
    /// Set when a Cluster may have lost keys.
    pub lost: AtomicBool,
    /// Set when the node joins the fleet, and cleared when no master at all is up.
    pub in_touch: AtomicBool,
    masters_up: AtomicUsize,
    /// Signals that a lease has ended, indexed by the first byte of the entry's id. A waiter may be woken for another
    /// id, which only costs it one more lookup.
    endings: [Arc<Notify>; 256],
}

impl LinkContext {
    pub fn new(config: &config::Redis, settings: ConnectSettings, keys: Keys, doubt_lasts: Duration) -> LinkContext {
        LinkContext {
            settings,
            keys,
            timeout: config.timeout,
            clustered: config.url.deployment == Deployment::Cluster,
            doubt_lasts,
            came_up: Notify::new(),
            layout_outdated: Notify::new(),
            lost: false.into(),
            in_touch: false.into(),
            masters_up: 0.into(),
            endings: std::array::from_fn(|_| Arc::default()),
        }
    }

    pub fn ending(&self, id: Id) -> &Arc<Notify> {
        &self.endings[usize::from(id.as_bytes()[0])]
    }

    /// Wakes every waiter, for when messages about ended leases have been dropped.
    pub fn wake_all_waiters(&self) {
        self.endings.iter().for_each(|ending| ending.notify_waiters());
    }

    /// Records that one master has come up or gone down.
    pub fn count_master(&self, up: bool) {
        if up {
            self.masters_up.fetch_add(1, Relaxed);
        } else if self.masters_up.fetch_sub(1, Relaxed) == 1 {
            self.in_touch.store(false, Relaxed);
        }
    }

    /// The deadline of a call that no client waits for.
    pub fn background_timeout(&self) -> Duration {
        BACKGROUND_TIMEOUT.max(self.timeout)
    }
}
