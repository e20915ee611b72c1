//! A PgBouncer of a test's own, in front of its PostgreSQL.

use std::fs;

use tempfile::TempDir;

use super::database::{Database, PASSWORD, hand_over, program};
use crate::support::{Port, Process};

pub struct PgBouncer {
    _process: Process,
    port: Port,
    _dir: TempDir,
}

impl PgBouncer {
    /// `mode` is `transaction` or `session`, and `size` is the number of its connections to the server.
    pub fn start(database: &Database, mode: &str, size: usize) -> PgBouncer {
        let (dir, port) = (TempDir::new().unwrap(), Port::free());
        let settings = format!(
            "[databases]\npostgres = host=127.0.0.1 port={}\n\
             [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {}\nunix_socket_dir =\n\
             auth_type = scram-sha-256\nauth_file = users.txt\npool_mode = {mode}\ndefault_pool_size = {size}\n",
            database.addr().port(),
            port.number,
        );
        fs::write(dir.path().join("pgbouncer.ini"), settings).unwrap();
        fs::write(dir.path().join("users.txt"), format!("\"app\" \"{PASSWORD}\"\n")).unwrap();
        hand_over(dir.path());
        let mut process = Process::spawn(program("pgbouncer", dir.path()).arg("pgbouncer.ini"));
        process.await_listening(port.addr());
        PgBouncer { _process: process, port, _dir: dir }
    }

    /// The setting that makes a node reach `main` through it.
    pub fn config(&self, database: &Database) -> String {
        database.config_at(self.port.addr())
    }
}
