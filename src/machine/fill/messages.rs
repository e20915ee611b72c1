//! What goes into a fill and what comes out. Each command names the event that answers it.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Response};

use crate::body::Body;
use crate::machine::lease::{LeaseEnd, Lookup, LookupReply};
use crate::machine::outcome::{FailureKind, Outcome, Overloaded};
use crate::machine::request::FillRequest;
use crate::machine::unavailable::Unavailable;
use crate::policy::{Entry, EntryBody, Position, Refusal, Request};

/// The driver carries out the notices in their order, and then the command.
pub struct FillStep {
    pub notices: Vec<Notice>,
    pub command: FillCommand,
}

/// The one thing that the fill waits for.
#[derive(strum::IntoStaticStr)]
pub enum FillCommand {
    /// Answered by [`FillEvent::LookedUp`]. From a reply of `Leased` until the fill has committed or
    /// begins to release, the driver also keeps renewing the lease.
    LookUp(Lookup),
    /// Wait for word that another node's lease has ended, but not for long, since that word can be lost.
    /// Answered by [`FillEvent::LeaseMayHaveEnded`].
    AwaitLease,
    /// Answered by [`FillEvent::Admitted`].
    Admit(Admission),
    /// Answered by [`FillEvent::Responded`] or [`FillEvent::NoResponse`], or by [`FillEvent::LeaderLeft`] if
    /// `ends_with_leader` is set.
    Send { request: Request, body: Bytes, ends_with_leader: bool },
    /// Read all of the body and show it to nobody. Answered by [`FillEvent::Buffered`].
    Buffer(Response<Body>),
    /// Read up to `limit` bytes of the body in a way that waiters can follow. Answered by [`FillEvent::Body`].
    Receive { body: Body, limit: usize },
    /// Go on with that. Answered by [`FillEvent::Body`].
    KeepReceiving,
    /// Start a download that cuts a body into these segments of `head`, and outlives the fill. Without `body`, it is
    /// the one that has overflowed. Answered by [`BodyEvent::Complete`] with the body of `head` when the first segment
    /// is there, or by an event that says why it is not.
    Download { head: Arc<Entry>, body: Option<Body>, indexes: Range<u32> },
    /// Store the entry in Redis and end the lease. Answered by [`FillEvent::Committed`].
    Commit { entry: Arc<Entry>, stamp: Position },
    /// End the lease without an entry, and delete `retired` from Redis. Answered by [`FillEvent::Released`].
    Release { end: LeaseEnd, retired: Option<Arc<Entry>> },
    /// The fill is over.
    Stop,
}

/// Which limits a request to the origin must pass. `limits.origin_rate` applies to every one.
#[derive(Clone, Copy, Debug)]
pub struct Admission {
    /// The route's `rate_limit`s on the leader's misses.
    pub charges_leader: bool,
    /// A place under `node_fills` and `fleet_fills`, which the driver holds until the fill stops asking the origin.
    pub takes_place: bool,
}

/// Something to do at once, which has no answer.
#[derive(strum::IntoStaticStr)]
pub enum Notice {
    /// Tell the leader alone. `response` is the origin's, for the outcomes that need it.
    TellLeader {
        outcome: Outcome,
        response: Option<Response<Body>>,
    },
    /// Tell every waiter that has not been told, and any that joins later.
    /// `withheld` are the headers that were not stored, and that only the leader gets.
    TellAll {
        outcome: Outcome,
        withheld: HeaderMap,
    },
    /// Join or start another fill, which nobody waits for.
    StartFill {
        request: FillRequest,
        previous: Option<Arc<Entry>>,
    },
    /// The leader asked for something that does not exist, which its `rate_limit` may count.
    FoundNothing,
    /// For metrics and events.
    Stored {
        entry: Arc<Entry>,
        took: Duration,
    },
    NotStored(Refusal),
}

#[derive(strum::IntoStaticStr)]
pub enum FillEvent {
    /// The first event. `has_redis` is whether Redis is configured, and `in_fleet` whether it is usable now.
    Start {
        has_redis: bool,
        in_fleet: bool,
    },
    LookedUp(Result<LookupReply, Unavailable>),
    LeaseMayHaveEnded,
    Admitted(Result<(), Denial>),
    /// The head has arrived. `is_empty` is set if the origin says that it found nothing, whatever its status.
    Responded {
        response: Response<Body>,
        is_empty: bool,
    },
    NoResponse(FailureKind),
    LeaderLeft,
    Buffered(Buffered),
    Body(BodyEvent),
    /// False if the lease had been lost, or Redis did not answer.
    Committed(bool),
    Released,
}

#[derive(Clone, Copy, Debug)]
pub enum Denial {
    /// The leader's `rate_limit` has no room for this long.
    RateLimit(Duration),
    Overloaded(Overloaded),
}

pub enum Buffered {
    /// `has_errors` is what [`crate::policy::graphql::has_errors`] says of it.
    Whole {
        body: Bytes,
        has_errors: bool,
    },
    /// It cannot be held, for this reason. `body` still gives all of it.
    TooLong {
        body: Body,
        refusal: Refusal,
    },
    Broken,
}

pub enum BodyEvent {
    /// The body did not follow its head at once, so waiters should read along.
    Slow,
    /// `is_superseded` is set if a reload has meanwhile replaced the origin that it came from.
    Complete {
        body: EntryBody,
        is_superseded: bool,
    },
    /// It is too long for the buffer. Unless a download takes it over, the driver passes the rest on to its readers
    /// after the fill has stopped.
    Overflow(Refusal),
    /// The budget had no room to begin, so the body comes back unread.
    NoRoom(Body),
    Broken(FailureKind),
}
