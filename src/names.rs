//! Looks up host names with the system's resolver.
//!
//! Such a lookup cannot be cancelled, and may hang for minutes. So each has a thread of its own, and all who want a
//! name share the lookup that is in progress. A name that hangs then holds one thread, and delays no other name.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, ToSocketAddrs};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::SetOnce;
use tokio::time::Instant;

/// In the order in which they should be tried.
pub type Addresses = Arc<[IpAddr]>;

static IN_PROGRESS: Mutex<BTreeMap<String, NameLookup>> = Mutex::new(BTreeMap::new());

#[derive(Clone)]
pub struct NameLookup {
    pub started: Instant,
    answer: Arc<SetOnce<io::Result<Addresses>>>,
}

impl NameLookup {
    /// Joins the lookup of `host` that is in progress, or starts one. An IP address is its own answer.
    pub fn of(host: &str) -> NameLookup {
        let lookup = NameLookup { started: Instant::now(), answer: Arc::default() };
        if let Ok(address) = host.parse() {
            let _ = lookup.answer.set(Ok([address].into()));
            return lookup;
        }
        let mut in_progress = IN_PROGRESS.lock();
        if let Some(earlier) = in_progress.get(host) {
            return earlier.clone();
        }
        let (name, answer) = (host.to_owned(), lookup.answer.clone());
        let thread = std::thread::Builder::new().name("name-lookup".into()).spawn(move || {
            let found = (name.as_str(), 0).to_socket_addrs().map(|found| found.map(|address| address.ip()).collect());
            IN_PROGRESS.lock().remove(&name);
            let _ = answer.set(found);
        });
        match thread {
            Ok(_) => drop(in_progress.insert(host.to_owned(), lookup.clone())),
            Err(error) => drop(lookup.answer.set(Err(error))),
        }
        lookup
    }

    pub async fn addresses(&self) -> io::Result<Addresses> {
        match self.answer.wait().await {
            Ok(addresses) => Ok(addresses.clone()),
            Err(error) => Err(io::Error::new(error.kind(), error.to_string())),
        }
    }
}
