//! Applies purges on this node, logs them for the fleet, and waits for the members to confirm.

mod catalog;
mod epochs;
mod follow;
mod outbox;
mod request;
mod upkeep;
mod writes;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use crate::events::{self, Kind};
use crate::fill::Cache;
use crate::fleet::Fleet;
use crate::machine::{Confirmations, HeartbeatReply, LogRecord, Unavailable};
use crate::memory::Pending;
use crate::metrics::METRICS;
use crate::policy::{Position, Purge};
use crate::refresh::Refreshes;
use outbox::Outbox;

pub use request::{PurgeRequest, Purged};
pub use writes::Write;

const CONFIRMED_WITHIN: Duration = Duration::from_secs(2);
/// A purge comes back to its own node through the log at once, unless that node is behind.
const OWN_ECHO: Duration = Duration::from_millis(100);

/// Who asked for a purge.
#[derive(Clone, Copy, PartialEq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Source {
    Admin,
    /// A PURGE on the proxy's port.
    Request,
    Write,
    Database,
    Fleet,
}

pub struct Purger {
    cache: Arc<Cache>,
    refreshes: Arc<Refreshes>,
    node: String,
    outbox: Mutex<Outbox>,
    /// How far the log has been applied; the default until this node first joins.
    applied: watch::Sender<Position>,
    /// Set while some node may hold entries that Redis has no trace of.
    logs_all_writes: AtomicBool,
    /// Set when Redis may have lost entries that this node still holds.
    redis_lost: AtomicBool,
    /// Set when the others have gone on without hearing that this node holds entries that Redis lacks.
    unheard: AtomicBool,
    reclaim_due: Notify,
}

impl Purger {
    pub fn new(cache: Arc<Cache>, refreshes: Arc<Refreshes>, node: String) -> Purger {
        Purger {
            cache,
            refreshes,
            node,
            outbox: Mutex::default(),
            applied: watch::Sender::default(),
            logs_all_writes: false.into(),
            redis_lost: false.into(),
            unheard: false.into(),
            reclaim_due: Notify::new(),
        }
    }

    /// Runs until it is dropped.
    pub async fn run(self: Arc<Purger>) {
        let mut loops = JoinSet::new();
        loops.spawn(self.clone().sweep());
        if let Some(fleet) = self.cache.redis.clone() {
            loops.spawn(self.clone().follow(fleet.clone()));
            loops.spawn(self.clone().reclaim(fleet));
        }
        loops.join_all().await;
    }

    /// Purges everywhere. On `Err` it is applied here, and will be logged when Redis is back.
    /// The future must be run to its end.
    async fn purge(&self, purges: Vec<Purge>, source: Source) -> Result<Confirmations, Unavailable> {
        let pending = self.apply(&purges, source);
        let Some(fleet) = &self.cache.redis else {
            self.cache.memory.purges.sweep_due.notify_one();
            return Ok(Confirmations { confirmed: vec![self.node.clone()], ..Default::default() });
        };
        let started = Instant::now();
        let mut logged = self.log(fleet, purges.clone(), pending, false).await?;
        for polls in 0_u32.. {
            let Ok(beat) = self.heartbeat(fleet, true).await else { break };
            if beat.head.epoch != logged.epoch {
                logged = self.log(fleet, purges.clone(), self.cache.memory.purges.apply_local(&purges), false).await?;
            }
            if fleet.roster.lock().confirmations(logged).unconfirmed.is_empty() {
                METRICS.purge_lag.observe(started.elapsed().as_secs_f64());
                break;
            }
            if started.elapsed() > CONFIRMED_WITHIN {
                break;
            }
            // The first few polls are spaced by their own round trips, which are shorter than any sleep.
            if polls >= 3 {
                sleep(started.elapsed() / 8).await;
            }
        }
        Ok(fleet.roster.lock().confirmations(logged))
    }

    fn apply(&self, purges: &[Purge], source: Source) -> Pending {
        let pending = self.cache.memory.purges.apply_local(purges);
        note(purges, source);
        pending
    }

    /// Appends purges that are applied here. Those that Redis does not take wait in the outbox.
    async fn append(
        &self,
        fleet: &Fleet,
        purges: Vec<Purge>,
        pending: Pending,
        urgent: bool,
    ) -> Result<Position, Unavailable> {
        let records: Vec<_> = purges.iter().cloned().map(LogRecord::Purge).collect();
        let logged = if fleet.is_up() {
            fleet.log.append(&records, self.cache.memory.purges.position(), urgent).await
        } else {
            Err(Unavailable)
        };
        let Ok(position) = logged else {
            self.outbox.lock().keep_unlogged(purges, pending);
            return logged;
        };
        self.outbox.lock().keep_logged(position, purges, pending);
        self.reclaim_due.notify_one();
        logged
    }

    /// Appends, and waits for the records to come back: they would throw away a fill that began in between.
    async fn log(
        &self,
        fleet: &Fleet,
        purges: Vec<Purge>,
        pending: Pending,
        urgent: bool,
    ) -> Result<Position, Unavailable> {
        let position = self.append(fleet, purges, pending, urgent).await?;
        let _ = timeout(OWN_ECHO, self.applied.subscribe().wait_for(|applied| *applied >= position)).await;
        self.outbox.lock().settle(self.cache.memory.purges.position());
        Ok(position)
    }

    async fn heartbeat(&self, fleet: &Fleet, wants_list: bool) -> Result<HeartbeatReply, Unavailable> {
        let (memory, asked) = (&self.cache.memory, crate::clock::now());
        let heartbeat =
            fleet.roster.lock().heartbeat(memory.purges.position(), memory.has_unlisted(), wants_list, asked);
        fleet.log.heartbeat(heartbeat).await.inspect(|reply| fleet.roster.lock().update(&reply.members, asked))
    }

    /// Logs what is still unlogged, and ends this node's membership.
    pub async fn leave(&self) {
        if let Some(fleet) = self.cache.fleet() {
            self.flush(fleet).await;
            fleet.roster.lock().leave();
            let _ = self.heartbeat(fleet, false).await;
        }
    }
}

fn note(purges: &[Purge], source: Source) {
    let name: &str = source.into();
    METRICS.purges.with_label_values(&[name]).inc();
    // Every write purges its own URL, which would drown all other events.
    if let [.., last] = purges
        && (source != Source::Write || purges.len() > 1)
    {
        let more = if purges.len() > 1 { format!(" and {} more", purges.len() - 1) } else { String::new() };
        events::record(
            Kind::Purge,
            format!("{}{more}", last.selector),
            format!("{}, from {name}", if last.soft { "soft" } else { "hard" }),
        );
    }
}
