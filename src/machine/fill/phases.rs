//! The phases of a fill, and which event leads from one to the next.

use std::sync::Arc;

use http::Response;

use super::judging::{Candidate, Judgement, Sent};
use super::leasing::{Leasing, LeasingResult};
use super::messages::{Admission, BodyEvent, Denial, FillCommand, FillEvent, FillStep, Notice};
use super::progress::{Conclusion, Progress, Settlement};
use super::receiving::Receiving;
use crate::machine::context::Context;
use crate::machine::flight::{Flight, Sharing};
use crate::machine::lease::LeaseEnd;
use crate::machine::origin_request::OriginRequest;
use crate::machine::outcome::{EntrySource, Failure, Outcome};
use crate::machine::request::{Cause, FillRequest};
use crate::memory::Stamp;
use crate::policy::{Entry, Listing, Refusal, State, Time};

pub struct Fill {
    phase: Phase,
    progress: Progress,
}

enum Phase {
    New {
        started: Time,
    },
    /// Asking Redis, or waiting for another node's lease.
    Leasing(Box<Leasing>),
    /// Waiting at the origin's limits.
    Queued,
    /// Waiting for the head of the origin's response.
    Fetching(Sent),
    /// Reading a body that must be checked before anyone gets it.
    Inspecting(Box<Candidate>),
    Receiving(Box<Receiving>),
    Committing(Arc<Entry>),
    Releasing,
    Stopped,
}

type Transition = (Phase, FillCommand);

const STOP: Transition = (Phase::Stopped, FillCommand::Stop);

impl Fill {
    pub(in crate::machine) fn new(request: FillRequest, sharing: Sharing, flight: Arc<Flight>, now: Time) -> Fill {
        let (stamp, notices) = (Stamp::default(), Vec::new());
        let progress = Progress { request, sharing, flight, stamp, has_redis: false, holds_lease: false, notices };
        Fill { phase: Phase::New { started: now }, progress }
    }

    pub fn request(&self) -> &FillRequest {
        &self.progress.request
    }

    pub fn flight(&self) -> &Arc<Flight> {
        &self.progress.flight
    }

    pub(in crate::machine) fn sharing(&self) -> Sharing {
        self.progress.sharing
    }

    /// Takes the answer to the last command, or [`FillEvent::Start`].
    pub fn handle(&mut self, event: FillEvent, cx: Context) -> FillStep {
        let (phase, fill) = (std::mem::replace(&mut self.phase, Phase::Stopped), &mut self.progress);
        let command;
        (self.phase, command) = match (phase, event) {
            (Phase::New { started }, FillEvent::Start { has_redis, in_fleet }) => {
                fill.has_redis = has_redis;
                start(started, in_fleet, fill, cx)
            }
            (Phase::Leasing(mut leasing), FillEvent::LookedUp(Ok(reply))) => {
                after_leasing(leasing.on_reply(reply, fill, cx), leasing, fill)
            }
            (Phase::Leasing(leasing), FillEvent::LookedUp(Err(_))) => {
                after_leasing(Leasing::without_lease(fill, cx), leasing, fill)
            }
            (Phase::Leasing(mut leasing), FillEvent::LeaseMayHaveEnded) => {
                after_leasing(leasing.ask(fill, cx), leasing, fill)
            }
            (Phase::Queued, FillEvent::Admitted(Ok(()))) => send(fill, cx),
            (Phase::Queued, FillEvent::Admitted(Err(denial))) => conclude(denied(denial), fill),
            (Phase::Fetching(sent), FillEvent::Responded { response, is_empty }) => {
                let mut candidate = sent.on_response(response, is_empty, fill, cx);
                if candidate.needs_inspection(fill, cx) {
                    let command = FillCommand::Buffer(candidate.lend_body());
                    (Phase::Inspecting(candidate.into()), command)
                } else {
                    after_judging(candidate.judge(fill, cx), fill, cx)
                }
            }
            (Phase::Fetching(sent), FillEvent::NoResponse(kind)) => conclude(sent.on_no_response(kind, fill, cx), fill),
            (Phase::Inspecting(candidate), FillEvent::Buffered(buffered)) => {
                after_judging(candidate.on_buffered(buffered, fill, cx), fill, cx)
            }
            (Phase::Receiving(receiving), FillEvent::Body(event)) => on_body(event, receiving, fill, cx),
            (Phase::Committing(entry), FillEvent::Committed(false)) => {
                entry.set_listing(Listing::Unleased);
                cx.memory.note_listing(&entry, cx.now);
                (Phase::Releasing, FillCommand::Release { end: LeaseEnd::HandedBack, retired: None })
            }
            (Phase::Committing(_) | Phase::Releasing | Phase::Stopped, _) => STOP,
            // The leader of a long poll has left. Any other pair would be a mistake of the driver.
            _ => conclude(Conclusion::new(Outcome::Retry), fill),
        };
        FillStep { notices: std::mem::take(&mut self.progress.notices), command }
    }
}

fn start(started: Time, in_fleet: bool, fill: &mut Progress, cx: Context) -> Transition {
    if let Some(entry) = just_filled(fill, cx) {
        return conclude(Conclusion::new(Outcome::Entry(entry, EntrySource::Memory)), fill);
    }
    if !in_fleet || !fill.sharing.uses_fleet {
        fill.restamp(cx);
        return queue(fill);
    }
    let mut leasing = Box::new(Leasing::new(fill, started));
    after_leasing(leasing.ask(fill, cx), leasing, fill)
}

/// Another flight may have ended between the leader's look at memory and the start of this one.
fn just_filled(fill: &Progress, cx: Context) -> Option<Arc<Entry>> {
    let request = &fill.request;
    if !fill.sharing.joinable || request.cause == Cause::Job {
        return None;
    }
    let entry = cx.memory.find(&request.read, request.vary.as_ref(), cx.now).entry?;
    let is_previous = fill.flight.previous().is_some_and(|previous| previous.meta.version == entry.meta.version);
    (!is_previous && entry.state(cx.now) == State::Fresh).then_some(entry)
}

fn after_leasing(result: LeasingResult, leasing: Box<Leasing>, fill: &mut Progress) -> Transition {
    match result {
        LeasingResult::Wait(command) => (Phase::Leasing(leasing), command),
        LeasingResult::Fetch => queue(fill),
        LeasingResult::Found(outcome) => conclude(Conclusion::new(outcome), fill),
    }
}

fn queue(fill: &Progress) -> Transition {
    let cause = fill.request.cause;
    // A herd that had to split up for lack of room must not reach the origin all at once.
    let takes_place = fill.sharing.expects_cacheable || cause == Cause::Unshared(Refusal::Busy);
    (Phase::Queued, FillCommand::Admit(Admission { charges_leader: cause.is_client(), takes_place }))
}

fn denied(denial: Denial) -> Conclusion {
    match denial {
        Denial::Overloaded(overloaded) => Conclusion::new(Outcome::Overloaded(overloaded)),
        // The limit is the leader's alone, so one of the others leads next.
        Denial::RateLimit(wait) => {
            Conclusion { for_leader: Some((Outcome::RateLimited(wait), None)), ..Conclusion::new(Outcome::Retry) }
        }
    }
}

fn send(fill: &mut Progress, cx: Context) -> Transition {
    let sharing = fill.sharing;
    let origin_request = OriginRequest::first(&fill.request, fill.flight.previous(), sharing.expects_cacheable, cx);
    // What becomes of the response says something of the request that was sent, which may not be the client's own.
    fill.request.read = origin_request.read.clone();
    let (request, body) = origin_request.message(fill.request.rules());
    let command = FillCommand::Send { request, body, ends_with_leader: !sharing.joinable };
    (Phase::Fetching(Sent { request: origin_request, at: cx.now }), command)
}

fn after_judging(judgement: Judgement, fill: &mut Progress, cx: Context) -> Transition {
    match judgement {
        Judgement::Conclude(conclusion) => conclude(conclusion, fill),
        Judgement::FollowUp(refusal, response) => {
            fill.notices.push(Notice::TellLeader { outcome: Outcome::OwnResponse(refusal), response: Some(response) });
            fill.request.cause = Cause::FollowUp;
            // It keeps its lease and its place.
            (Phase::Queued, FillCommand::Admit(Admission { charges_leader: false, takes_place: false }))
        }
        Judgement::Receive { head, sent, response, is_confirmed } => {
            head.set_checked(fill.stamp.number);
            let (response, body) = response.into_parts();
            let receiving = Receiving { head: head.into(), sent, response, is_confirmed };
            if receiving.head.meta.replaced {
                // The route's `null_response` takes the place of the origin's body.
                let body = receiving.head.body.clone();
                return conclude(receiving.on_complete(body, false, fill, cx), fill);
            }
            let command = receiving.take_in(body, fill);
            (Phase::Receiving(receiving.into()), command)
        }
    }
}

fn on_body(event: BodyEvent, mut receiving: Box<Receiving>, fill: &mut Progress, cx: Context) -> Transition {
    let conclusion = match event {
        BodyEvent::Slow => {
            receiving.share_early(fill);
            return (Phase::Receiving(receiving), FillCommand::KeepReceiving);
        }
        BodyEvent::NoRoom(body) => {
            let response = Response::from_parts(receiving.response, body);
            return after_judging(receiving.sent.on_refusal(Refusal::Busy, response, fill, cx), fill, cx);
        }
        BodyEvent::Complete { body, is_superseded } => receiving.on_complete(body, is_superseded, fill, cx),
        BodyEvent::Overflow(Refusal::TooLarge) if receiving.may_segment(fill) => {
            let command = receiving.go_on_in_segments(fill);
            return (Phase::Receiving(receiving), command);
        }
        BodyEvent::Overflow(refusal) => receiving.on_overflow(refusal, fill, cx),
        BodyEvent::Broken(kind) => fill.fail(Failure::unanswered(kind), None, cx),
    };
    conclude(conclusion, fill)
}

/// Every fill ends here. The flight is closed first and a follow-up starts next, so that a waiter who is told to
/// look again joins the follow-up and never this flight. Redis is told last, so no client waits for that.
fn conclude(conclusion: Conclusion, fill: &mut Progress) -> Transition {
    let Conclusion { outcome, for_leader, withheld, follow_up, settlement } = conclusion;
    fill.flight.close();
    fill.notices.extend(follow_up.map(|request| Notice::StartFill { request, previous: fill.flight.previous() }));
    fill.notices.extend(for_leader.map(|(outcome, response)| Notice::TellLeader { outcome, response }));
    fill.notices.push(Notice::TellAll { outcome, withheld });
    match settlement {
        _ if !fill.holds_lease => STOP,
        Settlement::Commit(entry) => {
            (Phase::Committing(entry.clone()), FillCommand::Commit { entry, stamp: fill.stamp.position })
        }
        Settlement::Release { end, retired } => (Phase::Releasing, FillCommand::Release { end, retired }),
    }
}
