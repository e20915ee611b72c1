//! Sets up the process: its threads, its signals and its limit on open files.

use std::io;

use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{SignalKind, signal};

/// Starts one worker for each CPU that the process may use. The standard library takes a container's CPU limit into
/// account.
pub fn runtime() -> io::Result<Runtime> {
    let mut builder = match std::thread::available_parallelism()?.get() {
        1 => Builder::new_current_thread(),
        _ => Builder::new_multi_thread(),
    };
    // Only the Redis and database clients use these threads, for lookups. There are many, because one that hangs
    // keeps its thread after the client has given up.
    builder.enable_all().max_blocking_threads(512).build()
}

/// Completes on SIGTERM or SIGINT. A SIGINT after that ends the process at once.
pub fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        tokio::spawn(async move {
            interrupt.recv().await;
            std::process::exit(130);
        });
    })
}

/// Raises the soft limit on open files. It is often 1,024, which one burst of clients would use up.
pub fn allow_many_sockets() {
    if let Err(error) = rlimit::increase_nofile_limit(1 << 20) {
        tracing::warn!("cannot raise the limit on open files: {error}");
    }
}
