//! Checks for leaks: in the memory, descriptors and tasks of the node that is never restarted, and in Redis's keys.

use std::fmt::Write;

use super::checker::{Checker, Promise};
use super::testbed::Testbed;

/// Each gauge may grow by 25% plus this margin for noise.
const GAUGES: [(&str, f64); 5] = [
    ("memory, MiB", 16.0),
    ("descriptors", 48.0),
    ("tasks", 48.0),
    ("Redis keys", 1500.0),
    ("of them, with no expiry", 2.0),
];

#[derive(Default)]
pub struct Gauges(Vec<[f64; GAUGES.len()]>);

impl Gauges {
    pub fn sample(&mut self, testbed: &Testbed) {
        let node = &testbed.fleet[0];
        let keyspace = testbed.fleet.redis.run(&["INFO", "keyspace"]).text();
        let keys = |name| keyspace.split([':', ',']).find_map(|part| part.strip_prefix(name)?.parse().ok());
        let (all, expiring) = (keys("keys=").unwrap_or(0.0), keys("expires=").unwrap_or(0.0));
        let memory = node.process.resident() as f64 / f64::from(1 << 20);
        // Without Linux's /proc, descriptors are not counted.
        let descriptors = std::fs::read_dir(format!("/proc/{}/fd", node.process.pid())).map_or(0, Iterator::count);
        self.0.push([memory, descriptors as f64, node.metric("tasks"), all, all - expiring]);
    }

    /// Compares the last quarter of the run with the second, since the first fills the caches. Returns a table.
    pub fn check(&self, checker: &Checker) -> String {
        let mut table =
            String::from("| median in each quarter | 1 | 2 | 3 | 4 | highest |\n|---|---|---|---|---|---|\n");
        for (index, (name, noise)) in GAUGES.into_iter().enumerate().filter(|_| self.0.len() >= 4) {
            let series: Vec<_> = self.0.iter().map(|sample| sample[index]).collect();
            let [first, second, third, last] = [0, 1, 2, 3].map(|quarter| {
                let mut part = series[series.len() * quarter / 4..series.len() * (quarter + 1) / 4].to_vec();
                part.sort_by(f64::total_cmp);
                part[part.len() / 2]
            });
            let highest = series.into_iter().fold(0.0, f64::max);
            writeln!(table, "| {name} | {first:.0} | {second:.0} | {third:.0} | {last:.0} | {highest:.0} |").unwrap();
            if last > second * 1.25 + noise {
                checker.violate(Promise::Bounded, format!("{name} grew from {second:.0} to {last:.0}"));
            }
        }
        table
    }
}
