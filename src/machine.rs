//! The decisions of a node as state machines: an event goes in, and the next thing to do comes out.
//!
//! Nothing here does I/O, sleeps, reads a clock or draws a random number. The modules above carry out the commands
//! against real sockets, and the simulation in `tests/simulation` carries out the same commands against models.
//!
//! | machine | follows | driven by |
//! |---|---|---|
//! | [`Waiter`] | one read that memory cannot answer at once | `fill::resolve` |
//! | [`Fill`] | one fetch for a key: lease, origin, store | `fill::driver` |
//! | [`Publication`] | one purge or write on its way to the log | `purge::purger` |
//! | [`Follower`] | this node's reading of the purge log | `purge::follow` |

mod breaker;
mod context;
mod fill;
mod flight;
mod flights;
mod lease;
mod log;
mod origin_request;
mod outcome;
mod purge;
mod refresh;
mod request;
mod roster;
mod route;
mod segment_error;
mod segment_request;
mod unavailable;
mod unstored_runs;
mod waiter;

pub use context::{Context, backoff};
pub use fill::{Admission, BodyEvent, Buffered, Denial, Fill, FillCommand, FillEvent, FillStep, Notice};
pub use flight::Flight;
pub use flights::{Flights, Joined};
pub use lease::{LEASE_LASTS, LEASE_POLLED_EVERY, LEASE_RENEWED_EVERY, LeaseEnd, Lookup, LookupReply, StoredEntry};
pub use log::{LogRecord, Logged, Reached};
pub use origin_request::OriginRequest;
pub use outcome::{EntrySource, Failure, FailureKind, Outcome, Overloaded};
pub use purge::{
    Follower, FollowerCommand, FollowerEvent, Publication, PublishCommand, PublishEvent, PurgeState, ShardHealth,
};
pub use refresh::{RefreshNeed, claim_refresh, refresh_need};
pub use request::{Cause, FillRequest};
pub use roster::{Confirmations, Heartbeat, HeartbeatReply, ListedMember, MEMBER_FOR, Roster};
pub use route::RouteState;
pub use segment_error::SegmentError;
pub use segment_request::SegmentRequest;
pub use unavailable::Unavailable;
pub use waiter::{Forward, Join, Next, Purpose, Resolution, Tier, Waiter};
