//! Sends each call to the master that has its keys.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use tokio::sync::futures::Notified;
use tokio::time::sleep;

use super::call::{Call, Pace, Reply};
use super::connection::{PATIENCE, Settings};
use super::keys::Keys;
use super::layout::{Layout, Slots};
use super::master::{Master, Missed, Shared};
use super::notice::Notice;
use super::{Result, Unavailable, discovery};
use crate::config::{self, Deployment};
use crate::metrics::METRICS;
use crate::policy::Id;

pub struct Link {
    pub shared: Arc<Shared>,
    pub layout: ArcSwap<Layout>,
    /// Why the masters could not be found.
    pub notice: Notice,
    /// The purge log's key. Without its master, a node is not joined.
    log: String,
}

impl Link {
    pub fn start(config: &config::Redis, keys: &Keys) -> anyhow::Result<Arc<Link>> {
        let link = Arc::new(Link {
            shared: Arc::new(Shared::new(config, Settings::new(config)?, keys.clone())),
            layout: ArcSwap::default(),
            notice: Notice::default(),
            log: keys.fleet("log"),
        });
        if config.url.deployment == Deployment::Standalone {
            let slots = config.url.seeds.iter().cloned().flat_map(Slots::all_on).collect();
            link.layout.store(Layout::default().next(slots, &link.shared).into());
        } else {
            tokio::spawn(discovery::run(link.clone(), config.url.clone()));
        }
        Ok(link)
    }

    pub fn is_up(&self) -> bool {
        self.layout.load().master_of(&self.log).is_some_and(|master| master.is_up())
    }

    pub async fn connected(&self) {
        loop {
            let came_up = self.shared.came_up.notified();
            if self.is_up() {
                return;
            }
            came_up.await;
        }
    }

    pub fn error(&self) -> Option<String> {
        let layout = self.layout.load();
        let masters = || layout.master_of(&self.log).into_iter().chain(layout.masters());
        masters().find_map(|master| master.error()).or_else(|| self.notice.current())
    }

    /// Completes when a lease on `id` may have ended since this call. Messages can be lost, so waiters also poll.
    pub fn ending(&self, id: Id) -> Notified<'_> {
        self.shared.ending(id).notified()
    }

    /// Whether a Cluster may lack keys that it has been given.
    pub fn in_doubt(&self) -> bool {
        self.shared.clustered && self.layout.load().masters().any(|master| master.in_doubt())
    }

    pub fn take_loss(&self) -> bool {
        self.shared.lost.swap(false, Relaxed)
    }

    fn master_for(&self, call: &Call) -> Result<Arc<Master>> {
        self.layout.load().master_of(call.key()).cloned().ok_or(Unavailable)
    }

    pub async fn send(&self, call: Call) -> Result<Reply> {
        let (master, started) = (self.master_for(&call)?, Instant::now());
        match master.send(&call, self.shared.timeout).await {
            Ok(reply) => Ok(reply),
            Err(Missed::Unavailable) => Err(Unavailable),
            Err(missed) => Box::pin(self.chase(&call, missed, started)).await,
        }
    }

    /// Follows a slot that has moved, or waits for one that is moving. ASK is never followed: with a slot's keys
    /// on two masters, neither can run a script that must see them all.
    async fn chase(&self, call: &Call, mut missed: Missed, started: Instant) -> Result<Reply> {
        let timeout = self.shared.timeout;
        let chases_for = if call.pace == Pace::Urgent { timeout / 2 } else { PATIENCE };
        let mut pause = Duration::ZERO;
        while started.elapsed() + pause < chases_for {
            let named = match &missed {
                Missed::Unavailable => return Err(Unavailable),
                Missed::Moved(server) => self.layout.load().masters().find(|master| master.server == *server).cloned(),
                Missed::Moving => None,
            };
            if !pause.is_zero() {
                sleep(pause).await;
            }
            let master = named.map_or_else(|| self.master_for(call), Ok)?;
            match master.send(call, timeout.saturating_sub(started.elapsed())).await {
                Ok(reply) => return Ok(reply),
                Err(again) => missed = again,
            }
            pause = (pause * 2).clamp(Duration::from_millis(1), Duration::from_millis(50));
        }
        METRICS.redis_errors.inc();
        Err(Unavailable)
    }
}
