//! The segments of large bodies, and the claims by which one download at a time brings each of them.
//!
//! All segments lie in one hash, which keeps the latest `redis.large_size` of them. So they never evict an entry, and
//! a body that is larger still is shared by the nodes that read it at the same time.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::futures::OwnedNotified;

use super::keys::Keys;
use super::redis::{CallClass, Link, RedisCall, Result, Script, script};
use super::token::random_token;
use crate::machine::{LEASE_LASTS, Unavailable};
use crate::policy::{Id, SEGMENT_SIZE, Segment, SegmentId};

static READ: Script = script!(when_full "segment_read");
static CLAIM: Script = script!(when_full "claims", "segment_claim");
static WRITE: Script = script!("claims", "segment_write");

/// Tells one download from all others.
#[derive(Clone)]
pub struct DownloadToken(String);

impl Default for DownloadToken {
    fn default() -> DownloadToken {
        DownloadToken(random_token())
    }
}

pub enum SegmentLookup {
    Found(Segment),
    /// Another download has claimed it, and has been told that it is wanted.
    Coming,
    Absent,
}

pub struct SegmentStore {
    link: Arc<Link>,
    keys: Keys,
    capacity: u64,
}

/// The id under which nodes wake each other about a body.
fn signal(body: u64) -> Id {
    Id::of(&[&body.to_be_bytes()])
}

/// Of the segments that are stored in one millisecond, the one that sorts first is dropped first.
fn field(id: SegmentId) -> String {
    format!("{:016x}:{:08x}", id.body, id.index)
}

impl SegmentStore {
    pub(super) fn new(link: Arc<Link>, keys: Keys, capacity: u64) -> SegmentStore {
        SegmentStore { link, keys, capacity }
    }

    /// How many bytes of segments Redis keeps.
    pub fn capacity(&self) -> u64 {
        self.capacity
    }

    /// Completes when a claim on this body may have ended, or may have become wanted, since this call.
    pub fn change(&self, body: u64) -> OwnedNotified {
        self.link.ending(signal(body))
    }

    fn claim_key(&self, id: SegmentId) -> String {
        self.keys.large(&format!("{}:claim", field(id)))
    }

    /// The keys and arguments that all three scripts begin with.
    fn call(
        &self,
        script: &'static Script,
        id: SegmentId,
        more_keys: Vec<String>,
        claim: (&str, Duration),
    ) -> RedisCall {
        let keys = [self.keys.large("segments"), self.claim_key(id)].into_iter().chain(more_keys);
        let call = RedisCall::script(script, keys).text(field(id)).text(claim.0).ms(claim.1);
        call.text(self.keys.channel()).text(signal(id.body))
    }

    /// With a token, a segment that is absent is claimed for that download.
    pub async fn look_up(&self, id: SegmentId, token: Option<&DownloadToken>) -> Result<SegmentLookup> {
        let call = self.call(&READ, id, Vec::new(), (token.map_or("", |token| &token.0), LEASE_LASTS));
        let reply = self.link.send(call.class(CallClass::Bulk(SEGMENT_SIZE))).await?.list()?;
        let [kind, rest @ ..] = &reply[..] else { return Err(Unavailable) };
        Ok(match (kind.text()?, rest) {
            ("found", [value]) => {
                Segment::decode(value.bytes()?, id).map_or(SegmentLookup::Absent, SegmentLookup::Found)
            }
            ("coming", []) => SegmentLookup::Coming,
            _ => SegmentLookup::Absent,
        })
    }

    /// Takes or extends the claim on a segment. Returns whether a reader on another node waits for it.
    pub async fn claim(&self, id: SegmentId, token: &DownloadToken) -> Result<bool> {
        let call = self.call(&CLAIM, id, Vec::new(), (&token.0, LEASE_LASTS));
        Ok(self.link.send(call).await?.int()? == 1)
    }

    pub async fn release(&self, id: SegmentId, token: &DownloadToken) -> Result<()> {
        self.link.send(self.call(&CLAIM, id, Vec::new(), (&token.0, Duration::ZERO))).await.map(drop)
    }

    /// Stores a segment for up to `lasts`, and claims `next`. Returns whether a reader on another node has waited.
    pub async fn store(
        &self,
        (id, segment): (SegmentId, &Segment),
        next: Option<SegmentId>,
        token: &DownloadToken,
        lasts: Duration,
    ) -> Result<bool> {
        let keys = [self.keys.large("order")].into_iter().chain(next.map(|next| self.claim_key(next))).collect();
        let call = self.call(&WRITE, id, keys, (&token.0, LEASE_LASTS)).bytes(segment.encode(id));
        let call = call.ms(lasts).text(self.capacity / SEGMENT_SIZE as u64);
        Ok(self.link.send(call.class(CallClass::Bulk(SEGMENT_SIZE))).await?.int()? == 1)
    }
}
