//! When an epoch of the log ends, some nodes may have read records that are now lost. They tell the others.

use std::collections::VecDeque;

use crate::machine::log::Reached;
use crate::policy::{Position, Purge, Selector, Time};

pub const EVERYTHING: Purge = Purge { selector: Selector::Everything, soft: false };

const MOST_EPOCHS: usize = 16;
/// A node that has missed more purges than this drops everything.
const LONGEST_TAIL: usize = 512;

#[derive(Default)]
pub struct Epochs {
    /// How far this node got in each earlier epoch that it followed, the latest last.
    reached: Vec<Position>,
    /// What the other nodes have yet to be told, and when.
    untold: VecDeque<(Reached, Time)>,
    /// The latest records, back to the last one that was not a purge.
    tail: VecDeque<Purge>,
}

fn push_bounded<T>(queue: &mut VecDeque<T>, item: T, most: usize) {
    queue.drain(..queue.len().saturating_sub(most - 1));
    queue.push_back(item);
}

impl Epochs {
    /// Notes the next record of the log.
    pub fn read(&mut self, purge: Option<&Purge>) {
        match purge {
            Some(purge) => push_bounded(&mut self.tail, purge.clone(), LONGEST_TAIL),
            None => self.tail.clear(),
        }
    }

    /// An epoch has ended with this node at `position`. It says so at `due`, unless another node has by then.
    pub fn end(&mut self, position: Position, due: Time) {
        self.reached.drain(..self.reached.len().saturating_sub(MOST_EPOCHS - 1));
        self.reached.push(position);
        let tail = self.tail.drain(..).collect();
        if position.number > 0 {
            push_bounded(&mut self.untold, (Reached { position, tail }, due), MOST_EPOCHS);
        }
    }

    pub fn untold(&self) -> Option<&(Reached, Time)> {
        self.untold.front()
    }

    /// The fleet has been told of an epoch up to here.
    pub fn told(&mut self, told: Position) {
        self.untold.retain(|(own, _)| own.position.epoch != told.epoch || own.position > told);
    }

    /// The purges that another node has applied and this one has not.
    pub fn missed(&mut self, Reached { position: theirs, mut tail }: Reached) -> Vec<Purge> {
        self.told(theirs);
        // An epoch from before this node's first cannot have purged anything that it holds.
        let concerned = self.reached.first().is_some_and(|first| first.epoch <= theirs.epoch);
        let own = self.reached.iter().find(|own| own.epoch == theirs.epoch).copied();
        if !concerned || own.is_some_and(|own| own >= theirs) {
            return Vec::new();
        }
        self.reached.retain(|own| own.epoch != theirs.epoch);
        self.reached.insert(self.reached.partition_point(|own| *own < theirs), theirs);
        match own.and_then(|own| (tail.len() as u64).checked_sub(theirs.number - own.number)) {
            Some(known) => tail.split_off(known as usize),
            None => vec![EVERYTHING],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn purge(number: u64) -> Purge {
        Purge { selector: Selector::Tag(number.to_string()), soft: false }
    }

    fn ended_at(epoch: u64, number: u64) -> Epochs {
        let mut epochs = Epochs::default();
        (1..=number).for_each(|number| epochs.read(Some(&purge(number))));
        epochs.end(Position { epoch, number }, Time(0));
        epochs
    }

    fn word_of(epoch: u64, number: u64) -> Reached {
        ended_at(epoch, number).untold().unwrap().0.clone()
    }

    #[test]
    fn node_applies_just_what_it_missed_and_only_once() {
        let mut node = ended_at(7, 3);
        assert_eq!(node.missed(word_of(7, 2)), []);
        assert!(node.untold().is_some());
        assert_eq!(node.missed(word_of(7, 5)), [purge(4), purge(5)]);
        assert_eq!(node.missed(word_of(7, 5)), []);
        assert!(node.untold().is_none());
    }

    #[test]
    fn node_that_missed_more_than_it_is_told_drops_everything() {
        assert_eq!(ended_at(7, 3).missed(word_of(7, 3 + LONGEST_TAIL as u64)).len(), LONGEST_TAIL);
        assert_eq!(ended_at(7, 3).missed(word_of(7, 4 + LONGEST_TAIL as u64)), [EVERYTHING]);
        assert_eq!(ended_at(7, 3).missed(word_of(8, 1)), [EVERYTHING]);
        assert_eq!(ended_at(7, 3).missed(word_of(6, 9)), []);
    }
}
