//! The `Leasing` phase: find the entry in Redis, or get the lease, or wait for the node that has it.

use std::sync::Arc;

use super::messages::FillCommand;
use super::progress::Progress;
use crate::machine::context::Context;
use crate::machine::lease::{LeaseEnd, Lookup, LookupReply, StoredEntry};
use crate::machine::outcome::{EntrySource, Failure, FailureKind, Outcome};
use crate::machine::request::Cause;
use crate::policy::{Access, Entry, Position, Time, Vary, Verdict};

/// After this many entries that were of no use and leases that were purged, the fill stops asking Redis.
const MOST_SETBACKS: u32 = 8;

pub struct Leasing {
    lookup: Lookup,
    setbacks: u32,
    gives_up: Time,
    /// The fleet's last failure was blamed on another client, so this fill ignores its backoff.
    skips_backoff: bool,
}

#[expect(clippy::large_enum_variant, reason = "it never outlives one step, so a box would only cost an allocation")]
pub enum LeasingResult {
    /// Stay in this phase.
    Wait(FillCommand),
    /// This node fetches: with the lease if it got one, or else without.
    Fetch,
    /// There is nothing to fetch.
    Found(Outcome),
}

impl Leasing {
    pub fn new(fill: &Progress, started: Time) -> Leasing {
        let request = &fill.request;
        let mut lookup = Lookup {
            vary: request.vary.as_deref().map(Vary::as_str).unwrap_or_default().into(),
            replicas: request.cause.is_client().then_some(request.rules().replicas),
            ..Default::default()
        };
        fill.flight.previous().inspect(|previous| lookup.knows(previous));
        Leasing { lookup, setbacks: 0, gives_up: started + request.route.longest_lease_wait, skips_backoff: false }
    }

    /// Asks Redis, for the first time or again.
    pub fn ask(&mut self, fill: &mut Progress, cx: Context) -> LeasingResult {
        fill.restamp(cx);
        if self.setbacks >= MOST_SETBACKS || cx.now >= self.gives_up {
            return LeasingResult::Fetch;
        }
        let lookup = Lookup {
            stamp: Some(fill.stamp.position),
            heeds_backoff: fill.fallback(cx).is_some() && !self.skips_backoff,
            for_client: fill.flight.is_awaited(),
            follows_unlogged_write: cx.memory.unlogged_paths.contains(fill.request.read.request.target()),
            ..self.lookup.clone()
        };
        // Only the first look may go to a replica, since only the entry's own master has the lease.
        self.lookup.replicas = None;
        LeasingResult::Wait(FillCommand::LookUp(lookup))
    }

    pub fn on_reply(&mut self, reply: LookupReply, fill: &mut Progress, cx: Context) -> LeasingResult {
        match reply {
            LookupReply::Leased => {
                fill.holds_lease = true;
                LeasingResult::Fetch
            }
            LookupReply::Varies(vary) => LeasingResult::Found(Outcome::Varies(vary.into())),
            LookupReply::Entry(stored) => self.on_entry(stored, fill, cx),
            LookupReply::Held { token, stamp } if fill.sharing.expects_cacheable => {
                self.on_held(token, stamp, fill, cx)
            }
            LookupReply::Ended(end) if fill.sharing.expects_cacheable => self.on_ended(end, fill, cx),
            LookupReply::Held { .. } | LookupReply::Ended(_) | LookupReply::Absent => Leasing::without_lease(fill, cx),
        }
    }

    pub fn without_lease(fill: &mut Progress, cx: Context) -> LeasingResult {
        fill.restamp(cx);
        LeasingResult::Fetch
    }

    fn has_waited(&self) -> bool {
        !self.lookup.awaited_token.is_empty()
    }

    /// Ends the fill with an entry from Redis, or else keeps it as the copy to replace.
    fn on_entry(&mut self, stored: StoredEntry, fill: &mut Progress, cx: Context) -> LeasingResult {
        self.lookup.known = stored.version.clone();
        if let Some(entry) = stored.accept(fill.request.rules(), &cx.memory.purges, fill.stamp, cx.now) {
            cx.memory.store(fill.request.read.key, &entry, cx.now);
            if self.is_enough(&entry, fill, cx) {
                let source = if self.has_waited() { EntrySource::OtherNode } else { EntrySource::Redis };
                return LeasingResult::Found(Outcome::Entry(entry, source));
            }
            fill.flight.set_previous(Some(entry));
        }
        self.setbacks += 1;
        self.ask(fill, cx)
    }

    fn is_enough(&self, entry: &Arc<Entry>, fill: &Progress, cx: Context) -> bool {
        let (request, is_fresh) = (&fill.request, cx.now < entry.fresh_until());
        let access = request.read.access(entry, request.rules());
        if access != Access::Guarded {
            request.unstored_run().end(cx.now);
        }
        match request.cause {
            // The waiters will see that it is not for them, and do what follows from that.
            _ if access != Access::Granted => true,
            // A client need not wait, even if it has only joined a fill that the background began.
            _ if fill.flight.is_awaited() && entry.is_usable(cx.now) => true,
            Cause::Miss | Cause::Retry | Cause::Unshared(_) => false,
            Cause::Refresh(version) => is_fresh && entry.meta.version != version,
            Cause::Job => is_fresh && self.has_waited(),
            Cause::FollowUp => is_fresh,
        }
    }

    fn on_held(&mut self, token: String, stamp: Position, fill: &mut Progress, cx: Context) -> LeasingResult {
        // The lease has changed hands with no entry stored, so the answer is probably one for each user.
        // This fill fetches now, and does not wait for each node in turn.
        if fill.request.is_guarded() && self.has_waited() && self.lookup.awaited_token != token {
            return Leasing::without_lease(fill, cx);
        }
        // A purge that came after the holder's stamp makes its answer useless here, so the next look takes the lease
        // away. A stamp from a later epoch only shows that this node is a moment behind.
        let verdict = || cx.memory.purges.verdict_in_redis(&fill.request.descriptor(), stamp, fill.stamp);
        if stamp.epoch <= fill.stamp.position.epoch && verdict() != Verdict::Valid {
            self.lookup.purged_token = token;
            self.setbacks += 1;
            return self.ask(fill, cx);
        }
        self.lookup.awaited_token = token;
        LeasingResult::Wait(FillCommand::AwaitLease)
    }

    /// Another node's fetch has stored nothing, and this says why.
    fn on_ended(&mut self, end: LeaseEnd, fill: &mut Progress, cx: Context) -> LeasingResult {
        match end {
            LeaseEnd::HandedBack => Leasing::without_lease(fill, cx),
            LeaseEnd::Unshared(refusal) => {
                fill.retire_previous(refusal, cx);
                LeasingResult::Found(Outcome::Unshared { refusal, only_guarded: false })
            }
            LeaseEnd::Failed { status, retry_after, backoff, blame } => {
                fill.flight.previous().inspect(|entry| cx.memory.backoffs.start(entry, blame, backoff, cx.now));
                if self.has_waited() || blame.covers(&fill.request.read, fill.request.rules()) {
                    let failure = Failure { kind: FailureKind::Failed, status, retry_after, blame };
                    return LeasingResult::Found(Outcome::Failed(failure));
                }
                self.skips_backoff = true;
                self.ask(fill, cx)
            }
        }
    }
}
