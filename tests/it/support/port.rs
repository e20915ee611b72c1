//! Loopback ports that nobody else will take.

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr};
use std::ops::Range;

use socket2::{Domain, Socket, Type};

/// Below the ephemeral ports of Linux and macOS, so that no client socket lands on one.
const PORTS: Range<u16> = 10_000..32_000;

/// A port reserved until it is dropped, whether or not something listens on it. The reservation
/// is a file lock, so it holds against other test runs too.
pub struct Port {
    pub number: u16,
    _lock: File,
}

impl Port {
    pub fn free() -> Self {
        let user = std::env::var("USER").unwrap_or_default();
        let locks = std::env::temp_dir().join(format!("herdgate-test-ports-{user}"));
        fs::create_dir_all(&locks).unwrap();
        loop {
            let number = rand::random_range(PORTS);
            let lock = File::create(locks.join(number.to_string())).unwrap();
            let locked = lock.try_lock().is_ok();
            let port = Self { number, _lock: lock };
            if locked && port.is_unused() {
                return port;
            }
        }
    }

    pub fn addr(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.number).into()
    }

    /// `http://127.0.0.1:PORT`
    pub fn url(&self) -> String {
        format!("http://{}", self.addr())
    }

    // Binds without listening: a listener could live on for a moment in a child that another
    // thread is forking, and make the real bind fail.
    fn is_unused(&self) -> bool {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket.set_reuse_address(true).unwrap();
        socket.bind(&self.addr().into()).is_ok()
    }
}
