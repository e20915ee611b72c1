//! Cuts a response of the origin into segments, and stores them. It mirrors `download.rs`, `claim.rs` and `cutter.rs`
//! in `src/fill/segmented`, except that a download never pauses for its readers.

use std::cell::Cell;
use std::ops::Range;
use std::pin::pin;
use std::rc::Rc;

use herdgate::machine::{FailureKind, LEASE_RENEWED_EVERY};
use herdgate::policy::{Manifest, SEGMENT_SIZE, Segment, SegmentId, place_of};

use crate::executor::{now, timeout};
use crate::network::NORMAL;
use crate::node::Node;
use crate::node_segments::Arrivals;
use crate::origin::LargeBody;
use crate::random;
use crate::trace::note;

const KEPT_FOR: i64 = 60_000;

pub struct Cutter {
    pub body: LargeBody,
    pub manifest: Manifest,
    pub indexes: Range<u32>,
    pub checksum: u32,
}

impl Cutter {
    pub async fn next(&mut self, node: &Node) -> Result<Segment, FailureKind> {
        let place = place_of(self.indexes.start, self.manifest);
        let segment = self.body.read(&node.world.origin, place.end - place.start, self.checksum).await?;
        if self.manifest.length.is_some() && (segment.data.len() as u64) < place.end - place.start {
            return Err(FailureKind::Broken);
        }
        self.indexes.start = if segment.data.len() < SEGMENT_SIZE { self.indexes.end } else { self.indexes.start + 1 };
        self.checksum = if self.manifest.is_resumable { 0 } else { segment.after };
        Ok(segment)
    }
}

pub struct SegmentClaim {
    node: Rc<Node>,
    pub token: u64,
    /// False without Redis, and once it has failed to take a segment.
    uses_redis: Cell<bool>,
}

impl SegmentClaim {
    pub fn new(node: &Rc<Node>) -> SegmentClaim {
        SegmentClaim { node: node.clone(), token: random::bits(), uses_redis: node.is_in_fleet().into() }
    }

    async fn take(&self, id: SegmentId) {
        if self.uses_redis.get() {
            let token = self.token;
            let _ = self.node.link.call(NORMAL, move |redis| redis.keys.segments.claim(id, token, now())).await;
        }
    }

    pub async fn keep_during<T>(&self, id: SegmentId, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        loop {
            match timeout(LEASE_RENEWED_EVERY.as_millis() as i64, &mut work).await {
                Some(result) => return result,
                None => self.take(id).await,
            }
        }
    }

    async fn fulfil(&self, id: SegmentId, segment: Segment, next: Option<SegmentId>) {
        let (link, token, kept) = (&self.node.link, self.token, (self.node.world.segments_in_redis, KEPT_FOR));
        let store = link.call(NORMAL, move |redis| redis.keys.segments.store((id, segment), next, token, kept, now()));
        if self.uses_redis.get() && store.await.is_err() {
            self.release(id).await;
            self.uses_redis.set(false);
        }
    }

    pub async fn release(&self, id: SegmentId) {
        if self.uses_redis.get() {
            let token = self.token;
            let _ = self.node.link.call(NORMAL, move |redis| redis.keys.segments.release(id, token, now())).await;
        }
    }
}

/// Starts the download of a fill's response. Returns false if it breaks off within its first segment.
pub async fn start(node: &Rc<Node>, cutter: Cutter) -> bool {
    let Some(index) = cutter.indexes.clone().next() else { return true };
    spawn(SegmentClaim::new(node), cutter).segment(index).await.is_some()
}

pub fn spawn(claim: SegmentClaim, mut cutter: Cutter) -> Rc<Arrivals> {
    let (node, body) = (claim.node.clone(), cutter.manifest.id);
    let id = move |index| SegmentId { body, index };
    let arrivals = node.segments.register(id(cutter.indexes.start));
    let for_readers = arrivals.clone();
    note!("{} downloads segments {:?} of body {body:x}", node.name, cutter.indexes);
    node.world.downloaders.borrow_mut().insert(body, node.number);
    node.spawn(async move {
        let node = &claim.node;
        while let Some(this) = cutter.indexes.clone().next().map(id) {
            let Ok(segment) = claim.keep_during(this, cutter.next(node)).await else {
                claim.release(this).await;
                break;
            };
            node.segments.store(&node.memory, this, segment.clone());
            claim.fulfil(this, segment.clone(), cutter.indexes.clone().next().map(id)).await;
            arrivals.add(segment);
        }
        note!("{} ends a download of body {body:x}, with {:?} left", node.name, cutter.indexes);
        node.world.downloaders.borrow_mut().remove(&body);
        arrivals.end();
    });
    for_readers
}
