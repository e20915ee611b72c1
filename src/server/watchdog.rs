//! Closes connections that are idle or stuck. One timer looks at all of them, so a request sets none.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64};
use std::time::Duration;

use futures_util::task::AtomicWaker;
use parking_lot::Mutex;
use slab::Slab;

use super::handoff::Handoff;

const TICK: Duration = Duration::from_secs(1);
/// Above the 60 s for which nginx keeps an idle upstream connection.
const QUIET_TICKS: u8 = 75;
/// A client that has closed its side may be waiting for its response, or may be gone: TCP cannot tell.
const PARTING_TICKS: u8 = 2;
/// The same, where it is likely to be waiting.
const PATIENT_PARTING_TICKS: u8 = 10;
const SHED_AFTER_TICKS: u8 = 5;

/// What a connection is told to do, the mildest first.
#[derive(Clone, Copy, PartialEq, PartialOrd, strum::FromRepr)]
#[repr(u8)]
pub enum Order {
    Serve,
    /// Close after the next response, which tells the client so.
    Wind,
    /// Close as soon as no request is in progress.
    Finish,
    Close,
}

/// What the watchdog sees of one connection.
#[derive(Default)]
pub struct Watched {
    /// Ticks since a request began or a write went through.
    quiet: AtomicU8,
    /// Requests whose response is not yet all with hyper.
    busy: AtomicU32,
    /// The last write found the client's window full.
    blocked: AtomicBool,
    order: AtomicU8,
    /// One side has been closed.
    parting: AtomicBool,
    /// The end of the connection was announced, so one closed side is no sign that the client is gone.
    pub patient: AtomicBool,
    /// All of the last response is with hyper, and the connection closes after it.
    pub closing: AtomicBool,
    /// Only the end of the connection marks the end of the response.
    pub unframed: AtomicBool,
    /// It has stopped speaking HTTP/1.
    pub switched: AtomicBool,
    /// The number, counted from 1, of the first request whose length is ambiguous. Otherwise 0.
    pub ambiguous: AtomicU64,
    pub handoff: Handoff,
    pub waker: AtomicWaker,
}

/// Keeps its connection from counting as idle.
pub struct Busy(pub Arc<Watched>);

impl Watched {
    pub fn stir(&self) {
        self.quiet.store(0, Relaxed);
    }

    pub fn wrote(&self, went_through: bool) {
        self.blocked.store(!went_through, Relaxed);
        if went_through {
            self.stir();
        }
    }

    pub fn busy(self: &Arc<Watched>) -> Busy {
        self.busy.fetch_add(1, Relaxed);
        Busy(self.clone())
    }

    pub fn order(&self) -> Order {
        Order::from_repr(self.order.load(Relaxed)).unwrap_or(Order::Close)
    }

    pub fn tell(&self, order: Order) {
        self.order.fetch_max(order as u8, Relaxed);
        self.waker.wake();
    }

    /// Gives a half-closed connection a little time to finish.
    pub fn part(&self) {
        if !self.parting.swap(true, Relaxed) {
            self.stir();
            self.tell(Order::Finish);
        }
    }

    fn tick(&self) {
        let (parting, blocked) = (self.parting.load(Relaxed), self.blocked.load(Relaxed));
        let allowed = match self.patient.load(Relaxed) {
            _ if !parting || blocked => QUIET_TICKS,
            true => PATIENT_PARTING_TICKS,
            false => PARTING_TICKS,
        };
        let waits_on_client = self.busy.load(Relaxed) == 0 || blocked || parting;
        if !waits_on_client {
            self.stir();
        } else if self.quiet.fetch_add(1, Relaxed) >= allowed {
            self.tell(Order::Close);
        }
    }
}

impl Busy {
    pub fn order(&self) -> Order {
        self.0.order()
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        self.0.busy.fetch_sub(1, Relaxed);
    }
}

#[derive(Default)]
pub struct Watchdog(Mutex<Slab<Arc<Watched>>>);

impl Watchdog {
    /// Returns the key for [`Watchdog::forget`].
    pub fn add(&self, watched: Arc<Watched>) -> usize {
        self.0.lock().insert(watched)
    }

    pub fn forget(&self, key: usize) {
        self.0.lock().remove(key);
    }

    pub fn len(&self) -> usize {
        self.0.lock().len()
    }

    pub fn tell_all(&self, order: Order) {
        self.0.lock().iter().for_each(|(_, watched)| watched.tell(order));
    }

    /// Frees descriptors, at the cost of the connections that have been idle for a while.
    pub fn shed_idle(&self) {
        let connections = self.0.lock();
        let idle = connections
            .iter()
            .filter(|(_, watched)| watched.busy.load(Relaxed) == 0 && watched.quiet.load(Relaxed) > SHED_AFTER_TICKS);
        idle.for_each(|(_, watched)| watched.tell(Order::Close));
    }

    pub async fn run(&self) {
        loop {
            tokio::time::sleep(TICK).await;
            self.0.lock().iter().for_each(|(_, watched)| watched.tick());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_connection_that_waits_on_its_client_is_closed() {
        let after_ticks = |busy: bool, blocked: bool| {
            let watched = Arc::<Watched>::default();
            let _busy = busy.then(|| watched.busy());
            watched.wrote(!blocked);
            (0..QUIET_TICKS).for_each(|_| watched.tick());
            assert!(watched.order() == Order::Serve);
            watched.tick();
            watched.order() == Order::Close
        };
        assert_eq!([after_ticks(false, false), after_ticks(true, true), after_ticks(true, false)], [true, true, false]);
    }
}
