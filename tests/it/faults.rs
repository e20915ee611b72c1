//! The fault run: clients use a fleet while its parts fail in turn, and every response is held to the promises.
//!
//! `FAULTS_SEED`, `FAULTS_SECONDS` and `FAULTS_RATE` make a longer run; see docs/reliability.md.
//! Faults and calm alternate. Their lengths are the point here, so this is the one test that sleeps through them.

mod catalog;
mod changers;
mod gauges;
mod injuries;
mod ledger;
mod readers;
mod seats;
mod shop;
mod stage;

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::{Duration, Instant};

use rand::prelude::*;

use gauges::Gauges;
use injuries::Injury;
use ledger::Ledger;
use stage::{NODES, Stage};

const CHANGERS: usize = 2 * NODES;
/// On a machine so busy that no calm phase is steady, the run gives up after this many more.
const SPARE_CALMS: usize = 40;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

#[test]
fn promises_hold_under_faults() {
    let (seed, seconds, rate) = (setting("FAULTS_SEED", 1), setting("FAULTS_SECONDS", 0), setting("FAULTS_RATE", 300));
    let (mut rng, ledger) = (StdRng::seed_from_u64(seed), Arc::new(Ledger::default()));
    let mut stage = Stage::start(&ledger);
    // Readers wait through freezes, so a high rate takes more of them.
    let readers = NODES * (rate as usize / 100).clamp(5, 16);
    let mut clients = Vec::new();
    for number in 0..CHANGERS + readers {
        let (ledger, seats, rng) = (ledger.clone(), stage.seats.clone(), StdRng::from_rng(&mut rng));
        let client = seats::Client::new(seats, number % NODES);
        clients.push(thread::spawn(move || match number {
            ..CHANGERS => changers::run(&ledger, client, rng),
            _ => readers::run(&ledger, client, rng, Duration::from_secs(readers as u64) / rate as u32),
        }));
    }

    let (started, mut gauges) = (Instant::now(), Gauges::default());
    let (calm, holds) = if seconds == 0 { (300, 300..900) } else { (3000, 300..6000) };
    let calm = Duration::from_millis(calm);
    let failed = || ledger.has_violations() || clients.iter().any(thread::JoinHandle::is_finished);
    stage.calm(calm);
    // Every run meets every fault at least once.
    for dealt in 0.. {
        let is_over = || failed() || (dealt > 0 && started.elapsed().as_secs() >= seconds);
        if is_over() {
            break;
        }
        for injury in Injury::deck(&mut rng).into_iter().take_while(|_| !is_over()) {
            let hold = Duration::from_millis(rng.random_range(holds.clone()));
            println!("{:7.1} s  {}", started.elapsed().as_secs_f64(), <&str>::from(injury));
            injury.inflict(&mut stage, hold, &mut rng);
            stage.calm(calm);
            gauges.sample(&stage);
        }
    }
    let steady = (0..SPARE_CALMS).any(|_| failed() || ledger.steady_calms() > 0 || stage.calm(calm));

    ledger.stopped.store(true, SeqCst);
    let crashed = clients.into_iter().filter_map(|client| client.join().err()).count();
    let growth = gauges.judge(&ledger);
    println!("\nseed {seed}, {} s\n\n{}\n{growth}", started.elapsed().as_secs(), ledger.summary());
    assert!(!ledger.has_violations() && crashed == 0, "{crashed} clients failed\n{}", ledger.violations());
    assert!(steady, "no calm phase was steady, so the strict checks never counted");
    ledger.assert_all_was_checked();
}
