//! The `Fetching` and `Inspecting` phases: decide what becomes of the origin's response.

use std::time::Duration;

use http::header::{self, HeaderMap};
use http::{Response, StatusCode};

use super::messages::{Buffered, Notice};
use super::progress::{Conclusion, Progress, Settlement};
use crate::body::Body;
use crate::machine::context::Context;
use crate::machine::lease::LeaseEnd;
use crate::machine::origin_request::OriginRequest;
use crate::machine::outcome::{Failure, FailureKind, Outcome};
use crate::machine::request::{Cause, FillRequest};
use crate::memory::Asker;
use crate::policy::{Blame, Entry, Refusal, Time, blames_request, fields, graphql, is_failure, is_null};

const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(3600);

/// A request that has been sent.
pub struct Sent {
    pub request: OriginRequest,
    pub at: Time,
}

/// A response whose head has been judged.
pub struct Candidate {
    pub sent: Sent,
    pub response: Response<Body>,
    /// The origin answered 304, and `response` is the old copy with its new headers.
    pub is_confirmed: bool,
    /// The entry that it would become, still without its body.
    pub admitted: Result<Entry, Refusal>,
}

#[expect(clippy::large_enum_variant, reason = "it never outlives one step, so a box would only cost an allocation")]
pub enum Judgement {
    /// It can be stored as this entry, once its body has arrived.
    Receive {
        head: Box<Entry>,
        sent: Sent,
        response: Response<Body>,
        is_confirmed: bool,
    },
    /// The leader gets this response, and the same fill asks again for everyone.
    FollowUp(Refusal, Response<Body>),
    Conclude(Conclusion),
}

impl Sent {
    pub fn on_response(
        self,
        mut response: Response<Body>,
        is_empty: bool,
        fill: &mut Progress,
        cx: Context,
    ) -> Candidate {
        if fill.request.cause.is_client() && (is_empty || is_null(response.status())) {
            fill.notices.push(Notice::FoundNothing);
        }
        let is_confirmed = self.request.expand_confirmation(&mut response);
        let admitted =
            self.request.admit((fill.request.rules(), &fill.request.tags), &response, is_empty, &cx.arrival(self.at));
        Candidate { sent: self, response, is_confirmed, admitted }
    }

    pub fn on_no_response(&self, kind: FailureKind, fill: &Progress, cx: Context) -> Conclusion {
        let mut failure = Failure::unanswered(kind);
        if kind != FailureKind::Unreachable {
            failure.blame = self.request.blame(&fill.request, fill.fallback(cx).is_some(), failure.status);
        }
        fill.fail(failure, None, cx)
    }

    /// The leader gets the response if it was made for the leader's own request. Everyone else asks again.
    pub fn on_refusal(
        &self,
        refusal: Refusal,
        response: Response<Body>,
        fill: &mut Progress,
        cx: Context,
    ) -> Judgement {
        fill.notices.push(Notice::NotStored(refusal));
        if self.request.invites_follow_up(refusal) {
            return follow_up(&self.request, refusal, response, fill, cx);
        }
        let mut conclusion = Conclusion::new(fill.unshared(refusal));
        if blames_request(response.status()) && fill.request.cause != Cause::Job {
            // The origin cannot take one client's headers. That says nothing of the key or its old copy.
            fill.note_failed_follow_up(refusal, cx);
            if fill.flight.previous().is_some_and(|entry| entry.is_usable(cx.now)) {
                conclusion.outcome = Outcome::Retry;
            }
        } else if self.may_deny_one_client(response.status(), fill) {
            let retired = fill.flight.previous().inspect(|entry| cx.memory.retire(entry));
            fill.request.unstored_run().extend();
            conclusion.outcome = Outcome::TryOnceMore;
            conclusion.settlement = Settlement::Release { end: LeaseEnd::HandedBack, retired };
        } else {
            conclusion.settlement = fill.retire_previous(refusal, cx);
        }
        if self.request.is_clients_own(fill.request.rules()) {
            conclusion.for_leader = Some((Outcome::OwnResponse(refusal), Some(response)));
        }
        Judgement::Conclude(conclusion)
    }

    /// A firewall may turn away one client and serve the rest, so a first 401 or 403 does not end the herd's sharing.
    fn may_deny_one_client(&self, status: StatusCode, fill: &Progress) -> bool {
        matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)
            && matches!(fill.request.cause, Cause::Miss | Cause::Refresh(_))
            && !fill.request.is_guarded()
            && self.request.blame(&fill.request, true, status) != Blame::Nobody
    }
}

impl Candidate {
    /// GraphQL reports a failure inside a 200, so such a body is read to its end before anyone gets it.
    /// An answer that is not stored anyway matters only if it would retire a good copy.
    pub fn needs_inspection(&self, fill: &Progress, cx: Context) -> bool {
        let request = &fill.request.read.request;
        let matters = match self.admitted {
            Ok(_) => true,
            Err(Refusal::Stream | Refusal::TooLarge) => false,
            Err(_) => self.response.status().is_success() && fill.fallback(cx).is_some(),
        };
        matters && !self.is_confirmed && fill.request.rules().sql.is_none() && graphql::may_be_query(request)
    }

    /// The body, with the one header that is needed to read it. [`Candidate::on_buffered`] takes it back.
    pub fn lend_body(&mut self) -> Response<Body> {
        let mut lent = Response::new(std::mem::take(self.response.body_mut()));
        let codings = self.response.headers().get_all(header::CONTENT_ENCODING).iter().cloned();
        lent.headers_mut().extend(codings.map(|coding| (header::CONTENT_ENCODING, coding)));
        lent
    }

    pub fn on_buffered(mut self, buffered: Buffered, fill: &mut Progress, cx: Context) -> Judgement {
        let (body, refusal) = match buffered {
            Buffered::Whole { body, has_errors } => (body.into(), has_errors.then_some(Refusal::Errors)),
            Buffered::TooLong { body, refusal } => (body, Some(refusal)),
            Buffered::Broken => return Judgement::Conclude(self.sent.on_no_response(FailureKind::Broken, fill, cx)),
        };
        *self.response.body_mut() = body;
        self.admitted = refusal.map_or(self.admitted, Err);
        self.judge(fill, cx)
    }

    pub fn judge(self, fill: &mut Progress, cx: Context) -> Judgement {
        if let Some(failure) = self.failure(fill, cx) {
            let is_own = self.sent.request.fails_like_clients_own(self.response.headers());
            return Judgement::Conclude(fill.fail(failure, is_own.then_some(self.response), cx));
        }
        let Candidate { sent, response, is_confirmed, admitted } = self;
        if !is_failure(response.status()) {
            fill.request.route.breaker.succeed();
        }
        match admitted {
            Ok(head) => Judgement::Receive { head: head.into(), sent, response, is_confirmed },
            Err(refusal) => sent.on_refusal(refusal, response, fill, cx),
        }
    }

    /// A failure never replaces a good copy. With none to protect, a 5xx that states its freshness is stored.
    fn failure(&self, fill: &Progress, cx: Context) -> Option<Failure> {
        let has_copy = fill.fallback(cx).is_some();
        let status = match (self.response.status(), &self.admitted) {
            (status, Err(Refusal::Errors)) if status.is_success() && has_copy => StatusCode::BAD_GATEWAY,
            (status, admitted) if is_failure(status) && (admitted.is_err() || has_copy) => status,
            (_, admitted) if has_copy && self.sent.request.is_inconclusive(admitted) => StatusCode::BAD_GATEWAY,
            _ => return None,
        };
        let blame = self.sent.request.blame(&fill.request, has_copy, status);
        Some(Failure {
            kind: FailureKind::Failed,
            status,
            retry_after: retry_after(self.response.headers(), cx),
            blame,
        })
    }
}

/// The response is the leader's alone, but one that is fetched for everyone could be stored.
fn follow_up(
    sent: &OriginRequest,
    refusal: Refusal,
    response: Response<Body>,
    fill: &Progress,
    cx: Context,
) -> Judgement {
    let conclusion = if sent.cannot_be_repeated(response.headers()) {
        // The next waiter's request may be an ordinary one, but those who wait for a signed request have its signature.
        let is_worth_retry = fill.request.cause == Cause::Miss && !fill.request.read.is_signed();
        without_follow_up(is_worth_retry, refusal, fill, cx)
    } else if is_follow_up_futile(fill, cx) {
        without_follow_up(true, refusal, fill, cx)
    } else {
        fill.note_storable(cx);
        if fill.sharing.expects_cacheable {
            return Judgement::FollowUp(refusal, response);
        }
        // This fill has no place under the limits, and others like it may be running. They all share one that has.
        let read = fill.request.read.for_everyone(fill.request.rules()).detached().into();
        let follow_up = Some(FillRequest { read, cause: Cause::FollowUp, ..fill.request.clone() });
        Conclusion { follow_up, ..Conclusion::new(Outcome::Retry) }
    };
    Judgement::Conclude(Conclusion { for_leader: Some((Outcome::OwnResponse(refusal), Some(response))), ..conclusion })
}

/// The key's last follow-up stored nothing. For a herd of guests another is worth it all the same, since each of them
/// would otherwise fetch alone.
fn is_follow_up_futile(fill: &Progress, cx: Context) -> bool {
    let is_herd_of_guests = fill.flight.followers() > 0 && !fill.request.is_guarded();
    !is_herd_of_guests && cx.memory.unshared(fill.request.id, Asker::FollowUp, cx.now).is_some()
}

/// Guests share one more try if that `is_worth_retry`. Otherwise each waiter asks the origin for itself.
fn without_follow_up(is_worth_retry: bool, refusal: Refusal, fill: &Progress, cx: Context) -> Conclusion {
    if is_worth_retry && !fill.request.is_guarded() {
        return Conclusion::new(Outcome::TryOnceMore);
    }
    fill.note_unshared(refusal, cx);
    let settlement = Settlement::release(fill.unshared_end(refusal));
    Conclusion { settlement, ..Conclusion::new(fill.unshared(refusal)) }
}

fn retry_after(headers: &HeaderMap, cx: Context) -> Option<Duration> {
    let value = fields::bytes(headers, header::RETRY_AFTER)?;
    let until_date = || fields::date(value)?.duration_since(cx.wall).ok();
    Some(fields::number(value).map(Duration::from_secs).or_else(until_date)?.min(LONGEST_RETRY_AFTER))
}
