//! The caches that hold entries, and the rule by which a large entry gets into a full one.

use std::sync::Arc;
use std::time::Duration;

use moka::notification::RemovalCause;
use moka::policy::EvictionPolicy;

use crate::bodies;
use crate::metrics::METRICS;
use crate::policy::{Entry, Id, Vary};

/// What an entry costs beyond its head and body: its own fields, moka's records and the allocator's rounding.
const OVERHEAD: usize = 512;
/// From this size on, a slot would have to displace several others.
const LARGE: usize = 8 * 1024;
/// A large slot is forced in when it has been turned away this often, each time within [`REMEMBERED_FOR`] of the last.
const MOST_REFUSALS: u8 = 3;
const REMEMBERED_FOR: Duration = Duration::from_secs(60);
/// A slot that would take more than one in this many bytes is never forced in.
const LARGEST_FORCED_SHARE: u64 = 8;

pub type MokaCache<K, V> = moka::sync::Cache<K, V, foldhash::fast::RandomState>;

/// What memory holds under one id.
#[derive(Clone)]
pub enum Slot {
    Entry(Arc<Entry>),
    /// The key's responses vary on these fields.
    Varies(Arc<Vary>),
    /// A copy of an entry in its other coding (gzip or plain), or `None` if no such copy can be made.
    Recoded(Option<Arc<Entry>>),
    /// The variant for one language has not been fetched, but the variant with this id is in that language.
    SameLanguage(Id),
    /// It is about to be replaced by a large slot.
    Placeholder,
}

impl Slot {
    fn weight(&self) -> usize {
        OVERHEAD
            + match self {
                Slot::Entry(entry) | Slot::Recoded(Some(entry)) => entry.size(),
                Slot::Varies(vary) => vary.as_str().len() * 4,
                Slot::Recoded(None) | Slot::SameLanguage(_) | Slot::Placeholder => 0,
            }
    }

    fn body(&self) -> &[u8] {
        match self {
            Slot::Entry(entry) | Slot::Recoded(Some(entry)) => entry.body.inline(),
            _ => &[],
        }
    }

    /// Must be called on each slot with a body that is put in a cache.
    pub fn into_stored(self) -> Slot {
        bodies::mark_stored(self.body());
        self
    }
}

pub fn cache(bytes: u64, policy: EvictionPolicy) -> MokaCache<Id, Slot> {
    moka::sync::Cache::builder()
        .max_capacity(bytes)
        .eviction_policy(policy)
        .weigher(|_, slot: &Slot| u32::try_from(slot.weight()).unwrap_or(u32::MAX))
        .eviction_listener(|_, slot: Slot, cause| {
            bodies::mark_dropped(slot.body());
            METRICS.memory_evictions.inc_by((cause == RemovalCause::Size).into());
        })
        .build_with_hasher(Default::default())
}

/// moka admits a slot to a full cache only if it is used more often than all the slots that it would displace together.
/// It counts up to 15 uses, so a large slot would never get past many small ones, however popular it is.
pub struct ForcedAdmission(moka::sync::Cache<Id, u8>);

impl Default for ForcedAdmission {
    fn default() -> ForcedAdmission {
        let builder = moka::sync::Cache::builder().eviction_policy(EvictionPolicy::lru());
        ForcedAdmission(builder.max_capacity(10_000).time_to_live(REMEMBERED_FOR).build())
    }
}

impl ForcedAdmission {
    /// Call this after `slot` has been put in the cache. If that keeps turning it away, it is forced in.
    pub fn after_insert(&self, cache: &MokaCache<Id, Slot>, id: Id, slot: &Slot) {
        if slot.weight() < LARGE {
            return;
        }
        // moka otherwise decides only after dozens of insertions, and the cache is too large until then.
        cache.run_pending_tasks();
        let may_force = Some(slot.weight() as u64 * LARGEST_FORCED_SHARE) <= cache.policy().max_capacity();
        if cache.contains_key(&id) || !may_force {
            return;
        }
        let times = self.0.get(&id).unwrap_or(0) + 1;
        if times < MOST_REFUSALS {
            return self.0.insert(id, times);
        }
        // The placeholder has only one slot to beat, and what replaces a slot is not tested.
        self.0.invalidate(&id);
        cache.entry(id).or_insert(Slot::Placeholder);
        cache.run_pending_tasks();
        cache.entry(id).and_compute_with(|held| match held.as_ref().map(moka::Entry::value) {
            Some(Slot::Placeholder) => moka::ops::compute::Op::Put(slot.clone().into_stored()),
            _ => moka::ops::compute::Op::Nop,
        });
        cache.run_pending_tasks();
    }
}
