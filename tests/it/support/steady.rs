//! Steady requests in the background, none of which may fail.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::{Connection, Request, eventually};

/// Leaves the CPU to the other tests.
const PAUSE: Duration = Duration::from_millis(3);

/// Keep-alive clients that each send `GET /read` and `POST /write` in turn, and expect 200.
pub struct Steady {
    clients: Vec<JoinHandle<()>>,
    rounds: Arc<AtomicUsize>,
    stop: Arc<AtomicBool>,
}

impl Steady {
    pub fn start(addr: SocketAddr, clients: usize) -> Self {
        let (rounds, stop) = (Arc::<AtomicUsize>::default(), Arc::<AtomicBool>::default());
        let client = |_| {
            let (rounds, stop) = (rounds.clone(), stop.clone());
            thread::spawn(move || {
                let mut connection = Connection::open(addr);
                while !stop.load(Relaxed) {
                    for request in [Request::new(addr, "GET", "/read"), Request::new(addr, "POST", "/write").body("x")]
                    {
                        let response = connection.send(&request);
                        assert_eq!(response.status, 200, "{response:?}");
                        if response.header("connection") == Some("close") {
                            connection = Connection::open(addr);
                        }
                    }
                    rounds.fetch_add(1, Relaxed);
                    thread::sleep(PAUSE);
                }
            })
        };
        Self { clients: (0..clients).map(client).collect(), rounds, stop }
    }

    /// Waits until a few dozen more requests have been answered.
    #[track_caller]
    pub fn await_more(&self) {
        let enough = self.rounds.load(Relaxed) + 20;
        eventually("the load goes on", || {
            assert!(!self.clients.iter().any(JoinHandle::is_finished), "a request failed");
            self.rounds.load(Relaxed) >= enough
        });
    }

    /// Stops, and returns how many POSTs were answered.
    #[track_caller]
    pub fn finish(mut self) -> usize {
        self.stop.store(true, Relaxed);
        assert!(self.clients.drain(..).all(|client| client.join().is_ok()), "a request failed");
        self.rounds.load(Relaxed)
    }
}

impl Drop for Steady {
    fn drop(&mut self) {
        self.stop.store(true, Relaxed);
    }
}
