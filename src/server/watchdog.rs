//! Closes connections that are idle or stuck. One timer checks all of them, so that no request has to set a timer.

use std::collections::HashSet;
use std::sync::Arc;

use parking_lot::Mutex;
use slab::Slab;

use super::connection::{ClientConnection, CloseMode, TICK};
use crate::events::{self, Kind};

#[derive(Default)]
pub struct Watchdog(Mutex<Slab<Arc<ClientConnection>>>);

impl Watchdog {
    /// Returns the key for [`Watchdog::forget`].
    pub fn add(&self, client: Arc<ClientConnection>) -> usize {
        self.0.lock().insert(client)
    }

    pub fn forget(&self, key: usize) {
        self.0.lock().remove(key);
    }

    pub fn len(&self) -> usize {
        self.0.lock().len()
    }

    pub fn set_close_mode_of_all(&self, close_mode: CloseMode) {
        self.0.lock().iter().for_each(|(_, client)| client.set_close_mode(close_mode));
    }

    /// Closes the connections that have been idle for a while, to free file descriptors.
    pub fn shed_idle(&self) {
        let connections = self.0.lock();
        let idle = connections.iter().filter(|(_, client)| client.can_be_shed());
        idle.for_each(|(_, client)| client.set_close_mode(CloseMode::Now));
    }

    /// Closes the connections that keep bodies in memory which the cache has dropped, until `bytes` will be freed.
    fn shed_slow_readers(&self, bytes: u64) {
        let (connections, mut bodies, mut freed) = (self.0.lock(), HashSet::new(), 0);
        for (_, client) in connections.iter() {
            let held = client.outgoing.unstored();
            // A body is freed only when all its readers have gone.
            if held.iter().any(|(address, _)| freed < bytes || bodies.contains(address)) {
                freed += held
                    .iter()
                    .filter(|(address, _)| bodies.insert(*address))
                    .map(|(_, size)| *size as u64)
                    .sum::<u64>();
                client.set_close_mode(CloseMode::Now);
            }
        }
        if freed > 0 {
            let detail = format!("closed the connections of slow clients that held {freed} bytes of evicted bodies");
            events::warn(Kind::Failure, "memory.max_size".into(), detail);
        }
    }

    /// `excess` says by how many bytes bodies exceed the memory that they may take.
    pub async fn run(&self, excess: impl Fn() -> u64) {
        loop {
            tokio::time::sleep(TICK).await;
            self.0.lock().iter().for_each(|(_, client)| client.tick());
            let excess = excess();
            if excess > 0 {
                self.shed_slow_readers(excess);
            }
        }
    }
}
