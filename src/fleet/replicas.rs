//! Short-lived copies of hot entries, on different masters.
//!
//! A replica is built in three steps: a ticket is put in its key, the entry is read and told of the replica, and
//! the value replaces the ticket. Whoever replaces or retires the entry deletes the replicas that it was told of,
//! tickets included, so a slow builder cannot bring an old version back. Purges are judged by the stamp, as ever.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;

use super::call::{Call, Pace, Reply, Script, script};
use super::entries::LARGEST_INLINE;
use super::keys::Place;
use super::link::Link;
use super::{Fleet, Lease, Result, Unavailable};
use crate::clock;
use crate::machine::{Lookup, LookupReply, StoredEntry};
use crate::policy::stored::Summary;
use crate::policy::{Entry, Id, Listing, Replicas, Vary};

static READ: Script = script!("replica_read");
static SOURCE: Script = script!("replica_source");
static WRITE: Script = script!("replica_write");
static LIFE: Script = script!("replica_life");

/// Also the longest that a replica can outlast its entry, if its master cannot be told.
pub const LONGEST_LIFE: Duration = Duration::from_secs(10);
/// The part of that, or of the entry's remaining freshness, for which a replica lives.
const JITTER: std::ops::Range<f64> = 0.5..0.95;
const TICKET_LASTS: Duration = Duration::from_secs(1);

/// Where a replica lies, and for how much longer.
pub struct Replica {
    pub key: String,
    pub server: Option<String>,
    pub left: Duration,
}

/// With `anew`, the ticket replaces whatever is there.
fn read(replica: &str, ticket: &str, anew: bool) -> Call {
    Call::script(&READ, [replica.into()]).text(ticket).ms(TICKET_LASTS).text(LARGEST_INLINE).flag(anew)
}

impl Fleet {
    /// The tags of up to `count` replicas, and whether the entry's own master is left without one.
    fn replica_tags(&self, place: &Place, count: u8) -> (Vec<u32>, bool) {
        if !self.link.shared.clustered {
            return ((0..count.into()).collect(), false);
        }
        let layout = self.link.layout.load();
        let (seats, own) = (&layout.seats, layout.seat_of(&place.prefix).unwrap_or(0));
        let chosen = seats.iter().cycle().skip(own + 1).take(seats.len().min(count.into()));
        let tags = chosen.filter(|seat| seat.master.is_up()).map(|seat| seat.tag).collect();
        (tags, usize::from(count) < seats.len() && seats[own].master.is_up())
    }

    /// Counts a client's read, and serves it from a replica if the entry is hot. `None` sends it to the entry itself.
    pub(super) async fn look_at_replica(&self, lease: &Lease, lookup: &Lookup, rule: Replicas) -> Option<LookupReply> {
        let (id, now) = (lease.id, clock::now());
        let nodes = (self.link.shared.clustered && self.link.layout.load().seats.len() > 1).then(|| self.size());
        let count = {
            let mut heat = self.heat.lock();
            match (rule, nodes) {
                (Replicas::Auto, Some(nodes)) => heat.count(id, nodes, now),
                (Replicas::Fixed(1..), _) => heat.keep(id, now, now),
                _ => {}
            }
            heat.replicas(id, rule, now)
        };
        if count == 0 {
            return None;
        }
        let (tags, spare) = self.replica_tags(&lease.place, count);
        let tag = tags.get(rand::random_range(0..(tags.len() + usize::from(spare)).max(1)))?;
        Box::pin(self.read_replica(self.keys.replica(*tag, id), lease, lookup)).await.ok()?
    }

    async fn read_replica(&self, replica: String, lease: &Lease, lookup: &Lookup) -> Result<Option<LookupReply>> {
        let asked = clock::now();
        let reply = self.link.send(read(&replica, &lease.token, false).pace(Pace::Urgent)).await?.list()?;
        let (kind, rest) = reply.split_first().ok_or(Unavailable)?;
        Ok(match (kind.text()?, rest) {
            ("entry", found) => {
                let large = || Call::command("HGET", &replica).text(&replica).text("value");
                let stored = self.read_entry(large, lease.id, found, asked).await?;
                let StoredEntry { version, entry: Some((entry, _)) } = &stored else { return Ok(None) };
                // The entry's own master may no longer know of it, and then a write would go unlogged.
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

    pub(super) fn note_named(&self, entry: &Entry, rule: Replicas) {
        if rule == Replicas::Auto {
            self.heat.lock().name(entry.id, entry.meta.replicas, entry.fresh_until(), clock::now());
        }
    }

    /// Builds the replicas of an entry that has just been committed, if it is hot.
    pub async fn replicate(&self, lease: &Lease, entry: &Entry, rule: Replicas) {
        self.note_named(entry, rule);
        let count = self.heat.lock().replicas(entry.id, rule, clock::now());
        if count == 0 {
            return;
        }
        let lease = &Lease { id: entry.id, token: super::token(), ..lease.clone() };
        let builds = self.replica_tags(&lease.place, count).0.into_iter().map(|tag| async move {
            let replica = self.keys.replica(tag, entry.id);
            self.link.send(read(&replica, &lease.token, true)).await?;
            build(self.link.clone(), replica, lease.clone(), entry.descriptor().vary.into()).await
        });
        join_all(builds).await;
    }

    /// Deletes the replicas that a script has named. One that cannot be reached expires.
    pub(super) async fn drop_replicas(&self, replicas: &[Reply]) {
        let replicas = replicas.iter().filter_map(|replica| replica.text().ok());
        join_all(replicas.map(|replica| self.link.send(Call::command("UNLINK", replica).text(replica)))).await;
    }

    /// The master that has the entry, and the replicas that can be reached.
    pub async fn copies(&self, summary: &Summary) -> (Option<String>, Vec<Replica>) {
        let server = |key: &str| self.link.layout.load().master_of(key).map(|master| master.server.to_string());
        let list = self.place(summary.descriptor().target).of(summary.id, "replicas");
        let keys = self.link.send(Call::command("ZRANGE", &list).text(&list).text(0).text(-1)).await;
        let mut replicas = Vec::new();
        for key in keys.and_then(Reply::list).unwrap_or_default().iter().filter_map(|key| key.text().ok()) {
            let left = self.link.send(Call::script(&LIFE, [key.into()])).await.and_then(|left| left.span());
            let left = left.ok().filter(|left| !left.is_zero());
            replicas.extend(left.map(|left| Replica { key: key.into(), server: server(key), left }));
        }
        replicas.sort_by(|a, b| a.key.cmp(&b.key));
        (server(&list), replicas)
    }

    pub fn hot_entries(&self) -> usize {
        self.heat.lock().prune(clock::now())
    }
}

/// The second and third steps. `lease` supplies the entry's keys, and its token is the ticket.
async fn build(link: Arc<Link>, replica: String, lease: Lease, vary: String) -> Result<()> {
    let Lease { place, key, id, token, .. } = lease;
    let of = |id: Id, part| place.of(id, part);
    let call = Call::script(&SOURCE, [of(id, "stale"), of(id, "fresh"), of(key, "vary"), of(id, "replicas")]);
    let call = call.text(&replica).text(vary).ms(LONGEST_LIFE).pace(Pace::Bulk(8 << 20));
    // With nothing to copy, the ticket stays and spaces the tries.
    let [kind, value, fresh, kept] = link.send(call).await?.array()?;
    let (value, fresh) = (value.bytes()?, fresh.span()?);
    let call = Call::script(&WRITE, [replica]).text(token).text(kind.text()?).bytes(value.clone());
    let call = call.ms(fresh).ms(kept.span()?).ms(fresh.min(LONGEST_LIFE).mul_f64(rand::random_range(JITTER)));
    link.send(call.pace(Pace::Bulk(value.len()))).await.map(drop)
}
