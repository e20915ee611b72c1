//! The real binary, on ports of its own.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value as Json;
use serde_yaml::Value as Yaml;
use tempfile::TempDir;

use super::{Connection, Origin, Port, Process, Request, Response, eventually};

/// The binary, without the `HERDGATE_*` variables of whoever runs the tests. `HERDGATE_BIN` names another build.
pub fn herdgate() -> Command {
    herdgate_under(&[])
}

fn herdgate_under(wrapper: &[&str]) -> Command {
    let binary = std::env::var("HERDGATE_BIN").unwrap_or_else(|_| env!("CARGO_BIN_EXE_herdgate").into());
    let words = [wrapper, &[&binary]].concat();
    let mut command = Command::new(words[0]);
    command.args(&words[1..]);
    for (name, _) in std::env::vars_os() {
        if name.to_string_lossy().starts_with("HERDGATE_") {
            command.env_remove(name);
        }
    }
    command
}

pub struct NodeBuilder {
    config: Yaml,
    command: Command,
    proxy: Port,
    admin: Port,
}

impl NodeBuilder {
    /// Merges YAML into the config: maps key by key, and anything else by replacing it.
    #[track_caller]
    pub fn config(mut self, yaml: &str) -> Self {
        merge(&mut self.config, yaml);
        self
    }

    pub fn origin(self, origin: &Origin) -> Self {
        self.config(&format!("origin: {{url: '{}'}}", origin.url()))
    }

    /// Runs the binary through another program, such as `["valgrind"]`. Call it before `env` and `args`.
    pub fn under(mut self, wrapper: &[&str]) -> Self {
        self.command = herdgate_under(wrapper);
        self
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn args(mut self, args: &[&str]) -> Self {
        self.command.args(args);
        self
    }

    /// Returns once the node is ready, which may be before it has joined a fleet.
    #[track_caller]
    pub fn start(mut self) -> Node {
        let dir = TempDir::new().unwrap();
        let config_path = dir.path().join("config.yaml");
        std::fs::write(&config_path, serde_yaml::to_string(&self.config).unwrap()).unwrap();
        let mut process = Process::spawn(self.command.arg("--config").arg(&config_path));
        process.await_listening(self.admin.addr());
        let token = self.config["admin"]["token"].as_str().map(str::to_owned);
        let (proxy, admin) = (self.proxy, self.admin);
        let node = Node { process, config_path, token, proxy, admin, _dir: dir };
        eventually("the node is ready", || node.admin_get("/readyz").status == 200);
        node
    }
}

#[track_caller]
fn merge(config: &mut Yaml, yaml: &str) {
    fn overlay(base: &mut Yaml, top: Yaml) {
        match (base, top) {
            (Yaml::Mapping(base), Yaml::Mapping(top)) => {
                for (key, value) in top {
                    overlay(base.entry(key).or_insert(Yaml::Null), value);
                }
            }
            (base, top) => *base = top,
        }
    }
    if !yaml.trim().is_empty() {
        overlay(config, serde_yaml::from_str(yaml).expect("the test's YAML is malformed"));
    }
}

pub struct Node {
    /// For signals, the log and the exit status.
    pub process: Process,
    pub config_path: PathBuf,
    token: Option<String>,
    proxy: Port,
    admin: Port,
    _dir: TempDir,
}

impl Node {
    /// A single node in front of `origin`. `yaml` is the rest of its config, and may be empty.
    #[track_caller]
    pub fn start(origin: &Origin, yaml: &str) -> Self {
        Self::builder().origin(origin).config(yaml).start()
    }

    /// A config that so far holds only `listen` and `admin.listen`.
    pub fn builder() -> NodeBuilder {
        let (proxy, admin) = (Port::free(), Port::free());
        let yaml = format!("{{listen: '{}', admin: {{listen: '{}'}}}}", proxy.addr(), admin.addr());
        NodeBuilder { config: Yaml::Null, command: herdgate(), proxy, admin }.config(&yaml)
    }

    /// Merges YAML into the node's config file, which it replaces in one step.
    pub fn edit_config(&self, yaml: &str) {
        let mut config = Yaml::Null;
        merge(&mut config, &std::fs::read_to_string(&self.config_path).unwrap());
        merge(&mut config, yaml);
        let next = self.config_path.with_extension("next");
        std::fs::write(&next, serde_yaml::to_string(&config).unwrap()).unwrap();
        std::fs::rename(next, &self.config_path).unwrap();
    }

    pub fn addr(&self) -> SocketAddr {
        self.proxy.addr()
    }

    pub fn admin_addr(&self) -> SocketAddr {
        self.admin.addr()
    }

    pub fn request(&self, method: &str, target: &str) -> Request {
        Request::new(self.addr(), method, target)
    }

    #[track_caller]
    pub fn get(&self, target: &str) -> Response {
        self.get_with(target, &[])
    }

    #[track_caller]
    pub fn get_with(&self, target: &str, headers: &[(&str, &str)]) -> Response {
        self.request("GET", target).headers(headers.iter().copied()).send()
    }

    /// Sends a GET and reads nothing yet.
    #[track_caller]
    pub fn begin(&self, target: &str) -> Connection {
        self.request("GET", target).begin()
    }

    pub fn connect(&self) -> Connection {
        Connection::open(self.addr())
    }

    /// A request to the admin API, with the token of the config if it has one.
    pub fn admin(&self, method: &str, target: &str) -> Request {
        let request = Request::new(self.admin_addr(), method, target);
        let request = request.header("Host", self.admin_addr());
        match &self.token {
            Some(token) => request.header("Authorization", format!("Bearer {token}")),
            None => request,
        }
    }

    #[track_caller]
    pub fn admin_get(&self, target: &str) -> Response {
        self.admin("GET", target).send()
    }

    #[track_caller]
    pub fn admin_post(&self, target: &str, body: Json) -> Response {
        self.admin("POST", target).json(&body).send()
    }

    pub fn status(&self) -> Json {
        self.admin_get("/status").json()
    }

    /// The sum of the matching series, and 0 if there is none. `selector` is a name without
    /// `herdgate_`, then any labels: `waiters` or `requests_total{result=miss,route=default}`.
    pub fn metric(&self, selector: &str) -> f64 {
        fn parse(series: &str) -> (&str, Vec<&str>) {
            let mut parts = series.split(['{', ',', '}']).filter(|part| !part.is_empty());
            (parts.next().unwrap_or_default(), parts.collect())
        }
        let selector = selector.replace('"', "");
        let (name, labels) = parse(&selector);
        let text = self.admin_get("/metrics").text().replace('"', "");
        text.lines()
            .filter_map(|line| line.trim_start_matches("herdgate_").rsplit_once(' '))
            .filter(|(series, _)| {
                let (found, has) = parse(series);
                found == name && labels.iter().all(|label| has.contains(label))
            })
            .fold(0.0, |sum, (_, value)| sum + value.parse::<f64>().unwrap())
    }

    #[track_caller]
    pub fn await_metric(&self, selector: &str, value: f64) {
        eventually(&format!("{selector} is {value}"), || self.metric(selector) == value);
    }

    /// Waits until exactly this many clients wait for a fill, the first one included.
    #[track_caller]
    pub fn await_waiters(&self, clients: usize) {
        self.await_metric("waiters", clients as f64);
    }

    /// Waits until the node is joined to its fleet, or has noticed that it is not.
    #[track_caller]
    pub fn await_redis(&self, up: bool) {
        eventually(&format!("redis.up is {up}"), || self.status()["redis"]["up"] == up);
    }
}
