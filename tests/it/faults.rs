//! The fault run: clients use a fleet while several of its parts fail at once, and every response is checked.
//!
//! Episodes of overlapping faults alternate with calm phases. Their lengths are part of what is tested, so this test
//! sleeps through them. docs/reliability.md has the method, and the variables that make a longer run.

mod calm;
mod catalog;
mod checker;
mod client;
mod counts;
mod drills;
mod episode;
mod fault;
mod gauges;
mod node_slot;
mod origin;
mod probes;
mod readers;
mod testbed;
mod versions;
mod writers;

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rand::prelude::*;

use calm::CalmPhases;
use checker::Checker;
use counts::Count;
use drills::Drills;
use episode::Episode;
use gauges::Gauges;
use testbed::{NODES, Testbed};

const WRITERS: usize = 2 * NODES;
/// A run passes only if it has checked this many fetches for a duplicate in steady time.
const FEWEST_STRICT_FETCHES: u64 = 20;
/// On a machine that is seldom steady, the run adds up to this many calm phases to make its strict checks.
const SPARE_CALMS: usize = 20;
const SPARE_CALM_LENGTH: Duration = Duration::from_secs(4);

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

#[test]
fn promises_hold_under_faults() {
    let (seed, seconds, rate) = (setting("FAULTS_SEED", 1), setting("FAULTS_SECONDS", 0), setting("FAULTS_RATE", 300));
    let (calm_millis, hold_millis) = if seconds == 0 { (1000, 300..900) } else { (3000, 300..6000) };
    let (mut rng, checker) = (StdRng::seed_from_u64(seed), Arc::new(Checker::default()));
    let mut testbed = Testbed::start(checker.clone());
    let drills = Drills::new(&testbed);
    drills.open();
    let clients = start_clients(&testbed, rate, &mut rng);
    // The calm phases use a varying amount of randomness, which must not change the faults that a seed gives.
    let (calm, mut calm_rng) = (CalmPhases::new(Duration::from_millis(calm_millis)), StdRng::from_rng(&mut rng));
    let (started, mut gauges) = (Instant::now(), Gauges::default());
    let failed = || checker.has_violations() || clients.iter().any(JoinHandle::is_finished);

    calm.run(&testbed, &mut calm_rng);
    // The first round is always completed, so that every run meets every kind of fault.
    for round in 0.. {
        let is_over = || failed() || (round > 0 && started.elapsed().as_secs() >= seconds);
        if is_over() {
            break;
        }
        for episode in Episode::plan_round(&mut rng).into_iter().take_while(|_| !is_over()) {
            println!("{:7.1} s  {}", started.elapsed().as_secs_f64(), episode.describe());
            episode.run(&mut testbed, hold_millis.clone(), &mut rng);
            calm.run(&testbed, &mut calm_rng);
            gauges.sample(&testbed);
        }
    }
    checker.light_load.store(true, SeqCst);
    let calm = calm.with_length(SPARE_CALM_LENGTH);
    for _ in (0..SPARE_CALMS).take_while(|_| !failed() && !made_strict_checks(&checker)) {
        calm.run(&testbed, &mut calm_rng);
    }

    checker.stopped.store(true, SeqCst);
    let crashed = clients.into_iter().filter_map(|client| client.join().err()).count();
    let growth = gauges.check(&checker);
    if !checker.has_violations() {
        drills.close(&mut testbed);
    }
    println!("\nseed {seed}, {} s\n\n{}\n{growth}", started.elapsed().as_secs(), checker.summary());
    assert!(!checker.has_violations() && crashed == 0, "{crashed} clients failed\n{}", checker.violations());
    assert!(made_strict_checks(&checker), "the probes found too little steady time for the strict checks");
    checker.assert_all_was_checked();
}

/// Starts the writers, the drills, and readers that together aim for `rate` reads a second.
fn start_clients(testbed: &Testbed, rate: u64, rng: &mut StdRng) -> Vec<JoinHandle<()>> {
    // A reader is blocked while its node is frozen, so a high rate takes more of them.
    let readers = NODES * (rate as usize / 100).clamp(5, 16);
    let period = Duration::from_secs(readers as u64) / rate as u32;
    let start = |number| {
        let (checker, client, rng) = (testbed.checker.clone(), testbed.client(number % NODES), StdRng::from_rng(rng));
        thread::spawn(move || match number {
            ..WRITERS => writers::run(&checker, client, rng),
            _ => readers::run(&checker, client, rng, period),
        })
    };
    let mut clients: Vec<_> = (0..WRITERS + readers).map(start).collect();
    let (drills, mut rng) = (Drills::new(testbed), StdRng::from_rng(rng));
    clients.push(thread::spawn(move || drills.run(&mut rng)));
    clients
}

fn made_strict_checks(checker: &Checker) -> bool {
    checker.total(Count::CheckedForDuplicate) >= FEWEST_STRICT_FETCHES
        && checker.total(Count::CheckedAgainstUnconfirmed) > 0
}
