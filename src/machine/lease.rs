//! What a fill and Redis say to each other about an entry and its lease.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::StatusCode;

use crate::memory::{Purges, Stamp};
use crate::policy::{Blame, Entry, Position, Refusal, Replicas, Route, Scope, Time, Vary, audience_of_format_1};

/// A lease is the right to fetch one entry for the whole fleet. It lapses after this long unless it is renewed.
pub const LEASE_LASTS: Duration = Duration::from_secs(2);
pub const LEASE_RENEWED_EVERY: Duration = Duration::from_millis(500);
/// Those who wait for a lease look this often, in case the message of its end is lost or its node has died.
pub const LEASE_POLLED_EVERY: Duration = Duration::from_millis(200);

/// Asks Redis for an entry, or else for its lease.
#[derive(Clone, Debug, Default)]
pub struct Lookup {
    /// The Vary names from which the id was made.
    pub vary: String,
    /// A version that the caller has, or has found useless.
    pub known: Bytes,
    /// The stamp for the lease. `None` only looks.
    pub stamp: Option<Position>,
    /// The token of the lease that the caller has been waiting for.
    pub awaited_token: String,
    /// The token of a lease that the caller has proved purged.
    pub purged_token: String,
    /// The caller has a copy to serve, so it leaves a key alone whose fetch has just failed.
    pub heeds_backoff: bool,
    /// A client waits, which the lease's holder is told.
    pub for_client: bool,
    /// A write to the path was [not logged](crate::memory::UnloggedPaths), so an entry is of no use if Redis has
    /// evicted any key.
    pub follows_unlogged_write: bool,
    /// The route's rule, for a look that a replica may answer.
    pub replicas: Option<Replicas>,
}

impl Lookup {
    pub fn knows(&mut self, entry: &Entry) {
        self.known = Bytes::copy_from_slice(&entry.meta.version.to_be_bytes());
    }
}

pub struct StoredEntry {
    pub version: Bytes,
    /// `None` for a value that is damaged, misdelivered or of an unknown format, or that a write may have outdated.
    pub entry: Option<(Box<Entry>, Position)>,
}

impl StoredEntry {
    /// The entry, unless it is damaged, purged or not to be served. `read_at` was taken before Redis was asked.
    pub fn accept(self, route: &Route, purges: &Purges, read_at: Stamp, now: Time) -> Option<Arc<Entry>> {
        let (mut entry, position) = self.entry?;
        if entry.audience().scope == Scope::Unrecorded {
            entry.set_audience(audience_of_format_1(&entry, route)?);
        }
        entry.mark_wanted();
        purges.survives_in_redis(&entry, position, read_at, now).then(|| entry.into())
    }
}

/// What Redis says to a [`Lookup`].
#[derive(strum::IntoStaticStr)]
pub enum LookupReply {
    Entry(StoredEntry),
    Varies(Vary),
    Absent,
    Leased,
    Held { token: String, stamp: Position },
    Ended(LeaseEnd),
}

/// How a lease ended without an entry.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LeaseEnd {
    /// Another node should try.
    HandedBack,
    Unshared(Refusal),
    Failed {
        status: StatusCode,
        retry_after: Option<Duration>,
        backoff: Duration,
        blame: Blame,
    },
}

impl LeaseEnd {
    pub fn encode(self) -> String {
        match self {
            LeaseEnd::HandedBack => String::new(),
            LeaseEnd::Unshared(refusal) => format!("unshared {}", <&str>::from(refusal)),
            LeaseEnd::Failed { status, retry_after, blame, .. } => {
                let after = retry_after.map(|after| after.as_secs().to_string()).unwrap_or_default();
                // A node of format 1 reads no more than three words.
                let blamed = if blame == Blame::Nobody { String::new() } else { format!("/{blame}") };
                format!("failed {} {after}{blamed}", status.as_u16())
            }
        }
    }

    pub fn decode(text: &str, backoff: Duration) -> Option<LeaseEnd> {
        match text.split(' ').collect::<Vec<_>>()[..] {
            ["unshared", refusal] => refusal.parse().ok().map(LeaseEnd::Unshared),
            ["failed", status, rest] => {
                let (after, blame) = rest.split_once('/').unwrap_or((rest, ""));
                Some(LeaseEnd::Failed {
                    status: status.parse().ok().filter(|status| crate::policy::is_failure(*status))?,
                    retry_after: after.parse().ok().map(Duration::from_secs),
                    backoff,
                    blame: blame.parse().ok()?,
                })
            }
            _ => None,
        }
    }
}
