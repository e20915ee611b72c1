//! Entries and their leases.
//!
//! A node that misses an entry takes its lease, fetches from the origin, and commits the entry. Meanwhile the other
//! nodes find the lease held, and wait for it to end.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::futures::OwnedNotified;

use super::entry_reply::read_entry;
use super::index::EntryIndex;
use super::keys::Keys;
use super::large_values::{self, LARGEST_INLINE};
use super::lease::Lease;
use super::redis::{CallClass, Link, RedisCall, RedisReply, Result, Script, script};
use super::replicas::{Replica, ReplicaStore};
use super::token::random_token;
use crate::bodies::Reservation;
use crate::machine::{LEASE_LASTS, LeaseEnd, Lookup, LookupReply, StoredEntry, Unavailable};
use crate::policy::stored::{self, Summary};
use crate::policy::{Entry, EntryBody, Id, Position, Replicas, Selector, Vary};
use crate::{blocking, clock};

static LOOKUP: Script = script!("lookup");
static RENEW: Script = script!(when_full "renew");
static COMMIT: Script = script!("commit");
static RELEASE: Script = script!(when_full "release");
static QUERIES: Script = script!("queries");
static EVICTS: Script = script!(when_full "server", "evicts");
static RECLAIM: Script = script!("reclaim");

const MOST_VARIANTS: usize = 128;

/// The entries that the fleet shares. It keeps their replicas and the index in step with them.
pub struct EntryStore {
    link: Arc<Link>,
    keys: Keys,
    index: EntryIndex,
    replicas: ReplicaStore,
}

impl EntryStore {
    pub(super) fn new(link: Arc<Link>, keys: Keys, index: EntryIndex, replicas: ReplicaStore) -> EntryStore {
        EntryStore { link, keys, index, replicas }
    }

    /// Prepares a lease without calling Redis. `key` is the entry's id before `Vary` is applied.
    pub fn lease(&self, target: &str, key: Id, id: Id) -> Lease {
        let target = Selector::plain_target(target);
        let path = target.split_once('?').map(|(path, _)| self.keys.target(path));
        Lease { target: self.keys.target(&target), path, key, id, token: random_token() }
    }

    /// If the lease's target has a query, records that under the bare path. [`EntryStore::knows_of`] is then true for
    /// the path for at least `lasts`.
    async fn note_query(&self, lease: &Lease, lasts: Duration, class: CallClass) -> Result<()> {
        let Some(path) = &lease.path else { return Ok(()) };
        self.link.send(RedisCall::script(&QUERIES, [path.ids()]).ms(lasts).class(class)).await.map(drop)
    }

    /// Completes when another node's lease on this id may have ended since this call.
    pub fn ending(&self, lease: &Lease) -> OwnedNotified {
        self.link.ending(lease.id)
    }

    /// Looks for the entry, first in a replica if it is hot. If it is missing, `lookup` may ask to take the lease.
    pub async fn look_up(&self, lease: &Lease, lookup: &Lookup) -> Result<LookupReply> {
        let in_replica = match lookup.replicas {
            Some(rule) => self.replicas.look_up(lease, lookup, rule).await,
            None => None,
        };
        let mut found = match in_replica {
            Some(found) => found,
            None => self.look_up_original(lease, lookup).await?,
        };
        if let LookupReply::Entry(StoredEntry { entry, .. }) = &mut found {
            if lookup.follows_unlogged_write && self.may_have_evicted_trace(lease).await? {
                *entry = None;
            }
            if let Some(((entry, _), rule)) = entry.as_ref().zip(lookup.replicas) {
                self.replicas.note_requested_count(entry, rule);
            }
        }
        Ok(found)
    }

    /// Whether [`EntryStore::knows_of`] may have said no for this target only because a key was evicted.
    async fn may_have_evicted_trace(&self, lease: &Lease) -> Result<bool> {
        for keys in lease.path.iter().chain([&lease.target]) {
            if self.link.send(RedisCall::script(&EVICTS, [keys.ids()]).class(CallClass::Urgent)).await?.int()? == 1 {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Asks the master that holds the entry itself.
    async fn look_up_original(&self, lease: &Lease, lookup: &Lookup) -> Result<LookupReply> {
        let Lease { target, key, id, token, .. } = lease;
        let keys = [
            target.of(*id, "stale"),
            target.of(*id, "fresh"),
            target.of(*id, "lease"),
            target.of(*key, "vary"),
            target.ids(),
        ];
        let call = RedisCall::script(&LOOKUP, keys)
            .text(id)
            .text(&lookup.vary)
            .bytes(lookup.known.clone())
            .text(LARGEST_INLINE)
            .text(lookup.stamp.map_or("", |_| token))
            .text(lookup.stamp.unwrap_or_default())
            .ms(LEASE_LASTS)
            .text(&lookup.awaited_token)
            .text(&lookup.purged_token)
            .flag(lookup.heeds_backoff)
            .flag(lookup.for_client)
            .class(if lookup.awaited_token.is_empty() { CallClass::Urgent } else { CallClass::Normal });
        // Lifetimes count from before the call, so a slow reply can only make them shorter.
        let asked = clock::now();
        let reply = self.link.send(call).await?.list()?;
        let [echo, kind, rest @ ..] = &reply[..] else {
            return Err(Unavailable);
        };
        Ok(match (kind.text()?, rest) {
            _ if echo.parse::<Id>()? != *id => return Err(Unavailable),
            ("entry", found) => {
                let key = || target.of(*id, "stale");
                let read_large = |size| async move { large_values::read(&self.link, &key(), size).await };
                LookupReply::Entry(read_entry(read_large, *id, found, asked).await?)
            }
            ("varies", [names]) => LookupReply::Varies(Vary::parse(names.text()?)),
            ("absent", []) => LookupReply::Absent,
            ("leased", []) => {
                self.note_query(lease, LEASE_LASTS, CallClass::Urgent).await.map(|()| LookupReply::Leased)?
            }
            ("held", [token, stamp]) => {
                LookupReply::Held { token: token.parse()?, stamp: stamp.parse().unwrap_or_default() }
            }
            ("ended", [outcome, left]) => {
                LookupReply::Ended(LeaseEnd::decode(outcome.text()?, left.duration()?).ok_or(Unavailable)?)
            }
            _ => return Err(Unavailable),
        })
    }

    /// Extends the lease. Returns true if a client on another node waits for it.
    pub async fn renew(&self, lease: &Lease) -> Result<bool> {
        let call = RedisCall::script(&RENEW, [lease.target.of(lease.id, "lease"), lease.target.ids()]);
        let renewed = self.link.send(call.text(lease.id).text(&lease.token).ms(LEASE_LASTS));
        let (renewed, _) = tokio::join!(renewed, self.note_query(lease, LEASE_LASTS, CallClass::Normal));
        Ok(renewed?.int()? == 1)
    }

    /// Stores the entry and ends the lease. Returns false, and stores nothing, if the lease had been lost.
    pub async fn commit(&self, lease: &Lease, entry: &Arc<Entry>, stamp: Position) -> Result<bool> {
        let Lease { target, key, id, token, .. } = lease;
        self.note_query(lease, entry.expires().since(clock::now()) + LEASE_LASTS, CallClass::Normal).await?;
        let (mut upload, mut pieces) = (None, 0);
        let (value, rest) = match &entry.body {
            EntryBody::Whole(body) if body.len() > LARGEST_INLINE => {
                let (key, entry) = (upload.insert(target.of(*id, &format!("upload:{token}"))), entry.clone());
                pieces = Box::pin(large_values::upload(&self.link, key, body)).await?;
                blocking::spawn(move || stored::encode_around_body(&entry, stamp)).await.map_err(|_| Unavailable)?
            }
            _ => (stored::encode(entry, stamp), Vec::new()),
        };
        // Redis takes as long to join the pieces as a transfer of some of them.
        let class = if upload.is_some() { CallClass::Bulk(entry.size() / 4) } else { CallClass::Normal };
        let (_counted, now) = (Reservation::of_used(value.len()), clock::now());
        let keys = [
            target.of(*id, "lease"),
            target.of(entry.id, "stale"),
            target.of(entry.id, "fresh"),
            target.of(*key, "vary"),
            target.of(*key, "variants"),
            target.ids(),
        ];
        let call = RedisCall::script(&COMMIT, keys.into_iter().chain(upload))
            .text(id)
            .text(token)
            .text(self.keys.channel())
            .text(entry.id)
            .bytes(value)
            .ms(entry.fresh_until().since(now))
            .ms(entry.expires().since(now).max(Duration::from_millis(1)))
            .text(entry.descriptor().vary)
            .text(MOST_VARIANTS)
            .text(&target.prefix)
            .text(key)
            .text(pieces)
            .bytes(rest)
            .class(class);
        // No answer to a client depends on the index, so a failure to update it does not fail the commit.
        let (committed, _) = tokio::join!(self.link.send(call), self.index.add(entry, stamp));
        self.finish_lease(committed?).await
    }

    /// Handles the reply of a script that ends a lease. Deletes the replicas that it names as out of date, and returns
    /// whether this node still held the lease.
    async fn finish_lease(&self, reply: RedisReply) -> Result<bool> {
        let [held, replicas] = reply.array()?;
        self.replicas.delete(&replicas.list()?).await;
        Ok(held.int()? == 1)
    }

    /// Ends a lease without storing an entry. `retired` is the old entry, if that must be deleted too.
    pub async fn release(&self, lease: &Lease, ending: LeaseEnd, retired: Option<&Entry>) -> Result<()> {
        let backoff = if let LeaseEnd::Failed { backoff, .. } = ending { backoff } else { Duration::ZERO };
        let keys = ["lease", "stale", "fresh", "replicas"].map(|part| lease.target.of(lease.id, part));
        let call = RedisCall::script(&RELEASE, keys)
            .text(lease.id)
            .text(&lease.token)
            .text(self.keys.channel())
            .text(ending.encode())
            .ms(backoff)
            .flag(retired.is_some());
        self.finish_lease(self.link.send(call).await?).await?;
        match retired {
            Some(entry) => self.index.remove(entry.id, entry.meta.version, &entry.descriptor()).await,
            None => Ok(()),
        }
    }

    /// Whether Redis may hold an entry or a lease for this target, or for its path with any query.
    pub async fn knows_of(&self, target: &str) -> Result<bool> {
        if self.link.in_doubt() {
            return Ok(true);
        }
        let has_ids = |target: &str| {
            let ids = self.keys.target(target).ids();
            async { Ok(self.link.send(RedisCall::exists(ids).class(CallClass::Urgent)).await?.int()? != 0) }
        };
        let target = Selector::plain_target(target);
        let Some((path, _)) = target.split_once('?') else { return has_ids(&target).await };
        // Nodes that write format 1 record nothing under the bare path, so the full target is checked as well.
        let (under_path, under_target) = tokio::try_join!(has_ids(path), has_ids(&target))?;
        Ok(under_path || under_target)
    }

    /// Deletes a purged entry to free its memory. With `forgets`, [`EntryStore::knows_of`] also stops counting it.
    pub async fn reclaim(&self, summary: &Summary, forgets: bool) -> Result<()> {
        let (descriptor, id, version) = (summary.descriptor(), summary.id, summary.meta.version);
        let target = self.keys.target(&Selector::plain_target(descriptor.target));
        let call = RedisCall::script(
            &RECLAIM,
            [target.of(id, "stale"), target.of(id, "fresh"), target.of(id, "lease"), target.ids()],
        );
        self.link
            .send(call.text(id).bytes(version.to_be_bytes().to_vec()).flag(forgets).class(CallClass::Bulk(0)))
            .await?;
        self.index.remove(id, version, &descriptor).await
    }

    /// Builds the replicas of an entry that has just been committed, if it is hot.
    pub async fn replicate(&self, lease: &Lease, entry: &Entry, rule: Replicas) {
        self.replicas.build_all(lease, entry, rule).await;
    }

    /// Returns the address of the entry's master, and those of its replicas that can be reached.
    pub async fn copies(&self, summary: &Summary) -> (Option<String>, Vec<Replica>) {
        self.replicas.locate(summary).await
    }

    /// How many entries this node now reads through replicas.
    pub fn hot_entries(&self) -> usize {
        self.replicas.hot_entries()
    }
}
