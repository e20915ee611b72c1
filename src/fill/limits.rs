//! `node_fills`, `fleet_fills` and `origin_rate`. Clients go before background work at each.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use super::windows::SlidingWindows;
use crate::config;
use crate::fleet::{Fleet, Ticket, WindowAction};
use crate::machine::LEASE_RENEWED_EVERY;
use crate::machine::Overloaded;
use crate::metrics::{Gauged, METRICS};
use crate::policy::Id;
use crate::policy::window::Window;

const POLL: Duration = Duration::from_millis(10);
/// Time to ask Redis once, however little of `queue_wait` is left.
const ONE_TRY: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Urgency {
    Client,
    Background,
}

const OVERLOADED: Overloaded = Overloaded { retry_after: Duration::from_secs(1) };

pub struct OriginLimits {
    pub settings: config::Limits,
    node: Arc<Semaphore>,
    /// Fills past `fleet_fills`.
    running: AtomicU32,
    vacated: Notify,
    for_place: Turnstile,
    for_rate: Turnstile,
}

/// Lets only the first few in line poll, so that Redis's load does not grow with the line.
struct Turnstile {
    clients: Semaphore,
    background: Semaphore,
}

impl Turnstile {
    const CLIENTS: usize = 8;

    fn new() -> Turnstile {
        Turnstile { clients: Semaphore::new(Turnstile::CLIENTS), background: Semaphore::new(2) }
    }

    async fn enter(&self, urgency: Urgency) -> impl Sized {
        (if urgency == Urgency::Client { &self.clients } else { &self.background }).acquire().await
    }

    fn holds_back(&self, urgency: Urgency) -> bool {
        urgency == Urgency::Background && self.clients.available_permits() < Turnstile::CLIENTS
    }
}

/// A fill's place at the origin, until it is dropped.
pub struct FillPermit {
    _node: OwnedSemaphorePermit,
    _fleet: Option<FleetPlace>,
    _gauge: Gauged,
}

struct FleetPlace {
    limits: Arc<OriginLimits>,
    _kept: DropGuard,
}

impl Drop for FleetPlace {
    fn drop(&mut self) {
        self.limits.running.fetch_sub(1, Relaxed);
        self.limits.vacated.notify_waiters();
    }
}

impl OriginLimits {
    pub fn new(settings: config::Limits) -> OriginLimits {
        let node = Arc::new(Semaphore::new(settings.node_fills as usize));
        OriginLimits {
            settings,
            node,
            running: 0.into(),
            vacated: Notify::new(),
            for_place: Turnstile::new(),
            for_rate: Turnstile::new(),
        }
    }

    fn deadline(&self, since: Instant) -> Instant {
        let shared = self.settings.fleet_fills.is_some() || self.settings.origin_rate.is_some();
        (since + self.settings.queue_wait).max(Instant::now() + ONE_TRY * shared.into())
    }

    /// Waits for a place and for the rate, until `queue_wait` after `since`.
    pub(super) async fn take_permit(
        self: &Arc<Self>,
        windows: &SlidingWindows,
        tasks: &TaskTracker,
        urgency: Urgency,
        since: Instant,
    ) -> Result<FillPermit, Overloaded> {
        let place = self.take_place(windows, tasks, urgency, since).await?;
        self.take_rate(windows, urgency, since).await.map(|()| place)
    }

    /// Waits for a place, until `queue_wait` after `since`.
    pub async fn take_place(
        self: &Arc<Self>,
        windows: &SlidingWindows,
        tasks: &TaskTracker,
        urgency: Urgency,
        since: Instant,
    ) -> Result<FillPermit, Overloaded> {
        let place = async {
            let node = match urgency {
                Urgency::Client => self.node.clone().acquire_owned().await.ok()?,
                // A freed permit goes to those who queue for one, so trying never overtakes a client.
                Urgency::Background => loop {
                    match self.node.clone().try_acquire_owned() {
                        Ok(permit) => break permit,
                        Err(_) => sleep(POLL * 2).await,
                    }
                },
            };
            let fleet = match self.settings.fleet_fills {
                Some(limit) => Some(Box::pin(self.take_fleet_place(windows, tasks, limit, urgency)).await),
                None => None,
            };
            Some(FillPermit { _node: node, _fleet: fleet, _gauge: Gauged::new(&METRICS.fills) })
        };
        timeout_at(self.deadline(since), place).await.ok().flatten().ok_or(OVERLOADED)
    }

    async fn take_fleet_place(
        self: &Arc<Self>,
        windows: &SlidingWindows,
        tasks: &TaskTracker,
        limit: u32,
        urgency: Urgency,
    ) -> FleetPlace {
        let _turn = self.for_place.enter(urgency).await;
        let ticket = Ticket::default();
        loop {
            let vacated = self.vacated.notified();
            let answer = match windows.fleet() {
                Some(fleet) => fleet.limits.take_place(&ticket, limit, urgency == Urgency::Background).await.ok(),
                None => None,
            };
            let room = match answer {
                Some(granted) => granted.then_some(u32::MAX),
                None => (!self.for_place.holds_back(urgency)).then(|| (share_of(windows, limit) as u32).max(1)),
            };
            if self.running.fetch_update(Relaxed, Relaxed, |running| (running < room?).then_some(running + 1)).is_ok() {
                break;
            }
            let _ = timeout(POLL, vacated).await;
        }
        let kept = CancellationToken::new();
        if let Some(fleet) = windows.redis.clone() {
            let (kept, limits) = (kept.clone(), self.clone());
            tasks.spawn(async move {
                while timeout(LEASE_RENEWED_EVERY, kept.cancelled()).await.is_err() {
                    let _ = fleet.limits.keep_place(&ticket).await;
                }
                let _ = fleet.limits.vacate(&ticket).await;
                limits.vacated.notify_waiters();
            });
        }
        FleetPlace { limits: self.clone(), _kept: kept.drop_guard() }
    }

    /// Waits until `origin_rate` has room for one request, until `queue_wait` after `since`.
    pub async fn take_rate(
        &self,
        windows: &SlidingWindows,
        urgency: Urgency,
        since: Instant,
    ) -> Result<(), Overloaded> {
        let Some(rate) = self.settings.origin_rate else {
            return Ok(());
        };
        let (id, deadline) = (Id::of(&[b"origin_rate"]), self.deadline(since));
        let taken = async {
            let _turn = self.for_rate.enter(urgency).await;
            loop {
                let share = share_of(windows, rate.max);
                let alone = Window { max: (share as u32).max(1), per: rate.per.div_f64(share.min(1.0)) };
                let wait = if self.for_rate.holds_back(urgency) {
                    Some(POLL)
                } else {
                    windows.count(id, &[rate], &[alone], WindowAction::Take).await
                };
                match wait {
                    None => return Ok(()),
                    Some(wait) if Instant::now() + wait > deadline => return Err(Overloaded { retry_after: wait }),
                    // The extra wait lets the clients of other nodes go first.
                    Some(wait) => sleep(wait + POLL * (urgency == Urgency::Background).into()).await,
                }
            }
        };
        Box::pin(timeout_at(deadline, taken)).await.unwrap_or(Err(OVERLOADED))
    }
}

/// This node's part of a limit, by the last known size of the fleet.
fn share_of(windows: &SlidingWindows, limit: u32) -> f64 {
    f64::from(limit) / f64::from(windows.redis.as_deref().map_or(1, Fleet::size))
}
