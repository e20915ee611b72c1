//! Reads a segmented body for one client. It mirrors `reader.rs` and `load.rs` in `src/fill/segmented`.

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use herdgate::fleet::SegmentLookup;
use herdgate::machine::{Failure, LEASE_POLLED_EVERY, RouteState, SegmentError, SegmentRequest};
use herdgate::policy::range::{self, Wanted};
use herdgate::policy::{Entry, Manifest, Read, Segment, SegmentCursor, SegmentId, Time};

use crate::application::Question;
use crate::body_checks;
use crate::download::{self, Cutter, SegmentClaim};
use crate::executor::{now, timeout};
use crate::network::{NORMAL, signal_of};
use crate::node::Node;
use crate::node_segments::Located;
use crate::trace::note;

const MOST_TRIES: u32 = 3;
const MOST_AT_ONCE: usize = 32;

pub struct SegmentReader<'a> {
    node: &'a Rc<Node>,
    route: &'a RouteState,
    read: &'a Read,
    entry: &'a Arc<Entry>,
    cursor: SegmentCursor,
}

impl<'a> SegmentReader<'a> {
    pub fn new(node: &'a Rc<Node>, read: &'a Read, entry: &'a Arc<Entry>, manifest: Manifest) -> Self {
        let part = match range::wanted(&read.request.headers, entry) {
            Wanted::Part(part) => Some(part.start as u64..part.end as u64),
            Wanted::Whole | Wanted::Unsatisfiable => None,
        };
        let route = &node.routes[Question::of(&read.request).resource().kind.route()];
        SegmentReader { node, route, read, entry, cursor: SegmentCursor::new(manifest, part) }
    }

    fn id(&self, index: u32) -> SegmentId {
        SegmentId { body: self.cursor.manifest().id, index }
    }

    /// `None` is a clean end.
    pub async fn next(&mut self) -> Result<Option<Bytes>, SegmentError> {
        let Some(index) = self.cursor.needed().next() else { return Ok(None) };
        let segment = self.find(self.id(index)).await?;
        let Some(data) = self.cursor.take(&segment) else {
            self.retire().await;
            return Err(SegmentError::Changed);
        };
        Ok(Some(data))
    }

    async fn retire(&self) {
        let (id, version) = (self.entry.id, self.entry.meta.version);
        self.node.memory.retire(self.entry);
        if self.node.is_in_fleet() {
            let _ = self.node.link.call(NORMAL, move |redis| redis.reclaim(id, version, now())).await;
        }
    }

    async fn find(&self, id: SegmentId) -> Result<Segment, SegmentError> {
        let segments = &self.node.segments;
        for _ in 0..MOST_TRIES {
            if let Some(segment) = segments.get(&self.node.memory, id) {
                return Ok(segment);
            }
            if let Some(download) = segments.nearest(id)
                && let Some(segment) = download.segment(id.index).await
            {
                return Ok(segment);
            }
            let segment = match segments.share((id, self.cursor.checksum()), self.load(id)).await? {
                Located::Here(segment) => Some(segment),
                Located::Coming(download) => download.segment(id.index).await,
            };
            if let Some(segment) = segment {
                return Ok(segment);
            }
        }
        Err(SegmentError::Missing)
    }

    async fn load(&self, id: SegmentId) -> Result<Located, SegmentError> {
        let (node, claim) = (self.node, SegmentClaim::new(self.node));
        let token = SegmentRequest::is_possible(&self.cursor).is_ok().then_some(claim.token);
        let gives_up = now() + self.route.longest_lease_wait.as_millis() as i64;
        while node.is_in_fleet() && now() < gives_up {
            let changed = node.link.ending(signal_of(id.body));
            match node.link.call(NORMAL, move |redis| redis.keys.segments.look_up(id, token, now())).await {
                Ok(SegmentLookup::Found(segment)) => {
                    node.segments.store(&node.memory, id, segment.clone());
                    return Ok(Located::Here(segment));
                }
                Ok(SegmentLookup::Coming) => drop(timeout(LEASE_POLLED_EVERY.as_millis() as i64, changed.wait()).await),
                Ok(SegmentLookup::Absent) | Err(_) => break,
            }
        }
        let is_lacking = |index: &u32| !node.segments.contains(self.id(*index));
        let more = self.cursor.needed().skip(1).take(MOST_AT_ONCE - 1).take_while(is_lacking).count() as u32;
        match claim.keep_during(id, self.fetch(id.index..id.index + 1 + more)).await {
            Ok(cutter) => Ok(Located::Coming(download::spawn(claim, cutter))),
            Err(error) => {
                note!("{} does not get segment {} of body {:x}: {error}", node.name, id.index, id.body);
                if matches!(error, SegmentError::Changed) {
                    self.retire().await;
                }
                claim.release(id).await;
                Err(error)
            }
        }
    }

    async fn fetch(&self, indexes: Range<u32>) -> Result<Cutter, SegmentError> {
        SegmentRequest::is_possible(&self.cursor)?;
        let (node, rules, manifest) = (self.node, &self.route.rules, self.cursor.manifest());
        let request = SegmentRequest::new(self.read, rules, self.entry, indexes.clone(), Time(now()));
        let (origin, message) = (&node.world.origin, request.message(rules));
        let (number, failed) = (origin.begin(&message), |kind| SegmentError::Failed(Failure::unanswered(kind)));
        note!("{} begins fetch {number} for segments {indexes:?} of body {:x}", node.name, manifest.id);
        body_checks::refetch(node, manifest.id, number);
        let response = origin.answer(number, &message).await.map_err(failed)?;
        let held = request.judge(&response, rules, node.context())?;
        let mut cutter = Cutter { body: origin.large_body(number), manifest, indexes: held, checksum: 0 };
        while cutter.indexes.start < indexes.start {
            cutter.next(node).await.map_err(failed)?;
        }
        let fits = !cutter.indexes.is_empty() && self.cursor.checksum().is_none_or(|it| it == cutter.checksum);
        if fits { Ok(cutter) } else { Err(SegmentError::Changed) }
    }
}
