//! Which master has which slots. Outside Cluster, one master has them all.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use fred::util::redis_keyslot;
use tokio_util::task::AbortOnDropHandle;

use super::context::LinkContext;
use super::master::Master;
use crate::config::RedisServer;
use crate::fleet::keys::Keys;

/// This many hash tags are enough to reach every slot.
const MOST_TAGS: u32 = 1 << 20;

/// Consecutive Cluster slots, and the master that serves them.
#[derive(Clone, Debug, PartialEq)]
pub struct SlotRange {
    pub range: RangeInclusive<u16>,
    pub server: RedisServer,
}

impl SlotRange {
    pub fn all_on(server: RedisServer) -> Vec<SlotRange> {
        vec![SlotRange { range: 0..=16383, server }]
    }
}

#[derive(Default)]
pub struct Layout {
    /// Sorted by slot.
    pub slots: Vec<SlotRange>,
    /// For each range in `slots`, the index of its shard.
    owners: Vec<usize>,
    /// One for each master, in the order of their first slots.
    pub shards: Vec<Shard>,
}

/// A master and the task that keeps it connected. The task stops when no layout holds the shard any more.
#[derive(Clone)]
pub struct Shard {
    pub master: Arc<Master>,
    /// The lowest number whose hash tag maps to this master, so every node finds the same one. It is used to put a key
    /// on this master on purpose.
    pub tag: u32,
    _supervisor: Arc<AbortOnDropHandle<()>>,
}

/// The index of the range that contains the key's slot.
fn range_of(slots: &[SlotRange], key: &str) -> Option<usize> {
    let slot = redis_keyslot(key.as_bytes());
    let index = slots.partition_point(|slots| *slots.range.end() < slot);
    slots.get(index).is_some_and(|slots| slots.range.contains(&slot)).then_some(index)
}

impl Layout {
    /// Builds the layout for these sorted slots. Masters that are also in the current layout keep their connections.
    pub fn next(&self, slots: Vec<SlotRange>, context: &Arc<LinkContext>) -> Layout {
        let (mut shards, mut owners) = (Vec::<Shard>::new(), Vec::new());
        for SlotRange { server, .. } in &slots {
            let existing = shards.iter().position(|shard| shard.master.server == *server);
            owners.push(existing.unwrap_or(shards.len()));
            if existing.is_none() {
                let maps_here = |tag: &u32| {
                    range_of(&slots, &Keys::master_tag(*tag)).is_some_and(|index| slots[index].server == *server)
                };
                shards.push(self.shard(server, (0..MOST_TAGS).find(maps_here).unwrap_or(0), context));
            }
        }
        // A master that is gone may have taken keys with it.
        if context.clustered && self.masters().any(|old| !shards.iter().any(|shard| shard.master.server == old.server))
        {
            context.lost.store(true, Relaxed);
        }
        Layout { slots, owners, shards }
    }

    fn shard(&self, server: &RedisServer, tag: u32, context: &Arc<LinkContext>) -> Shard {
        if let Some(shard) = self.shards.iter().find(|shard| shard.master.server == *server) {
            shard.master.tag.store(tag, Relaxed);
            return Shard { tag, ..shard.clone() };
        }
        let master = Arc::new(Master::new(server.clone(), tag, context.clone()));
        let supervisor = AbortOnDropHandle::new(tokio::spawn(master.clone().supervise()));
        Shard { master, tag, _supervisor: Arc::new(supervisor) }
    }

    pub fn masters(&self) -> impl Iterator<Item = &Arc<Master>> {
        self.shards.iter().map(|shard| &shard.master)
    }

    /// The index of the key's shard, or `None` if no master serves the key's slot.
    pub fn shard_of(&self, key: &str) -> Option<usize> {
        if self.shards.len() == 1 { Some(0) } else { range_of(&self.slots, key).map(|index| self.owners[index]) }
    }

    pub fn master_of(&self, key: &str) -> Option<&Arc<Master>> {
        self.shard_of(key).map(|index| &self.shards[index].master)
    }
}
