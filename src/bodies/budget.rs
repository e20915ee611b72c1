//! The bytes that bodies may take beside the entries in memory. There is one budget for the process.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicUsize};
use std::time::Duration;

use tokio::sync::{Mutex, Notify};
use tokio::time::timeout;

use crate::clock;
use crate::policy::{LARGEST_WHOLE, SEGMENT_SIZE, Time};

/// However small memory is, there is room for the smallest share of segments and for two of the largest whole bodies.
const SMALLEST_LIMIT: usize = 4 * LARGEST_WHOLE;
/// Bodies of up to one segment may use this much more, so that large ones can never stop their fills.
const RESERVE: usize = 4 << 20;
/// How long the first in line waits for room.
const PATIENCE: Duration = Duration::from_secs(2);
/// If that is in vain, slow clients hold the budget, and nobody waits for this long.
const NO_WAITING_FOR: Duration = Duration::from_secs(10);

static LIMIT: AtomicUsize = AtomicUsize::new(SMALLEST_LIMIT);
static USED: AtomicUsize = AtomicUsize::new(0);
static RESERVE_USED: AtomicUsize = AtomicUsize::new(0);
static FREED: Notify = Notify::const_new();
static LINE: Mutex<()> = Mutex::const_new(());
static NO_WAITING_UNTIL: AtomicI64 = AtomicI64::new(0);

/// With the reserve, the budget is a little under half of `max_size`. The rest is for the allocator's own losses.
pub fn set_limit(max_size: u64) {
    let whole = usize::try_from(max_size / 16 * 7).unwrap_or(usize::MAX);
    LIMIT.store(whole.saturating_sub(RESERVE).max(SMALLEST_LIMIT), Relaxed);
}

pub fn limit() -> usize {
    LIMIT.load(Relaxed) + RESERVE
}

pub fn used() -> usize {
    USED.load(Relaxed) + RESERVE_USED.load(Relaxed)
}

fn try_add(used: &AtomicUsize, more: usize, limit: usize) -> bool {
    used.fetch_update(Relaxed, Relaxed, |used| used.checked_add(more).filter(|used| *used <= limit)).is_ok()
}

/// A part of the budget, until it is dropped.
#[derive(Debug, Default)]
pub struct Reservation {
    bytes: usize,
    from_reserve: usize,
}

impl Reservation {
    /// For memory that is already in use, whether or not the budget has room.
    pub fn of_used(bytes: usize) -> Reservation {
        let mut reservation = Reservation::default();
        reservation.set_used(bytes);
        reservation
    }

    /// Changes its size, whether or not the budget has room.
    pub fn set_used(&mut self, bytes: usize) {
        let before = std::mem::replace(&mut self.bytes, bytes);
        if bytes > before {
            USED.fetch_add(bytes - before, Relaxed);
        } else if bytes < before {
            USED.fetch_sub(before - bytes, Relaxed);
            FREED.notify_waiters();
        }
    }

    pub fn try_take(bytes: usize) -> Option<Reservation> {
        let mut reservation = Reservation::default();
        reservation.try_grow_to(bytes).then_some(reservation)
    }

    /// Waits in line for as long as the line moves.
    pub async fn take(bytes: usize) -> Option<Reservation> {
        match Reservation::try_take(bytes) {
            None => Box::pin(Reservation::wait_in_line(bytes)).await,
            taken => taken,
        }
    }

    async fn wait_in_line(bytes: usize) -> Option<Reservation> {
        let _first = LINE.lock().await;
        if clock::now() < Time(NO_WAITING_UNTIL.load(Relaxed)) {
            return Reservation::try_take(bytes);
        }
        let room = async {
            loop {
                let freed = FREED.notified();
                match Reservation::try_take(bytes) {
                    Some(reservation) => return reservation,
                    None => freed.await,
                }
            }
        };
        let taken = timeout(PATIENCE, room).await;
        taken.inspect_err(|_| NO_WAITING_UNTIL.store((clock::now() + NO_WAITING_FOR).0, Relaxed)).ok()
    }

    /// False, with nothing changed, if the budget has no room.
    pub fn try_grow_to(&mut self, bytes: usize) -> bool {
        let more = bytes.saturating_sub(self.bytes + self.from_reserve);
        // `limits.entry_size` can allow a whole body that is larger than the budget. One at a time gets in.
        let limit = LIMIT.load(Relaxed).saturating_add(bytes.saturating_sub(LARGEST_WHOLE));
        if more == 0 || try_add(&USED, more, limit) {
            self.bytes += more;
        } else if bytes <= SEGMENT_SIZE && try_add(&RESERVE_USED, more, RESERVE) {
            self.from_reserve += more;
        }
        self.bytes + self.from_reserve >= bytes
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if self.from_reserve > 0 {
            RESERVE_USED.fetch_sub(self.from_reserve, Relaxed);
            FREED.notify_waiters();
        }
        self.set_used(0);
    }
}
