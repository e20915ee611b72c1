//! A database server of a test's own, on a copy of a data directory that is initialised once.

use std::fs;
use std::net::SocketAddr;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

use tempfile::TempDir;

use crate::support::{Node, NodeBuilder, Port, Process, Signal, eventually};

pub const PASSWORD: &str = "s3cret-word";
pub const USERS: &str =
    "CREATE TABLE users (id int PRIMARY KEY, name text); INSERT INTO users VALUES (1, 'Ada'), (2, 'Bo'), (3, 'Bo');";
pub const USER_ROUTE: &str = "routes:
  - {path: '/users/{id}', params: {id: int}, tags: ['user:{id}'], ttl: 60s,
     sql: {query: 'SELECT * FROM users WHERE id = :id', returns: one}}";
const NOBODY: u32 = 65534;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Engine {
    Postgres,
    MariaDb,
}

pub const ENGINES: [Engine; 2] = [Engine::Postgres, Engine::MariaDb];

pub struct Database {
    engine: Engine,
    process: Option<Process>,
    port: Port,
    dir: TempDir,
}

#[track_caller]
fn run(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?} (see tests/run): {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim().into()
}

fn is_root() -> bool {
    tempfile::tempfile().unwrap().metadata().unwrap().uid() == 0
}

/// PostgreSQL and PgBouncer refuse to run as root.
pub fn program(name: &str, dir: &Path) -> Command {
    let versions =
        fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten().map(|entry| entry.path().join("bin"));
    let found =
        versions.chain([PathBuf::from("/usr/sbin")]).map(|folder| folder.join(name)).filter(|path| path.exists()).max();
    let mut command = Command::new(found.unwrap_or(name.into()));
    if is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command.current_dir(dir);
    command
}

pub fn hand_over(dir: &Path) {
    if is_root() {
        run(Command::new("chown").args(["-R", &format!("{NOBODY}:{NOBODY}")]).arg(dir));
    }
}

const SMALL_INNODB: [&str; 3] =
    ["--innodb-log-file-size=4M", "--innodb-buffer-pool-size=16M", "--innodb-flush-log-at-trx-commit=0"];

fn template(engine: Engine) -> PathBuf {
    static MAKING: [Mutex<()>; 2] = [Mutex::new(()), Mutex::new(())];
    let _alone = MAKING[engine as usize].lock();
    let dir = TempDir::new().unwrap();
    hand_over(dir.path());
    let version = run(program(["postgres", "mariadbd"][engine as usize], dir.path()).arg("--version"));
    let template =
        Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{engine:?}-{:x}", crc32fast::hash(version.as_bytes())));
    if !template.exists() {
        let data = dir.path().join("data");
        match engine {
            Engine::Postgres => run(program("initdb", dir.path())
                .args(["-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync", "--wal-segsize=1"])
                .arg(&data)),
            Engine::MariaDb => run(program("mariadb-install-db", dir.path())
                .args(["--no-defaults", "--auth-root-authentication-method=normal", "--skip-test-db"])
                .arg(format!("--datadir={}", data.display()))
                .args(SMALL_INNODB)),
        };
        let copy = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        run(Command::new("cp").arg("-a").arg(data).arg(copy.path()));
        let _ = fs::rename(copy.path().join("data"), &template);
    }
    template
}

impl Database {
    /// Runs `schema` in a database named `app`. The user `app` may read and write all of it.
    pub fn start(engine: Engine, schema: &str) -> Database {
        let dir = TempDir::new().unwrap();
        run(Command::new("cp").arg("-a").arg(template(engine)).arg(dir.path().join("data")));
        let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        fs::write(dir.path().join("cert.pem"), identity.cert.pem()).unwrap();
        fs::write(dir.path().join("key.pem"), identity.signing_key.serialize_pem()).unwrap();
        run(Command::new("chmod").arg("600").arg(dir.path().join("key.pem")));
        if engine == Engine::Postgres {
            fs::write(
                dir.path().join("data/pg_hba.conf"),
                "local all all trust\nhost all all 127.0.0.1/32 scram-sha-256\n",
            )
            .unwrap();
        }
        hand_over(dir.path());
        let mut database = Database { engine, process: None, port: Port::free(), dir };
        database.resume();
        run(&mut database.client(&match engine {
            Engine::Postgres => format!("CREATE USER app SUPERUSER PASSWORD '{PASSWORD}'; {schema}"),
            Engine::MariaDb => format!(
                "CREATE DATABASE app CHARACTER SET utf8mb4; GRANT ALL ON app.* TO app@'%' IDENTIFIED BY '{PASSWORD}'; USE app; {schema}"
            ),
        }));
        database
    }

    pub fn resume(&mut self) {
        let (dir, port) = (self.dir.path().display(), self.port.number);
        let (name, arguments) = match self.engine {
            Engine::Postgres => (
                "postgres",
                format!(
                    "-D {dir}/data -h 127.0.0.1 -p {port} -k {dir} -F -c shared_buffers=16MB -c dynamic_shared_memory_type=mmap \
                 -c log_statement=all -c timezone=UTC -c ssl=on -c ssl_cert_file={dir}/cert.pem -c ssl_key_file={dir}/key.pem"
                ),
            ),
            Engine::MariaDb => (
                "mariadbd",
                format!(
                    "--no-defaults --datadir={dir}/data --tmpdir={dir} --bind-address=127.0.0.1 --port={port} --socket={dir}/socket \
                 --skip-name-resolve --ssl-cert={dir}/cert.pem --ssl-key={dir}/key.pem {}",
                    SMALL_INNODB.join(" ")
                ),
            ),
        };
        self.process = Some(Process::spawn(program(name, self.dir.path()).args(arguments.split(' '))));
        eventually("the database answers", || self.client("SELECT 1").output().unwrap().status.success());
    }

    pub fn stop(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.signal(if self.engine == Engine::Postgres { Signal::SIGINT } else { Signal::SIGTERM });
            process.await_exit();
        }
    }

    fn client(&self, sql: &str) -> Command {
        let (dir, port) = (self.dir.path().display(), self.port.number);
        let (name, arguments) = match self.engine {
            Engine::Postgres => ("psql", format!("-XqAt -U postgres -h {dir} -p {port} -c")),
            Engine::MariaDb => {
                ("mariadb", format!("--no-defaults -N -uroot --default-character-set=utf8mb4 -S {dir}/socket -e"))
            }
        };
        let mut command = program(name, self.dir.path());
        command.args(arguments.split(' ')).arg(sql).env("PGCLIENTENCODING", "UTF8");
        command
    }

    /// What it prints, without headings.
    #[track_caller]
    pub fn sql(&self, sql: &str) -> String {
        run(&mut self.client(&format!("{}{sql}", ["", "USE app; "][self.engine as usize])))
    }

    /// How many prepared queries the server itself says that it has run.
    pub fn queries(&self) -> usize {
        match self.engine {
            Engine::Postgres => self.process.as_ref().unwrap().output().matches("LOG:  execute ").count(),
            Engine::MariaDb => {
                self.sql("SHOW GLOBAL STATUS LIKE 'Com_stmt_execute'").rsplit('\t').next().unwrap().parse().unwrap()
            }
        }
    }

    pub fn addr(&self) -> SocketAddr {
        self.port.addr()
    }

    pub fn url_at(&self, addr: SocketAddr) -> String {
        match self.engine {
            Engine::Postgres => format!("postgres://app:{PASSWORD}@{addr}/postgres"),
            Engine::MariaDb => format!("mysql://app:{PASSWORD}@{addr}/app"),
        }
    }

    /// The setting that makes a node reach `main` through a relay or a pooler at this address.
    pub fn config_at(&self, addr: SocketAddr) -> String {
        format!("databases: {{main: {{url: '{}'}}}}", self.url_at(addr))
    }

    pub fn url(&self) -> String {
        self.url_at(self.addr())
    }

    pub fn certificate(&self) -> PathBuf {
        self.dir.path().join("cert.pem")
    }

    /// A node that has it as `main`, and no origin.
    pub fn builder(&self, yaml: &str) -> NodeBuilder {
        Node::builder().config(&format!("databases: {{main: {{url: '{}', timeout: 15s}}}}", self.url())).config(yaml)
    }

    pub fn node(&self, yaml: &str) -> Node {
        self.builder(yaml).start()
    }
}

/// A killed PostgreSQL would leave its shared memory behind.
impl Drop for Database {
    fn drop(&mut self) {
        if let Some(process) = self.process.as_mut().filter(|_| self.engine == Engine::Postgres)
            && process.is_running()
        {
            process.signal(Signal::SIGQUIT);
            process.await_exit();
        }
    }
}
