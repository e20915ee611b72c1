//! The processes of the fault run, and the calm between two faults.

use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::json;

use super::catalog::CONFIG;
use super::ledger::{Ledger, Promise, Versions};
use super::seats::{Seat, Seats};
use super::shop::Shop;
use crate::support::{Fleet, Node, Origin, Relay, eventually};

/// The first is never restarted. The last has so little memory that it mostly reads from Redis.
pub const NODES: usize = 3;
/// A lease lapses only if its node or Redis stands still for 1.5 s.
const LONGEST_STEADY_LAP: Duration = Duration::from_secs(1);

pub struct Stage {
    pub ledger: Arc<Ledger>,
    pub shop: Arc<Shop>,
    pub origin: Origin,
    pub fleet: Fleet,
    /// Between each node and Redis.
    pub relays: Vec<Relay>,
    pub seats: Seats,
    started: usize,
}

impl Stage {
    pub fn start(ledger: &Arc<Ledger>) -> Stage {
        let shop = Arc::new(Shop::new(ledger.clone()));
        let script = shop.clone();
        let origin = Origin::start(move |call| script.answer(call));
        let fleet = Fleet::start(0, &origin, CONFIG);
        let relays = (0..NODES).map(|_| Relay::to(fleet.redis.addr())).collect();
        let mut stage =
            Stage { ledger: ledger.clone(), shop, origin, fleet, relays, seats: Seats::default(), started: 0 };
        stage.fleet.nodes = (0..NODES).map(|index| stage.start_node(index)).collect();
        stage.fleet.await_joined();
        *stage.seats.write().unwrap() = (0..NODES).map(|index| stage.seat(index)).collect();
        ledger.origin_well.begin();
        stage
    }

    fn start_node(&mut self, index: usize) -> Node {
        self.started += 1;
        let memory = if index == NODES - 1 { "64KiB" } else { "32MiB" };
        let own = format!(
            "{{redis: {{timeout: 500ms}}, memory: {{max_size: {memory}}}, origin: {{headers: {{X-Node: node-{}}}}}}}",
            self.started
        );
        self.fleet.builder().config(&self.relays[index].redis_config()).config(&own).start()
    }

    fn seat(&self, index: usize) -> Arc<Seat> {
        Seat::of(&self.fleet[index], index != NODES - 1)
    }

    /// Clients come to the new node once it is a member, since purges promise nothing of it before.
    pub fn replace(&mut self, index: usize) {
        self.fleet[index] = self.start_node(index);
        self.fleet.await_joined();
        let seat = self.seat(index);
        self.seats.write().unwrap()[index] = seat;
    }

    /// Waits until every node is joined and has applied the whole log.
    fn settle(&self) {
        self.fleet.await_joined();
        let seats = self.seats.read().unwrap().clone();
        let mut rounds = 0;
        // What a node tells the others as it rejoins may come after the first purge, but not after the second.
        eventually("every node confirms a purge", || {
            let answer = self.fleet[0].admin_post("/purge", json!({"tags": ["nothing"]})).json();
            let confirmed = answer["confirmed"].as_array().cloned().unwrap_or_default();
            rounds += usize::from(seats.iter().all(|seat| confirmed.iter().any(|name| *name == seat.name)));
            rounds == 2 || (rounds == 1 && answer["unconfirmed"] != json!([]))
        });
    }

    /// A time without faults. Its strict checks count, and it returns true, only if it was steady:
    /// no node or Redis stood still for long enough to lose a lease, and no call to Redis failed.
    pub fn calm(&mut self, length: Duration) -> bool {
        self.settle();
        let owed = Versions::default();
        self.seats.read().unwrap().iter().for_each(|seat| owed.raise_all(&seat.owed));
        let errors = self.fleet.metric("redis_errors_total");
        // Lets the fetches end that began without a lease.
        let mut steady = self.watch(Duration::from_millis(200));
        let ledger = &self.ledger;
        for spell in [&ledger.origin_well, &ledger.intact, &ledger.calm] {
            spell.begin();
        }
        steady &= self.watch(length);
        ledger.calm.end();
        steady &= self.fleet.metric("redis_errors_total") == errors;
        ledger.close_calm(steady);
        if steady {
            // Every node has been joined throughout, and so has caught up on the purges that it missed.
            ledger.promised.raise_all(&owed);
        }
        self.origin.forget();
        for node in &self.fleet.nodes {
            if let Some(line) = node.process.output().lines().find(|line| line.contains("panicked")) {
                ledger.violate(Promise::NoError, format!("a node logged: {line}"));
            }
        }
        steady
    }

    /// Whether every node and Redis kept answering for this long.
    fn watch(&self, length: Duration) -> bool {
        let (until, mut lap, mut steady) = (Instant::now() + length, Instant::now(), true);
        while lap < until {
            sleep(Duration::from_millis(100));
            steady &= self.fleet.nodes.iter().all(|node| node.status()["redis"]["up"] == true);
            self.fleet.redis.run(&["PING"]);
            steady &= std::mem::replace(&mut lap, Instant::now()).elapsed() < LONGEST_STEADY_LAP;
        }
        steady
    }
}
