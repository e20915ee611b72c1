//! The one source of chance in a scenario. It is SplitMix64, so a seed means the same with any version of any crate.

use std::cell::Cell;
use std::ops::RangeInclusive;

thread_local! {
    static STATE: Cell<u64> = const { Cell::new(0) };
}

pub fn seed(seed: u64) {
    STATE.set(seed);
    STATE.set(bits());
}

pub fn bits() -> u64 {
    let state = STATE.get().wrapping_add(0x9e37_79b9_7f4a_7c15);
    STATE.set(state);
    let mixed = (state ^ (state >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    mixed ^ (mixed >> 31)
}

pub fn below(count: usize) -> usize {
    (bits() % count as u64) as usize
}

pub fn within(range: RangeInclusive<i64>) -> i64 {
    range.start() + below((range.end() - range.start() + 1) as usize) as i64
}

pub fn one_in(count: usize) -> bool {
    below(count) == 0
}

pub fn pick<T: Clone>(items: &[T]) -> T {
    items[below(items.len())].clone()
}
