//! Reads of segmented bodies, with something going wrong in the middle of each.
//!
//! In a drill, a client on one node starts the download and a client on another follows it. The follower stalls while
//! the leader reads to the end, so that the segments which it needs next have left Redis when it goes on.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::channel;
use std::thread::sleep;
use std::time::Duration;

use rand::prelude::*;
use serde_json::json;
use strum::VariantArray;

use super::catalog::{Item, Kind};
use super::checker::Checker;
use super::client::Client;
use super::counts::Count;
use super::node_slot::NodeSlots;
use super::readers::Reader;
use super::testbed::{NODES, Testbed};
use super::writers;
use crate::support::Serving;

/// On a busy machine a drill may lose no segment, and is then made again, up to this many times in all.
const MOST_TRIES: usize = 10;
const PAUSE: Duration = Duration::from_millis(300);

/// What happens while the follower stalls, beside the loss of segments.
#[derive(Clone, Copy, VariantArray)]
enum Mishap {
    Nothing,
    /// The body changes at the origin, and no node is told.
    Change,
    Purge,
}

#[derive(Clone)]
pub struct Drills {
    checker: Arc<Checker>,
    slots: NodeSlots,
}

impl Drills {
    pub fn new(testbed: &Testbed) -> Drills {
        Drills { checker: testbed.checker.clone(), slots: testbed.slots.clone() }
    }

    /// Makes the drills that every run must have, while no fault can get in their way.
    pub fn open(&self) {
        let plans = [
            (Serving::Sized, Mishap::Nothing, Count::SegmentedWhole),
            (Serving::Chunked, Mishap::Change, Count::CutUnresumable),
            (Serving::Ranges, Mishap::Nothing, Count::SegmentRequests),
            (Serving::Tagged, Mishap::Change, Count::CutResumable),
            (Serving::Ranges, Mishap::Purge, Count::CutResumable),
        ];
        let checker = &self.checker;
        for (number, (serving, mishap, count)) in plans.into_iter().enumerate() {
            let before = checker.total(count);
            for _ in (0..MOST_TRIES).take_while(|_| checker.total(count) == before && !checker.has_violations()) {
                self.drill(Item::served_as(serving), mishap, [number % NODES, (number + 1) % NODES]);
            }
        }
        (0..3).for_each(|id| self.read_oversized(id));
    }

    /// Makes random drills during the episodes. In a calm phase their load would only cost steady time.
    pub fn run(&self, rng: &mut StdRng) {
        while !self.checker.stopped.load(SeqCst) {
            sleep(PAUSE);
            if self.checker.is_calm() || self.checker.light_load.load(SeqCst) {
                continue;
            }
            let item = Item::served_as(*Serving::ALL.choose(rng).unwrap());
            let (mishap, mut nodes) = (*Mishap::VARIANTS.choose(rng).unwrap(), self.nodes_for(item));
            nodes.shuffle(rng);
            match (rng.random_range(0..6), &nodes[..]) {
                (0, _) => self.read_oversized(rng.random_range(0..3)),
                (2.., &[leader, follower, ..]) => self.drill(item, mishap, [leader, follower]),
                _ => self.read_in_any_form(item, &nodes, rng),
            }
        }
    }

    /// The nodes that may be asked for an item. A body that may be chunked takes a buffer of many megabytes, which the
    /// allocator keeps for a while. On the first node, that would look like a leak.
    fn nodes_for(&self, item: Item) -> Vec<usize> {
        let is_buffered = item.serving().is_none_or(|serving| serving == Serving::Chunked);
        (usize::from(is_buffered)..NODES).filter(|&node| !self.slots.read().unwrap()[node].is_leaving()).collect()
    }

    /// Kills the last node in the middle of its downloads. It comes last, because purges answer 202 after it.
    pub fn close(&self, testbed: &mut Testbed) {
        let (checker, items) = (&self.checker, [Item::served_as(Serving::Ranges), Item::served_as(Serving::Sized)]);
        items.iter().for_each(|&item| self.purge(item));
        let mut kill = || {
            testbed.slot(NODES - 1).mark_killed();
            testbed.fleet[NODES - 1].process.kill();
        };
        let follow = |item, meanwhile: &mut dyn FnMut()| {
            self.read(NODES - 1, item, || {
                if self.read(0, item, meanwhile) {
                    checker.count(Count::SegmentedAfterKill);
                }
            });
        };
        follow(items[0], &mut || follow(items[1], &mut kill));
    }

    fn client(&self, node: usize) -> Client {
        Client::new(self.slots.clone(), node)
    }

    fn read(&self, node: usize, item: Item, meanwhile: impl FnOnce()) -> bool {
        // A slow read of such an item leaves nothing to chance.
        let mut rng = StdRng::seed_from_u64(0);
        Reader::default().read_slowly(&self.checker, &mut self.client(node), item, &mut rng, meanwhile)
    }

    fn purge(&self, item: Item) {
        if !writers::purge(&self.checker, &mut self.client(0), &json!({"urls": [item.path()]}), vec![item]) {
            self.checker.drill_purges_arrived.end();
        }
    }

    fn drill(&self, item: Item, mishap: Mishap, [leader, follower]: [usize; 2]) {
        self.purge(item);
        std::thread::scope(|scope| {
            // Each side waits until the other drops its sender, so a panic on one side cannot hold up the other.
            let ((has_head, head), (may_go_on, go_on)) = (channel::<()>(), channel::<()>());
            self.read(leader, item, || {
                scope.spawn(move || {
                    self.read(follower, item, || {
                        drop(has_head);
                        let _ = go_on.recv();
                    })
                });
                let _ = head.recv();
            });
            match mishap {
                Mishap::Nothing => {}
                Mishap::Change => drop(self.checker.versions.increment(item)),
                Mishap::Purge => self.purge(item),
            }
            drop(may_go_on);
        });
    }

    /// On each node, reads a range and then makes any kind of request. The first range is cold.
    fn read_in_any_form(&self, item: Item, nodes: &[usize], rng: &mut StdRng) {
        self.purge(item);
        for &node in nodes {
            let (mut reader, mut client) = (Reader::default(), self.client(node));
            reader.read_part(&self.checker, &mut client, item, rng);
            reader.read(&self.checker, &mut client, item, rng);
        }
    }

    /// The ids 0 to 2 are a body that is relayed, one that declares its length, and one that starts in segments.
    fn read_oversized(&self, id: usize) {
        let item = Item { kind: Kind::Oversized, id };
        if let Some(&node) = self.nodes_for(item).first() {
            self.read(node, item, || ());
        }
    }
}
