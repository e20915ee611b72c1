//! A table with a version number for each item that is purged.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use super::catalog::Item;

/// The versions only ever rise.
pub struct Versions([AtomicU64; Item::VERSIONED]);

impl Default for Versions {
    fn default() -> Versions {
        Versions(std::array::from_fn(|_| 0.into()))
    }
}

impl Versions {
    pub fn get(&self, item: Item) -> u64 {
        item.version_index().map_or(0, |version_index| self.0[version_index].load(SeqCst))
    }

    /// Returns the item's new version.
    pub fn increment(&self, item: Item) -> u64 {
        self.0[item.version_index().unwrap()].fetch_add(1, SeqCst) + 1
    }

    pub fn raise(&self, item: Item, version: u64) {
        self.0[item.version_index().unwrap()].fetch_max(version, SeqCst);
    }

    pub fn raise_all(&self, other: &Versions) {
        for (own, other) in self.0.iter().zip(&other.0) {
            own.fetch_max(other.load(SeqCst), SeqCst);
        }
    }
}
