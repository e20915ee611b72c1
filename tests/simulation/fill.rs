//! Carries out the commands of a real [`Fill`] against the models. It mirrors `src/fill/driver.rs`.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use herdgate::body::Body;
use herdgate::machine::{
    BodyEvent, Denial, FailureKind, Fill, FillCommand, FillEvent, FillRequest, FillStep, Flight, Joined,
    LEASE_RENEWED_EVERY, LeaseEnd, Lookup, LookupReply, Notice, Outcome, Overloaded, Unavailable,
};
use herdgate::policy::{Entry, Position, Refusal, Request};
use http::Response;

use crate::application::Question;
use crate::download::{self, Cutter};
use crate::executor::{Latch, now, sleep, timeout};
use crate::network::{NORMAL, URGENT};
use crate::node::{Mailbox, Node};
use crate::redis::{Claim, Upload, span};
use crate::trace::note;
use crate::world::FillRecord;
use crate::{checks, random};

const LEASE_POLL: i64 = 200;

/// One waiter's claim on the outcome of a flight.
pub struct Receipt {
    pub flight: Arc<Flight>,
    pub leads: bool,
    mailbox: Rc<Mailbox>,
}

impl Receipt {
    pub async fn delivery(&self) -> (Outcome, Option<Response<Body>>) {
        let mailbox = &self.mailbox;
        let take = || match self.leads {
            true => mailbox.for_leader.take(),
            false => mailbox.for_all.borrow().clone().map(|outcome| (outcome, None)),
        };
        mailbox.posted.wait_for(take).await
    }
}

/// Joins the flight for the request's id, or starts a fill and leads it.
pub fn join(node: &Rc<Node>, request: FillRequest, previous: Option<Arc<Entry>>) -> Receipt {
    let Joined { flight, mailbox, fill } = node.flights.join(request, previous, node.context());
    let receipt = Receipt { flight, leads: fill.is_some(), mailbox: mailbox.clone() };
    if let Some(fill) = fill {
        let driver = Driver {
            node: node.clone(),
            fill,
            mailbox,
            has_told_leader: false,
            claim: None,
            lease_ended: None,
            renews: Rc::default(),
            record: FillRecord { fetch: 0, node: node.number, created: now(), purges: node.memory.purges.latest() },
            body: Default::default(),
        };
        node.spawn(driver.run());
    }
    receipt
}

struct Driver {
    node: Rc<Node>,
    fill: Fill,
    mailbox: Rc<Mailbox>,
    has_told_leader: bool,
    claim: Option<Claim>,
    lease_ended: Option<Rc<Latch>>,
    renews: Rc<Cell<bool>>,
    record: FillRecord,
    /// The body that is arriving.
    body: bytes::Bytes,
}

impl Driver {
    async fn run(mut self) {
        let mut event = FillEvent::Start { has_redis: true, in_fleet: self.node.is_in_fleet() };
        loop {
            let seen = if let FillEvent::LookedUp(Ok(reply)) = &event { reply.into() } else { <&str>::from(&event) };
            let FillStep { notices, command } = self.fill.handle(event, self.node.context());
            let FillRequest { read, cause, id, .. } = self.fill.request();
            let next = <&str>::from(&command);
            note!("{} fills {} for {cause:?}: {seen}, so {next}", self.node.name, Question::of(&read.request));
            if matches!(command, FillCommand::Commit { .. } | FillCommand::Release { .. } | FillCommand::Stop) {
                self.renews.set(false);
            }
            if matches!(command, FillCommand::Release { .. }) {
                self.node.releases.borrow_mut().entry(*id).or_default();
            }
            notices.into_iter().for_each(|notice| self.notify(notice));
            let Some(next) = self.perform(command).await else { break };
            if matches!(next, FillEvent::LookedUp(Ok(LookupReply::Leased))) {
                self.keep_renewing();
            }
            event = next;
        }
        self.node.flights.remove(&self.fill);
        self.notify(Notice::TellAll { outcome: Outcome::Retry, withheld: Default::default() });
    }

    async fn perform(&mut self, command: FillCommand) -> Option<FillEvent> {
        Some(match command {
            FillCommand::LookUp(lookup) => FillEvent::LookedUp(self.look_up(lookup).await),
            FillCommand::AwaitLease => {
                timeout(LEASE_POLL, self.lease_ended.take().unwrap().wait()).await;
                FillEvent::LeaseMayHaveEnded
            }
            FillCommand::Admit(_) => FillEvent::Admitted(self.admit().await),
            FillCommand::Send { request, .. } => self.send(request).await,
            FillCommand::Buffer(_) => unreachable!("no client sends GraphQL"),
            FillCommand::Download { head, indexes, .. } => {
                let (body, manifest) =
                    (self.node.world.origin.large_body(self.record.fetch), head.body.manifest().unwrap());
                FillEvent::Body(
                    match download::start(&self.node, Cutter { body, manifest, indexes, checksum: 0 }).await {
                        true => BodyEvent::Complete { body: head.body.clone(), is_superseded: false },
                        false => BodyEvent::Broken(FailureKind::Broken),
                    },
                )
            }
            FillCommand::Receive { body, .. } => FillEvent::Body(self.receive(body).await),
            FillCommand::KeepReceiving => {
                let sent = self.node.world.origin.send_slow_body(self.record.fetch).await;
                FillEvent::Body(sent.map_or_else(BodyEvent::Broken, |()| self.completed()))
            }
            FillCommand::Commit { entry, stamp } => FillEvent::Committed(self.commit(&entry, stamp).await),
            FillCommand::Release { end, retired } => {
                self.release(end, retired.is_some()).await;
                FillEvent::Released
            }
            FillCommand::Stop => return None,
        })
    }

    fn notify(&mut self, notice: Notice) {
        match notice {
            Notice::TellLeader { outcome, response } => self.tell_leader(outcome, response),
            Notice::TellAll { outcome, .. } => {
                self.mailbox.for_all.borrow_mut().get_or_insert_with(|| outcome.clone());
                self.tell_leader(outcome, None);
            }
            Notice::StartFill { request, previous } => drop(join(&self.node, request, previous)),
            _ => {}
        }
    }

    fn tell_leader(&mut self, outcome: Outcome, response: Option<Response<Body>>) {
        if !std::mem::replace(&mut self.has_told_leader, true) {
            self.mailbox.for_leader.set(Some((outcome, response)));
        }
        self.mailbox.posted.notify();
    }

    async fn look_up(&mut self, lookup: Lookup) -> Result<LookupReply, Unavailable> {
        let (node, FillRequest { read, id, .. }) = (&self.node, self.fill.request());
        if !node.is_in_fleet() {
            return Err(Unavailable);
        }
        let releasing = node.releases.borrow().get(id).cloned();
        if let Some(released) = releasing.filter(|_| self.claim.is_none()) {
            timeout(URGENT, released.wait()).await;
        }
        let new_claim = || Claim {
            target: read.request.target().into(),
            key: read.key,
            id: *id,
            token: random::bits().to_string(),
        };
        let (claim, asked) = (self.claim.get_or_insert_with(new_claim).clone(), now());
        self.lease_ended = Some(node.link.ending(*id));
        let limit = if lookup.awaited_token.is_empty() { URGENT } else { NORMAL };
        node.link.call(limit, move |redis| redis.look_up(&claim, &lookup, asked, now())).await
    }

    fn keep_renewing(&self) {
        let (link, claim) = (self.node.link.clone(), self.claim.clone().unwrap());
        let (renews, flight) = (self.renews.clone(), self.fill.flight().clone());
        renews.set(true);
        self.node.spawn(async move {
            sleep(LEASE_RENEWED_EVERY.as_millis() as i64).await;
            while renews.get() {
                let claim = claim.clone();
                if link.call(NORMAL, move |redis| redis.renew(&claim, now())).await.unwrap_or(false) {
                    flight.mark_awaited();
                }
                sleep(LEASE_RENEWED_EVERY.as_millis() as i64).await;
            }
        });
    }

    /// The origin's limits are not modelled. They hold a fill up now and then, and refuse some while the origin is slow.
    async fn admit(&self) -> Result<(), Denial> {
        if random::one_in(8) {
            sleep(random::within(0..=30)).await;
        }
        let origin = &self.node.world.origin;
        if origin.slow.get() > 0 && random::one_in(8) {
            origin.failed[Question::of(&self.fill.request().read.request).resource].set(Some(now()));
            return Err(Denial::Overloaded(Overloaded { retry_after: span(1000) }));
        }
        Ok(())
    }

    async fn send(&mut self, request: Request) -> FillEvent {
        let origin = &self.node.world.origin;
        self.record.fetch = origin.begin(&request);
        note!("{} begins fetch {}", self.node.name, self.record.fetch);
        checks::one_fill(&self.node, self.fill.request().id, self.record);
        match origin.answer(self.record.fetch, &request).await {
            Ok(response) => FillEvent::Responded { response, is_empty: false },
            Err(kind) => FillEvent::NoResponse(kind),
        }
    }

    async fn receive(&mut self, body: Body) -> BodyEvent {
        let Body::Whole(body) = body else { unreachable!("the origin sends whole bodies") };
        self.body = body;
        let (origin, fetch) = (&self.node.world.origin, self.node.world.origin.fetch(self.record.fetch));
        if fetch.status == 200 && fetch.question.resource().serving.is_some() {
            let sent = origin.send_slow_body(self.record.fetch).await;
            return sent.map_or_else(BodyEvent::Broken, |()| BodyEvent::Overflow(Refusal::TooLarge));
        }
        if fetch.status != 304 && random::one_in(5) {
            self.node.world.origin.fetches.borrow_mut()[self.record.fetch].ended = i64::MAX;
            sleep(2).await;
            return BodyEvent::Slow;
        }
        self.completed()
    }

    fn completed(&mut self) -> BodyEvent {
        BodyEvent::Complete { body: std::mem::take(&mut self.body).into(), is_superseded: false }
    }

    async fn commit(&self, entry: &Entry, stamp: Position) -> bool {
        let (claim, upload) = (self.claim.clone().unwrap(), Upload::new(entry, stamp, now()));
        self.node.link.call(NORMAL, move |redis| redis.commit(&claim, upload, now())).await.unwrap_or(false)
    }

    async fn release(&self, end: LeaseEnd, retires: bool) {
        let claim = self.claim.clone().unwrap();
        let _ = self.node.link.call(NORMAL, move |redis| redis.release(&claim, end, retires, now())).await;
        self.node.releases.borrow_mut().remove(&self.fill.request().id).inspect(|released| released.set());
    }
}
