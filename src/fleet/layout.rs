//! Which master has which slots. Outside Cluster, one master has them all.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use fred::util::redis_keyslot;
use tokio_util::task::AbortOnDropHandle;

use super::keys::Keys;
use super::master::{Master, Shared};
use crate::config::RedisServer;

/// Enough for the tags to reach every slot.
const MOST_TAGS: u32 = 1 << 20;

#[derive(Clone, Debug, PartialEq)]
pub struct Slots {
    pub range: RangeInclusive<u16>,
    pub server: RedisServer,
}

impl Slots {
    pub fn all_on(server: RedisServer) -> Vec<Slots> {
        vec![Slots { range: 0..=16383, server }]
    }
}

#[derive(Default)]
pub struct Layout {
    /// In the order of their slots, as are the seats.
    pub slots: Vec<Slots>,
    /// For each of `slots`, the index of its seat.
    owners: Vec<usize>,
    pub seats: Vec<Seat>,
}

/// A master, which stays connected for as long as a layout holds it.
#[derive(Clone)]
pub struct Seat {
    pub master: Arc<Master>,
    /// Keys made with this number lie on it. Every node finds the same one.
    pub tag: u32,
    _supervisor: Arc<AbortOnDropHandle<()>>,
}

fn find(slots: &[Slots], key: &str) -> Option<usize> {
    let slot = redis_keyslot(key.as_bytes());
    let index = slots.partition_point(|slots| *slots.range.end() < slot);
    slots.get(index).is_some_and(|slots| slots.range.contains(&slot)).then_some(index)
}

impl Layout {
    /// The layout for these sorted slots. It keeps the connections to masters that this one has too.
    pub fn next(&self, slots: Vec<Slots>, shared: &Arc<Shared>) -> Layout {
        let (mut seats, mut owners) = (Vec::<Seat>::new(), Vec::new());
        for Slots { server, .. } in &slots {
            let seated = seats.iter().position(|seat| seat.master.server == *server);
            owners.push(seated.unwrap_or(seats.len()));
            if seated.is_none() {
                let lies_here =
                    |tag: &u32| find(&slots, &Keys::tag_of(*tag)).is_some_and(|index| slots[index].server == *server);
                seats.push(self.seat(server, (0..MOST_TAGS).find(lies_here).unwrap_or(0), shared));
            }
        }
        // A master that is gone may have taken keys with it.
        if shared.clustered && self.masters().any(|old| !seats.iter().any(|seat| seat.master.server == old.server)) {
            shared.lost.store(true, Relaxed);
        }
        Layout { slots, owners, seats }
    }

    fn seat(&self, server: &RedisServer, tag: u32, shared: &Arc<Shared>) -> Seat {
        if let Some(seat) = self.seats.iter().find(|seat| seat.master.server == *server) {
            seat.master.tag.store(tag, Relaxed);
            return Seat { tag, ..seat.clone() };
        }
        let master = Arc::new(Master::new(server.clone(), tag, shared.clone()));
        let supervisor = AbortOnDropHandle::new(tokio::spawn(master.clone().supervise()));
        Seat { master, tag, _supervisor: Arc::new(supervisor) }
    }

    pub fn masters(&self) -> impl Iterator<Item = &Arc<Master>> {
        self.seats.iter().map(|seat| &seat.master)
    }

    /// `None` if no master serves the key's slot.
    pub fn seat_of(&self, key: &str) -> Option<usize> {
        if self.seats.len() == 1 { Some(0) } else { find(&self.slots, key).map(|index| self.owners[index]) }
    }

    pub fn master_of(&self, key: &str) -> Option<&Arc<Master>> {
        self.seat_of(key).map(|index| &self.seats[index].master)
    }
}
