//! A fill's first step: find the entry in Redis, or get the lease, or wait for the node that has it.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::task::Fill;
use super::{Cache, CameFrom, Cause, Failure, Outcome};
use crate::clock;
use crate::fleet::{Fleet, Lease};
use crate::machine::{LEASE_LASTS, LeaseEnd, Lookup, LookupReply, StoredEntry};
use crate::memory::Stamp;
use crate::policy::{Access, Audience, Entry, Position, Read, Route, Scope, Vary, Verdict};

/// For when the message that a lease has ended is lost, or its node has died.
const POLL: Duration = Duration::from_millis(200);
/// Entries that turn out useless and leases that turn out purged, before a fill stops asking.
const MOST_SETBACKS: u32 = 8;

impl Fill {
    /// `Ok` means that this node fetches: with the lease, or without if Redis fails. `Err` ends the fill.
    pub async fn coordinate(&mut self, fleet: &Fleet) -> Result<Option<Lease>, Outcome> {
        if let Some(released) = self.cache.releases.pending(self.order.id) {
            let limit = self.cache.site.load().config.redis.as_ref().map_or(POLL, |redis| redis.timeout);
            let _ = timeout(limit, released.cancelled()).await;
            self.restamp();
        }
        let (read, lane) = (self.order.read.clone(), self.order.lane.clone());
        let lease = fleet.entries.lease(read.request.target(), read.key, self.order.id);
        let gives_up = self.started + lane.limits.settings.queue_wait + lane.timeout() * 2 + LEASE_LASTS;
        let mut lookup = self.first_lookup();
        let (mut setbacks, mut failed_for_another) = (0, false);
        while setbacks < MOST_SETBACKS && Instant::now() < gives_up && fleet.is_usable() {
            let ended = fleet.entries.ending(&lease);
            lookup.stamp = Some(self.stamp.position);
            lookup.heeds_backoff = self.has_fallback() && !failed_for_another;
            lookup.for_client = self.flight.awaited.initialized();
            let found = fleet.entries.look_up(&lease, &lookup).await;
            lookup.replicas = None;
            match found {
                Ok(LookupReply::Leased) => return Ok(Some(lease)),
                Ok(LookupReply::Varies(vary)) => return Err(Outcome::Varies(vary.into())),
                Ok(LookupReply::Entry(stored)) => {
                    lookup.known = stored.version.clone();
                    if let Some(entry) = self.cache.accept(stored, self.stamp, &lane.route) {
                        self.consider(entry, !lookup.awaited.is_empty())?;
                    }
                    setbacks += 1;
                }
                Ok(LookupReply::Held { .. } | LookupReply::Ended(_)) if !self.manner.hopeful => break,
                // The last holder stored nothing, and signed-in clients would otherwise take turns node by node.
                Ok(LookupReply::Held { token, .. }) if self.order.is_guarded() && lookup.awaited_another(&token) => {
                    break;
                }
                Ok(LookupReply::Held { token, stamp }) if self.is_purged(stamp) => {
                    lookup.beaten = token;
                    setbacks += 1;
                }
                Ok(LookupReply::Held { token, .. }) => {
                    lookup.awaited = token;
                    let _ = timeout(POLL, ended).await;
                }
                Ok(LookupReply::Ended(LeaseEnd::Unshared(refusal))) => {
                    self.refuse(refusal);
                    return Err(Outcome::Unshared { refusal, guarded: false });
                }
                Ok(LookupReply::Ended(LeaseEnd::Failed { status, retry_after, backoff, blame })) => {
                    let backoffs = &self.cache.backoffs;
                    self.flight.previous().inspect(|entry| backoffs.start(entry, blame, backoff, clock::now()));
                    failed_for_another = lookup.awaited.is_empty() && !blame.covers(&read, &lane.route);
                    if !failed_for_another {
                        return Err(Outcome::Failed(Failure { status, retry_after, detail: "origin-failed", blame }));
                    }
                }
                Ok(LookupReply::Ended(LeaseEnd::HandedBack) | LookupReply::Absent) | Err(_) => break,
            }
            self.restamp();
        }
        self.restamp();
        Ok(None)
    }

    fn first_lookup(&self) -> Lookup {
        let mut lookup = Lookup {
            vary: self.order.vary.as_deref().map(Vary::as_str).unwrap_or_default().into(),
            replicas: matches!(self.order.cause, Cause::Client(_)).then_some(self.order.lane.route.replicas),
            ..Default::default()
        };
        self.flight.previous().inspect(|previous| lookup.knows(previous));
        lookup
    }

    /// Whether a purge has overtaken the lease with this stamp.
    /// One of a later epoch only shows that this node is a moment behind.
    fn is_purged(&self, stamp: Position) -> bool {
        stamp.epoch <= self.stamp.position.epoch
            && self.cache.memory.purges.verdict_in_redis(&self.order.descriptor(), stamp, self.stamp) != Verdict::Valid
    }

    /// Ends the fill with an entry from Redis, or else keeps it as the copy to replace.
    fn consider(&mut self, entry: Arc<Entry>, waited: bool) -> Result<(), Outcome> {
        let (now, order) = (clock::now(), &self.order);
        self.cache.memory.store(order.read.key, &entry, now);
        let access = order.read.access(&entry, &order.lane.route);
        if access != Access::Guarded {
            order.lane.streaks.of(&order.read, order.is_guarded()).end(now);
        }
        let fresh = now < entry.fresh_until();
        let enough = match order.cause {
            // The waiters see that it is not for them, and go their own way.
            _ if access != Access::Granted => true,
            Cause::Client(_) => entry.is_usable(now),
            Cause::Refresh(version) => fresh && entry.meta.version != version,
            Cause::Job => fresh && waited,
            Cause::FollowUp => fresh,
        };
        // A client that has joined a background fill need not wait for it either.
        if enough || (self.flight.awaited.initialized() && entry.is_usable(now)) {
            return Err(Outcome::Entry(entry, if waited { CameFrom::Fleet } else { CameFrom::Redis }));
        }
        self.flight.set_previous(Some(entry));
        Ok(())
    }
}

impl Cache {
    /// An entry from Redis, unless it is damaged or purged. `stamp` was taken before it was read.
    fn accept(&self, stored: StoredEntry, stamp: Stamp, route: &Route) -> Option<Arc<Entry>> {
        let (mut entry, position) = stored.entry?;
        if entry.audience.scope == Scope::Unrecorded {
            entry.audience = Audience::of_format_1(&entry, route)?;
        }
        entry.body = self.memory.home_for(std::mem::take(&mut entry.body));
        entry.mark_wanted();
        self.memory.purges.survives_in_redis(&entry, position, stamp, clock::now()).then(|| entry.into())
    }

    /// What Redis holds for a request, of any age. It takes no lease and stores nothing.
    pub async fn peek(&self, read: &Read, route: &Route) -> Option<Arc<Entry>> {
        let (fleet, stamp) = (self.fleet()?, self.memory.purges.stamp());
        let (mut read, mut vary) = (Cow::Borrowed(read), Vary::default());
        for _ in 0..MOST_SETBACKS {
            let lease = fleet.entries.lease(read.request.target(), read.key, vary.id(&read));
            match fleet
                .entries
                .look_up(&lease, &Lookup { vary: vary.as_str().into(), ..Default::default() })
                .await
                .ok()?
            {
                LookupReply::Varies(names) => vary = names,
                LookupReply::Entry(stored) => {
                    let entry = self.accept(stored, stamp, route)?;
                    let Access::Unlike(difference) = read.access(&entry, route) else { return Some(entry) };
                    read.to_mut().narrow(difference, route);
                    vary = Vary::default();
                }
                _ => break,
            }
        }
        None
    }
}
