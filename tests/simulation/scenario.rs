//! One scenario: a fleet, its clients, its purges and writes, and its faults, all chosen by a seed.

use std::rc::Rc;

use crate::application::{APPLICATION, FIRST_LARGE, Kind, Question, USERS};
use crate::counts::Counts;
use crate::executor::{self, now, sleep, spawn};
use crate::faults::Fault;
use crate::fleet::Fleet;
use crate::origin::Origin;
use crate::trace::{self, Violation, require};
use crate::world::{JOINING, World};
use crate::{changes, checks, random, read};

#[derive(Debug, PartialEq)]
pub struct Report {
    pub counts: Counts,
    pub violation: Option<Violation>,
}

/// One scenario in this many has a large body, since each read of one takes dozens of steps.
const LARGE_RARITY: usize = 6;

struct Plan {
    /// When the clients stop.
    ends: i64,
    lasts: i64,
    /// A scenario uses few resources, so that their reads and purges meet.
    resources: Vec<usize>,
    /// One read in this many has a credential.
    signed_in: usize,
    load: i64,
}

/// `load` multiplies the number of reads.
pub fn run(seed: u64, load: i64) -> Report {
    random::seed(seed);
    let size = if random::one_in(50) { random::within(7..=32) } else { random::pick(&[1, 2, 2, 2, 3, 3, 4, 6]) };
    let lasts = if random::one_in(20) { 70_000 } else { random::within(4000..=16_000) };
    let world = World::new(Origin::new(random::pick(&[5, 40, 150])), random::one_in(3));
    let fleet = Fleet::start(world, size as usize);
    let mut resources: Vec<_> =
        (0..random::within(1..=3 + load.ilog2() as i64)).map(|_| random::below(FIRST_LARGE)).collect();
    let large = FIRST_LARGE + random::below(APPLICATION.resources.len() - FIRST_LARGE);
    let large = (size <= 6 && random::one_in(LARGE_RARITY)).then_some(large);
    resources.extend(large);
    let signed_in = random::pick(&[3, 8, 40]) * load.isqrt() as usize;
    let plan = Rc::new(Plan { ends: now() + lasts, lasts, resources, signed_in, load });

    // Faults begin close together, so that they overlap, and early, so that a calm time follows.
    let first_fault = random::within(0..=lasts / 3);
    for _ in 0..random::pick(&[0, 1, 2, 3, 3, 4, 6]) {
        let (fleet, after) = (fleet.clone(), first_fault + random::within(0..=lasts / 5));
        spawn(async move {
            sleep(after).await;
            Fault::any().inflict(fleet, random::within(1..=random::pick(&[300, lasts / 4, lasts / 2]))).await;
        });
    }
    if lasts > 10_000 && random::one_in(3) {
        spawn(miss_purges(fleet.clone(), plan.clone()));
    }
    if let Some(resource) = large.filter(|_| !random::one_in(4)) {
        spawn(disturb_downloads(fleet.clone(), plan.clone(), resource));
    }
    spawn(change(fleet.clone(), plan.clone()));
    spawn(browse(fleet.clone(), plan));
    executor::run();

    let fetches = fleet.world.origin.fetches.borrow().len() as u64;
    let counts = Counts { scenarios: 1, fetches, ..*fleet.world.counts.borrow() };
    Report { counts, violation: trace::take_violation() }
}

impl Plan {
    fn question(&self, resource: usize) -> Question {
        let user = if random::one_in(self.signed_in) { 1 + random::below(USERS - 1) } else { 0 };
        Question { resource, variant: random::below(APPLICATION.resources[resource].reads.len()), user }
    }

    /// What is never stored gets few of the reads under a high load, since each of them is a fetch. So does a
    /// large body.
    fn resource(&self) -> Option<usize> {
        let resource = random::pick(&self.resources);
        let is_costly = APPLICATION.resources[resource].kind == Kind::Account || resource >= FIRST_LARGE;
        (!is_costly || random::one_in(self.load as usize)).then_some(resource)
    }
}

/// Sends single reads and herds, and ends the scenario when all have been answered.
async fn browse(fleet: Rc<Fleet>, plan: Rc<Plan>) {
    sleep(random::pick(&[0, JOINING])).await;
    while now() < plan.ends {
        match plan.resource() {
            Some(resource) if random::one_in(6) => spawn(herd(fleet.clone(), plan.clone(), resource)),
            Some(resource) => read::start(&fleet.any_node(), plan.question(resource)),
            None => {}
        }
        // Under a high load, several requests arrive in one millisecond.
        let pause = random::within(0..=plan.lasts * 1000 / 12 / plan.load);
        if pause >= 1000 || random::within(0..=999) < pause {
            sleep((pause / 1000).max(1)).await;
        }
    }
    sleep(100).await;
    let waiting = || fleet.nodes.borrow().iter().map(|node| node.waiting.get()).sum::<usize>();
    while waiting() > 0 && now() < plan.ends + checks::LONGEST_WAIT {
        sleep(200).await;
    }
    require!(waiting() == 0, "bounded wait", "{} reads were never answered", waiting());
    executor::stop();
}

/// Many clients ask for one resource on all nodes within a few milliseconds.
async fn herd(fleet: Rc<Fleet>, plan: Rc<Plan>, resource: usize) {
    let size = 4 + fleet.nodes.borrow().len() as i64 * 2;
    for _ in 0..random::within(2..=size) {
        read::start(&fleet.any_node(), plan.question(resource));
        if random::one_in(3) {
            sleep(random::within(0..=8)).await;
        }
    }
}

/// A node is cut off while purges are logged, and Redis loses them before it is back. Chance alone seldom does this.
async fn miss_purges(fleet: Rc<Fleet>, plan: Rc<Plan>) {
    let resource = random::pick(&plan.resources);
    sleep(JOINING).await;
    herd(fleet.clone(), plan, resource).await;
    sleep(300).await;
    // While a purge waits for the members, it notices a loss and is logged again. After that, others must pass it on.
    let purges_end = random::pick(&[0, 2200]);
    spawn(Fault::NodeCutOff.inflict(fleet.clone(), purges_end + random::within(500..=2500)));
    for resource in [resource, random::below(APPLICATION.resources.len())] {
        sleep(random::within(1..=100)).await;
        let node = fleet.any_node();
        node.spawn(changes::purge(fleet.clone(), node.clone(), resource));
    }
    sleep(purges_end + random::within(1..=100)).await;
    random::pick(&[Fault::LogTrimmed, Fault::RedisFlushed, Fault::RedisKilled]).inflict(fleet, 1).await;
}

/// While clients are in the middle of a large body, it changes or is purged, and its segments or its node are lost.
async fn disturb_downloads(fleet: Rc<Fleet>, plan: Rc<Plan>, resource: usize) {
    for _ in 0..2 {
        sleep(random::within(0..=plan.lasts / 3)).await;
        for _ in 0..random::pick(&[0, 0, 3]) {
            read::start_part(&fleet.any_node(), resource);
            sleep(random::within(0..=100)).await;
        }
        herd(fleet.clone(), plan.clone(), resource).await;
        for _ in 0..3 {
            sleep(random::within(0..=150)).await;
            let node = fleet.any_node();
            match random::below(6) {
                0 => node.spawn(changes::purge(fleet.clone(), node.clone(), resource)),
                1 | 2 => fleet.world.origin.change(resource),
                3 => spawn(Fault::NodeKilled.inflict(fleet.clone(), 100)),
                _ => spawn(Fault::SegmentsEvicted.inflict(fleet.clone(), 0)),
            }
        }
    }
}

/// Purges and writes. Reads come just before and just after many of them, since that is where the races are.
async fn change(fleet: Rc<Fleet>, plan: Rc<Plan>) {
    let longest_pause = plan.lasts / random::pick(&[1, 2, 4, 6]) / random::within(1..=1 + plan.load.ilog2() as i64);
    loop {
        sleep(random::within(0..=longest_pause)).await;
        let resource = random::pick(&plan.resources);
        if random::one_in(2) {
            read::start(&fleet.any_node(), plan.question(resource));
            sleep(random::within(0..=10)).await;
        }
        let node = fleet.any_node();
        match random::one_in(3) {
            true => node.spawn(changes::write(fleet.clone(), node.clone(), resource)),
            false => node.spawn(changes::purge(fleet.clone(), node.clone(), resource)),
        }
        if random::one_in(2) {
            sleep(random::within(0..=20)).await;
            spawn(herd(fleet.clone(), plan.clone(), resource));
        }
        if now() >= plan.ends {
            return;
        }
    }
}
