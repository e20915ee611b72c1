//! A fill is its own task: no client can cancel it or slow it down.
//!
//! Its steps are [`Fill::coordinate`], [`Fill::fetch`] and [`Fill::receive`], and then it settles its lease.

use std::sync::{Arc, Weak};

use http_body_util::BodyExt;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};

use super::flight::Manner;
use super::stream::Writer;
use super::{Cache, CameFrom, Flight, Order, Outcome, Own};
use crate::body::Body;
use crate::clock;
use crate::fleet::{Fleet, Lease};
use crate::machine::{LEASE_RENEWED_EVERY, LeaseEnd};
use crate::memory::Stamp;
use crate::policy::{Entry, Listing, State};

pub(super) struct Fill {
    pub cache: Arc<Cache>,
    pub order: Order,
    pub manner: Manner,
    pub flight: Arc<Flight>,
    pub leader: Option<oneshot::Sender<Own>>,
    pub started: Instant,
    /// Taken before each look at Redis, and so before the fetch.
    pub stamp: Stamp,
    pub leased: bool,
}

/// What is left to do when the waiters have been told.
pub(super) type Rest = (Settlement, Option<Relay>);

/// What becomes of the lease.
pub(super) enum Settlement {
    Commit(Arc<Entry>),
    /// With the old copy, if that must go.
    Release(LeaseEnd, Option<Arc<Entry>>),
}

pub(super) const HAND_BACK: Rest = (Settlement::Release(LeaseEnd::HandedBack, None), None);

/// The rest of a body that will not be stored, and that its readers still want.
pub(super) struct Relay {
    pub writer: Writer,
    pub first: bytes::Bytes,
    pub body: Body,
}

impl Fill {
    pub fn new(
        cache: Arc<Cache>,
        order: Order,
        manner: Manner,
        flight: Arc<Flight>,
        leader: oneshot::Sender<Own>,
    ) -> Fill {
        Fill {
            cache,
            order,
            manner,
            flight,
            leader: Some(leader),
            started: Instant::now(),
            stamp: Stamp::default(),
            leased: false,
        }
    }

    pub async fn run(mut self) {
        if let Some(entry) = self.just_filled() {
            return self.end(Outcome::Entry(entry, CameFrom::Memory), None);
        }
        self.restamp();
        let mut held = None;
        if let Some(fleet) = self.cache.fleet().filter(|_| self.manner.uses_fleet).cloned() {
            match Box::pin(self.coordinate(&fleet)).await {
                Ok(lease) => held = lease.map(|lease| (fleet, lease)),
                Err(outcome) => return self.end(outcome, None),
            }
        }
        self.leased = held.is_some();
        let (settlement, relayed) = match &held {
            Some((fleet, lease)) => {
                let kept = Box::pin(keep(fleet, lease, Arc::downgrade(&self.flight)));
                tokio::select! {
                    rest = Box::pin(self.fetch()) => rest,
                    never = kept => never,
                }
            }
            None => Box::pin(self.fetch()).await,
        };
        if let Some((fleet, lease)) = &held {
            Box::pin(self.settle(fleet, lease, settlement)).await;
            self.cache.releases.end(self.order.id);
        }
        if let Some(Relay { writer, first, body }) = relayed {
            Box::pin(relay(writer, first, body)).await;
        }
    }

    /// A flight may have ended between the caller's look at memory and its start of this one.
    fn just_filled(&self) -> Option<Arc<Entry>> {
        if !self.manner.joinable || self.order.cause == super::Cause::Job {
            return None;
        }
        let now = clock::now();
        let entry = self.cache.memory.find(&self.order.read, self.order.vary.as_ref(), now).entry?;
        let replaced = self.flight.previous().is_some_and(|previous| previous.meta.version == entry.meta.version);
        (!replaced && entry.state(now) == State::Fresh).then_some(entry)
    }

    /// What is fetched from now on is newer than every purge so far. The old copy stays only if it has survived them.
    pub fn restamp(&mut self) {
        let purges = &self.cache.memory.purges;
        self.stamp = purges.stamp();
        self.flight.set_previous(self.flight.previous().filter(|entry| purges.survives(entry, clock::now())));
        self.flight.set_stamp(self.stamp.number);
    }

    /// Tells the waiters, while others may still join.
    pub fn announce(&mut self, outcome: Outcome, own: Option<Own>) {
        self.tell_leader(own);
        let _ = self.flight.outcome.set(outcome);
    }

    pub fn tell_leader(&mut self, own: Option<Own>) {
        if let (Some(leader), Some(own)) = (self.leader.take(), own) {
            let _ = leader.send(own);
        }
    }

    /// Called before the waiters hear of an answer that is not stored.
    pub fn will_release(&self) {
        if self.leased {
            self.cache.releases.begin(self.order.id);
        }
    }

    pub fn close(&self) {
        if self.manner.joinable {
            self.cache.flights.remove(self.order.id, &self.flight);
        }
    }

    pub fn end(&mut self, outcome: Outcome, own: Option<Own>) {
        self.close();
        self.announce(outcome, own);
    }

    async fn settle(&self, fleet: &Fleet, lease: &Lease, settlement: Settlement) {
        let (ending, retired) = match settlement {
            Settlement::Commit(entry) => {
                let committed = fleet.entries.commit(lease, &entry, self.stamp.position).await;
                if committed.is_ok_and(|committed| committed) {
                    return Box::pin(fleet.entries.replicate(lease, &entry, self.order.lane.route.replicas)).await;
                }
                entry.set_listing(Listing::Unleased);
                self.cache.memory.note_listing(&entry, clock::now());
                (LeaseEnd::HandedBack, None)
            }
            Settlement::Release(ending, retired) => (ending, retired),
        };
        let _ = fleet.entries.release(lease, ending, retired.as_deref()).await;
    }
}

/// However the task ends, no waiter is left waiting.
impl Drop for Fill {
    fn drop(&mut self) {
        if !self.flight.outcome.initialized() || std::thread::panicking() {
            self.end(Outcome::Again, None);
        }
    }
}

/// The flight is held weakly, because its holders are counted as waiters.
async fn keep<T>(fleet: &Fleet, lease: &Lease, flight: Weak<Flight>) -> T {
    loop {
        sleep(LEASE_RENEWED_EVERY).await;
        if let (Ok(true), Some(flight)) = (fleet.entries.renew(lease).await, flight.upgrade()) {
            let _ = flight.awaited.set(());
        }
    }
}

async fn relay(mut writer: Writer, mut data: bytes::Bytes, mut body: Body) {
    while writer.relay(&data).await {
        // Without a piece to wait for, the loop still notices when the last reader has gone.
        data = match tokio::time::timeout(std::time::Duration::from_secs(1), body.frame()).await {
            Ok(Some(Ok(frame))) => frame.into_data().unwrap_or_default(),
            Ok(Some(Err(_))) => return,
            Ok(None) => return writer.finish_relay(),
            Err(_) => bytes::Bytes::new(),
        };
    }
}
