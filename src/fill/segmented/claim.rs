//! A download's dealings with Redis. It claims the segment that it will bring next, so that readers on other nodes
//! wait for that, and it learns from the claim that they do.

use std::convert::Infallible;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use super::source::SegmentSource;
use crate::clock;
use crate::fleet::{DownloadToken, Fleet};
use crate::machine::LEASE_RENEWED_EVERY;
use crate::policy::{Segment, SegmentId};

/// Readers may still be at work when their entry expires.
const KEPT_AT_LEAST: Duration = Duration::from_secs(60);

pub struct SegmentClaim {
    pub token: DownloadToken,
    /// `None` without Redis, and once it has failed to take a segment.
    fleet: Option<Arc<Fleet>>,
}

impl SegmentClaim {
    pub fn new(source: &SegmentSource) -> SegmentClaim {
        SegmentClaim { token: DownloadToken::default(), fleet: source.fleet().cloned() }
    }

    /// Takes or extends the claim. Returns whether a reader on another node waits for the segment.
    async fn take(&self, id: SegmentId) -> bool {
        let Some(fleet) = &self.fleet else { return false };
        fleet.segments.claim(id, &self.token).await.unwrap_or(false)
    }

    /// Keeps the claim for as long as it is polled, and calls `on_wanted` whenever another node waits.
    pub async fn keep(&self, id: SegmentId, on_wanted: impl Fn()) -> Infallible {
        let Some(fleet) = &self.fleet else { return pending().await };
        loop {
            let changed = fleet.segments.change(id.body);
            if self.take(id).await {
                on_wanted();
            }
            let _ = timeout(LEASE_RENEWED_EVERY, changed).await;
        }
    }

    /// Stores a segment, and moves the claim on to `next`. Returns whether another node has waited for the segment.
    pub async fn fulfil(&mut self, source: &SegmentSource, index: u32, segment: &Segment, next: Option<u32>) -> bool {
        let Some(fleet) = &self.fleet else { return false };
        let (id, lasts) = (source.id(index), source.entry.expires().since(clock::now()).max(KEPT_AT_LEAST));
        let stored = fleet.segments.store((id, segment), next.map(|next| source.id(next)), &self.token, lasts).await;
        if stored.is_err() {
            self.release(id).await;
            self.fleet = None;
        }
        stored.unwrap_or(false)
    }

    pub async fn release(&self, id: SegmentId) {
        if let Some(fleet) = &self.fleet {
            let _ = fleet.segments.release(id, &self.token).await;
        }
    }
}
