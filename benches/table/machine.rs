//! Pins processes to cores, and reads their CPU time and memory from Linux's /proc.

use std::fs;
use std::sync::LazyLock;
use std::time::Duration;

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

pub const MIB: f64 = 1024.0 * 1024.0;

const THIS_THREAD: Pid = Pid::from_raw(0);

static ALLOWED: LazyLock<Vec<usize>> = LazyLock::new(|| {
    let allowed = sched_getaffinity(THIS_THREAD).unwrap();
    (0..CpuSet::count()).filter(|&core| allowed.is_set(core).unwrap()).collect()
});

#[derive(Clone, Copy)]
pub enum Cores {
    /// The proxy under test, alone.
    Proxy,
    /// Clients, the origin, Redis and the database.
    Others,
    Both,
}

impl Cores {
    /// Moves this thread, and with it the threads and processes that it starts from now on.
    pub fn enter(self) {
        let (first, last) = (ALLOWED[0], ALLOWED[ALLOWED.len() - 1]);
        let cores = match self {
            Cores::Proxy => [first, first],
            Cores::Others => [last, last],
            Cores::Both => [first, last],
        };
        let mut set = CpuSet::new();
        cores.into_iter().for_each(|core| set.set(core).unwrap());
        sched_setaffinity(THIS_THREAD, &set).unwrap();
    }

    /// Runs `start`. The threads and processes that it creates stay on these cores.
    pub fn start<T>(self, start: impl FnOnce() -> T) -> T {
        let before = sched_getaffinity(THIS_THREAD).unwrap();
        self.enter();
        let started = start();
        sched_setaffinity(THIS_THREAD, &before).unwrap();
        started
    }
}

pub fn describe() -> String {
    let model = field("/proc/cpuinfo", "model name").unwrap_or_else(|| std::env::consts::ARCH.into());
    let kernel = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    format!("{model}, {} cores, Linux {}", ALLOWED.len(), kernel.trim().split('-').next().unwrap())
}

/// Time on a core, user and kernel, of all threads of the process and of its descendants.
pub fn cpu_seconds(pid: Pid) -> f64 {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let of_thread = |thread: fs::DirEntry| {
        let numbers = |file| -> Vec<i64> {
            let text = fs::read_to_string(thread.path().join(file)).unwrap_or_default();
            text.split_whitespace().map(|number| number.parse().unwrap()).collect()
        };
        let own = numbers("schedstat").first().map_or(0.0, |&nanos| nanos as f64 / 1e9);
        own + numbers("children").into_iter().map(|child| cpu_seconds(Pid::from_raw(child as i32))).sum::<f64>()
    };
    threads.map(of_thread).sum()
}

/// The calling thread's time on a core.
pub fn thread_cpu_time() -> Duration {
    let text = fs::read_to_string("/proc/thread-self/schedstat").unwrap();
    Duration::from_nanos(text.split_whitespace().next().unwrap().parse().unwrap())
}

/// The bytes that a cgroup would charge for its pages and its memory files. `None` once the process has ended.
pub fn charged(pid: Pid, memory_file_bytes: f64) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let bytes = |name: &str| {
        let kib = status.lines().find_map(|line| line.strip_prefix(name))?;
        Some(kib.trim_end_matches("kB").trim().parse::<f64>().ok()? * 1024.0)
    };
    // The mapped pages of memory files are in `RssShmem` too, and must not be counted twice.
    Some(bytes("RssAnon:")? + bytes("RssFile:")? + bytes("RssShmem:")?.max(memory_file_bytes))
}

/// Resident bytes now.
pub fn resident(pid: Pid) -> f64 {
    status_bytes(pid, "VmRSS")
}

/// The resident bytes that are its own, and not pages of the program or its libraries.
pub fn anonymous(pid: Pid) -> f64 {
    status_bytes(pid, "RssAnon")
}

/// The resident bytes, with each page divided among the processes that share it.
pub fn proportional(pid: Pid) -> f64 {
    bytes(&format!("/proc/{pid}/smaps_rollup"), "Pss")
}

/// The most resident bytes so far.
pub fn peak_resident(pid: Pid) -> f64 {
    status_bytes(pid, "VmHWM")
}

fn status_bytes(pid: Pid, name: &str) -> f64 {
    bytes(&format!("/proc/{pid}/status"), name)
}

fn bytes(path: &str, name: &str) -> f64 {
    let kib = field(path, name).expect("the process has ended");
    kib.trim_end_matches(" kB").parse::<f64>().unwrap() * 1024.0
}

/// The value of the first `name: value` line.
pub fn field(path: &str, name: &str) -> Option<String> {
    let text = fs::read_to_string(path).ok()?;
    let (_, value) = text.lines().filter_map(|line| line.split_once(':')).find(|(key, _)| key.trim() == name)?;
    Some(value.trim().into())
}
