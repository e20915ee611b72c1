//! What a fill and its waiters both need to know.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::request::{Cause, FillRequest};
use crate::policy::{Entry, Time};

/// Whether other clients and nodes may wait for a fill.
#[derive(Clone, Copy, Debug)]
pub struct Sharing {
    /// Other requests on this node may join it.
    pub joinable: bool,
    /// It looks in Redis, and takes the lease if that is free.
    pub uses_fleet: bool,
    /// Its answer is expected to be stored, so it waits for another node's lease and counts under the fill limits.
    pub expects_cacheable: bool,
}

impl Sharing {
    pub fn of(request: &FillRequest, has_previous: bool, now: Time) -> Sharing {
        let is_cold_miss = request.cause.is_client() && !has_previous;
        let is_known_unshared = matches!(request.cause, Cause::Unshared(_));
        let is_seldom_stored = is_cold_miss && request.unstored_run().is_long(now);
        // Signed-in clients wait for each other only for an asset. A page is most likely one user's own.
        let may_be_private = is_cold_miss && request.is_guarded() && !request.read.seems_for_asset();
        Sharing {
            joinable: !is_known_unshared && !may_be_private,
            uses_fleet: !is_known_unshared && !is_seldom_stored,
            expects_cacheable: !is_known_unshared && !is_seldom_stored && !may_be_private,
        }
    }
}

pub struct Flight {
    is_open: AtomicBool,
    is_awaited: AtomicBool,
    followers: AtomicUsize,
    stamp: AtomicU64,
    previous: Mutex<Option<Arc<Entry>>>,
    head: OnceLock<Arc<Entry>>,
}

impl Flight {
    pub(super) fn new(cause: Cause, stamp: u64, previous: Option<Arc<Entry>>) -> Flight {
        Flight {
            is_open: true.into(),
            is_awaited: cause.is_client().into(),
            followers: 0.into(),
            stamp: stamp.into(),
            previous: previous.into(),
            head: OnceLock::new(),
        }
    }

    /// Whether more requests may join it.
    pub(super) fn is_open(&self) -> bool {
        self.is_open.load(Acquire)
    }

    pub(super) fn close(&self) {
        self.is_open.store(false, Release);
    }

    /// Whether a client waits for it, here or on another node. It then goes before background work at the limits.
    pub fn is_awaited(&self) -> bool {
        self.is_awaited.load(Acquire)
    }

    pub fn mark_awaited(&self) {
        self.is_awaited.store(true, Release);
    }

    /// How many requests have joined it after its leader.
    pub(super) fn followers(&self) -> usize {
        self.followers.load(Relaxed)
    }

    pub(super) fn add_follower(&self) {
        self.followers.fetch_add(1, Relaxed);
    }

    /// The number of the latest purge that its result is sure to be newer than.
    pub(super) fn stamp(&self) -> u64 {
        self.stamp.load(Acquire)
    }

    pub(super) fn set_stamp(&self, number: u64) {
        self.stamp.store(number, Release);
    }

    /// The copy that it is to replace, which may have been purged since.
    pub(super) fn previous(&self) -> Option<Arc<Entry>> {
        self.previous.lock().clone()
    }

    pub(super) fn set_previous(&self, entry: Option<Arc<Entry>>) {
        *self.previous.lock() = entry;
    }

    /// The entry whose body is arriving, once waiters read along.
    pub(super) fn head(&self) -> Option<&Arc<Entry>> {
        self.head.get()
    }

    pub(super) fn set_head(&self, head: Arc<Entry>) {
        let _ = self.head.set(head);
    }
}
