//! A fill's second step: ask the origin, and decide what becomes of its answer.
//!
//! The first request for an unknown URL goes as the client sent it. If its answer is the client's alone but could
//! have been stored, one follow-up asks again for everyone.

use std::time::{Duration, SystemTime};

use futures_util::future::OptionFuture;
use http::header::{self, HeaderMap};
use http::{Response, StatusCode};
use tokio::sync::oneshot::Sender;
use tokio::time::Instant;

use super::ask::Ask;
use super::inspect::Inspected;
use super::limits::Place;
use super::task::{Fill, HAND_BACK, Rest, Settlement};
use super::{Cause, Failure, Order, Outcome, Overloaded, Own, Urgency};
use crate::body::Body;
use crate::machine::LeaseEnd;
use crate::memory::Asker;
use crate::policy::{Blame, Entry, Refusal, blames_request, fields, is_failure};
use crate::{clock, origin};

const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(3600);

enum Next {
    Settle(Rest),
    FollowUp,
}

impl Fill {
    pub async fn fetch(&mut self) -> Rest {
        let (cache, lane) = (self.cache.clone(), self.order.lane.clone());
        if matches!(self.order.cause, Cause::Client(_))
            && let Err(wait) = cache.charge_miss(&lane, &self.order.read.request).await
        {
            self.end(Outcome::Again, Some(Own::Limited(wait)));
            return HAND_BACK;
        }
        let _place = match self.take_place().await {
            Ok(place) => place,
            Err(overloaded) => return self.give_up(overloaded),
        };
        let mut ask = Ask::first(&self.order, self.flight.previous(), self.manner.hopeful);
        loop {
            if let Next::Settle(rest) = self.attempt(&ask).await {
                return rest;
            }
            if let Err(overloaded) = cache.take_rate(&lane, Urgency::Client, Instant::now()).await {
                return self.give_up(overloaded);
            }
            self.order.cause = Cause::FollowUp;
            ask = Ask::for_everyone(&self.order, self.flight.previous());
        }
    }

    fn give_up(&mut self, overloaded: Overloaded) -> Rest {
        self.end(Outcome::Overloaded(overloaded), None);
        HAND_BACK
    }

    async fn take_place(&self) -> Result<Option<Place>, Overloaded> {
        let (cache, lane) = (&self.cache, &self.order.lane);
        if !self.manner.hopeful {
            return cache.take_rate(lane, Urgency::Client, self.started).await.map(|()| None);
        }
        let mut since = self.started;
        if !self.flight.awaited.initialized() {
            tokio::select! {
                place = Box::pin(cache.take_place(lane, Urgency::Background, since)) => return place.map(Some),
                _ = self.flight.awaited.wait() => since = Instant::now(),
            }
        }
        cache.take_place(lane, Urgency::Client, since).await.map(Some)
    }

    async fn attempt(&mut self, ask: &Ask) -> Next {
        let (lane, started, alone) = (self.order.lane.clone(), Instant::now(), !self.manner.joinable);
        // What becomes of the answer says something of the request that was made, which may not be the client's.
        self.order.read = ask.read.clone();
        let answer = tokio::select! {
            biased;
            answer = ask.send(&lane) => answer,
            // A long poll ends with its client.
            Some(()) = OptionFuture::from(self.leader.as_mut().map(Sender::closed)), if alone => {
                return Next::Settle(HAND_BACK);
            }
        };
        let (status, mut response) = match answer {
            Ok(answer) => answer,
            Err(error) => return Next::Settle(self.unanswered(ask, &error)),
        };
        if matches!(self.order.cause, Cause::Client(_))
            && (matches!(status.as_u16(), 404 | 410) || response.extensions().get::<origin::Empty>().is_some())
        {
            self.cache.charge_null(&lane, &ask.read.request).await;
        }
        let mut admitted = ask.admit(&self.order, &response, started.elapsed());
        if self.must_inspect(status, &admitted) {
            match Box::pin(self.inspect(&mut response)).await {
                Inspected::Sound => {}
                Inspected::Refused(refusal) => admitted = Err(refusal),
                Inspected::Broken(error) => return Next::Settle(self.unanswered(ask, &error)),
            }
        }
        if let Some(failure) = self.failure_in(ask, status, &response, &admitted) {
            let own = ask.fails_like_clients_own(&response).then_some(Own::Failure(response));
            return Next::Settle(self.fail(failure, own));
        }
        if !is_failure(status) {
            lane.breaker.succeed();
        }
        match admitted {
            Ok(entry) => match self.receive(entry, response, status, started).await {
                Ok(rest) => Next::Settle(rest),
                Err(response) => self.not_admitted(ask, Refusal::Busy, *response),
            },
            Err(refusal) => self.not_admitted(ask, refusal, response),
        }
    }

    /// Whether there is an old copy that may be served if this fill fails.
    pub fn has_fallback(&self) -> bool {
        self.flight.previous().is_some_and(|entry| entry.serves_on_error(clock::now()))
    }

    fn unanswered(&mut self, ask: &Ask, error: &origin::Error) -> Rest {
        if matches!(error, origin::Error::Unreachable(_)) {
            self.fail(Failure::from(error), None);
            // Another node's own origin may be up.
            return HAND_BACK;
        }
        let blame = ask.blame(&self.order, self.has_fallback(), error.status());
        self.fail(Failure { blame, ..Failure::from(error) }, None)
    }

    /// A failure never replaces a good copy. With none to protect, a 5xx that states its freshness is stored.
    fn failure_in(
        &self,
        ask: &Ask,
        status: StatusCode,
        response: &Response<Body>,
        admitted: &Result<Entry, Refusal>,
    ) -> Option<Failure> {
        let status = match admitted {
            Err(Refusal::Errors) if status.is_success() && self.has_fallback() => StatusCode::BAD_GATEWAY,
            _ if is_failure(status) && (admitted.is_err() || self.has_fallback()) => status,
            _ => return None,
        };
        let blame = ask.blame(&self.order, self.has_fallback(), status);
        Some(Failure { status, retry_after: retry_after(response.headers()), detail: "origin-failed", blame })
    }

    /// Ends the fill and leaves the old copy, if any, to serve for a while.
    pub fn fail(&mut self, failure: Failure, own: Option<Own>) -> Rest {
        let Failure { status, retry_after, blame, .. } = failure;
        let (now, mut backoff) = (clock::now(), Duration::ZERO);
        if let Some(entry) = self.flight.previous().filter(|entry| entry.serves_on_error(now)) {
            backoff = super::backoff(entry.failures().into()).max(retry_after.unwrap_or_default());
            self.cache.backoffs.start(&entry, blame, backoff, now);
            if blame == Blame::Nobody {
                self.order.lane.breaker.fail(entry.id, now);
            }
        }
        self.note_futile(Refusal::Status);
        self.will_release();
        self.end(Outcome::Failed(failure), own);
        // The key is not known to be public, so the failure may be this user's alone, such as a 429.
        if self.order.is_guarded() && self.flight.previous().is_none() {
            return HAND_BACK;
        }
        (Settlement::Release(LeaseEnd::Failed { status, retry_after, backoff, blame }, None), None)
    }

    /// The leader gets the answer if it was made for the leader's own request. Everyone else asks again.
    fn not_admitted(&mut self, ask: &Ask, refusal: Refusal, response: Response<Body>) -> Next {
        let faults_request = blames_request(response.status()) && self.order.cause != Cause::Job;
        let own = ask.is_clients_own(&self.order.lane).then_some(Own::Unstored(response, refusal));
        let unshared = Outcome::Unshared { refusal, guarded: self.order.is_guarded() };
        if refusal.invites_fill() && ask.is_as_sent() {
            return self.follow_up(refusal, own);
        }
        if !faults_request {
            let settlement = self.not_stored(refusal);
            self.end(unshared, own);
            return Next::Settle((settlement, None));
        }
        // A fill carries one client's headers. That the origin cannot take them says nothing of the key or its copy.
        self.count_refusal(refusal);
        self.note_futile(refusal);
        self.will_release();
        let serves = self.flight.previous().is_some_and(|entry| entry.is_usable(clock::now()));
        self.end(if serves { Outcome::Again } else { unshared }, own);
        Next::Settle(HAND_BACK)
    }

    /// Gives the leader its own answer, and sees to it that one fill for everyone follows.
    fn follow_up(&mut self, refusal: Refusal, own: Option<Own>) -> Next {
        let (order, guarded) = (&self.order, self.order.is_guarded());
        self.count_refusal(refusal);
        if order.read.is_signed() || self.cache.memory.unshared(order.id, Asker::FollowUp, clock::now()).is_some() {
            self.remember(refusal);
            self.will_release();
            self.end(Outcome::Unshared { refusal, guarded }, own);
            let ending = if guarded { LeaseEnd::HandedBack } else { LeaseEnd::Unshared(refusal) };
            return Next::Settle((Settlement::Release(ending, None), None));
        }
        self.note_storable();
        if self.manner.hopeful {
            self.tell_leader(own);
            return Next::FollowUp;
        }
        // This fill has no place under the limits, and others like it may be running. They all share one that has.
        let read = order.read.for_everyone(&order.lane.route).detached().into();
        let follow_up = Order { read, cause: Cause::FollowUp, ..order.clone() };
        self.will_release();
        self.close();
        self.cache.fill(follow_up, self.flight.previous());
        self.announce(Outcome::Again, own);
        Next::Settle(HAND_BACK)
    }
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let value = fields::bytes(headers, header::RETRY_AFTER)?;
    let after = fields::number(value)
        .map(Duration::from_secs)
        .or_else(|| fields::date(value)?.duration_since(SystemTime::now()).ok())?;
    Some(after.min(LONGEST_RETRY_AFTER))
}
