//! A read that memory cannot answer on the spot: it waits for a fill, and checks that the result is for it.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use http::header::{self, HeaderMap};
use http::{Method, StatusCode};
use hyper::body::Body as _;

use super::hit::hit;
use super::respond::Shape;
use super::status::{Forward, Reply, Status, Tier};
use super::{Exchange, Rejection};
use crate::body::Body;
use crate::fill::{CameFrom, Cause, Failure, Flight, Joined, Order, Outcome, Own, Stream};
use crate::memory::{Asker, Found};
use crate::metrics::{Gauged, METRICS, Served};
use crate::policy::{Access, CredentialMode, Entry, Id, Read, Refusal, Route, Vary, coding};
use crate::{clock, origin};

/// Flights that turn out to be for another variant, or overtaken by a purge, before a read fetches alone.
const MOST_ROUNDS: usize = 12;
const MOST_WAITERS: i64 = 20_000;
/// How long a client that has a stale copy waits for an origin that has been failing.
const PATIENCE_WHEN_FAILING: Duration = Duration::from_millis(500);

/// One read on its way through fills.
struct Waiter<'a> {
    visit: &'a Exchange,
    read: Arc<Read>,
    /// The latest purge when the request began. It must get nothing that this or an earlier one has purged.
    began: u64,
    /// What it has learnt of Vary from a fill.
    told: Option<Arc<Vary>>,
    /// Why it must fetch alone, once it has learnt that.
    unshared: Option<Refusal>,
    /// It has waited for a fetch whose failure may have been due to another request.
    retried: bool,
    forward: Forward,
}

impl Exchange {
    /// `found` is what memory held a moment ago, if the caller has looked.
    pub(super) async fn read(&self, read: Arc<Read>, mut found: Option<Found>) -> Reply {
        let memory = &self.proxy.cache.memory;
        let mut waiter = Waiter {
            visit: self,
            read,
            began: memory.purges.latest(),
            told: None,
            unshared: None,
            retried: false,
            forward: Forward::UriMiss,
        };
        for round in 1..=MOST_ROUNDS {
            if round == MOST_ROUNDS {
                waiter.unshared.get_or_insert(Refusal::Busy);
            }
            let found = found.take().unwrap_or_else(|| memory.find(&waiter.read, waiter.told.as_ref(), clock::now()));
            if let Some(reply) = waiter.round(found).await {
                return reply;
            }
        }
        waiter.pass(Refusal::Busy.into()).await
    }
}

impl Waiter<'_> {
    fn route(&self) -> &Route {
        &self.visit.lane.route
    }

    fn may_use(&self, entry: &Entry) -> bool {
        self.read.access(entry, self.route()) == Access::Granted
    }

    /// Whether an entry is for this request. If not, notes what the next round must do differently.
    fn accepts(&mut self, entry: &Entry) -> Access {
        let route = &self.visit.lane.route;
        let access = self.read.access(entry, route);
        match access {
            Access::Granted => {}
            Access::Guarded => self.unshared = Some(Refusal::Credentials),
            Access::Unlike(difference) => {
                Arc::make_mut(&mut self.read).narrow(difference, route);
                self.told = None;
            }
        }
        access
    }

    /// `None` means that it must start over.
    async fn round(&mut self, found: Found) -> Option<Reply> {
        let Exchange { proxy, lane, .. } = self.visit;
        let (cache, now) = (&proxy.cache, clock::now());
        let refreshing = || cache.being_refreshed(found.id).filter(|entry| cache.memory.purges.survives(entry, now));
        let mut held = found.entry.or_else(refreshing);
        match held.as_ref().map(|entry| self.accepts(entry)) {
            Some(Access::Unlike(_)) => return None,
            Some(Access::Guarded) => held = None,
            Some(Access::Granted) | None => {}
        }
        if let Some(entry) = held.as_ref().filter(|entry| entry.is_usable(now)) {
            return Some(self.hit(entry, Tier::Memory).await);
        }
        let in_language = found.vary.as_ref().and_then(|vary| cache.memory.in_first_language(&self.read, vary, now));
        if let Some(entry) = in_language.filter(|entry| held.is_none() && self.may_use(entry)) {
            return Some(self.serve(&entry, Tier::Memory).await);
        }
        if self.read.flags.no_store || self.read.flags.only_if_cached {
            return Some(Box::pin(self.without_filling()).await);
        }
        // The origin confirms such an entry for each client, and must see what is personal about this one.
        held.take_if(|entry| !entry.meta.shareable && self.read.is_personal(&lane.route));
        self.forward = match (&held, &found.vary) {
            (Some(_), _) => Forward::Stale,
            (None, Some(_)) => Forward::VaryMiss,
            (None, None) => Forward::UriMiss,
        };
        self.wait_for_fill(found.id, found.vary, held).await
    }

    /// `held` is the copy that it could use if that were fresh.
    async fn wait_for_fill(&mut self, id: Id, vary: Option<Arc<Vary>>, held: Option<Arc<Entry>>) -> Option<Reply> {
        let Exchange { proxy, lane, site, .. } = self.visit;
        let (cache, now) = (&proxy.cache, clock::now());
        // While its origin is failing, a stale copy serves at once, and only one request at a time tries again.
        let fallback = held.clone().filter(|entry| entry.serves_on_error(now));
        let failing = fallback.as_ref().filter(|entry| entry.failures() > 0 || lane.breaker.is_open(now));
        let may_try = |entry| {
            cache.backoffs.claim_refresh(entry, &self.read, &lane.route, now).is_some() && lane.breaker.allows(now)
        };
        if let Some(entry) = failing.filter(|entry| !may_try(entry)) {
            return Some(self.serve(entry, Tier::Memory).await);
        }
        // A fill outlives a client that hangs up, so fills are counted too.
        if METRICS.waiters.get().max(cache.tasks.len() as i64) >= MOST_WAITERS {
            return Some(self.overloaded(fallback, Duration::from_secs(1)).await);
        }

        let unshared = self.unshared.or_else(|| cache.memory.unshared(id, Asker::of(&self.read, &lane.route), now));
        let order = Order::new(site, lane, self.read.clone(), vary, Cause::Client(unshared));
        let Joined { flight, own } = cache.fill(Order { retried: self.retried, ..order }, held);
        let (waiting, leads) = (Gauged::new(&METRICS.waiters), own.is_some());
        if let Some(entry) = failing
            && tokio::time::timeout(PATIENCE_WHEN_FAILING, flight.outcome()).await.is_err()
            && entry.serves_on_error(clock::now())
        {
            return Some(self.serve(entry, Tier::Memory).await);
        }
        // The leader's own answer does not wait for a follow-up.
        let own = match OptionFuture::from(own).await.and_then(Result::ok) {
            Some(Own::Unstored(response, refusal)) => {
                return Some(Reply::passed(response, Status::Bypass(refusal.into())));
            }
            own => own,
        };
        let outcome = flight.outcome().await;
        drop(waiting);
        self.take(&flight, outcome, leads, own).await
    }

    /// The copy that the fill was to replace, if this request may have it in place of an error.
    fn fallback(&self, flight: &Flight) -> Option<Arc<Entry>> {
        let (purges, now) = (&self.visit.proxy.cache.memory.purges, clock::now());
        flight
            .previous()
            .filter(|entry| self.may_use(entry) && purges.survives(entry, now) && entry.serves_on_error(now))
    }

    async fn take(&mut self, flight: &Flight, outcome: &Outcome, leads: bool, own: Option<Own>) -> Option<Reply> {
        Some(match (outcome, own) {
            (_, Some(Own::Limited(wait))) => match self.fallback(flight) {
                Some(entry) => self.serve(&entry, Tier::Memory).await,
                None => Reply::rejected(Rejection::RateLimit(wait)),
            },
            (Outcome::Entry(entry, source), own) => {
                self.check(flight, entry, own.is_some())?;
                match source {
                    CameFrom::Memory | CameFrom::Redis | CameFrom::Fleet if !entry.is_usable(clock::now()) => {
                        return None;
                    }
                    CameFrom::Memory => self.hit(entry, Tier::Memory).await,
                    CameFrom::Redis => self.hit(entry, Tier::Redis).await,
                    CameFrom::Fleet => self.filled(entry, None, false).await,
                    CameFrom::Origin(status) => self.filled(entry, own, *status == StatusCode::NOT_MODIFIED).await,
                }
            }
            (Outcome::Streaming(head, stream), own) => {
                self.check(flight, head, own.is_some())?;
                Box::pin(self.follow(head, stream, own)).await
            }
            (Outcome::Failed(failure), own) => Box::pin(self.failed(self.fallback(flight), *failure, own)).await?,
            (Outcome::Overloaded(overloaded), _) => {
                self.overloaded(self.fallback(flight), overloaded.retry_after).await
            }
            (Outcome::Unshared { refusal, guarded }, _) => {
                if leads || self.read.is_guarded(self.route()) || !guarded {
                    self.unshared = Some(*refusal);
                }
                return None;
            }
            (Outcome::Varies(vary), _) => {
                self.told = Some(vary.clone());
                return None;
            }
            (Outcome::Again, _) => return None,
        })
    }

    /// `None` if the failure may have been due to another request, so that this one should try for itself.
    async fn failed(&mut self, fallback: Option<Arc<Entry>>, failure: Failure, own: Option<Own>) -> Option<Reply> {
        let status = Status::Failed(self.forward, failure.detail);
        if let Some(entry) = fallback {
            let reply = self.serve(&entry, Tier::Memory).await;
            let Status::Hit { ttl: ttl @ ..0, .. } = reply.status else { return Some(reply) };
            return Some(Reply { status: Status::Rescued { ttl, status: failure.status }, ..reply });
        }
        if let Some(Own::Failure(response)) = own {
            return Some(Reply::passed(response, status));
        }
        // After a timeout, the client has no time left for a second try.
        if failure.blame.covers(&self.read, self.route()) || failure.detail == origin::Error::Timeout.detail() {
            return Some(Reply::failed(failure, status));
        }
        match std::mem::replace(&mut self.retried, true) {
            false => None,
            // Only the origin knows whether this client is past its limit too.
            true if failure.status == StatusCode::TOO_MANY_REQUESTS => Some(self.pass(failure.detail).await),
            true => Some(Reply::failed(failure, status)),
        }
    }

    /// Whether a fill's entry is for this request. If not, notes why for the next round.
    fn check(&mut self, flight: &Flight, entry: &Entry, fetched_for_it: bool) -> Option<()> {
        if let Some(vary) = Vary::mismatch(entry, &self.read) {
            self.told = Some(vary.into());
            return None;
        }
        if self.accepts(entry) != Access::Granted {
            return None;
        }
        if !entry.meta.shareable && (!fetched_for_it || self.read.is_personal(self.route())) {
            self.unshared = Some(Refusal::Expired);
            return None;
        }
        let (purges, now) = (&self.visit.proxy.cache.memory.purges, clock::now());
        (fetched_for_it || self.began <= flight.stamp() || (purges.survives(entry, now) && !entry.is_softened()))
            .then_some(())
    }

    /// The entry's other coding if this client is to get that. `Err` if it can read neither form.
    async fn form(&self, entry: &Arc<Entry>, may_compress: bool) -> Result<Option<Arc<Entry>>, Reply> {
        let (proxy, headers) = (&self.visit.proxy, &self.read.request.headers);
        let needed = coding::needs_decoding(entry, headers);
        let mut form = proxy.ready_form(entry, &self.read).flatten();
        if form.is_none() && coding::prefers_recoded(entry, headers) && (needed || may_compress) {
            let (cache, entry, limit) = (proxy.cache.clone(), entry.clone(), self.visit.lane.route.entry_size);
            form = tokio::task::spawn_blocking(move || cache.memory.recode(&entry, limit)).await.ok().flatten();
        }
        if needed && form.is_none() { Err(self.pass("coding").await) } else { Ok(form) }
    }

    /// Serves an entry, and sees to its refresh.
    async fn hit(&self, entry: &Arc<Entry>, tier: Tier) -> Reply {
        let Exchange { proxy, lane, site, .. } = self.visit;
        let vary = (entry.id != self.read.key).then(|| Arc::new(Vary::parse(entry.descriptor().vary)));
        proxy.keep_fresh(site, lane, &self.read, entry, vary.as_ref(), clock::now());
        self.serve(entry, tier).await
    }

    async fn serve(&self, entry: &Arc<Entry>, tier: Tier) -> Reply {
        self.visit.proxy.cache.memory.count_hit(entry);
        // What comes from Redis may not stay in memory, and would be compressed for every client.
        match Box::pin(self.form(entry, tier == Tier::Memory)).await {
            Ok(form) => hit(
                entry,
                form.as_ref(),
                Shape::of(form.as_ref().unwrap_or(entry), &self.read),
                HeaderMap::new(),
                tier,
                clock::now(),
            ),
            Err(reply) => reply,
        }
    }

    async fn filled(&self, entry: &Arc<Entry>, own: Option<Own>, confirmed: bool) -> Reply {
        match Box::pin(self.form(entry, false)).await {
            Ok(form) => self.fresh_from_fill(form.as_ref().unwrap_or(entry), own, confirmed),
            Err(reply) => reply,
        }
    }

    fn fresh_from_fill(&self, entry: &Arc<Entry>, own: Option<Own>, confirmed: bool) -> Reply {
        let (status, served, withheld) = match own {
            Some(Own::Stored(withheld, _)) => {
                (Status::Stored { forward: self.forward, confirmed }, Served::Miss, withheld)
            }
            _ => {
                self.visit.proxy.cache.memory.count_hit(entry);
                (Status::Collapsed(self.forward), Served::Collapsed, HeaderMap::new())
            }
        };
        let age = Some(entry.age(clock::now())).filter(|&age| age > 0);
        Reply { response: Shape::of(entry, &self.read).respond(entry, age, withheld), status, served }
    }

    /// Answers from a body that is still arriving.
    async fn follow(&self, head: &Arc<Entry>, stream: &Arc<Stream>, mut own: Option<Own>) -> Reply {
        let request = &self.read.request;
        let reader = match &mut own {
            Some(Own::Stored(_, reader)) => reader.take(),
            _ => stream.reader(),
        };
        let shape = Shape::of(head, &self.read);
        let needs_whole = coding::needs_decoding(head, &request.headers)
            || (self.read.flags.ranged && request.method == Method::GET && shape != Shape::Unmodified);
        let Some(reader) = reader.filter(|_| !needs_whole) else {
            return match stream.entry().await {
                Some(entry) => self.filled(&entry, own, false).await,
                // Another fill would come to the same end, if the origin ignores ranges.
                None => self.pass(Refusal::TooLarge.into()).await,
            };
        };
        let mut reply = self.fresh_from_fill(head, own, false);
        let length = reader.size_hint().exact();
        match (shape, length) {
            (Shape::Whole, _) => *reply.response.body_mut() = Body::boxed(reader),
            (Shape::Head, Some(length)) => {
                drop(reply.response.headers_mut().insert(header::CONTENT_LENGTH, length.into()))
            }
            _ => drop(reply.response.headers_mut().remove(header::CONTENT_LENGTH)),
        }
        reply
    }

    async fn overloaded(&self, fallback: Option<Arc<Entry>>, retry_after: Duration) -> Reply {
        match fallback {
            Some(entry) => self.serve(&entry, Tier::Memory).await,
            None => Reply::rejected(Rejection::Overloaded(retry_after)),
        }
    }

    /// RFC 9111 §5.2.1.5 and §5.2.1.7: such a request may use what is stored, and must not add to it.
    async fn without_filling(&self) -> Reply {
        match self
            .visit
            .proxy
            .cache
            .peek(&self.read, self.route())
            .await
            .filter(|entry| self.may_use(entry) && entry.is_usable(clock::now()))
        {
            Some(entry) => self.serve(&entry, Tier::Redis).await,
            None if self.read.flags.only_if_cached => Reply::rejected(Rejection::OnlyIfCached),
            None => self.pass("request-no-store").await,
        }
    }

    async fn pass(&self, detail: &'static str) -> Reply {
        let pass = self.visit.pass(self.read.as_sent(), self.read.body.clone().into(), None, Status::Bypass(detail));
        let mut reply = Box::pin(pass).await;
        if self.visit.lane.route.credentials.mode == CredentialMode::Strip {
            reply.response.headers_mut().remove(header::SET_COOKIE);
        }
        reply
    }
}
