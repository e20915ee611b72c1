//! Sends each call to the master that has its keys.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use arc_swap::{ArcSwap, Guard};
use tokio::sync::futures::OwnedNotified;
use tokio::time::sleep;

use super::call::{CallClass, RedisCall};
use super::connection::BACKGROUND_TIMEOUT;
use super::context::LinkContext;
use super::error::{CallError, Result};
use super::last_error::LastError;
use super::layout::Layout;
use super::master::Master;
use super::reply::RedisReply;
use crate::machine::Unavailable;
use crate::metrics::METRICS;
use crate::policy::Id;

/// This node's way to Redis, whether that is one server, a master behind Sentinel, or a Cluster.
pub struct Link {
    pub(super) context: Arc<LinkContext>,
    pub(super) layout: ArcSwap<Layout>,
    /// Why discovery could not find the masters.
    pub(super) last_error: LastError,
    /// The key of the purge log. The link counts as up while the master of this key is up.
    log_key: String,
}

impl Link {
    /// Makes a link that knows no master yet.
    pub(super) fn new(context: LinkContext) -> Link {
        let log_key = context.keys.fleet("log");
        Link { context: Arc::new(context), layout: ArcSwap::default(), last_error: LastError::default(), log_key }
    }

    pub fn layout(&self) -> Guard<Arc<Layout>> {
        self.layout.load()
    }

    pub fn is_clustered(&self) -> bool {
        self.context.clustered
    }

    /// Whether the keys are spread over more than one master.
    pub fn is_sharded(&self) -> bool {
        self.is_clustered() && self.layout.load().shards.len() > 1
    }

    /// Whether at least one master has been up at all times since the last [`Link::set_in_touch`].
    pub fn is_in_touch(&self) -> bool {
        self.context.in_touch.load(Relaxed)
    }

    pub fn set_in_touch(&self) {
        self.context.in_touch.store(true, Relaxed);
    }

    /// Whether the master of the purge log is up.
    pub fn is_up(&self) -> bool {
        self.layout.load().master_of(&self.log_key).is_some_and(|master| master.is_up())
    }

    /// Waits until the link is up.
    pub async fn connected(&self) {
        loop {
            let came_up = self.context.came_up.notified();
            if self.is_up() {
                return;
            }
            came_up.await;
        }
    }

    /// The most important current error. An error of the purge log's master comes first.
    pub fn error(&self) -> Option<String> {
        let layout = self.layout.load();
        let masters = || layout.master_of(&self.log_key).into_iter().chain(layout.masters());
        masters().find_map(|master| master.error()).or_else(|| self.last_error.current())
    }

    /// Completes when a lease on `id` may have ended since this call. Messages can be lost, so waiters also poll.
    pub fn ending(&self, id: Id) -> OwnedNotified {
        self.context.ending(id).clone().notified_owned()
    }

    /// Whether a Cluster may be missing keys that were written to it.
    pub fn in_doubt(&self) -> bool {
        self.context.clustered && self.layout.load().masters().any(|master| master.in_doubt())
    }

    /// Whether a Cluster may have lost keys since the last call.
    pub fn take_loss(&self) -> bool {
        self.context.lost.swap(false, Relaxed)
    }

    fn master_for(&self, call: &RedisCall) -> Result<Arc<Master>> {
        self.layout.load().master_of(call.key()).cloned().ok_or(Unavailable)
    }

    pub async fn send(&self, call: RedisCall) -> Result<RedisReply> {
        let (master, started) = (self.master_for(&call)?, Instant::now());
        match master.send(&call, self.context.timeout).await {
            Ok(reply) => Ok(reply),
            Err(CallError::Unavailable) => Err(Unavailable),
            Err(error) => Box::pin(self.follow_redirections(&call, error, started)).await,
        }
    }

    /// Retries a call whose slot has moved, or waits while the slot is moving. `ASK` is never followed: while a slot's
    /// keys are split between two masters, neither can run a script that needs all of them.
    async fn follow_redirections(
        &self,
        call: &RedisCall,
        mut error: CallError,
        started: Instant,
    ) -> Result<RedisReply> {
        let timeout = self.context.timeout;
        let limit = if call.class == CallClass::Urgent { timeout / 2 } else { BACKGROUND_TIMEOUT };
        let mut pause = Duration::ZERO;
        while started.elapsed() + pause < limit {
            let new_owner = match &error {
                CallError::Unavailable => return Err(Unavailable),
                CallError::Moved(server) => {
                    self.layout.load().masters().find(|master| master.server == *server).cloned()
                }
                CallError::Moving => None,
            };
            if !pause.is_zero() {
                sleep(pause).await;
            }
            let master = new_owner.map_or_else(|| self.master_for(call), Ok)?;
            match master.send(call, timeout.saturating_sub(started.elapsed())).await {
                Ok(reply) => return Ok(reply),
                Err(again) => error = again,
            }
            pause = (pause * 2).clamp(Duration::from_millis(1), Duration::from_millis(50));
        }
        METRICS.redis_errors.inc();
        Err(Unavailable)
    }
}
