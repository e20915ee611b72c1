//! Reads one response of the origin into segments, for as long as anyone wants them.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;
use tracing::{Instrument, debug};

use super::claim::SegmentClaim;
use super::cutter::Cutter;
use super::source::SegmentSource;
use crate::bodies::Reservation;
use crate::body::Body;
use crate::fill::downloads::{DownloadState, Subscription};
use crate::policy::{SEGMENT_SIZE, Segment, offset_of};

/// Once a reader on another node waits, this many more segments are fetched, so that it seldom has to ask.
const AHEAD_OF_OTHER_NODES: u32 = 8;
/// How long a download that has no reader on this node waits for one on any node.
const LINGERS: Duration = Duration::from_secs(5);

pub struct Download {
    source: SegmentSource,
    claim: SegmentClaim,
    state: Arc<DownloadState>,
    /// With no reader, it still fetches the segments before this index.
    unasked_until: u32,
    _room: Reservation,
}

/// A download holds the segment that is arriving, its copy for Redis, and the two before it.
pub async fn room_for_download() -> Option<Reservation> {
    Reservation::take(4 * SEGMENT_SIZE).await
}

/// Starts the download of a fill's response, whose body consists of the segments with these indexes.
/// `None` if it breaks off within the first, so that such a response never replaces a good copy.
pub async fn start(source: &SegmentSource, body: Body, indexes: Range<u32>, room: Reservation) -> Option<Subscription> {
    let (first, claim) = (indexes.start, SegmentClaim::new(source));
    let cutter = Cutter::new(body, source.manifest, indexes, source.route.timeout());
    let mut download = Download::spawn(source.clone(), claim, cutter, worth_keeping(source), room);
    download.has_brought(first).await.then_some(download)
}

/// How many segments to fetch for later readers, as after a refresh. A body that cannot stay is not worth any.
fn worth_keeping(source: &SegmentSource) -> u32 {
    let in_redis = source.fleet().map_or(0, |fleet| fleet.segments.capacity());
    let room = source.cache.memory.segments.capacity().max(in_redis) / 4 * 3;
    let fits = source.manifest.length.is_none_or(|length| length.get() <= room);
    if fits { u32::try_from(room.div_ceil(SEGMENT_SIZE as u64)).unwrap_or(u32::MAX) } else { 0 }
}

impl Download {
    pub fn spawn(
        source: SegmentSource,
        claim: SegmentClaim,
        cutter: Cutter,
        unasked_until: u32,
        room: Reservation,
    ) -> Subscription {
        let state = source.cache.downloads.register(source.id(cutter.indexes.start));
        let subscription = state.subscribe();
        tokio::spawn(
            Box::pin(Download { source, claim, state, unasked_until, _room: room }.run(cutter)).in_current_span(),
        );
        subscription
    }

    async fn run(mut self, mut cutter: Cutter) {
        while let Some(index) = cutter.indexes.clone().next() {
            let (id, want_more) = (self.source.id(index), || self.want_more(index));
            let segment = tokio::select! {
                biased;
                segment = self.fetch(index, &mut cutter) => segment,
                never = self.claim.keep(id, want_more) => match never {},
            };
            let Some(segment) = segment else { return self.claim.release(id).await };
            self.source.cache.memory.segments.store(id, segment.clone());
            let next = cutter.indexes.clone().next();
            // Redis comes first. After the last segment of a response, a reader goes on to claim the next.
            if self.claim.fulfil(&self.source, index, &segment, next).await {
                self.want_more(index);
            }
            let start = offset_of(index, self.source.manifest);
            if (start..start + segment.data.len() as u64).contains(&self.source.route.rules().entry_size) {
                // A body of undeclared length has passed the limit. Only those who are reading it get the rest.
                self.source.retire().await;
            }
            self.state.add(segment);
        }
    }

    fn want_more(&self, index: u32) {
        self.state.want_up_to(index.saturating_add(AHEAD_OF_OTHER_NODES));
    }

    /// `None` if nobody wants the segment, or the origin has failed.
    async fn fetch(&self, index: u32, cutter: &mut Cutter) -> Option<Segment> {
        if !self.is_wanted(index).await {
            debug!(index, "nobody wants the rest of the download");
            return None;
        }
        let segment = cutter.next().await;
        if let Err(error) = &segment {
            self.source.note_break(error).await;
        }
        segment.ok()
    }

    /// Waits for as long as the download has a reader on this node, however slow.
    async fn is_wanted(&self, index: u32) -> bool {
        let mut wanted = self.state.wanted.subscribe();
        let mut asked = std::pin::pin!(async { drop(wanted.wait_for(|wanted| index <= *wanted).await) });
        loop {
            tokio::select! {
                biased;
                () = &mut asked => return true,
                () = self.state.progress.closed() => {}
            }
            if index < self.unasked_until || timeout(LINGERS, &mut asked).await.is_ok() {
                return true;
            }
            if self.state.progress.is_closed() {
                return false;
            }
        }
    }
}

/// However the task ends, no reader is left waiting.
impl Drop for Download {
    fn drop(&mut self) {
        self.state.end();
    }
}
