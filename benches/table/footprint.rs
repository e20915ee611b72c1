//! Samples a process's memory as a cgroup counts it, with its connections and what waits in their buffers.

use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use nix::unistd::Pid;
use parking_lot::Mutex;

use crate::machine;

const MEMORY_INTERVAL: Duration = Duration::from_millis(5);
/// The kernel's table of sockets is slow to read.
const SOCKET_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Default)]
pub struct Footprint {
    /// The most bytes in resident pages and memory files.
    pub peak: f64,
    /// The most connections that had been open at once by the highest sample. The allocator keeps the memory of a
    /// closed connection for a moment.
    pub connections: usize,
    /// The most bytes that were queued in its TCP sockets, at any time.
    pub socket_bytes: f64,
}

/// Samples on a thread of its own until it is finished or dropped.
pub struct Sampler {
    pid: Pid,
    highest: Arc<Mutex<Footprint>>,
    stop: Sender<()>,
    thread: JoinHandle<()>,
}

impl Sampler {
    /// Call this before the node has had a request. The sockets that it has by then are its listeners and its
    /// connections to Redis, and they are left out of the count of connections.
    pub fn start(pid: Pid) -> Sampler {
        let (highest, (stop, stopped)) = (Arc::<Mutex<Footprint>>::default(), mpsc::channel());
        let (shared, idle_sockets) = (highest.clone(), OpenFiles::of(pid).sockets.len());
        let thread = thread::spawn(move || {
            let (mut footprint, mut sockets_due) = (Footprint::default(), Instant::now());
            let mut most_sockets = 0;
            loop {
                let (began, files) = (machine::thread_cpu_time(), OpenFiles::of(pid));
                let Some(bytes) = machine::charged(pid, files.memory_file_bytes) else { return };
                // With thousands of open files a sample is costly, so sampling is held to a fifth of a core.
                let pause = MEMORY_INTERVAL.max(4 * (machine::thread_cpu_time() - began));
                most_sockets = files.sockets.len().max(most_sockets);
                if bytes > footprint.peak {
                    (footprint.peak, footprint.connections) = (bytes, most_sockets.saturating_sub(idle_sockets));
                }
                if Instant::now() >= sockets_due {
                    footprint.socket_bytes = footprint.socket_bytes.max(queued_bytes(&files.sockets));
                    sockets_due = Instant::now() + SOCKET_INTERVAL;
                }
                *shared.lock() = footprint;
                if stopped.recv_timeout(pause) != Err(RecvTimeoutError::Timeout) {
                    return;
                }
            }
        });
        Sampler { pid, highest, stop, thread }
    }

    pub fn peak_so_far(&self) -> f64 {
        self.highest.lock().peak
    }

    /// The kernel's own record of the largest resident set covers a peak that fell between two samples.
    pub fn finish(self) -> Footprint {
        drop(self.stop);
        self.thread.join().unwrap();
        let sampled = *self.highest.lock();
        Footprint { peak: sampled.peak.max(machine::peak_resident(self.pid)), ..sampled }
    }
}

#[derive(Default)]
struct OpenFiles {
    /// The inode of each socket.
    sockets: HashSet<u64>,
    memory_file_bytes: f64,
}

impl OpenFiles {
    fn of(pid: Pid) -> OpenFiles {
        let (mut files, mut counted) = (OpenFiles::default(), HashSet::new());
        for descriptor in fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten() {
            let link = fs::read_link(descriptor.path()).unwrap_or_default();
            let name = link.to_string_lossy();
            if let Some(inode) = name.strip_prefix("socket:[") {
                files.sockets.extend(inode.trim_end_matches(']').parse::<u64>());
            } else if name.starts_with("/memfd:")
                && let Ok(file) = fs::metadata(descriptor.path())
                && file.is_file()
                && counted.insert(file.ino())
            {
                files.memory_file_bytes += file.blocks() as f64 * 512.0;
            }
        }
        files
    }
}

/// The bytes in the send and receive queues of the TCP sockets with these inodes.
fn queued_bytes(sockets: &HashSet<u64>) -> f64 {
    let of_line = |line: &str| {
        let mut columns = line.split_ascii_whitespace();
        let ((sending, receiving), inode) = (columns.nth(4)?.split_once(':')?, columns.nth(4)?.parse().ok()?);
        let bytes = u64::from_str_radix(sending, 16).ok()? + u64::from_str_radix(receiving, 16).ok()?;
        sockets.contains(&inode).then_some(bytes)
    };
    fs::read_to_string("/proc/net/tcp").unwrap_or_default().lines().filter_map(of_line).sum::<u64>() as f64
}
