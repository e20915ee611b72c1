//! What a fill tells those who wait for it.

use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;

use crate::policy::{Blame, Entry, Refusal, Vary};

/// Each waiter gets exactly one. The leader is the waiter that started the fill.
#[derive(Clone, Debug, strum::IntoStaticStr)]
pub enum Outcome {
    Entry(Arc<Entry>, EntrySource),
    /// An entry whose body is still arriving.
    Streaming(Arc<Entry>),
    /// The responses vary on other fields than the fill assumed.
    Varies(Arc<Vary>),
    /// The fill has nothing for the waiter, who should look again.
    Retry,
    /// Each waiter needs an answer of its own. With `only_guarded`, that is known only of those with credentials.
    Unshared {
        refusal: Refusal,
        only_guarded: bool,
    },
    /// The answer was due to the leader's own request, and may not hold for others. They share one more try.
    TryOnceMore,
    Failed(Failure),
    Overloaded(Overloaded),
    /// For the leader only: the origin's answer to its own request, which was not stored for this reason.
    OwnResponse(Refusal),
    /// For the leader only: the origin's page for this failure.
    OwnFailure(Failure),
    /// For the leader only: its rate limit has no room for this long.
    RateLimited(Duration),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum EntrySource {
    Memory,
    Redis,
    /// Another node's fill, which this one waited for.
    OtherNode,
    /// The origin. `confirmed` is set if it answered 304 for the old copy.
    Origin {
        confirmed: bool,
    },
}

/// The origin's limits had no room within `queue_wait`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Overloaded {
    pub retry_after: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Failure {
    pub kind: FailureKind,
    pub status: StatusCode,
    pub retry_after: Option<Duration>,
    pub blame: Blame,
}

/// Its name is the `detail` of Cache-Status.
#[derive(Clone, Copy, Debug, PartialEq, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case", prefix = "origin-")]
pub enum FailureKind {
    /// The request was not sent.
    Unreachable,
    Broken,
    Timeout,
    /// The origin answered with a 5xx or a 429, or with GraphQL's errors.
    Failed,
}

impl Failure {
    /// A failure that has no status from the origin.
    pub fn unanswered(kind: FailureKind) -> Failure {
        let status = if kind == FailureKind::Timeout { StatusCode::GATEWAY_TIMEOUT } else { StatusCode::BAD_GATEWAY };
        Failure { kind, status, retry_after: None, blame: Blame::Nobody }
    }
}
