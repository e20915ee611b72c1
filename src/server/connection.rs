//! The state of one client connection, which its socket, its service and the watchdog share.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64};
use std::time::Duration;

use futures_util::task::AtomicWaker;

use super::handoff::Handoff;
use super::outgoing::Outgoing;

/// How often the watchdog looks at each connection.
pub const TICK: Duration = Duration::from_secs(1);
/// This is longer than the 60 s for which nginx keeps an idle upstream connection, so that nginx closes it first.
const IDLE_TICKS: u8 = 75;
pub const IDLE_LIMIT: Duration = TICK.saturating_mul(IDLE_TICKS as u32);
/// The time that a half-closed connection gets. TCP does not show whether its client waits for the response or is gone.
const HALF_CLOSED_TICKS: u8 = 2;
/// The time that it gets if the close was announced. The client is then probably still waiting.
const ANNOUNCED_CLOSE_TICKS: u8 = 10;
const SHED_AFTER_TICKS: u8 = 5;

/// When a connection must close, from the least urgent to the most urgent.
#[derive(Clone, Copy, PartialEq, PartialOrd, strum::FromRepr)]
#[repr(u8)]
pub enum CloseMode {
    KeepOpen,
    /// The next response has `Connection: close`.
    AfterNextResponse,
    /// As soon as no request is in progress.
    WhenIdle,
    Now,
}

#[derive(Default)]
pub struct ClientConnection {
    /// The ticks since a request began or a write succeeded.
    idle_ticks: AtomicU8,
    /// The number of requests whose response hyper has not fully taken yet. An HTTP/2 stream that waits for its client
    /// is not counted.
    busy: AtomicU32,
    /// The last write could not go on, because the client is not reading.
    blocked: AtomicBool,
    close_mode: AtomicU8,
    /// One direction of the connection has been closed.
    half_closed: AtomicBool,
    /// One side has said that the connection will end, so a half-close does not suggest that the client is gone.
    pub close_announced: AtomicBool,
    /// hyper has the whole of the last response, and the connection closes after it.
    pub closing: AtomicBool,
    /// The response has no length and no chunks, so only the end of the connection marks its end.
    pub unframed: AtomicBool,
    /// It has had a response that is streamed, and so needs no large queue in the kernel.
    pub wants_short_queue: AtomicBool,
    /// The connection has changed from HTTP/1 to HTTP/2 or to a tunnel.
    pub switched: AtomicBool,
    /// The number, counted from 1, of the first request whose length is ambiguous. Otherwise 0.
    pub first_ambiguous: AtomicU64,
    pub handoff: Handoff,
    pub outgoing: Outgoing,
    pub waker: AtomicWaker,
}

/// While this exists, its connection does not count as idle.
pub struct BusyGuard(pub Arc<ClientConnection>);

impl ClientConnection {
    pub fn mark_active(&self) {
        self.idle_ticks.store(0, Relaxed);
    }

    pub fn wrote(&self, went_through: bool) {
        self.blocked.store(!went_through, Relaxed);
        if went_through {
            self.mark_active();
        }
    }

    /// Like [`ClientConnection::wrote`], for bytes that are no part of a response and so do not count as activity.
    pub fn wrote_control(&self, went_through: bool) {
        self.blocked.store(!went_through, Relaxed);
    }

    pub fn busy(self: &Arc<ClientConnection>) -> BusyGuard {
        self.busy.fetch_add(1, Relaxed);
        BusyGuard(self.clone())
    }

    pub fn close_mode(&self) -> CloseMode {
        CloseMode::from_repr(self.close_mode.load(Relaxed)).unwrap_or(CloseMode::Now)
    }

    /// A less urgent mode never replaces a more urgent one.
    pub fn set_close_mode(&self, close_mode: CloseMode) {
        self.close_mode.fetch_max(close_mode as u8, Relaxed);
        self.waker.wake();
    }

    /// Gives a half-closed connection a little time to finish.
    pub fn mark_half_closed(&self) {
        if !self.half_closed.swap(true, Relaxed) {
            self.mark_active();
            self.set_close_mode(CloseMode::WhenIdle);
        }
    }

    /// Whether it has been idle for long enough to be closed when the node runs out of file descriptors.
    pub fn can_be_shed(&self) -> bool {
        self.busy.load(Relaxed) == 0 && self.idle_ticks.load(Relaxed) > SHED_AFTER_TICKS
    }

    /// Counts one tick, and closes the connection if the client has kept it waiting for too long.
    pub fn tick(&self) {
        let (half_closed, blocked) = (self.half_closed.load(Relaxed), self.blocked.load(Relaxed));
        let allowed = match self.close_announced.load(Relaxed) {
            _ if !half_closed || blocked => IDLE_TICKS,
            true => ANNOUNCED_CLOSE_TICKS,
            false => HALF_CLOSED_TICKS,
        };
        let waits_on_client = self.busy.load(Relaxed) == 0 || blocked || half_closed;
        if !waits_on_client {
            self.mark_active();
        } else if self.idle_ticks.fetch_add(1, Relaxed) >= allowed {
            self.set_close_mode(CloseMode::Now);
        }
    }
}

impl BusyGuard {
    pub fn close_mode(&self) -> CloseMode {
        self.0.close_mode()
    }
}

impl Drop for BusyGuard {
    fn drop(&mut self) {
        self.0.busy.fetch_sub(1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_connection_that_waits_on_its_client_is_closed() {
        let after_ticks = |busy: bool, blocked: bool| {
            let client = Arc::<ClientConnection>::default();
            let _busy = busy.then(|| client.busy());
            client.wrote(!blocked);
            (0..IDLE_TICKS).for_each(|_| client.tick());
            assert!(client.close_mode() == CloseMode::KeepOpen);
            client.tick();
            client.close_mode() == CloseMode::Now
        };
        assert_eq!([after_ticks(false, false), after_ticks(true, true), after_ticks(true, false)], [true, true, false]);
    }
}
