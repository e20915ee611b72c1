//! A model of one Redis server with herdgate's scripts. Each method follows the script of its name in `src/fleet/lua`,
//! and `contract.rs` holds the two to the same answers.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use herdgate::machine::{
    Heartbeat, HeartbeatReply, LEASE_LASTS, LeaseEnd, ListedMember, LogRecord, Logged, Lookup, LookupReply, MEMBER_FOR,
    StoredEntry,
};
use herdgate::policy::{Entry, Id, Position, Time, Vary, stored};

use crate::random;
use crate::redis_segments::SegmentKeys;

const LEASE_MS: i64 = LEASE_LASTS.as_millis() as i64;

pub fn span(ms: i64) -> Duration {
    Duration::from_millis(ms.max(0) as u64)
}

/// Names a lease and one who may hold it.
#[derive(Clone)]
pub struct Claim {
    pub target: String,
    /// The entry's id before `Vary` is applied.
    pub key: Id,
    pub id: Id,
    pub token: String,
}

/// An entry on its way to Redis. Its lifetimes are relative, so they start when it arrives.
pub struct Upload {
    id: Id,
    value: Bytes,
    vary: String,
    fresh_ms: i64,
    keep_ms: i64,
}

impl Upload {
    pub fn new(entry: &Entry, stamp: Position, now: i64) -> Upload {
        Upload {
            id: entry.id,
            value: stored::encode(entry, stamp).into(),
            vary: entry.descriptor().vary.into(),
            fresh_ms: entry.fresh_until().0 - now,
            keep_ms: (entry.expires().0 - now).max(1),
        }
    }
}

/// Keys of one kind, each with the time at which it expires.
#[derive(Clone)]
struct Expiring<K, V>(BTreeMap<K, (V, i64)>);

impl<K, V> Default for Expiring<K, V> {
    fn default() -> Self {
        Expiring(BTreeMap::new())
    }
}

impl<K: Ord, V> Expiring<K, V> {
    fn get(&mut self, key: &K, now: i64) -> Option<&mut (V, i64)> {
        self.0.get_mut(key).filter(|(_, expires)| now <= *expires)
    }

    /// Sets the value, and makes the key live at least until then.
    fn extend(&mut self, key: K, value: V, until: i64) {
        let until = self.0.get(&key).map_or(until, |(_, expires)| until.max(*expires));
        self.0.insert(key, (value, until));
    }

    fn evict_some(&mut self) {
        self.0.retain(|_, _| !random::one_in(4));
    }
}

#[derive(Clone, Default)]
struct Lease {
    token: String,
    stamp: Position,
    outcome: String,
    is_waited_for: bool,
    has_client: bool,
}

#[derive(Clone)]
struct Record {
    position: Position,
    /// The server process that wrote it.
    server: u32,
    written: Option<i64>,
    content: LogRecord,
}

/// All keys. A copy of it is a snapshot.
#[derive(Clone, Default)]
pub struct Keys {
    stale: Expiring<Id, Bytes>,
    fresh: Expiring<Id, Bytes>,
    leases: Expiring<Id, Lease>,
    vary: Expiring<Id, String>,
    /// The targets that have an entry or a lease.
    traces: Expiring<String, ()>,
    log: Vec<Record>,
    /// When each node was last heard, and its position unless it has left.
    roster: BTreeMap<String, (i64, Option<Position>)>,
    unlisted_until: Option<i64>,
    pub segments: SegmentKeys,
}

#[derive(Default)]
pub struct Redis {
    pub keys: Keys,
    /// The ids whose leases have ended, for the network to announce.
    pub published: Vec<Id>,
    server: u32,
    has_evicted: bool,
    /// Stands in for the microseconds of the server's clock.
    epochs_begun: u64,
}

impl Redis {
    pub fn restart(&mut self, keys: Keys) {
        (self.keys, self.server, self.has_evicted) = (keys, self.server + 1, false);
    }

    /// Evicts about a quarter of the keys that have an expiry.
    pub fn evict(&mut self) {
        let keys = &mut self.keys;
        keys.stale.evict_some();
        keys.fresh.evict_some();
        keys.leases.evict_some();
        keys.vary.evict_some();
        keys.traces.evict_some();
        keys.segments.evict_some();
        self.has_evicted = true;
    }

    /// Leaves only the log's last record, as if very many had followed the others.
    pub fn trim_log(&mut self) {
        self.keys.log.drain(..self.keys.log.len().saturating_sub(1));
    }

    pub fn last_position(&self) -> Option<Position> {
        self.keys.log.last().map(|record| record.position)
    }

    /// The nodes whose heartbeat has arrived since then.
    pub fn heard_since(&self, since: i64) -> Vec<String> {
        self.keys.roster.iter().filter(|(_, (seen, _))| *seen >= since).map(|(name, _)| name.clone()).collect()
    }

    /// `asked` is when the node sent the call. It counts an entry's lifetimes from then.
    pub fn look_up(&mut self, claim: &Claim, lookup: &Lookup, asked: i64, now: i64) -> LookupReply {
        let keys = &mut self.keys;
        if let Some((names, _)) = keys.vary.get(&claim.key, now).filter(|(names, _)| *names != lookup.vary) {
            return LookupReply::Varies(Vary::parse(names));
        }
        if let Some((value, expires)) = keys.stale.get(&claim.id, now).filter(|(value, _)| value[1..9] != lookup.known)
        {
            let version = value.slice(1..9);
            let fresh = keys.fresh.get(&claim.id, now).filter(|(fresh, _)| *fresh == version);
            let fresh_ms = fresh.map_or(0, |(_, until)| *until - now);
            let entry = stored::decode(value, claim.id, Time(asked + *expires - now));
            let entry = entry.filter(|_| !(lookup.follows_unlogged_write && self.has_evicted));
            entry.as_ref().inspect(|(entry, _)| entry.shorten(Time(asked + fresh_ms)));
            return LookupReply::Entry(StoredEntry { version, entry: entry.map(|(entry, at)| (entry.into(), at)) });
        }
        let Some(stamp) = lookup.stamp else { return LookupReply::Absent };
        let mut earlier = Lease::default();
        if let Some((lease, expires)) = keys.leases.get(&claim.id, now) {
            if lease.token != claim.token && lease.token != lookup.purged_token && *expires > now {
                if lease.outcome.is_empty() {
                    lease.is_waited_for = true;
                    lease.has_client |= lookup.for_client;
                    return LookupReply::Held { token: lease.token.clone(), stamp: lease.stamp };
                }
                if lease.token == lookup.awaited_token || (lookup.heeds_backoff && lease.outcome.starts_with("failed"))
                {
                    return LookupReply::Ended(LeaseEnd::decode(&lease.outcome, span(*expires - now)).unwrap());
                }
            }
            earlier = lease.clone();
        }
        let lease = Lease { token: claim.token.clone(), stamp, outcome: String::new(), ..earlier };
        keys.leases.0.insert(claim.id, (lease, now + LEASE_MS));
        keys.traces.extend(claim.target.clone(), (), now + LEASE_MS);
        LookupReply::Leased
    }

    fn held(&mut self, claim: &Claim, now: i64) -> Option<Lease> {
        let (lease, _) = self.keys.leases.get(&claim.id, now)?;
        (lease.token == claim.token).then(|| lease.clone())
    }

    /// Returns whether a client on another node waits.
    pub fn renew(&mut self, claim: &Claim, now: i64) -> bool {
        let Some(lease) = self.held(claim, now).filter(|lease| lease.outcome.is_empty()) else { return false };
        let has_client = lease.has_client;
        self.keys.leases.0.insert(claim.id, (lease, now + LEASE_MS));
        self.keys.traces.extend(claim.target.clone(), (), now + LEASE_MS);
        has_client
    }

    /// Returns whether the caller still held the lease.
    pub fn commit(&mut self, claim: &Claim, upload: Upload, now: i64) -> bool {
        let Some(lease) = self.held(claim, now) else { return false };
        let (keys, Upload { id, value, vary, fresh_ms, keep_ms }) = (&mut self.keys, upload);
        keys.fresh.0.remove(&id);
        if fresh_ms > 0 {
            keys.fresh.0.insert(id, (value.slice(1..9), now + fresh_ms));
        }
        keys.stale.0.insert(id, (value, now + keep_ms));
        keys.traces.extend(claim.target.clone(), (), now + keep_ms);
        if vary.is_empty() {
            keys.vary.0.remove(&claim.key);
        } else {
            keys.stale.0.remove(&claim.key);
            keys.fresh.0.remove(&claim.key);
            keys.vary.extend(claim.key, vary, now + keep_ms);
        }
        keys.leases.0.remove(&claim.id);
        self.published.extend(lease.is_waited_for.then_some(claim.id));
        true
    }

    pub fn release(&mut self, claim: &Claim, end: LeaseEnd, retires: bool, now: i64) {
        let Some(lease) = self.held(claim, now) else { return };
        if retires {
            self.keys.stale.0.remove(&claim.id);
            self.keys.fresh.0.remove(&claim.id);
        }
        self.published.extend(lease.is_waited_for.then_some(claim.id));
        let backoff = if let LeaseEnd::Failed { backoff, .. } = end { backoff.as_millis() as i64 } else { 0 };
        let outcome = end.encode();
        if !outcome.is_empty() && (lease.is_waited_for || backoff != 0) {
            let expires = now + if backoff == 0 { 1000 } else { backoff };
            self.keys.leases.0.insert(claim.id, (Lease { outcome, ..lease }, expires));
        } else {
            self.keys.leases.0.remove(&claim.id);
        }
    }

    pub fn reclaim(&mut self, id: Id, version: u64, now: i64) {
        if self.keys.stale.get(&id, now).is_some_and(|(value, _)| value[1..9] == version.to_be_bytes()) {
            self.keys.stale.0.remove(&id);
            self.keys.fresh.0.remove(&id);
        }
    }

    pub fn knows_of(&mut self, target: String, now: i64) -> bool {
        self.keys.traces.get(&target, now).is_some()
    }

    /// The log's last position. It begins a new epoch if the log may have lost records.
    fn head(&mut self, applied: Position, now: i64) -> Position {
        let last = self.keys.log.last();
        if let Some(last) = last.filter(|last| last.server == self.server && applied <= last.position) {
            return last.position;
        }
        self.epochs_begun += 1;
        let latest = last.map_or(0, |last| last.position.epoch).max(applied.epoch);
        let position = Position { epoch: (now as u64 * 1000 + self.epochs_begun % 1000).max(latest + 1), number: 0 };
        self.keys.log.push(Record { position, server: self.server, written: None, content: LogRecord::Epoch });
        position
    }

    /// `written` is when the node sent the call.
    pub fn append(&mut self, records: Vec<LogRecord>, applied: Position, written: i64, now: i64) -> Position {
        let mut position = self.head(applied, now);
        for content in records {
            position.number += 1;
            self.keys.log.push(Record { position, server: self.server, written: Some(written), content });
        }
        position
    }

    /// Each record comes with the time at which it was written, if it has one.
    pub fn read(&self, after: Position) -> Vec<(Logged, Option<i64>)> {
        let later = &self.keys.log[self.keys.log.partition_point(|record| record.position <= after)..];
        let logged = |record: &Record| Logged { position: record.position, record: record.content.clone(), age: None };
        later.iter().map(|record| (logged(record), record.written)).collect()
    }

    pub fn beat(&mut self, node: String, heartbeat: Heartbeat, now: i64) -> HeartbeatReply {
        let (head, keys) = (self.head(heartbeat.applied, now), &mut self.keys);
        keys.roster.insert(node, (now, (!heartbeat.has_left).then_some(heartbeat.applied)));
        if heartbeat.has_unlisted {
            keys.unlisted_until = Some(now + 5000);
        }
        let mut members = Vec::new();
        if keys.roster.len() != heartbeat.known_size {
            keys.roster.retain(|_, (seen, _)| span(now - *seen) <= MEMBER_FOR);
            members.extend(keys.roster.iter().map(|(name, &(seen, applied))| ListedMember {
                name: name.clone(),
                silent_for: span(now - seen),
                applied,
            }));
        }
        let unlisted = self.has_evicted || keys.unlisted_until.is_some_and(|until| now <= until);
        HeartbeatReply { head, unlisted, epoch_age: span(now - (head.epoch / 1000) as i64), members }
    }
}
