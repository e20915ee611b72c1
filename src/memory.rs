//! The entries that this node keeps in memory, and its record of the purges that it has applied.

mod backoffs;
mod purge_table;
mod purges;
mod segments;
mod slots;
mod unlogged_paths;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64};
use std::time::Duration;

use crossbeam_queue::ArrayQueue;
use http::header::CONTENT_LANGUAGE;
use moka::ops::compute::Op;
use moka::policy::EvictionPolicy;

use crate::bodies;
use crate::metrics::METRICS;
use crate::policy::{Access, Entry, EntryBody, Id, Listing, Read, Refusal, Route, State, Time, Vary, coding};
use slots::{ForcedAdmission, MokaCache, Slot, cache};

pub use backoffs::Backoffs;
pub use purges::{Pending, Purges, Stamp};
pub use segments::Segments;
pub use unlogged_paths::UnloggedPaths;

/// Null entries get one tenth of the memory budget, in a cache of their own, so they never evict other entries.
const NULL_SHARE: u64 = 10;
const MOST_UNSHARED: u64 = 10_000;
const UNSHARED_FOR: Duration = Duration::from_secs(30);
const MOST_UNREPORTED: usize = 8192;

/// The kind of request. One key may have shareable answers for one kind and not for another, so this is remembered for
/// each kind separately.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Asker {
    /// A client whose credentials, if it has any, do not limit what it may use.
    Guest,
    /// A client with credentials, on a route that guards them.
    Guarded,
    /// A fill for everyone that follows a client's own request.
    FollowUp,
}

impl Asker {
    pub fn of(read: &Read, route: &Route) -> Asker {
        if read.is_guarded(route) { Asker::Guarded } else { Asker::Guest }
    }
}

pub enum OtherCoding {
    /// [`Memory::recode`] has not run, or its result has been evicted.
    NotMade,
    Ready(Arc<Entry>),
    /// The gzip is damaged or too large when unpacked, or compressing gains nothing.
    Impossible,
}

/// What memory holds for a request.
#[derive(Default)]
pub struct MemoryLookup {
    pub id: Id,
    pub vary: Option<Arc<Vary>>,
    /// The entry has not been purged, but it may be stale or expired.
    pub entry: Option<Arc<Entry>>,
}

pub struct Memory {
    entries: MokaCache<Id, Slot>,
    nulls: MokaCache<Id, Slot>,
    forced_admission: ForcedAdmission,
    /// Keys whose last answer could not be shared.
    unshared: MokaCache<(Id, Asker), (Refusal, Time)>,
    /// Each distinct Vary is held once. There are only a few, so sharing them keeps them in the CPU's cache.
    varies: moka::sync::Cache<String, Arc<Vary>>,
    /// The entries that have had hits since the last [`Memory::take_hits`], each with its encoded descriptor.
    unreported: ArrayQueue<(Box<[u8]>, std::sync::Weak<Entry>)>,
    /// Until a null entry is stored, lookups skip `nulls`.
    has_nulls: AtomicBool,
    /// When an entry that is not listed in Redis was last stored or seen by a sweep.
    unlisted_seen: AtomicI64,
    /// When the last complete sweep began.
    swept: AtomicI64,
    pub segments: Segments,
    pub purges: Purges,
    pub unlogged_paths: UnloggedPaths,
    pub backoffs: Backoffs,
}

impl Memory {
    pub fn new(max_size: u64) -> Memory {
        METRICS.memory_max_bytes.set(max_size as i64);
        let for_nulls = max_size / NULL_SHARE;
        Memory {
            entries: cache(max_size - for_nulls, EvictionPolicy::tiny_lfu()),
            nulls: cache(for_nulls, EvictionPolicy::lru()),
            forced_admission: ForcedAdmission::default(),
            unshared: moka::sync::Cache::builder()
                .max_capacity(MOST_UNSHARED)
                .eviction_policy(EvictionPolicy::lru())
                .build_with_hasher(Default::default()),
            varies: moka::sync::Cache::new(64),
            unreported: ArrayQueue::new(MOST_UNREPORTED),
            has_nulls: false.into(),
            unlisted_seen: i64::MIN.into(),
            swept: 0.into(),
            segments: Segments::new(max_size),
            purges: Purges::default(),
            unlogged_paths: UnloggedPaths::default(),
            backoffs: Backoffs::default(),
        }
    }

    fn get(&self, id: Id) -> Option<Slot> {
        self.entries.get(&id).or_else(|| self.has_nulls.load(Relaxed).then(|| self.nulls.get(&id))?)
    }

    /// Looks up the entry for a read. `known_vary` is a Vary that the caller has already seen for this key. It is
    /// passed in because memory may have evicted its own copy, or may never have had room for it.
    pub fn find(&self, read: &Read, known_vary: Option<&Arc<Vary>>, now: Time) -> MemoryLookup {
        let mut found = MemoryLookup { id: read.key, ..Default::default() };
        let mut slot = known_vary.map(|vary| Slot::Varies(vary.clone())).or_else(|| self.get(read.key));
        if let Some(Slot::Varies(vary)) = slot {
            found.id = vary.id(read);
            found.vary = Some(vary);
            slot = self.get(found.id);
        }
        if let Some(Slot::Entry(entry)) = slot {
            found.entry = self.purges.survives(&entry, now).then_some(entry);
        }
        found
    }

    /// Like [`Memory::find`], but if the entry was fetched by a request that differs from this one, it narrows the
    /// read's key and looks again. The caller must still check whether a request with credentials may use the entry.
    pub fn find_alike(&self, read: &mut Read, route: &Route, now: Time) -> MemoryLookup {
        loop {
            let found = self.find(read, None, now);
            match found.entry.as_ref().map(|entry| read.access(entry, route)) {
                Some(Access::Unlike(difference)) => read.narrow(difference, route),
                _ => return found,
            }
        }
    }

    /// Records the entry's language, so that requests with another Accept-Language but the same first choice find it.
    pub fn note_language(&self, read: &Read, entry: &Entry) {
        if entry.id != read.key && entry.meta.shareable && !entry.meta.null {
            let vary = self.vary(entry.descriptor().vary);
            if let Some(language) = vary.chosen_language(entry, read) {
                self.entries.entry(vary.id_in_language(read, language)).or_insert(Slot::SameLanguage(entry.id));
            }
        }
    }

    /// A fresh variant that was fetched with another Accept-Language, and is in this client's first language.
    pub fn in_first_language(&self, read: &Read, vary: &Vary, now: Time) -> Option<Arc<Entry>> {
        let language = vary.sole_first_language(read)?;
        let slot = match self.entries.get(&vary.id_in_language(read, language))? {
            Slot::SameLanguage(id) => self.entries.get(&id)?,
            slot => slot,
        };
        let Slot::Entry(entry) = slot else { return None };
        let is_in_it = entry.field(&CONTENT_LANGUAGE).is_some_and(|own| own.eq_ignore_ascii_case(language));
        (is_in_it && self.purges.survives(&entry, now) && entry.state(now) == State::Fresh).then_some(entry)
    }

    fn vary(&self, names: &str) -> Arc<Vary> {
        self.varies.get_with_by_ref(names, || Vary::parse(names).into())
    }

    /// Stores the answer to a request whose key, before Vary, is `key`.
    pub fn store(&self, key: Id, entry: &Arc<Entry>, now: Time) {
        let (own, other) = if entry.meta.null { (&self.nulls, &self.entries) } else { (&self.entries, &self.nulls) };
        if entry.meta.null {
            self.has_nulls.store(true, Relaxed);
        }
        let slot = Slot::Entry(entry.clone());
        own.insert(entry.id, slot.clone().into_stored());
        self.forced_admission.after_insert(own, entry.id, &slot);
        forget(other, entry.id);
        if entry.id != key {
            let names = entry.descriptor().vary;
            if !matches!(self.get(key), Some(Slot::Varies(known)) if known.as_str() == names) {
                own.insert(key, Slot::Varies(self.vary(names)));
                forget(other, key);
            }
        }
        self.note_listing(entry, now);
    }

    /// Removes this version of the entry. A newer version with the same id stays.
    pub fn retire(&self, entry: &Entry) {
        let cache = if entry.meta.null { &self.nulls } else { &self.entries };
        cache.entry(entry.id).and_compute_with(|slot| match slot.as_ref().map(moka::Entry::value) {
            Some(Slot::Entry(held)) if held.meta.version == entry.meta.version => Op::Remove,
            _ => Op::Nop,
        });
    }

    fn recoded_id(entry: &Entry) -> Id {
        Id::of(&[entry.id.as_bytes(), &entry.meta.version.to_le_bytes()])
    }

    /// Looks for a copy of the entry in its other coding.
    pub fn recoded(&self, entry: &Entry) -> OtherCoding {
        match self.entries.get(&Memory::recoded_id(entry)) {
            Some(Slot::Recoded(Some(recoded))) => OtherCoding::Ready(recoded),
            Some(Slot::Recoded(None)) => OtherCoding::Impossible,
            _ => OtherCoding::NotMade,
        }
    }

    /// Makes and stores a copy of the entry in its other coding. This blocks until the copy is ready, also when another
    /// thread is the one that makes it.
    pub fn recode(&self, entry: &Entry, limit: usize) -> Option<Arc<Entry>> {
        let make = || {
            let mut copy = coding::recode(entry, limit)?;
            if let EntryBody::Whole(body) = &mut copy.body {
                *body = bodies::keep(body.clone());
            }
            Some(Arc::new(copy))
        };
        let id = Memory::recoded_id(entry);
        let made = self.entries.entry(id).or_insert_with(|| Slot::Recoded(make()).into_stored());
        if made.is_fresh() {
            self.forced_admission.after_insert(&self.entries, id, made.value());
        }
        match made.into_value() {
            Slot::Recoded(recoded) => recoded,
            _ => None,
        }
    }

    /// Why this key's last answer could not be shared, if it arrived within [`UNSHARED_FOR`].
    pub fn unshared(&self, id: Id, asker: Asker, now: Time) -> Option<Refusal> {
        self.unshared.get(&(id, asker)).filter(|(_, since)| now < *since + UNSHARED_FOR).map(|(refusal, _)| refusal)
    }

    pub fn set_unshared(&self, id: Id, asker: Asker, refusal: Option<Refusal>, now: Time) {
        let known = self.unshared.get(&(id, asker));
        match refusal {
            Some(refusal) if known.is_none_or(|(was, since)| was != refusal || since + UNSHARED_FOR / 4 < now) => {
                self.unshared.insert((id, asker), (refusal, now));
            }
            None if known.is_some() => self.unshared.invalidate(&(id, asker)),
            _ => {}
        }
    }

    /// Counts a hit. Returns how many hits the entry had since the last [`Memory::take_hits`], without this one.
    pub fn count_hit(&self, entry: &Arc<Entry>) -> u32 {
        let before = entry.count_hit();
        // The first hit puts the entry in the queue. If the queue is full, the count is reset so that the next hit
        // tries again.
        if before == 0
            && (self.unreported.is_full()
                || self.unreported.push((entry.encoded_descriptor().into(), Arc::downgrade(entry))).is_err())
        {
            entry.take_hits();
        }
        before
    }

    /// The hits since the last call, each count with the encoded [`crate::policy::Descriptor`] of its entry.
    pub fn take_hits(&self) -> impl Iterator<Item = (Box<[u8]>, u32)> {
        let unreported = std::iter::from_fn(|| self.unreported.pop()).take(self.unreported.len());
        unreported.map(|(descriptor, entry)| (descriptor, entry.upgrade().map_or(1, |entry| entry.take_hits())))
    }

    pub fn note_listing(&self, entry: &Entry, now: Time) {
        if entry.listing() != Listing::Listed {
            self.unlisted_seen.fetch_max(now.0, Relaxed);
        }
    }

    /// Whether this node may hold an entry that Redis has no trace of.
    pub fn has_unlisted(&self) -> bool {
        self.unlisted_seen.load(Relaxed) >= self.swept.load(Relaxed)
    }

    /// Removes the entries that have expired or were purged, and calls `visit` for each of the others. The time that
    /// this takes grows with the number of entries.
    pub fn sweep(&self, now: Time, mut visit: impl FnMut(&Entry)) {
        for (id, slot) in self.entries.iter().chain(self.nulls.iter()) {
            match slot {
                Slot::Entry(entry) if now < entry.expires() && self.purges.survives(&entry, now) => {
                    visit(&entry);
                    self.note_listing(&entry, now);
                }
                Slot::Entry(entry) => self.retire(&entry),
                Slot::Recoded(Some(copy)) if now >= copy.expires() || !self.entries.contains_key(&copy.id) => {
                    self.entries.invalidate(&*id)
                }
                Slot::SameLanguage(other) if !self.entries.contains_key(&other) => self.entries.invalidate(&*id),
                _ => {}
            }
        }
        self.swept.fetch_max(now.0, Relaxed);
    }

    /// By how many bytes the entries and all other bodies together exceed what both may take.
    pub fn excess(&self) -> u64 {
        let room = |cache: &MokaCache<Id, Slot>| {
            cache.policy().max_capacity().unwrap_or(0).saturating_sub(cache.weighted_size())
        };
        (bodies::used().saturating_sub(bodies::limit()) as u64).saturating_sub(room(&self.entries) + room(&self.nulls))
    }

    /// The bytes and the number of entries in use.
    pub fn usage(&self) -> (u64, u64) {
        let caches = [&self.entries, &self.nulls];
        caches.iter().for_each(|cache| cache.run_pending_tasks());
        (caches.iter().map(|cache| cache.weighted_size()).sum(), caches.iter().map(|cache| cache.entry_count()).sum())
    }
}

/// Removes an id. It checks first, because a lookup is cheaper than an invalidation even when the id is absent.
fn forget(cache: &MokaCache<Id, Slot>, id: Id) {
    if cache.contains_key(&id) {
        cache.invalidate(&id);
    }
}
