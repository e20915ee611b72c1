//! Threads for work that would hold up the async workers, such as unpacking a body.
//!
//! They are apart from the main runtime's blocking threads. The database clients look up names on those, and a
//! resolver that hangs can occupy all of them.

use std::io;
use std::sync::LazyLock;

use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinHandle;

/// This also bounds the memory of the bodies that are being unpacked.
const MOST_THREADS: usize = 16;

/// Only its blocking threads are used, so nothing has to drive it.
static POOL: LazyLock<io::Result<Runtime>> =
    LazyLock::new(|| Builder::new_current_thread().max_blocking_threads(MOST_THREADS).build());

/// `work` must not spawn async tasks, since they would never run.
pub fn spawn<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    match &*POOL {
        Ok(pool) => pool.spawn_blocking(work),
        Err(_) => tokio::task::spawn_blocking(work),
    }
}
