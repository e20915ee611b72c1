//! Runs fleets of the product's own state machines against models of Redis, the network and the origin, on a virtual
//! clock, and checks the promises at every answer and every fetch. `docs/reliability.md` says how to run it.
//!
//! | files | job |
//! |---|---|
//! | `executor`, `random`, `trace`, `counts` | time, chance and reporting |
//! | `application`, `large`, `origin`, `redis`, `redis_segments`, `network`, `world` | the models |
//! | `node`, `fleet`, `read`, `fill`, `purger` | the drivers of the real state machines |
//! | `node_segments`, `download`, `segment_reader` | the drivers for large bodies |
//! | `scenario`, `faults`, `changes` | what happens |
//! | `checks`, `body_checks` | what must hold |
//! | `contract`, `segment_contract`, `support` | holds the model of Redis to the real scripts |

mod application;
mod body_checks;
mod changes;
mod checks;
mod contract;
mod counts;
mod download;
mod executor;
mod faults;
mod fill;
mod fleet;
mod large;
mod network;
mod node;
mod node_segments;
mod origin;
mod purger;
mod random;
mod read;
mod redis;
mod redis_segments;
mod scenario;
mod segment_contract;
mod segment_reader;
mod support;
mod trace;
mod world;

use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use counts::Counts;

/// A run stops after this many scenarios have failed.
const MOST_FAILURES: usize = 20;

fn setting(name: &str) -> Option<u64> {
    let value = std::env::var(format!("SIMULATION_{name}")).ok()?;
    Some(value.parse().unwrap_or_else(|_| panic!("SIMULATION_{name} must be a number")))
}

/// Runs a failed scenario again with the trace on, and describes it.
fn explain(seed: u64, load: i64) -> String {
    let (report, lines) = trace::record(|| scenario::run(seed, load));
    let shown = setting("TRACE").unwrap_or(40) as usize;
    let trace = lines[lines.len().saturating_sub(shown)..].join("\n");
    format!("{trace}\nSIMULATION_SEED={seed} SIMULATION_LOAD={load} breaks a promise: {:?}", report.violation)
}

#[test]
fn promises_hold_in_every_scenario() {
    let (first, load) = (setting("SEED").unwrap_or(0), setting("LOAD").unwrap_or(1).max(1) as i64);
    let scenarios = setting("SCENARIOS").unwrap_or(if setting("SEED").is_some() { 1 } else { 2000 });
    let (next, total, failures) = (AtomicU64::new(first), Mutex::new(Counts::default()), Mutex::new(Vec::new()));
    let work = || {
        let goes_on = |seed: &u64| *seed < first + scenarios && failures.lock().unwrap().len() < MOST_FAILURES;
        while let Some(seed) = Some(next.fetch_add(1, Relaxed)).filter(goes_on) {
            let report = std::panic::catch_unwind(|| scenario::run(seed, load));
            let report = report.unwrap_or_else(|_| panic!("SIMULATION_SEED={seed} SIMULATION_LOAD={load} panics"));
            total.lock().unwrap().add(&report.counts);
            failures.lock().unwrap().extend(report.violation.map(|violation| (seed, violation)));
        }
    };
    let started = Instant::now();
    std::thread::scope(|scope| (0..setting("THREADS").unwrap_or(2)).for_each(|_| drop(scope.spawn(work))));

    let (rows, mut failures) = (total.into_inner().unwrap().rows(), failures.into_inner().unwrap());
    rows.iter().for_each(|(label, count)| println!("{count:>12}  {label}"));
    println!("{:>12}  violations, in {:.0?}", failures.len(), started.elapsed());
    failures.sort_by_key(|(seed, _)| *seed);
    failures.iter().for_each(|(seed, it)| println!("seed {seed}: {}: {}", it.check, it.detail));
    if let Some((seed, _)) = failures.first() {
        panic!("\n{}", explain(*seed, load));
    }
    assert!(scenarios < 1000 || rows.iter().all(|(_, count)| *count > 0), "a check had nothing to check");
}

#[test]
fn same_seed_gives_same_trace() {
    for seed in 0..30 {
        let run = || trace::record(|| scenario::run(seed, 1));
        assert!(run() == run(), "seed {seed} gave two different traces");
    }
}
