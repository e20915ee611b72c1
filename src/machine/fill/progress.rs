//! What all phases of a fill share, and the ways in which a fill can end.

use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, Response};

use super::messages::Notice;
use crate::body::Body;
use crate::machine::context::{Context, backoff};
use crate::machine::flight::{Flight, Sharing};
use crate::machine::lease::LeaseEnd;
use crate::machine::outcome::{Failure, FailureKind, Outcome};
use crate::machine::request::{Cause, FillRequest};
use crate::memory::{Asker, Stamp};
use crate::policy::{Blame, Entry, Refusal};

pub struct Progress {
    pub request: FillRequest,
    pub sharing: Sharing,
    pub flight: Arc<Flight>,
    /// What was known of purges just before the latest look at Redis, and so before the fetch began.
    pub stamp: Stamp,
    pub has_redis: bool,
    pub holds_lease: bool,
    /// For the step that is being worked out.
    pub notices: Vec<Notice>,
}

/// How a fill ends. A phase returns this, and `phases::conclude` carries it out in the one right order.
pub struct Conclusion {
    pub outcome: Outcome,
    /// What the leader gets in place of `outcome`.
    pub for_leader: Option<(Outcome, Option<Response<Body>>)>,
    pub withheld: HeaderMap,
    pub follow_up: Option<FillRequest>,
    pub settlement: Settlement,
}

/// What becomes of the lease, if the fill holds one.
pub enum Settlement {
    Commit(Arc<Entry>),
    Release { end: LeaseEnd, retired: Option<Arc<Entry>> },
}

impl Settlement {
    /// Leaves the old copy in Redis.
    pub fn release(end: LeaseEnd) -> Settlement {
        Settlement::Release { end, retired: None }
    }
}

impl Conclusion {
    /// Gives every waiter this outcome, and hands the lease back for another node to try.
    pub fn new(outcome: Outcome) -> Conclusion {
        let settlement = Settlement::release(LeaseEnd::HandedBack);
        Conclusion { outcome, for_leader: None, withheld: HeaderMap::new(), follow_up: None, settlement }
    }
}

impl Progress {
    /// What is fetched from now on is newer than every purge so far. The old copy stays only if it has survived them.
    pub fn restamp(&mut self, cx: Context) {
        self.stamp = cx.memory.purges.stamp();
        self.flight.set_previous(self.flight.previous().filter(|entry| cx.memory.purges.survives(entry, cx.now)));
        self.flight.set_stamp(self.stamp.number);
    }

    /// The old copy, if it may be served when this fill fails.
    pub fn fallback(&self, cx: Context) -> Option<Arc<Entry>> {
        self.flight.previous().filter(|entry| entry.serves_on_error(cx.now))
    }

    /// Leaves the old copy to serve for a while. `page` is the origin's response, if it is the leader's to see.
    pub fn fail(&self, failure: Failure, page: Option<Response<Body>>, cx: Context) -> Conclusion {
        let Failure { status, retry_after, blame, kind } = failure;
        let mut wait = Duration::ZERO;
        if let Some(entry) = self.fallback(cx) {
            wait = backoff(entry.failures().into(), cx.chance()).max(retry_after.unwrap_or_default());
            cx.memory.backoffs.start(&entry, blame, wait, cx.now);
            if blame == Blame::Nobody {
                self.request.route.breaker.fail(entry.id, cx.now);
            }
        }
        self.note_failed_follow_up(Refusal::Status, cx);
        // Another node's own origin may be up. And for a key that is not known to be public, the failure may be
        // this user's alone.
        let says_nothing_of_others =
            kind == FailureKind::Unreachable || (self.request.is_guarded() && self.flight.previous().is_none());
        let end = match says_nothing_of_others {
            true => LeaseEnd::HandedBack,
            false => LeaseEnd::Failed { status, retry_after, backoff: wait, blame },
        };
        Conclusion {
            for_leader: page.map(|page| (Outcome::OwnFailure(failure), Some(page))),
            settlement: Settlement::release(end),
            ..Conclusion::new(Outcome::Failed(failure))
        }
    }

    pub fn unshared(&self, refusal: Refusal) -> Outcome {
        Outcome::Unshared { refusal, only_guarded: self.request.is_guarded() }
    }

    /// What other nodes are told of an answer that was not stored. The answer to a request with credentials says
    /// nothing of what their requests would get.
    pub fn unshared_end(&self, refusal: Refusal) -> LeaseEnd {
        if self.request.is_guarded() { LeaseEnd::HandedBack } else { LeaseEnd::Unshared(refusal) }
    }

    /// The key's current answer cannot be stored, so the old copy must go too, here and in Redis. A lack of room
    /// says nothing of the answer, and leaves the copy.
    pub fn retire_previous(&self, refusal: Refusal, cx: Context) -> Settlement {
        if refusal == Refusal::Busy {
            return Settlement::release(LeaseEnd::HandedBack);
        }
        let retired = self.flight.previous().inspect(|entry| cx.memory.retire(entry));
        self.note_failed_follow_up(refusal, cx);
        self.note_unshared(refusal, cx);
        Settlement::Release { end: self.unshared_end(refusal), retired }
    }

    /// Lets the key's next requests go to the origin without waiting for each other.
    pub fn note_unshared(&self, refusal: Refusal, cx: Context) {
        let (request, run) = (&self.request, self.request.unstored_run());
        // During a long run most keys are never asked for again, so only those that were are worth remembering.
        let is_repeated = self.flight.followers() > 0 || matches!(request.cause, Cause::Unshared(_));
        if !run.is_long(cx.now) || is_repeated {
            cx.memory.set_unshared(request.id, request.asker(), Some(refusal), cx.now);
        }
        run.extend();
    }

    /// Undoes [`Progress::note_unshared`].
    pub fn note_storable(&self, cx: Context) {
        let request = &self.request;
        request.unstored_run().end(cx.now);
        if !self.sharing.expects_cacheable || !request.cause.is_client() {
            cx.memory.set_unshared(request.id, request.asker(), None, cx.now);
        }
    }

    /// A follow-up that stores nothing is not tried again for a while, as with an image that needs a login.
    pub fn note_failed_follow_up(&self, refusal: Refusal, cx: Context) {
        if self.request.cause == Cause::FollowUp {
            cx.memory.set_unshared(self.request.id, Asker::FollowUp, Some(refusal), cx.now);
        }
    }
}
