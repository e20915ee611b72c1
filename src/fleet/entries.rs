//! Entries and their leases.

use std::time::Duration;

use bytes::Bytes;
use tokio::sync::futures::Notified;

use super::call::{Call, Pace, Reply, Script, script};
use super::keys::Place;
use super::uploads::Uploads;
use super::{Fleet, Result, Unavailable};
use crate::clock;
use crate::machine::{LEASE_LASTS, LeaseEnd, Lookup, LookupReply, StoredEntry};
use crate::policy::stored::{self, Summary};
use crate::policy::{Entry, Id, Position, Selector, Time, Vary};

static LOOKUP: Script = script!("lookup");
static RENEW: Script = script!(when_full "renew");
static COMMIT: Script = script!("commit");
static RELEASE: Script = script!(when_full "release");
static QUERIES: Script = script!("queries");
static RECLAIM: Script = script!("reclaim");

static UPLOADS: Uploads = Uploads::new();

const MOST_VARIANTS: usize = 128;
/// Larger values travel on the bulk connection.
pub(super) const LARGEST_INLINE: usize = 128 * 1024;

/// The right to fetch one entry for the whole fleet, or the wish for it.
#[derive(Clone, Debug)]
pub struct Lease {
    pub(super) place: Place,
    /// The place of the path alone, if the target has a query.
    pub(super) path: Option<Place>,
    pub(super) key: Id,
    pub(super) id: Id,
    pub(super) token: String,
}

impl Fleet {
    pub(super) fn place(&self, target: &str) -> Place {
        self.keys.place(Selector::place(&Selector::plain_target(target)))
    }

    /// `key` is the id before Vary.
    pub fn lease(&self, target: &str, key: Id, id: Id) -> Lease {
        let target = Selector::plain_target(target);
        let place = |target| self.keys.place(Selector::place(target));
        let path = target.split_once('?').map(|(path, _)| place(path));
        Lease { place: place(&target), path, key, id, token: super::token() }
    }

    /// Makes [`Fleet::knows_of`] true of the lease's path for at least this long.
    async fn note_query(&self, lease: &Lease, lasts: Duration, pace: Pace) -> Result<()> {
        let Some(path) = &lease.path else { return Ok(()) };
        self.link.send(Call::script(&QUERIES, [path.ids()]).ms(lasts).pace(pace)).await.map(drop)
    }

    /// Completes when another node's lease on this id may have ended since this call.
    pub fn ending(&self, lease: &Lease) -> Notified<'_> {
        self.link.ending(lease.id)
    }

    pub async fn look_up(&self, lease: &Lease, lookup: &Lookup) -> Result<LookupReply> {
        let Some(rule) = lookup.replicas else { return self.look_at_entry(lease, lookup).await };
        let found = match self.look_at_replica(lease, lookup, rule).await {
            Some(found) => found,
            None => self.look_at_entry(lease, lookup).await?,
        };
        if let LookupReply::Entry(StoredEntry { entry: Some((entry, _)), .. }) = &found {
            self.note_named(entry, rule);
        }
        Ok(found)
    }

    async fn look_at_entry(&self, lease: &Lease, lookup: &Lookup) -> Result<LookupReply> {
        let Lease { place, key, id, token, .. } = lease;
        let keys = [
            place.of(*id, "stale"),
            place.of(*id, "fresh"),
            place.of(*id, "lease"),
            place.of(*key, "vary"),
            place.ids(),
        ];
        let call = Call::script(&LOOKUP, keys)
            .text(id)
            .text(&lookup.vary)
            .bytes(lookup.known.clone())
            .text(LARGEST_INLINE)
            .text(lookup.stamp.map_or("", |_| token))
            .text(lookup.stamp.unwrap_or_default())
            .ms(LEASE_LASTS)
            .text(&lookup.awaited)
            .text(&lookup.beaten)
            .flag(lookup.heeds_backoff)
            .flag(lookup.for_client)
            .pace(if lookup.awaited.is_empty() { Pace::Urgent } else { Pace::Patient });
        // Counting lifetimes from before the call errs towards less life.
        let asked = clock::now();
        let reply = self.link.send(call).await?.list()?;
        let [echo, kind, rest @ ..] = &reply[..] else {
            return Err(Unavailable);
        };
        Ok(match (kind.text()?, rest) {
            _ if echo.parse::<Id>()? != *id => return Err(Unavailable),
            ("entry", found) => {
                let large = || Call::command("GET", &place.prefix).text(place.of(*id, "stale"));
                LookupReply::Entry(self.read_entry(large, *id, found, asked).await?)
            }
            ("varies", [names]) => LookupReply::Varies(Vary::parse(names.text()?)),
            ("absent", []) => LookupReply::Absent,
            ("leased", []) => self.note_query(lease, LEASE_LASTS, Pace::Urgent).await.map(|()| LookupReply::Leased)?,
            ("held", [token, stamp]) => {
                LookupReply::Held { token: token.parse()?, stamp: stamp.parse().unwrap_or_default() }
            }
            ("ended", [outcome, left]) => {
                LookupReply::Ended(LeaseEnd::decode(outcome.text()?, left.span()?).ok_or(Unavailable)?)
            }
            _ => return Err(Unavailable),
        })
    }

    /// `large` fetches a value that was too large to come with the rest.
    pub(super) async fn read_entry(
        &self,
        large: impl FnOnce() -> Call,
        id: Id,
        found: &[Reply],
        asked: Time,
    ) -> Result<StoredEntry> {
        let [version, fresh, kept, size, value] = found else {
            return Err(Unavailable);
        };
        let (version, size) = (Bytes::copy_from_slice(version.bytes()?), size.int()? as usize);
        let large =
            if size > LARGEST_INLINE { Some(self.link.send(large().pace(Pace::Bulk(size))).await?) } else { None };
        let value = large.as_ref().unwrap_or(value).bytes().map_or(&[][..], |value| value);
        let entry = stored::decode(value, id, asked + kept.span()?)
            .filter(|(entry, _)| entry.meta.version.to_be_bytes() == *version);
        if let Some((entry, _)) = &entry {
            entry.shorten(asked + fresh.span()?);
        }
        Ok(StoredEntry { version, entry: entry.map(|(entry, stamp)| (Box::new(entry), stamp)) })
    }

    /// True if a client on another node waits for the lease.
    pub async fn renew(&self, lease: &Lease) -> Result<bool> {
        let call = Call::script(&RENEW, [lease.place.of(lease.id, "lease"), lease.place.ids()]);
        let renewed = self.link.send(call.text(lease.id).text(&lease.token).ms(LEASE_LASTS));
        let (renewed, _) = tokio::join!(renewed, self.note_query(lease, LEASE_LASTS, Pace::Patient));
        Ok(renewed?.int()? == 1)
    }

    /// Stores the entry and ends the lease. False if the lease had been lost.
    pub async fn commit(&self, lease: &Lease, entry: &Entry, stamp: Position) -> Result<bool> {
        let Lease { place, key, id, token, .. } = lease;
        self.note_query(lease, entry.expires().since(clock::now()) + LEASE_LASTS, Pace::Patient).await?;
        let large = entry.size() > LARGEST_INLINE;
        let _room = if large { Some(UPLOADS.room_for(entry.size()).await?) } else { None };
        let now = clock::now();
        let keys = [
            place.of(*id, "lease"),
            place.of(entry.id, "stale"),
            place.of(entry.id, "fresh"),
            place.of(*key, "vary"),
            place.of(*key, "variants"),
            place.ids(),
        ];
        let call = Call::script(&COMMIT, keys)
            .text(id)
            .text(token)
            .text(self.keys.channel())
            .text(entry.id)
            .bytes(stored::encode(entry, stamp))
            .ms(entry.fresh_until().since(now))
            .ms(entry.expires().since(now).max(Duration::from_millis(1)))
            .text(entry.descriptor().vary)
            .text(MOST_VARIANTS)
            .text(&place.prefix)
            .text(key)
            .pace(if large { Pace::Bulk(entry.size()) } else { Pace::Patient });
        // Nothing depends on the index, so its failure is not this call's.
        let (committed, _) = tokio::join!(self.link.send(call), self.index(entry, stamp));
        self.settled(committed?).await
    }

    /// Takes the reply of a script that ends a lease: whether it was held, and the replicas that are now out of date.
    async fn settled(&self, reply: Reply) -> Result<bool> {
        let [held, replicas] = reply.array()?;
        self.drop_replicas(&replicas.list()?).await;
        Ok(held.int()? == 1)
    }

    /// Ends a lease that stored nothing. `retired` is the old copy, if that must go too.
    pub async fn release(&self, lease: &Lease, ending: LeaseEnd, retired: Option<&Entry>) -> Result<()> {
        let backoff = if let LeaseEnd::Failed { backoff, .. } = ending { backoff } else { Duration::ZERO };
        let keys = ["lease", "stale", "fresh", "replicas"].map(|part| lease.place.of(lease.id, part));
        let call = Call::script(&RELEASE, keys)
            .text(lease.id)
            .text(&lease.token)
            .text(self.keys.channel())
            .text(ending.encode())
            .ms(backoff)
            .flag(retired.is_some());
        self.settled(self.link.send(call).await?).await?;
        match retired {
            Some(entry) => self.unindex(entry.id, entry.meta.version, &entry.descriptor()).await,
            None => Ok(()),
        }
    }

    /// Whether any entry or lease may lie under this target, or under its path with any query.
    pub async fn knows_of(&self, target: &str) -> Result<bool> {
        if self.link.in_doubt() {
            return Ok(true);
        }
        let has_ids = |target: &str| {
            let ids = self.keys.place(Selector::place(target)).ids();
            async { Ok(self.link.send(Call::exists(ids).pace(Pace::Urgent)).await?.int()? != 0) }
        };
        let target = Selector::plain_target(target);
        let Some((path, _)) = target.split_once('?') else { return has_ids(&target).await };
        // A node of format 1 leaves no note under the path.
        let (under_path, under_target) = tokio::try_join!(has_ids(path), has_ids(&target))?;
        Ok(under_path || under_target)
    }

    /// Frees the memory of an entry that is purged. With `forgets`, [`Fleet::knows_of`] stops counting it.
    pub async fn reclaim(&self, summary: &Summary, forgets: bool) -> Result<()> {
        let (descriptor, id, version) = (summary.descriptor(), summary.id, summary.meta.version);
        let place = self.place(descriptor.target);
        let call =
            Call::script(&RECLAIM, [place.of(id, "stale"), place.of(id, "fresh"), place.of(id, "lease"), place.ids()]);
        self.link.send(call.text(id).bytes(version.to_be_bytes().to_vec()).flag(forgets).pace(Pace::Bulk(0))).await?;
        self.unindex(id, version, &descriptor).await
    }
}
