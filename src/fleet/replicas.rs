//! Short-lived copies of hot entries, which spread the reads over several masters.
//!
//! A replica is built in three steps:
//!
//! 1. The builder puts a ticket in the replica's key.
//! 2. It reads the entry, and adds the replica to the entry's list of replicas.
//! 3. It replaces the ticket with the value, but only if the ticket is still there.
//!
//! A node that replaces or retires the entry deletes every key on that list, including tickets. So a slow builder
//! cannot bring an old version back. A replica carries the entry's stamp, so purges apply to it as to the entry.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use parking_lot::Mutex;

use super::entry_reply::read_entry;
use super::hot_entries::HotEntries;
use super::keys::{Keys, TargetKeys};
use super::large_values::LARGEST_INLINE;
use super::lease::Lease;
use super::redis::{CallClass, Link, RedisCall, RedisReply, Result, Script, script};
use super::token::random_token;
use crate::bodies::Reservation;
use crate::clock;
use crate::machine::{Lookup, LookupReply, Roster, StoredEntry, Unavailable};
use crate::policy::stored::Summary;
use crate::policy::{Entry, Id, Listing, Replicas, Selector, Vary};

static READ: Script = script!("replica_read");
static SOURCE: Script = script!("replica_source");
static WRITE: Script = script!("replica_write");
static LIFE: Script = script!("replica_life");

/// The longest life of a replica. If its master cannot be reached, a replica can outlive its entry by this long.
pub const LONGEST_LIFE: Duration = Duration::from_secs(10);
/// A replica lives for a random fraction, in this range, of [`LONGEST_LIFE`] or of the entry's remaining freshness,
/// whichever is shorter.
const JITTER: std::ops::Range<f64> = 0.5..0.95;
const TICKET_LASTS: Duration = Duration::from_secs(1);

/// Where a replica is stored, and how much longer it lives.
pub struct Replica {
    pub key: String,
    pub server: Option<String>,
    pub left: Duration,
}

/// A call that reads a replica, or puts the ticket in its key if there is none. With `overwrite`, the ticket replaces
/// whatever is there.
fn read_or_reserve(replica: &str, ticket: &str, overwrite: bool) -> RedisCall {
    RedisCall::script(&READ, [replica.into()]).text(ticket).ms(TICKET_LASTS).text(LARGEST_INLINE).flag(overwrite)
}

pub struct ReplicaStore {
    link: Arc<Link>,
    keys: Keys,
    /// The size of the fleet decides how many reads on this node make an entry hot.
    roster: Arc<Mutex<Roster>>,
    hot: Mutex<HotEntries>,
}

impl ReplicaStore {
    pub fn new(link: Arc<Link>, keys: Keys, roster: Arc<Mutex<Roster>>) -> ReplicaStore {
        ReplicaStore { link, keys, roster, hot: Mutex::default() }
    }

    /// Chooses the masters for up to `count` replicas, and returns their tags. The flag is true if the entry's own
    /// master gets no replica, so that the original should take a share of the reads.
    fn replica_tags(&self, target: &TargetKeys, count: u8) -> (Vec<u32>, bool) {
        if !self.link.is_clustered() {
            return ((0..count.into()).collect(), false);
        }
        let layout = self.link.layout();
        let (shards, own) = (&layout.shards, layout.shard_of(&target.prefix).unwrap_or(0));
        let chosen = shards.iter().cycle().skip(own + 1).take(shards.len().min(count.into()));
        let tags = chosen.filter(|shard| shard.master.is_up()).map(|shard| shard.tag).collect();
        (tags, usize::from(count) < shards.len() && shards[own].master.is_up())
    }

    /// Counts a client's read, and answers it from a replica if the entry is hot. `None` means that the caller must
    /// read the original.
    pub async fn look_up(&self, lease: &Lease, lookup: &Lookup, rule: Replicas) -> Option<LookupReply> {
        let (id, now) = (lease.id, clock::now());
        let nodes = self.link.is_sharded().then(|| self.roster.lock().size());
        let count = {
            let mut hot = self.hot.lock();
            match (rule, nodes) {
                (Replicas::Auto, Some(nodes)) => hot.count_read(id, nodes, now),
                (Replicas::Fixed(1..), _) => hot.mark_hot(id, now, now),
                _ => {}
            }
            hot.replicas(id, rule, now)
        };
        if count == 0 {
            return None;
        }
        let (tags, reads_original) = self.replica_tags(&lease.target, count);
        let tag = tags.get(rand::random_range(0..(tags.len() + usize::from(reads_original)).max(1)))?;
        Box::pin(self.read_replica(self.keys.replica(*tag, id), lease, lookup)).await.ok()?
    }

    async fn read_replica(&self, replica: String, lease: &Lease, lookup: &Lookup) -> Result<Option<LookupReply>> {
        let asked = clock::now();
        let reply =
            self.link.send(read_or_reserve(&replica, &lease.token, false).class(CallClass::Urgent)).await?.list()?;
        let (kind, rest) = reply.split_first().ok_or(Unavailable)?;
        Ok(match (kind.text()?, rest) {
            ("entry", found) => {
                let stored = read_entry(|size| self.read_large(&replica, size), lease.id, found, asked).await?;
                let StoredEntry { version, entry: Some((entry, _)) } = &stored else { return Ok(None) };
                // The entry's own master may have lost it. A write to its URL would then not be logged as a purge.
                if self.link.in_doubt() {
                    entry.set_listing(Listing::Unlisted);
                }
                (*version != lookup.known).then_some(LookupReply::Entry(stored))
            }
            ("varies", [names]) if lookup.vary.is_empty() => Some(LookupReply::Varies(Vary::parse(names.text()?))),
            ("ticket", []) => {
                tokio::spawn(build(self.link.clone(), replica, lease.clone(), lookup.vary.clone()));
                None
            }
            _ => None,
        })
    }

    /// A field of a hash cannot be read in pieces.
    async fn read_large(&self, replica: &str, size: usize) -> Result<Bytes> {
        let _room = Reservation::take(size).await.ok_or(Unavailable)?;
        let call = RedisCall::command("HGET", replica).text(replica).text("value").class(CallClass::Bulk(size));
        Ok(self.link.send(call).await?.bytes().cloned().unwrap_or_default())
    }

    /// Remembers how many replicas the origin asked for, unless the route fixes the number.
    pub fn note_requested_count(&self, entry: &Entry, rule: Replicas) {
        if rule == Replicas::Auto {
            self.hot.lock().note_requested_count(entry.id, entry.meta.replicas, entry.fresh_until(), clock::now());
        }
    }

    /// Builds the replicas of an entry that has just been committed, if it is hot.
    pub async fn build_all(&self, lease: &Lease, entry: &Entry, rule: Replicas) {
        self.note_requested_count(entry, rule);
        let count = self.hot.lock().replicas(entry.id, rule, clock::now());
        if count == 0 {
            return;
        }
        let lease = &Lease { id: entry.id, token: random_token(), ..lease.clone() };
        let builds = self.replica_tags(&lease.target, count).0.into_iter().map(|tag| async move {
            let replica = self.keys.replica(tag, entry.id);
            self.link.send(read_or_reserve(&replica, &lease.token, true)).await?;
            build(self.link.clone(), replica, lease.clone(), entry.descriptor().vary.into()).await
        });
        join_all(builds).await;
    }

    /// Deletes the replicas that a script has named. A replica that cannot be reached is left to expire.
    pub async fn delete(&self, replicas: &[RedisReply]) {
        let replicas = replicas.iter().filter_map(|replica| replica.text().ok());
        join_all(replicas.map(|replica| self.link.send(RedisCall::command("UNLINK", replica).text(replica)))).await;
    }

    /// Returns the address of the entry's master, and those of its replicas that can be reached.
    pub async fn locate(&self, summary: &Summary) -> (Option<String>, Vec<Replica>) {
        let server = |key: &str| self.link.layout().master_of(key).map(|master| master.server.to_string());
        let list = self.keys.target(&Selector::plain_target(summary.descriptor().target)).of(summary.id, "replicas");
        let keys = self.link.send(RedisCall::command("ZRANGE", &list).text(&list).text(0).text(-1)).await;
        let mut replicas = Vec::new();
        for key in keys.and_then(RedisReply::list).unwrap_or_default().iter().filter_map(|key| key.text().ok()) {
            let left = self.link.send(RedisCall::script(&LIFE, [key.into()])).await.and_then(|left| left.duration());
            let left = left.ok().filter(|left| !left.is_zero());
            replicas.extend(left.map(|left| Replica { key: key.into(), server: server(key), left }));
        }
        replicas.sort_by(|a, b| a.key.cmp(&b.key));
        (server(&list), replicas)
    }

    pub fn hot_entries(&self) -> usize {
        self.hot.lock().prune(clock::now())
    }
}

/// Runs steps 2 and 3 of building a replica. `lease` supplies the entry's keys, and its token is the ticket.
async fn build(link: Arc<Link>, replica: String, lease: Lease, vary: String) -> Result<()> {
    let Lease { target, key, id, token, .. } = lease;
    let of = |id: Id, part| target.of(id, part);
    let call = RedisCall::script(&SOURCE, [of(id, "stale"), of(id, "fresh"), of(key, "vary"), of(id, "replicas")]);
    let call = call.text(&replica).text(vary).ms(LONGEST_LIFE).class(CallClass::Bulk(8 << 20));
    // If there is nothing to copy, the ticket stays until it expires, which delays the next attempt.
    let [kind, value, fresh, kept] = link.send(call).await?.array()?;
    let (value, fresh) = (value.bytes()?, fresh.duration()?);
    let call = RedisCall::script(&WRITE, [replica]).text(token).text(kind.text()?).bytes(value.clone());
    let call = call.ms(fresh).ms(kept.duration()?).ms(fresh.min(LONGEST_LIFE).mul_f64(rand::random_range(JITTER)));
    link.send(call.class(CallClass::Bulk(value.len()))).await.map(drop)
}
