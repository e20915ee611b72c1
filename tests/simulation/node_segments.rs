//! The segments that one node has or is getting. It mirrors `src/fill/downloads.rs`.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use herdgate::machine::SegmentError;
use herdgate::memory::Memory;
use herdgate::policy::{Segment, SegmentId};

use crate::executor::Signal;
use crate::random;

/// A reader waits for a download that has no more than this many other segments to bring first.
const NEAR: u32 = 8;

/// A download, as its readers see it.
pub struct Arrivals {
    first: SegmentId,
    segments: RefCell<Vec<Segment>>,
    has_ended: Cell<bool>,
    changed: Signal,
}

impl Arrivals {
    fn next(&self) -> u32 {
        self.first.index + self.segments.borrow().len() as u32
    }

    pub fn add(&self, segment: Segment) {
        self.segments.borrow_mut().push(segment);
        self.changed.notify();
    }

    pub fn end(&self) {
        self.has_ended.set(true);
        self.changed.notify();
    }

    /// `None` if the download has ended before it.
    pub async fn segment(&self, index: u32) -> Option<Segment> {
        self.changed.wait_until(|| self.has_ended.get() || self.next() > index).await;
        self.segments.borrow().get((index - self.first.index) as usize).cloned()
    }
}

#[derive(Clone)]
pub enum Located {
    Here(Segment),
    Coming(Rc<Arrivals>),
}

/// The body, the index, and the checksum that the segment must continue.
type LoadKey = (u64, u32, Option<u32>);
type SharedLoad = Rc<(OnceCell<Result<Located, SegmentError>>, Signal)>;

#[derive(Default)]
pub struct NodeSegments {
    /// The real memory evicts nothing here, so this says which of its segments count as still there.
    kept: RefCell<BTreeSet<(u64, u32)>>,
    downloads: RefCell<Vec<Rc<Arrivals>>>,
    loads: RefCell<BTreeMap<LoadKey, SharedLoad>>,
}

impl NodeSegments {
    pub fn contains(&self, id: SegmentId) -> bool {
        self.kept.borrow().contains(&(id.body, id.index))
    }

    pub fn get(&self, memory: &Memory, id: SegmentId) -> Option<Segment> {
        self.contains(id).then(|| memory.segments.get(id))?
    }

    pub fn store(&self, memory: &Memory, id: SegmentId, segment: Segment) {
        memory.segments.store(id, segment);
        self.kept.borrow_mut().insert((id.body, id.index));
    }

    pub fn evict_some(&self) {
        let rarity = random::pick(&[1, 4, 16]);
        self.kept.borrow_mut().retain(|_| !random::one_in(rarity));
    }

    pub fn register(&self, first: SegmentId) -> Rc<Arrivals> {
        let new = Rc::new(Arrivals {
            first,
            segments: RefCell::default(),
            has_ended: false.into(),
            changed: Signal::default(),
        });
        let mut downloads = self.downloads.borrow_mut();
        downloads.retain(|download| !download.has_ended.get());
        downloads.push(new.clone());
        new
    }

    /// A running download that will soon bring this segment.
    pub fn nearest(&self, id: SegmentId) -> Option<Rc<Arrivals>> {
        let is_near = |it: &&Rc<Arrivals>| {
            it.first.body == id.body && !it.has_ended.get() && (it.next()..=it.next() + NEAR).contains(&id.index)
        };
        self.downloads.borrow().iter().find(is_near).cloned()
    }

    /// Runs `load`, unless another reader is already looking for the same segment after the same bytes.
    pub async fn share(
        &self,
        (id, checksum): (SegmentId, Option<u32>),
        load: impl Future<Output = Result<Located, SegmentError>>,
    ) -> Result<Located, SegmentError> {
        let key = (id.body, id.index, checksum);
        let running = self.loads.borrow().get(&key).cloned();
        if let Some(shared) = running {
            return shared.1.wait_for(|| shared.0.get().cloned()).await;
        }
        let shared = self.loads.borrow_mut().entry(key).or_default().clone();
        let located = load.await;
        self.loads.borrow_mut().remove(&key);
        shared.1.notify();
        shared.0.get_or_init(|| located).clone()
    }
}
