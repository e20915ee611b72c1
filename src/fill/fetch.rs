//! A fill's second step: ask the origin, and decide what becomes of its answer.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::future::OptionFuture;
use http::header::{self, HeaderMap, HeaderValue};
use http::{Method, Response, StatusCode};
use tokio::sync::oneshot::Sender;
use tokio::time::Instant;

use super::limits::Place;
use super::task::{Fill, HAND_BACK, Rest, Settlement};
use super::{Cache, Cause, Failure, Lane, Outcome, Overloaded, Own, Urgency};
use crate::body::Body;
use crate::fleet::Ending;
use crate::metrics::METRICS;
use crate::policy::{
    self, Answer, CredentialMode, Entry, Read, Refusal, Request, blames_request, coding, conditional, fields,
    is_failure,
};
use crate::{clock, origin};

const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(3600);

/// How the origin was asked.
struct Asked {
    /// With the client's own method, conditions, ranges and codings, because the answer is likely to be for it alone.
    verbatim: bool,
    gzip: bool,
    /// The copy whose validators were sent.
    validating: Option<Arc<Entry>>,
}

impl Asked {
    /// So that any client can use the answer.
    fn for_all(read: &Read, validating: Option<Arc<Entry>>) -> Asked {
        // Validators belong to one coding.
        let gzip =
            validating.as_ref().map_or_else(|| coding::accepts_gzip(&read.request.headers), |entry| entry.facts.gzip);
        Asked { verbatim: false, gzip, validating }
    }

    fn request(&self, read: &Read) -> Request {
        let mut request = read.request.clone();
        if self.verbatim {
            return request;
        }
        if request.method == Method::HEAD {
            request.method = Method::GET;
        }
        for name in conditional::PERSONAL.iter().chain([&header::ACCEPT_ENCODING, &header::EXPECT]) {
            request.headers.remove(name);
        }
        if self.gzip {
            request.headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("gzip"));
        }
        request.headers.append("surrogate-capability", HeaderValue::from_static("herdgate=\"Surrogate/1.0\""));
        self.validating.as_ref().inspect(|entry| conditional::add_validators(&mut request.headers, entry));
        request
    }

    async fn send(&self, lane: &Lane, read: &Read) -> Result<Response<Body>, origin::Error> {
        let mut response = lane.send(self.request(read), read.body.clone().into()).await?;
        if lane.route.credentials.mode == CredentialMode::Strip {
            response.headers_mut().remove(header::SET_COOKIE);
        }
        Ok(response)
    }

    fn admit(
        &self,
        lane: &Lane,
        read: &Read,
        tags: &[String],
        response: &Response<Body>,
        took: Duration,
    ) -> Result<Entry, Refusal> {
        let headers = response.headers();
        let answer = Answer {
            status: response.status(),
            headers,
            empty: response.extensions().get::<origin::Empty>().is_some(),
            offered_gzip: self.gzip,
        };
        let entry = policy::admit(&lane.route, read, tags, answer, &clock::moment(took))?;
        let odd_coding = headers.contains_key(header::CONTENT_ENCODING) && !entry.facts.gzip && !entry.facts.replaced;
        if self.verbatim && (odd_coding || read.request.method == Method::HEAD) {
            Err(Refusal::Partial)
        } else {
            Ok(entry)
        }
    }
}

impl Cache {
    /// Asks the origin as a fill would, stores nothing, and says what would have become of the answer.
    pub async fn rehearse(
        &self,
        lane: &Lane,
        read: &Read,
        tags: &[String],
    ) -> anyhow::Result<(StatusCode, Result<Entry, Refusal>)> {
        self.take_rate(lane, Urgency::Client, Instant::now())
            .await
            .map_err(|_| anyhow::anyhow!("limits.origin_rate has no room"))?;
        let (asked, started) = (Asked::for_all(read, None), Instant::now());
        let response = asked.send(lane, read).await?;
        Ok((response.status(), asked.admit(lane, read, tags, &response, started.elapsed())))
    }
}

impl Fill {
    pub async fn fetch(&mut self) -> Rest {
        let (cache, lane, read) = (self.cache.clone(), self.order.lane.clone(), self.order.read.clone());
        let for_client = matches!(self.order.cause, Cause::Client(_));
        if for_client && let Err(wait) = cache.charge_miss(&lane, &read.request).await {
            self.end(Outcome::Again, Some(Own::Limited(wait)));
            return HAND_BACK;
        }
        let _place = match self.take_place().await {
            Ok(place) => place,
            Err(overloaded) => {
                self.end(Outcome::Overloaded(overloaded), None);
                return HAND_BACK;
            }
        };

        let previous = self.flight.previous();
        let mut asked = Asked::for_all(
            &read,
            previous.clone().filter(|entry| entry.facts.validator && read.request.method != Method::POST),
        );
        asked.verbatim = !self.manner.uses_fleet && asked.validating.is_none();
        let started = Instant::now();
        let alone = !self.manner.joinable;
        let answer = tokio::select! {
            biased;
            answer = asked.send(&lane, &read) => answer,
            // A long poll ends with its client.
            Some(()) = OptionFuture::from(self.leader.as_mut().map(Sender::closed)), if alone => return HAND_BACK,
        };
        let mut response = match answer {
            Ok(response) => response,
            Err(error) => {
                let rest = self.fail(Failure::from(&error), None);
                // Another node's own origin may be up.
                return if matches!(error, origin::Error::Unreachable(_)) { HAND_BACK } else { rest };
            }
        };

        let status = response.status();
        if let Some(entry) = asked.validating.as_ref().filter(|_| status == StatusCode::NOT_MODIFIED) {
            let headers = conditional::freshened(entry, std::mem::take(response.headers_mut()));
            response = Response::new(entry.body.clone().into());
            *response.headers_mut() = headers;
        }
        if for_client
            && (matches!(status.as_u16(), 404 | 410) || response.extensions().get::<origin::Empty>().is_some())
        {
            cache.charge_null(&lane, &read.request).await;
        }
        let admitted = asked.admit(&lane, &read, &self.order.tags, &response, started.elapsed());
        if !is_failure(status) {
            lane.breaker.succeed();
        } else if admitted.is_err() || previous.is_some_and(|entry| entry.serves_on_error(clock::now())) {
            let failure = Failure { status, retry_after: retry_after(response.headers()), detail: "origin-failed" };
            return self.fail(failure, self.own_response(response, &asked));
        }
        let (refusal, response) = match admitted {
            Ok(entry) => match self.receive(entry, response, status, started).await {
                Ok(rest) => return rest,
                Err(response) => (Refusal::Busy, *response),
            },
            Err(refusal) => (refusal, response),
        };
        let own = self.own_response(response, &asked);
        // A fill carries one client's headers. That the origin cannot take them says nothing of the key or its copy.
        if blames_request(status) && self.order.cause != Cause::Job {
            self.count_refusal(refusal);
            self.will_release();
            let serves = self.flight.previous().is_some_and(|entry| entry.is_usable(clock::now()));
            let guarded = self.order.is_guarded();
            self.end(if serves { Outcome::Again } else { Outcome::Unshared { refusal, guarded } }, own);
            return HAND_BACK;
        }
        if refusal == Refusal::Partial && asked.verbatim {
            // The whole could have been stored, so the next request fills it properly.
            self.note_storable();
            self.end(Outcome::Again, own);
            return HAND_BACK;
        }
        let settlement = self.not_stored(refusal);
        self.end(Outcome::Unshared { refusal, guarded: self.order.is_guarded() }, own);
        (settlement, None)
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

    /// An answer that is not stored, as the leader would have got it by asking for itself. `None` if it must ask again.
    fn own_response(&self, mut response: Response<Body>, asked: &Asked) -> Option<Own> {
        let Read { request, traits, .. } = &*self.order.read;
        if !asked.verbatim {
            let whole = response.status() == StatusCode::OK && request.method != Method::POST;
            let unreadable =
                asked.gzip && coding::is_gzip(response.headers()) && !coding::accepts_gzip(&request.headers);
            if whole
                && traits.conditional
                && conditional::is_unmodified(&request.headers, |name| {
                    fields::bytes(response.headers(), name).filter(|_| name != header::DATE)
                })
            {
                response = response.map(|_| Body::default());
                response.extensions_mut().clear();
                *response.status_mut() = StatusCode::NOT_MODIFIED;
                conditional::remove_content_fields(response.headers_mut());
            } else if unreadable || (whole && traits.ranged) {
                return None;
            } else if request.method == Method::HEAD {
                response = response.map(|_| Body::default());
            }
        }
        Some(Own::Response(response))
    }

    /// Ends the fill and leaves the old copy, if any, to serve for a while.
    pub fn fail(&mut self, failure: Failure, own: Option<Own>) -> Rest {
        let now = clock::now();
        let mut backoff = Duration::ZERO;
        if let Some(entry) = self.flight.previous().filter(|entry| entry.serves_on_error(now)) {
            backoff = super::backoff(entry.failures().into()).max(failure.retry_after.unwrap_or_default());
            entry.back_off(now + backoff);
            self.order.lane.breaker.fail(entry.id, now);
        }
        self.will_release();
        self.end(Outcome::Failed(failure), own);
        // The key is not known to be public, so the failure may be this user's alone, such as a 429.
        if self.order.is_guarded() && self.flight.previous().is_none() {
            return HAND_BACK;
        }
        (
            Settlement::Release(
                Ending::Failed { status: failure.status, retry_after: failure.retry_after, backoff },
                None,
            ),
            None,
        )
    }

    /// Remembers that the key's answers are not shared, and retires the old copy.
    pub fn refuse(&self, refusal: Refusal) {
        let (memory, order) = (&self.cache.memory, &self.order);
        let (guarded, now) = (order.is_guarded(), clock::now());
        self.flight.previous().inspect(|entry| memory.retire(entry));
        if refusal == Refusal::Busy {
            return;
        }
        let streak = order.lane.streaks.of(&order.read, guarded);
        // In a streak, only keys that someone else has waited for are worth remembering.
        // The fill and its leader hold the flight too.
        let awaited = Arc::strong_count(&self.flight) > 2 + usize::from(self.manner.joinable);
        if !streak.is_long(now) || awaited || matches!(order.cause, Cause::Client(Some(_))) {
            memory.set_unshared(order.id, guarded, Some(refusal), now);
        }
        streak.extend();
    }

    fn count_refusal(&self, refusal: Refusal) {
        METRICS.not_stored.with_label_values(&[self.order.lane.route.name.as_str(), refusal.into()]).inc();
    }

    pub fn not_stored(&self, refusal: Refusal) -> Settlement {
        self.will_release();
        self.refuse(refusal);
        self.count_refusal(refusal);
        // What a guarded request is told says nothing of what others would be.
        let ending = if self.order.is_guarded() { Ending::HandedBack } else { Ending::Unshared(refusal) };
        Settlement::Release(ending, self.flight.previous())
    }

    pub fn note_storable(&self) {
        let (order, now) = (&self.order, clock::now());
        order.lane.streaks.of(&order.read, order.is_guarded()).end(now);
        if !self.manner.hopeful || !matches!(order.cause, Cause::Client(_)) {
            self.cache.memory.set_unshared(order.id, order.is_guarded(), None, now);
        }
    }
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let value = fields::bytes(headers, header::RETRY_AFTER)?;
    let after = fields::number(value)
        .map(Duration::from_secs)
        .or_else(|| fields::date(value)?.duration_since(SystemTime::now()).ok())?;
    Some(after.min(LONGEST_RETRY_AFTER))
}
