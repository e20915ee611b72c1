//! What is needed to find the segments of an entry, or to fetch them again.

use std::sync::Arc;

use crate::fill::cache::Cache;
use crate::fill::live_route::LiveRoute;
use crate::fleet::Fleet;
use crate::policy::stored::Summary;
use crate::policy::{Entry, Manifest, Position, Read, SEGMENT_SIZE, SegmentId};
use crate::{clock, origin};

#[derive(Clone)]
pub struct SegmentSource {
    pub(super) cache: Arc<Cache>,
    pub(super) route: Arc<LiveRoute>,
    /// A read that the entry answers.
    pub(super) read: Arc<Read>,
    pub(super) entry: Arc<Entry>,
    pub(super) manifest: Manifest,
}

impl SegmentSource {
    /// `None` if the entry is not segmented.
    pub fn new(cache: &Arc<Cache>, route: &Arc<LiveRoute>, read: &Arc<Read>, entry: &Arc<Entry>) -> Option<Self> {
        let manifest = entry.body.manifest()?;
        Some(SegmentSource {
            cache: cache.clone(),
            route: route.clone(),
            read: read.clone(),
            entry: entry.clone(),
            manifest,
        })
    }

    pub(super) fn id(&self, index: u32) -> SegmentId {
        SegmentId { body: self.manifest.id, index }
    }

    /// The fleet, if it shares segments.
    pub(super) fn fleet(&self) -> Option<&Arc<Fleet>> {
        self.cache.fleet().filter(|fleet| fleet.segments.capacity() >= SEGMENT_SIZE as u64)
    }

    /// Notes that a response has broken off. A body that cannot be resumed is of no use to later readers then.
    pub(super) async fn note_break(&self, error: &origin::Error) {
        self.route.note_broken_body(&self.read, error);
        if !self.manifest.is_resumable {
            self.retire().await;
        }
    }

    /// Removes the entry, here and in Redis, so that the next read fills it again.
    pub(super) async fn retire(&self) {
        self.cache.memory.retire(&self.entry);
        if let Some(fleet) = self.cache.fleet() {
            let summary = Summary::of(&self.entry, Position::default(), clock::now(), clock::unix_ms());
            let _ = fleet.entries.reclaim(&summary, false).await;
        }
    }
}
