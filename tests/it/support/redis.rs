//! A real `redis-server`, and just enough of a client to look inside it.
//! `REDIS_SERVER` names another program to run in its place, such as `valkey-server`.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::Command;

use tempfile::TempDir;

use super::wire::read_line;
use super::{PATIENCE, Port, Process, Signal, eventually};

pub const NAMESPACE: &str = "shop";

/// The `redis` section for a node. Its timeout is long, so that a busy machine does not look
/// like an outage; a test of outages merges in a shorter one.
pub fn redis_config(url: &str) -> String {
    format!("redis: {{url: '{url}', namespace: {NAMESPACE}, timeout: 2s}}")
}

pub struct Redis {
    process: Option<Process>,
    args: Vec<String>,
    port: Port,
    dir: TempDir,
}

impl Redis {
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    /// With more arguments for `redis-server`, such as `["--maxmemory", "2mb"]`.
    pub fn start_with(args: &[&str]) -> Self {
        let mut redis = Self::absent();
        redis.args = args.iter().map(|&arg| arg.to_owned()).collect();
        redis.restart();
        redis
    }

    /// An address where nothing listens until `restart`.
    pub fn absent() -> Self {
        Self { process: None, args: Vec::new(), port: Port::free(), dir: TempDir::new().unwrap() }
    }

    /// Starts a new server on the same port. It is empty unless the old one was told to `SAVE`.
    pub fn restart(&mut self) {
        self.kill();
        let mut command = Command::new(std::env::var_os("REDIS_SERVER").unwrap_or("redis-server".into()));
        // A config file must be the first argument.
        command.args(&self.args).args(["--bind", "127.0.0.1", "--save", "", "--port"]);
        command.arg(self.port.number.to_string()).current_dir(&self.dir);
        let process = self.process.insert(Process::spawn(&mut command));
        process.await_listening(self.port.addr());
        eventually("Redis has loaded its data", || !self.run(&["PING"]).text().contains("LOADING"));
    }

    pub fn kill(&mut self) {
        self.process = None;
    }

    /// Keeps connections open and answers nothing, until `thaw`.
    pub fn freeze(&self) {
        self.process.as_ref().unwrap().signal(Signal::SIGSTOP);
    }

    pub fn thaw(&self) {
        self.process.as_ref().unwrap().signal(Signal::SIGCONT);
    }

    pub fn addr(&self) -> SocketAddr {
        self.port.addr()
    }

    pub fn url(&self) -> String {
        format!("redis://{}", self.addr())
    }

    /// The `redis` section for a node.
    pub fn config(&self) -> String {
        redis_config(&self.url())
    }

    /// Runs one command on a new connection.
    pub fn run(&self, command: &[impl AsRef<[u8]>]) -> Resp {
        let mut request = format!("*{}\r\n", command.len()).into_bytes();
        for word in command.iter().map(AsRef::as_ref) {
            request.extend([format!("${}\r\n", word.len()).as_bytes(), word, b"\r\n"].concat());
        }
        let mut stream = TcpStream::connect(self.addr()).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.write_all(&request).unwrap();
        Resp::read(&mut BufReader::new(stream))
    }

    /// Runs a command that must answer OK.
    #[track_caller]
    pub fn ok(&self, command: &[&str]) {
        assert_eq!(self.run(command).text(), "OK", "{command:?}");
    }

    /// A number from `INFO`, such as `evicted_keys`.
    #[track_caller]
    pub fn stat(&self, name: &str) -> u64 {
        let info = self.run(&["INFO"]).text();
        info.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')?.parse().ok()).unwrap()
    }

    /// Waits until this server has its master's data, and follows its changes.
    #[track_caller]
    pub fn await_copying(&self) {
        eventually("the standby has caught up", || self.run(&["INFO"]).text().contains("master_link_status:up"));
    }

    /// The keys that match a pattern such as `*:lease`.
    pub fn keys(&self, pattern: &str) -> Vec<String> {
        self.run(&["KEYS", pattern]).list().iter().map(Resp::text).collect()
    }

    /// Waits for this many entries: a client can have its answer before the entry is in Redis.
    #[track_caller]
    pub fn await_entries(&self, count: usize) {
        eventually(&format!("Redis holds {count} entries"), || self.keys("*:stale").len() == count);
    }

    /// Waits until a node has found another's lease. Its clients count as waiters a moment earlier.
    #[track_caller]
    pub fn await_waiting_node(&self) {
        let waited = |lease: &String| self.run(&["HEXISTS", lease, "waited"]).int() == 1;
        eventually("a node waits for a lease", || self.keys("*:lease").iter().any(waited));
    }

    /// Every key and value as text, to search for what must not be there.
    pub fn contents(&self) -> String {
        let value = |key: &str| match self.run(&["TYPE", key]).text().as_str() {
            "hash" => self.run(&["HGETALL", key]),
            "list" => self.run(&["LRANGE", key, "0", "-1"]),
            "set" => self.run(&["SMEMBERS", key]),
            "zset" => self.run(&["ZRANGE", key, "0", "-1"]),
            "stream" => self.run(&["XRANGE", key, "-", "+"]),
            _ => self.run(&["GET", key]),
        };
        self.keys("*").iter().map(|key| format!("{key} = {}\n", value(key).text())).collect()
    }
}

/// A reply in RESP2.
#[derive(Clone, Debug, PartialEq)]
pub enum Resp {
    Nil,
    Int(i64),
    Bytes(Vec<u8>),
    Error(String),
    List(Vec<Resp>),
}

impl Resp {
    fn read(reader: &mut impl BufRead) -> Self {
        let line = read_line(reader).expect("Redis did not answer");
        match line.split_at(1) {
            ("+", text) => Self::Bytes(text.into()),
            ("-", text) => Self::Error(text.into()),
            (":", number) => Self::Int(number.parse().unwrap()),
            (_, "-1") => Self::Nil,
            ("*", n) => Self::List((0..n.parse().unwrap()).map(|_: usize| Self::read(reader)).collect()),
            (_, length) => {
                let mut bytes = Vec::new();
                reader.take(length.parse().unwrap()).read_to_end(&mut bytes).unwrap();
                read_line(reader).unwrap();
                Self::Bytes(bytes)
            }
        }
    }

    /// Any reply as text; a list has one item on each line.
    pub fn text(&self) -> String {
        match self {
            Self::Nil => String::new(),
            Self::Int(number) => number.to_string(),
            Self::Bytes(bytes) => String::from_utf8_lossy(bytes).into_owned(),
            Self::Error(error) => error.clone(),
            Self::List(items) => items.iter().map(Self::text).collect::<Vec<_>>().join("\n"),
        }
    }

    #[track_caller]
    pub fn int(&self) -> i64 {
        match self {
            Self::Int(number) => *number,
            other => panic!("not a number: {other:?}"),
        }
    }

    #[track_caller]
    pub fn list(&self) -> &[Self] {
        match self {
            Self::List(items) => items,
            other => panic!("not a list: {other:?}"),
        }
    }
}
