//! Closes connections that are idle or stuck. One timer checks all of them, so that no request has to set a timer.

use std::sync::Arc;

use parking_lot::Mutex;
use slab::Slab;

use super::connection::{ClientConnection, CloseMode, TICK};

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

    pub async fn run(&self) {
        loop {
            tokio::time::sleep(TICK).await;
            self.0.lock().iter().for_each(|(_, client)| client.tick());
        }
    }
}
