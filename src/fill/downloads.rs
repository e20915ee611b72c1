//! The downloads of large bodies that run on this node, as their readers see them.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::policy::{Segment, SegmentId};

/// A reader waits for a download that has no more than this many other segments to bring first.
const NEAR: u32 = 8;

/// What a download and its readers on this node tell each other.
pub struct DownloadState {
    /// The index of its first segment.
    first: u32,
    /// Readers hold a receiver of this, so the download can tell when it has none.
    pub progress: watch::Sender<DownloadProgress>,
    /// The download pauses after the segment with this index.
    pub wanted: watch::Sender<u32>,
}

#[derive(Default)]
pub struct DownloadProgress {
    /// The index of the segment that is arriving.
    next: u32,
    /// The two before it. Its fastest reader needs one of them, and memory may have evicted that.
    latest: VecDeque<Segment>,
    has_ended: bool,
}

impl DownloadState {
    pub fn want_up_to(&self, index: u32) {
        self.wanted.send_if_modified(|wanted| std::mem::replace(wanted, index.max(*wanted)) < index);
    }

    pub fn add(&self, segment: Segment) {
        self.progress.send_modify(|progress| {
            progress.latest.truncate(1);
            progress.latest.push_front(segment);
            progress.next += 1;
        });
    }

    pub fn end(&self) {
        self.progress.send_modify(|progress| progress.has_ended = true);
    }

    pub fn subscribe(self: &Arc<DownloadState>) -> Subscription {
        Subscription { download: self.clone(), progress: self.progress.subscribe() }
    }
}

/// A reader's hold on a download, which keeps that alive and sets its pace.
#[derive(Clone)]
pub struct Subscription {
    download: Arc<DownloadState>,
    progress: watch::Receiver<DownloadProgress>,
}

impl Subscription {
    /// Lets the download go on to the segment after this one, which then arrives while this one is being sent.
    pub fn reach(&self, index: u32) {
        self.download.want_up_to(index.saturating_add(1));
    }

    /// Waits for a segment. `None` if the download has ended before it, or is well past it.
    pub async fn segment(&mut self, index: u32) -> Option<Segment> {
        self.reach(index);
        self.has_brought(index).await;
        let progress = self.progress.borrow();
        progress.latest.get(progress.next.checked_sub(index + 1)? as usize).cloned()
    }

    /// Waits until the download has brought this segment, or has ended without it.
    pub async fn has_brought(&mut self, index: u32) -> bool {
        let progress = self.progress.wait_for(|progress| progress.has_ended || progress.next > index).await;
        progress.is_ok_and(|progress| progress.next > index)
    }

    pub fn has_ended(&self) -> bool {
        self.progress.borrow().has_ended
    }

    pub fn has_passed(&self, index: u32) -> bool {
        self.progress.borrow().next > index
    }
}

/// What the search for a segment that this node lacks has led to.
#[derive(Clone)]
pub enum Located {
    Here(Segment),
    /// This download will bring it.
    Coming(Subscription),
}

/// The downloads of this node, by the id of their body.
#[derive(Default)]
pub struct Downloads(Mutex<HashMap<u64, Vec<Weak<DownloadState>>>>);

impl Downloads {
    /// Registers a download that starts with this segment. It is forgotten once its state has been dropped.
    pub fn register(&self, first: SegmentId) -> Arc<DownloadState> {
        let progress = watch::Sender::new(DownloadProgress { next: first.index, ..Default::default() });
        let state = Arc::new(DownloadState { first: first.index, progress, wanted: watch::Sender::new(first.index) });
        let mut all = self.0.lock();
        all.retain(|_, downloads| {
            downloads.retain(|download| download.strong_count() > 0);
            !downloads.is_empty()
        });
        all.entry(first.body).or_default().push(Arc::downgrade(&state));
        state
    }

    /// Of the running downloads that have brought this segment or soon will, the one that is least far ahead.
    pub fn nearest(&self, id: SegmentId) -> Option<Subscription> {
        let all = self.0.lock();
        let running = all.get(&id.body)?.iter().filter_map(Weak::upgrade).filter_map(|download| {
            let DownloadProgress { next, has_ended, .. } = *download.progress.borrow();
            (!has_ended && (download.first..=next.saturating_add(NEAR)).contains(&id.index)).then_some((next, download))
        });
        running.min_by_key(|(next, _)| *next).map(|(_, download)| download.subscribe())
    }
}
