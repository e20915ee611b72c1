//! A master, a standby that copies it, and a real sentinel that watches them.

use tempfile::TempDir;

use super::{Redis, eventually};

pub struct Sentinels {
    /// The first is the master at the start.
    pub servers: [Redis; 2],
    pub sentinel: Redis,
    _dir: TempDir,
}

impl Sentinels {
    /// One sentinel is a quorum, so that no election can be split and slow the test.
    pub fn start() -> Self {
        let master = Redis::start_with(&["--repl-diskless-sync-delay", "0"]);
        let port = master.addr().port().to_string();
        let standby = Redis::start_with(&["--replicaof", "127.0.0.1", &port]);
        standby.await_copying();
        let (sentinel, dir) = Self::watch(&master, &[]);
        eventually("the sentinel knows the standby", || {
            sentinel.run(&["SENTINEL", "REPLICAS", "main"]).text().contains("master-link-status\nok")
        });
        Self { servers: [master, standby], sentinel, _dir: dir }
    }

    /// A sentinel that knows `master` as `main`, and the folder of its config.
    pub fn watch(master: &Redis, args: &[&str]) -> (Redis, TempDir) {
        Self::watch_port(master.addr().port(), args)
    }

    pub fn watch_port(port: u16, args: &[&str]) -> (Redis, TempDir) {
        let dir = TempDir::new().unwrap();
        let path = dir.path().join("sentinel.conf");
        let config = format!("sentinel monitor main 127.0.0.1 {port} 1\nsentinel down-after-milliseconds main 2000\n");
        std::fs::write(&path, config).unwrap();
        (Redis::start_with(&[&[path.to_str().unwrap(), "--sentinel"], args].concat()), dir)
    }

    pub fn url(&self) -> String {
        format!("redis-sentinel://{}?sentinelServiceName=main", self.sentinel.addr())
    }
}
