//! One read that memory cannot answer at once. It waits for a fill, checks that the result is for it, and if not,
//! looks again with what it has learnt. Clients and queued jobs both go this way.

use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;

use super::context::Context;
use super::flight::Flight;
use super::flights::Flights;
use super::outcome::{EntrySource, Failure, FailureKind, Outcome, Overloaded};
use super::request::{Cause, FillRequest};
use super::route::RouteState;
use crate::memory::{Asker, MemoryLookup};
use crate::policy::{Access, Entry, Read, Refusal, Route, Vary};

/// A read that has met this many fills that were not for it fetches alone. If even that does not help, it gives up.
const MOST_JOINS: u32 = 8;

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// Any entry that it may be served will do.
    Client,
    /// It wants a new fetch, however fresh the entry is.
    Job,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tier {
    Memory,
    Redis,
}

/// Why the cache could not answer by itself: the `fwd` of Cache-Status.
#[derive(Clone, Copy, Debug, PartialEq, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Forward {
    UriMiss,
    VaryMiss,
    Stale,
}

pub enum Next {
    /// Pass this to [`Flights::join`], and its outcome to [`Waiter::take`].
    Join(Join),
    Done(Resolution),
}

pub struct Join {
    pub request: FillRequest,
    /// The copy that the read could use if it were fresh.
    pub previous: Option<Arc<Entry>>,
    /// The origin has been failing, so if `previous` may still serve, the client should not wait long.
    pub is_impatient: bool,
}

/// What the read gets in the end.
#[derive(Debug, strum::IntoStaticStr)]
pub enum Resolution {
    /// A fresh entry, or one inside its stale window. The caller sees to its refresh.
    Hit(Arc<Entry>, Tier),
    /// An old copy that is served because the origin is failing or a limit is reached, or a variant in the client's language.
    /// No refresh is queued.
    Substitute(Arc<Entry>),
    /// An old copy, because the origin failed with this status.
    Rescued(Arc<Entry>, StatusCode),
    /// From the read's own fill. `confirmed` is set if the origin answered 304.
    Fetched {
        entry: Arc<Entry>,
        confirmed: bool,
    },
    /// From another request's fill.
    Collapsed(Arc<Entry>),
    /// The head of an entry whose body is still arriving.
    Streaming {
        head: Arc<Entry>,
        is_own: bool,
    },
    /// The response that came with the outcome, which was not stored for this reason.
    OwnResponse(Refusal),
    /// The error page that came with the outcome.
    OwnFailure(Failure),
    Failed(Failure),
    Overloaded(Overloaded),
    RateLimited(Duration),
    /// The request must go to the origin by itself. This is the `detail` of Cache-Status.
    Pass(&'static str),
    /// It says `no-store` or `only-if-cached`, so it may use what Redis has and must not start a fill.
    MustNotFill,
    GaveUp,
}

pub struct Waiter {
    route: Arc<RouteState>,
    read: Arc<Read>,
    tags: Vec<String>,
    purpose: Purpose,
    /// The number of the latest purge when the read began. It must get nothing that this or an earlier one purged.
    began: u64,
    /// What a fill has told it of Vary. Memory may have kept nothing of that.
    vary: Option<Arc<Vary>>,
    /// Why it must fetch alone, once it has learnt that.
    unshared: Option<Refusal>,
    /// It has met a failure that may have been due to another request.
    has_retried: bool,
    joins: u32,
    forward: Forward,
}

impl Waiter {
    pub fn new(route: Arc<RouteState>, read: Arc<Read>, tags: Vec<String>, purpose: Purpose, cx: Context) -> Waiter {
        let (began, forward) = (cx.memory.purges.latest(), Forward::UriMiss);
        Waiter { route, read, tags, purpose, began, vary: None, unshared: None, has_retried: false, joins: 0, forward }
    }

    pub fn read(&self) -> &Arc<Read> {
        &self.read
    }

    pub fn forward(&self) -> Forward {
        self.forward
    }

    fn rules(&self) -> &Route {
        &self.route.rules
    }

    /// Looks in memory, and says what to do next. `found` is what memory held a moment ago, if the caller has looked.
    pub fn look<M: Clone + Default>(&mut self, found: Option<MemoryLookup>, flights: &Flights<M>, cx: Context) -> Next {
        let MemoryLookup { id, vary, entry } =
            found.unwrap_or_else(|| cx.memory.find(&self.read, self.vary.as_ref(), cx.now));
        let being_replaced = || flights.being_replaced(id).filter(|entry| cx.memory.purges.survives(entry, cx.now));
        let mut held = entry.or_else(being_replaced);
        match held.as_ref().map(|entry| self.check_access(entry)) {
            Some(Access::Unlike(_)) => return self.look(None, flights, cx),
            Some(Access::Guarded) => held = None,
            Some(Access::Granted) | None => {}
        }
        // The origin confirms such an entry for each client, and must see what is personal about this one.
        held.take_if(|entry| !entry.meta.shareable && self.read.is_personal(&self.route.rules));
        if self.purpose == Purpose::Client
            && let Some(resolution) = self.without_fill(held.as_ref(), vary.as_deref(), cx)
        {
            return Next::Done(resolution);
        }
        self.forward = match (&held, &vary) {
            (Some(_), _) => Forward::Stale,
            (None, Some(_)) => Forward::VaryMiss,
            (None, None) => Forward::UriMiss,
        };
        self.joins += 1;
        let remembered = || cx.memory.unshared(id, Asker::of(&self.read, self.rules()), cx.now);
        let cause = match self.unshared.or_else(remembered).or((self.joins == MOST_JOINS).then_some(Refusal::Busy)) {
            _ if self.joins > MOST_JOINS => return Next::Done(Resolution::GaveUp),
            _ if self.purpose == Purpose::Job => Cause::Job,
            Some(refusal) => Cause::Unshared(refusal),
            None if self.has_retried => Cause::Retry,
            None => Cause::Miss,
        };
        let is_impatient =
            self.purpose == Purpose::Client && held.as_ref().is_some_and(|entry| self.is_failing(entry, cx));
        let request = FillRequest {
            route: self.route.clone(),
            read: self.read.clone(),
            tags: self.tags.clone(),
            id,
            vary,
            cause,
        };
        Next::Join(Join { request, previous: held, is_impatient })
    }

    /// What a client gets without waiting, if anything.
    fn without_fill(&self, held: Option<&Arc<Entry>>, vary: Option<&Vary>, cx: Context) -> Option<Resolution> {
        if let Some(entry) = held.filter(|entry| entry.is_usable(cx.now)) {
            return Some(Resolution::Hit(entry.clone(), Tier::Memory));
        }
        let in_language =
            vary.filter(|_| held.is_none()).and_then(|vary| cx.memory.in_first_language(&self.read, vary, cx.now));
        if let Some(entry) = in_language.filter(|entry| self.may_use(entry)) {
            return Some(Resolution::Substitute(entry));
        }
        if self.read.flags.no_store || self.read.flags.only_if_cached {
            return Some(Resolution::MustNotFill);
        }
        // While the origin is failing, the old copy serves at once, and only one request at a time tries again.
        let failing = held.filter(|entry| self.is_failing(entry, cx))?;
        let may_try = cx.memory.backoffs.claim_refresh(failing, &self.read, self.rules(), cx.now).is_some()
            && self.route.breaker.allows(cx.now);
        (!may_try).then(|| Resolution::Substitute(failing.clone()))
    }

    fn is_failing(&self, entry: &Entry, cx: Context) -> bool {
        entry.serves_on_error(cx.now) && (entry.failures() > 0 || self.route.breaker.is_open(cx.now))
    }

    fn may_use(&self, entry: &Entry) -> bool {
        self.read.access(entry, self.rules()) == Access::Granted
    }

    /// If the entry is not for this read, notes what the next look must do differently.
    fn check_access(&mut self, entry: &Entry) -> Access {
        let access = self.read.access(entry, &self.route.rules);
        match access {
            Access::Granted => {}
            Access::Guarded => self.unshared = Some(Refusal::Credentials),
            Access::Unlike(difference) => {
                Arc::make_mut(&mut self.read).narrow(difference, &self.route.rules);
                self.vary = None;
            }
        }
        access
    }

    /// Takes the outcome of the flight that it joined or led. With no resolution, the read must [`Waiter::look`] again.
    pub fn take(&mut self, outcome: Outcome, flight: &Flight, leads: bool, cx: Context) -> Option<Resolution> {
        let instead_of = |resolution| self.fallback(flight, cx).map_or(resolution, Resolution::Substitute);
        match outcome {
            Outcome::Entry(entry, source) => self.take_entry(entry, source, flight, leads, cx),
            Outcome::Streaming(head) => {
                self.accepts(&head, flight, leads, cx).then_some(Resolution::Streaming { head, is_own: leads })
            }
            Outcome::OwnResponse(refusal) => Some(Resolution::OwnResponse(refusal)),
            Outcome::RateLimited(wait) => Some(instead_of(Resolution::RateLimited(wait))),
            Outcome::Overloaded(overloaded) => Some(instead_of(Resolution::Overloaded(overloaded))),
            Outcome::OwnFailure(failure) | Outcome::Failed(failure) if let Some(entry) = self.fallback(flight, cx) => {
                Some(Resolution::Rescued(entry, failure.status))
            }
            Outcome::OwnFailure(failure) => Some(Resolution::OwnFailure(failure)),
            Outcome::Failed(failure) => self.take_failure(failure),
            Outcome::Unshared { refusal, .. } if self.purpose == Purpose::Job => Some(Resolution::Pass(refusal.into())),
            Outcome::Unshared { refusal: Refusal::Busy, .. } if let Some(entry) = self.fallback(flight, cx) => {
                Some(Resolution::Substitute(entry))
            }
            Outcome::Unshared { refusal, only_guarded } => {
                if leads || !only_guarded || self.read.is_guarded(self.rules()) {
                    self.unshared = Some(refusal);
                }
                None
            }
            Outcome::Varies(vary) => {
                self.vary = Some(vary);
                None
            }
            Outcome::TryOnceMore => {
                self.has_retried = true;
                None
            }
            Outcome::Retry => None,
        }
    }

    /// The copy that the fill was to replace, if a client may have it in place of an error.
    fn fallback(&self, flight: &Flight, cx: Context) -> Option<Arc<Entry>> {
        let entry = flight.previous().filter(|entry| self.purpose == Purpose::Client && self.may_use(entry))?;
        (cx.memory.purges.survives(&entry, cx.now) && entry.serves_on_error(cx.now)).then_some(entry)
    }

    fn take_entry(
        &mut self,
        entry: Arc<Entry>,
        source: EntrySource,
        flight: &Flight,
        leads: bool,
        cx: Context,
    ) -> Option<Resolution> {
        let is_own = leads && matches!(source, EntrySource::Origin { .. });
        if !self.accepts(&entry, flight, is_own, cx) {
            return None;
        }
        match source {
            EntrySource::Origin { confirmed } if is_own => Some(Resolution::Fetched { entry, confirmed }),
            EntrySource::Origin { .. } => Some(Resolution::Collapsed(entry)),
            _ if !entry.is_usable(cx.now) => None,
            EntrySource::OtherNode => Some(Resolution::Collapsed(entry)),
            _ if self.purpose == Purpose::Job => None,
            EntrySource::Memory => Some(Resolution::Hit(entry, Tier::Memory)),
            EntrySource::Redis => Some(Resolution::Hit(entry, Tier::Redis)),
        }
    }

    /// Whether a fill's entry is for this read. If not, notes why for the next look.
    fn accepts(&mut self, entry: &Entry, flight: &Flight, is_own: bool, cx: Context) -> bool {
        if let Some(vary) = Vary::mismatch(entry, &self.read) {
            self.vary = Some(vary.into());
            return false;
        }
        if self.check_access(entry) != Access::Granted {
            return false;
        }
        let is_current = || cx.memory.purges.survives(entry, cx.now) && !entry.is_softened();
        if self.purpose == Purpose::Job {
            return is_current();
        }
        if !entry.meta.shareable && (!is_own || self.read.is_personal(self.rules())) {
            self.unshared = Some(Refusal::Expired);
            return false;
        }
        // A purge of a tag that only the response names could not keep this read from joining, so it is checked here.
        self.began <= flight.stamp() || is_current()
    }

    /// A failure that may have been due to another request earns this one a second try.
    fn take_failure(&mut self, failure: Failure) -> Option<Resolution> {
        // After a timeout, the client has no time left for one.
        if failure.blame.covers(&self.read, self.rules()) || failure.kind == FailureKind::Timeout {
            return Some(Resolution::Failed(failure));
        }
        match std::mem::replace(&mut self.has_retried, true) {
            false => None,
            // The 429 was for another client's request, so this one asks the origin itself.
            true if failure.status == StatusCode::TOO_MANY_REQUESTS && self.purpose == Purpose::Client => {
                Some(Resolution::Pass(failure.kind.into()))
            }
            true => Some(Resolution::Failed(failure)),
        }
    }
}
