//! What a node remembers of answers that were not stored, so that later requests need not wait for each other.

use std::sync::Arc;

use super::Cause;
use super::task::{Fill, Settlement};
use crate::clock;
use crate::machine::LeaseEnd;
use crate::memory::Asker;
use crate::metrics::METRICS;
use crate::policy::Refusal;

impl Fill {
    pub fn not_stored(&self, refusal: Refusal) -> Settlement {
        self.will_release();
        self.refuse(refusal);
        self.count_refusal(refusal);
        // What a guarded request is told says nothing of what others would be.
        let ending = if self.order.is_guarded() { LeaseEnd::HandedBack } else { LeaseEnd::Unshared(refusal) };
        Settlement::Release(ending, self.flight.previous())
    }

    /// Retires the old copy, and remembers that the key's answers are not shared.
    pub fn refuse(&self, refusal: Refusal) {
        self.flight.previous().inspect(|entry| self.cache.memory.retire(entry));
        if refusal != Refusal::Busy {
            self.note_futile(refusal);
            self.remember(refusal);
        }
    }

    pub fn remember(&self, refusal: Refusal) {
        let (order, now) = (&self.order, clock::now());
        let streak = order.lane.streaks.of(&order.read, order.is_guarded());
        // In a streak, only keys that someone else has waited for are worth remembering.
        // The fill and its leader hold the flight too.
        let awaited = Arc::strong_count(&self.flight) > 2 + usize::from(self.manner.joinable);
        if !streak.is_long(now) || awaited || matches!(order.cause, Cause::Client(Some(_))) {
            self.cache.memory.set_unshared(order.id, order.asker(), Some(refusal), now);
        }
        streak.extend();
    }

    /// A follow-up that stores nothing is not tried again for a while, as with an image that needs a login.
    pub fn note_futile(&self, refusal: Refusal) {
        if self.order.cause == Cause::FollowUp {
            self.cache.memory.set_unshared(self.order.id, Asker::FollowUp, Some(refusal), clock::now());
        }
    }

    pub fn count_refusal(&self, refusal: Refusal) {
        METRICS.not_stored.with_label_values(&[self.order.lane.route.name.as_str(), refusal.into()]).inc();
    }

    pub fn note_storable(&self) {
        let (order, now) = (&self.order, clock::now());
        order.lane.streaks.of(&order.read, order.is_guarded()).end(now);
        if !self.manner.hopeful || !matches!(order.cause, Cause::Client(_)) {
            self.cache.memory.set_unshared(order.id, order.asker(), None, now);
        }
    }
}
