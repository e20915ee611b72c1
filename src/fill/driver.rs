//! Carries out the commands of one fill. It decides nothing.
//!
//! A fill is a task of its own, so no client can slow it down, or cancel it for others. One that nobody may join
//! ends if its client leaves before the head of the response arrives.

use std::convert::Infallible;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::{BoxFuture, OptionFuture};
use http::HeaderMap;
use tokio::sync::futures::OwnedNotified;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout};
use tracing::{Instrument, debug, debug_span};

use super::cache::Cache;
use super::limits::{FillPermit, Urgency};
use super::live_route::LiveRoute;
use super::mailbox::{Attachments, Delivery, Mailbox, Receipt};
use super::rate_limits;
use super::receive::{self, BodyReceiver};
use super::segmented::{self, SegmentReader, SegmentSource};
use crate::bodies::{self, Reservation};
use crate::body::Body;
use crate::events::{self, Kind};
use crate::fleet::{Fleet, Lease};
use crate::machine::{
    Admission, BodyEvent, Denial, FailureKind, Fill, FillCommand, FillEvent, FillRequest, FillStep, Flight, Joined,
    LEASE_POLLED_EVERY, LEASE_RENEWED_EVERY, LeaseEnd, Lookup, LookupReply, Notice, Outcome, Overloaded, Unavailable,
};
use crate::metrics::METRICS;
use crate::origin;
use crate::policy::{Entry, EntryBody, Position, Refusal, Request};

/// Joins the flight for the request's id, or starts a fill and leads it.
/// `previous` is the copy that the request could use if it were fresh.
pub fn join(
    cache: &Arc<Cache>,
    route: &Arc<LiveRoute>,
    request: FillRequest,
    previous: Option<Arc<Entry>>,
) -> (Arc<Flight>, Receipt) {
    let Joined { flight, mailbox, fill } = cache.flights.join(request, previous, cache.context());
    if flight.is_awaited() {
        let _ = mailbox.awaited.set(());
    }
    let Some(fill) = fill else { return (flight, Receipt::Follower(mailbox)) };
    let (leader, receiver) = oneshot::channel();
    let span = debug_span!("fill", id = %fill.request().id, cause = ?fill.request().cause);
    let driver = Driver {
        cache: cache.clone(),
        route: route.clone(),
        fill,
        mailbox,
        leader: Some(leader),
        started: Instant::now(),
        lease: None,
        lease_ended: None,
        permit: None,
        receiver: None,
    };
    // Spawning moves a future several times, and this one is large.
    cache.tasks.spawn(Box::pin(driver.run()).instrument(span));
    (flight, Receipt::Leader(receiver))
}

struct Driver {
    cache: Arc<Cache>,
    route: Arc<LiveRoute>,
    fill: Fill,
    mailbox: Arc<Mailbox>,
    /// Taken when the leader is told.
    leader: Option<oneshot::Sender<Delivery>>,
    started: Instant,
    /// The lease that it has asked for, whether or not it holds it.
    lease: Option<(Arc<Fleet>, Lease)>,
    /// Made before each look at Redis, so that no word of the lease's end can slip in between.
    lease_ended: Option<OwnedNotified>,
    permit: Option<FillPermit>,
    receiver: Option<BodyReceiver>,
}

impl Driver {
    async fn run(mut self) {
        let mut event =
            FillEvent::Start { has_redis: self.cache.redis.is_some(), in_fleet: self.cache.fleet().is_some() };
        let mut renewal = None;
        loop {
            let FillStep { notices, command } = self.fill.handle(event, self.cache.context());
            debug!(command = <&str>::from(&command), "next step of the fill");
            if matches!(command, FillCommand::Commit { .. } | FillCommand::Release { .. } | FillCommand::Stop) {
                self.permit = None;
            }
            if matches!(command, FillCommand::Release { .. }) {
                renewal = None;
                self.cache.releases.begin(self.fill.request().id);
            }
            for notice in notices {
                self.notify(notice).await;
            }
            let next = tokio::select! {
                biased;
                next = self.perform(command) => next,
                Some(never) = OptionFuture::from(renewal.as_mut()) => match never {},
            };
            let Some(next) = next else { break };
            if matches!(next, FillEvent::LookedUp(Ok(LookupReply::Leased))) {
                renewal = self.renewal();
            }
            event = next;
        }
        let receiver = self.receiver.take();
        drop(self);
        if let Some(receiver) = receiver {
            Box::pin(receiver.relay_overflow()).await;
        }
    }

    /// Returns the event that answers the command, and `None` when the fill is over.
    async fn perform(&mut self, command: FillCommand) -> Option<FillEvent> {
        Some(match command {
            FillCommand::LookUp(lookup) => FillEvent::LookedUp(Box::pin(self.look_up(lookup)).await),
            FillCommand::AwaitLease => {
                let _ = timeout(LEASE_POLLED_EVERY, OptionFuture::from(self.lease_ended.take())).await;
                FillEvent::LeaseMayHaveEnded
            }
            FillCommand::Admit(admission) => FillEvent::Admitted(self.admit(admission).await),
            FillCommand::Send { request, body, ends_with_leader } => {
                Box::pin(self.send(request, body, ends_with_leader)).await
            }
            FillCommand::Buffer(response) => {
                FillEvent::Buffered(Box::pin(receive::buffer(response, &self.route)).await)
            }
            FillCommand::Receive { body, limit } => FillEvent::Body(self.receive(body, limit).await),
            FillCommand::Download { head, body, indexes } => {
                FillEvent::Body(Box::pin(self.download(&head, body, indexes)).await)
            }
            FillCommand::KeepReceiving => FillEvent::Body(self.keep_receiving().await),
            FillCommand::Commit { entry, stamp } => FillEvent::Committed(Box::pin(self.commit(&entry, stamp)).await),
            FillCommand::Release { end, retired } => {
                Box::pin(self.release(end, retired.as_deref())).await;
                FillEvent::Released
            }
            FillCommand::Stop => return None,
        })
    }

    async fn notify(&mut self, notice: Notice) {
        let request = self.fill.request();
        match notice {
            Notice::TellLeader { outcome, response } => {
                self.tell_leader(outcome, Attachments { response, ..Attachments::default() })
            }
            Notice::TellAll { outcome, withheld } => self.tell_all(outcome, withheld),
            Notice::StartFill { request, previous } => drop(join(&self.cache, &self.route, request, previous)),
            Notice::FoundNothing => {
                rate_limits::charge_null(&self.cache.windows, &self.route, &request.read.request).await
            }
            Notice::Stored { entry, took } => {
                let subject = format!("{}{}", request.read.request.host(), request.read.request.uri.path());
                events::record(Kind::Fill, subject, format!("{} in {} ms", entry.meta.status, took.as_millis()));
                self.route.unique_headers.note_fill(&entry, &request.read, request.rules());
                debug!(
                    status = entry.meta.status,
                    ttl = entry.fresh_until().seconds_from(crate::clock::now()),
                    "stored"
                );
            }
            Notice::NotStored(refusal) => {
                METRICS.not_stored.with_label_values(&[request.rules().name.as_str(), refusal.into()]).inc();
                debug!("not stored, because {refusal}");
            }
        }
    }

    fn tell_leader(&mut self, outcome: Outcome, attachments: Attachments) {
        if let Some(leader) = self.leader.take() {
            let _ = leader.send(Delivery { outcome, attachments });
        }
    }

    fn tell_all(&mut self, outcome: Outcome, withheld: HeaderMap) {
        let (mut body, mut reader) = (None, None);
        match (&outcome, self.receiver.take()) {
            (Outcome::Entry(entry, _), Some(receiver)) => receiver.finish(entry),
            (Outcome::Streaming(_), Some(receiver)) => {
                body = Some(receiver.shared().clone());
                reader = self.leader.as_ref().and_then(|_| receiver.shared().reader());
                receiver.close_if_overflowing();
                self.receiver = Some(receiver);
            }
            // Dropping the receiver gives an error to anyone who is reading along.
            _ => {}
        }
        self.tell_leader(outcome.clone(), Attachments { response: None, withheld, body: body.clone(), reader });
        self.mailbox.post(outcome, body);
    }

    async fn look_up(&mut self, lookup: Lookup) -> Result<LookupReply, Unavailable> {
        let (cache, FillRequest { read, id, .. }) = (&self.cache, self.fill.request());
        let fleet = cache.fleet().ok_or(Unavailable)?;
        if let Some(released) = cache.releases.pending(*id).filter(|_| self.lease.is_none()) {
            let limit = cache.live.load().config.redis.as_ref().map_or(LEASE_POLLED_EVERY, |redis| redis.timeout);
            let _ = timeout(limit, released.cancelled()).await;
        }
        let new_lease = || (fleet.clone(), fleet.entries.lease(read.request.target(), read.key, *id));
        let (_, lease) = self.lease.get_or_insert_with(new_lease);
        self.lease_ended = Some(fleet.entries.ending(lease));
        let reply = fleet.entries.look_up(lease, &lookup).await?;
        debug!(reply = <&str>::from(&reply), "Redis answered");
        Ok(reply)
    }

    /// Renews the lease for as long as it is polled.
    fn renewal(&self) -> Option<BoxFuture<'static, Infallible>> {
        let ((fleet, lease), flight, mailbox) = (self.lease.clone()?, self.fill.flight().clone(), self.mailbox.clone());
        Some(Box::pin(async move {
            loop {
                sleep(LEASE_RENEWED_EVERY).await;
                if fleet.entries.renew(&lease).await.is_ok_and(|has_remote_client| has_remote_client) {
                    flight.mark_awaited();
                    let _ = mailbox.awaited.set(());
                }
            }
        }))
    }

    async fn admit(&mut self, admission: Admission) -> Result<(), Denial> {
        let (windows, route) = (&self.cache.windows, &self.route);
        if admission.charges_leader {
            rate_limits::charge_miss(windows, route, &self.fill.request().read.request)
                .await
                .map_err(Denial::RateLimit)?;
        }
        if admission.takes_place {
            self.permit = Some(self.take_permit().await.map_err(Denial::Overloaded)?);
            return Ok(());
        }
        // A follow-up has already waited once, and gets a wait of its own.
        let since = if self.permit.is_some() { Instant::now() } else { self.started };
        route.limits.take_rate(windows, Urgency::Client, since).await.map_err(Denial::Overloaded)
    }

    /// A background fill moves up to the clients' queue as soon as a client waits for it.
    async fn take_permit(&mut self) -> Result<FillPermit, Overloaded> {
        let (cache, limits) = (&self.cache, &self.route.limits);
        let take = |urgency, since| limits.take_permit(&cache.windows, &cache.tasks, urgency, since);
        let mut since = self.started;
        if !self.mailbox.awaited.initialized() {
            tokio::select! {
                permit = Box::pin(take(Urgency::Background, since)) => return permit,
                _ = self.mailbox.awaited.wait() => since = Instant::now(),
            }
        }
        take(Urgency::Client, since).await
    }

    async fn send(&mut self, request: Request, body: Bytes, ends_with_leader: bool) -> FillEvent {
        let leader_left = OptionFuture::from(self.leader.as_mut().map(oneshot::Sender::closed));
        let answer = tokio::select! {
            biased;
            answer = self.route.send_read(request, body) => answer,
            Some(()) = leader_left, if ends_with_leader => return FillEvent::LeaderLeft,
        };
        match answer {
            Ok(response) => {
                let is_empty = response.extensions().get::<origin::Empty>().is_some();
                FillEvent::Responded { response, is_empty }
            }
            Err(error) => FillEvent::NoResponse(receive::failure_kind(&error)),
        }
    }

    async fn receive(&mut self, body: Body, limit: usize) -> BodyEvent {
        match body {
            Body::Whole(body) if body.len() <= limit => {
                let body = bodies::keep_without_blocking(body).await;
                self.completed(body.into())
            }
            body => match BodyReceiver::new(body, limit, &self.route).await {
                Ok(receiver) => {
                    self.receiver = Some(receiver);
                    self.keep_receiving().await
                }
                Err(body) => BodyEvent::NoRoom(body),
            },
        }
    }

    async fn keep_receiving(&mut self) -> BodyEvent {
        let Some(receiver) = &mut self.receiver else { return BodyEvent::Broken(FailureKind::Broken) };
        match receiver.next().await {
            Ok(BodyEvent::Complete { body, .. }) => self.completed(body),
            Ok(event) => event,
            Err(error) => {
                self.route.note_broken_body(&self.fill.request().read, &error);
                BodyEvent::Broken(receive::failure_kind(&error))
            }
        }
    }

    async fn download(&mut self, head: &Arc<Entry>, body: Option<Body>, indexes: Range<u32>) -> BodyEvent {
        let source = SegmentSource::new(&self.cache, &self.route, &self.fill.request().read, head);
        let Some(source) = source.filter(|_| !indexes.is_empty()) else { return self.completed(head.body.clone()) };
        let Some(room) = segmented::room_for_download().await else {
            return body.map_or(BodyEvent::Overflow(Refusal::Busy), BodyEvent::NoRoom);
        };
        let has_begun = match (body, &mut self.receiver) {
            (Some(body), _) => segmented::start(&source, body, indexes, room).await.is_some(),
            (None, Some(receiver)) => hand_over(receiver, source, indexes, room).await,
            (None, None) => false,
        };
        if has_begun { self.completed(head.body.clone()) } else { BodyEvent::Broken(FailureKind::Broken) }
    }

    fn completed(&self, body: EntryBody) -> BodyEvent {
        let is_superseded = self.cache.live.load().supersedes(&self.route);
        BodyEvent::Complete { body, is_superseded }
    }

    async fn commit(&mut self, entry: &Arc<Entry>, stamp: Position) -> bool {
        let Some((fleet, lease)) = &self.lease else { return false };
        let is_committed = fleet.entries.commit(lease, entry, stamp).await.unwrap_or(false);
        if is_committed {
            fleet.entries.replicate(lease, entry, self.route.rules().replicas).await;
        }
        is_committed
    }

    async fn release(&mut self, end: LeaseEnd, retired: Option<&Entry>) {
        if let Some((fleet, lease)) = &self.lease {
            let _ = fleet.entries.release(lease, end, retired).await;
        }
        self.cache.releases.end(self.fill.request().id);
    }
}

/// Gives a body that has outgrown its buffer to a download. Those who read along go on in its segments.
async fn hand_over(receiver: &mut BodyReceiver, source: SegmentSource, indexes: Range<u32>, room: Reservation) -> bool {
    let Ok((start, whole)) = receiver.give_up_body() else { return false };
    let Some(download) = segmented::start(&source, whole, indexes, room).await else { return false };
    let Some(rest) = SegmentReader::after(source, start.clone(), download).await else { return false };
    receiver.continue_with(start, move || rest.clone().into_body());
    true
}

/// However the task ends, no waiter is left waiting.
impl Drop for Driver {
    fn drop(&mut self) {
        self.cache.flights.remove(&self.fill);
        self.mailbox.post(Outcome::Retry, None);
    }
}
