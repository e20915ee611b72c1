//! What a connection's socket and its service tell each other about [masked](super::masking) targets.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::task::Waker;

use futures_util::task::AtomicWaker;
use parking_lot::Mutex;

/// The socket and the service run in the same task, so relaxed ordering is enough.
#[derive(Default)]
pub struct Handoff {
    /// The number of requests on this connection whose response head is ready.
    answered: AtomicU64,
    /// Set while the socket holds bytes back until a request is answered.
    reader: AtomicWaker,
    /// The real target of the next request. One place is enough, because a target is masked only after every request
    /// before it has been answered.
    target: Mutex<Option<Vec<u8>>>,
    /// Lets a request without a masked target skip the lock.
    has_target: AtomicBool,
}

impl Handoff {
    pub fn answered(&self) -> u64 {
        self.answered.load(Relaxed)
    }

    /// For a request that is answered in the call that receives it. The socket cannot be waiting for such an answer.
    pub fn answer_now(&self, number: u64) {
        self.answered.store(number, Relaxed);
    }

    pub fn answer_later(&self, number: u64) {
        self.answer_now(number);
        self.reader.wake();
    }

    pub fn wake_on_answer(&self, reader: &Waker) {
        self.reader.register(reader);
    }

    pub fn put_target(&self, target: Vec<u8>) {
        *self.target.lock() = Some(target);
        self.has_target.store(true, Relaxed);
    }

    pub fn take_target(&self) -> Option<Vec<u8>> {
        if !self.has_target.load(Relaxed) {
            return None;
        }
        self.has_target.store(false, Relaxed);
        self.target.lock().take()
    }
}
