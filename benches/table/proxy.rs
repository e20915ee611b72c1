//! A running herdgate or peer, and comparing them in interleaved rounds.

use std::net::SocketAddr;

use anyhow::{Result, ensure};
use nix::unistd::Pid;
use tempfile::TempDir;

use crate::OPTIONS;
use crate::connection::Address;
use crate::figure::Figure;
use crate::load::{Load, Outcome, Until, block_on, quantile};
use crate::machine::{self, Cores};
use crate::origin::Origin;
use crate::peers::{self, Peer};
use crate::support::{Node, NodeBuilder, Port, Process, Redis, eventually};

/// herdgate's default for `memory.max_size`.
pub const DEFAULT_MEBIBYTES: usize = 128;

/// What every proxy of a row is started with.
#[derive(Clone)]
pub struct Setup {
    pub origin: SocketAddr,
    pub cores: Cores,
    /// The size of the cache.
    pub mebibytes: usize,
    pub unix: bool,
    /// Whether clients speak HTTP/2. Some peers must be told so.
    pub http2: bool,
    /// Whether the bodies are large, in which case peers get larger buffers.
    pub large_bodies: bool,
    /// HAProxy's limit on requests at the origin.
    pub origin_share: Option<usize>,
    /// Layers of herdgate's config.
    pub yaml: Vec<String>,
}

impl Setup {
    pub fn new(origin: &Origin) -> Setup {
        Setup {
            origin: origin.addr(),
            cores: Cores::Proxy,
            mebibytes: DEFAULT_MEBIBYTES,
            unix: false,
            http2: false,
            large_bodies: false,
            origin_share: None,
            yaml: Vec::new(),
        }
    }

    pub fn with(mut self, yaml: &str) -> Setup {
        self.yaml.push(yaml.into());
        self
    }

    pub fn joining(self, redis: &Redis) -> Setup {
        self.joining_url(&redis.url())
    }

    pub fn joining_url(self, url: &str) -> Setup {
        self.with(&format!("redis: {{url: '{url}', namespace: bench}}"))
    }

    pub fn builder(&self) -> NodeBuilder {
        let base = format!("{{origin: 'http://{}', memory: {{max_size: {}MiB}}}}", self.origin, self.mebibytes);
        self.yaml.iter().fold(Node::builder().config(&base), |builder, yaml| builder.config(yaml))
    }

    /// Returns once the node has joined its fleet, if it has one.
    pub fn herdgate(&self) -> Proxy {
        self.herdgate_from(self.builder())
    }

    pub fn herdgate_from(&self, mut builder: NodeBuilder) -> Proxy {
        let folder = TempDir::new().unwrap();
        let socket = folder.path().join("socket");
        if self.unix {
            builder = builder.config(&format!("listen: 'unix:{}'", socket.display()));
        }
        let node = self.cores.start(|| builder.start());
        if !node.status()["redis"].is_null() {
            node.await_redis(true);
        }
        let address = if self.unix { Address::Unix(socket) } else { Address::Tcp(node.addr()) };
        Proxy { name: "herdgate", address, program: Program::Herdgate(Box::new(node)), _folder: folder }
    }

    pub fn peer(&self, peer: Peer) -> Proxy {
        let (folder, port) = (TempDir::new_in(peer.parent_folder()).unwrap(), Port::free());
        let address = if self.unix { Address::Unix(folder.path().join("socket")) } else { Address::Tcp(port.addr()) };
        let mut process = self.cores.start(|| Process::spawn(&mut peer.command(self, &address, folder.path())));
        eventually(&format!("{} listens", peer.name()), || {
            assert!(process.is_running(), "{} exited at start", peer.name());
            block_on(address.connect()).is_ok()
        });
        Proxy { name: peer.name(), address, program: Program::Peer { process, _port: port }, _folder: folder }
    }

    /// Starts herdgate, and those of these peers that are installed.
    pub fn contenders(&self, peers: &[Peer]) -> Contenders {
        Contenders([self.herdgate()].into_iter().chain(present(peers).map(|peer| self.peer(peer))).collect())
    }
}

pub fn present(peers: &[Peer]) -> impl Iterator<Item = Peer> {
    peers.iter().copied().filter(|peer| !OPTIONS.alone && peers::installed(peer.program()).is_some())
}

pub struct Proxy {
    pub name: &'static str,
    pub address: Address,
    program: Program,
    _folder: TempDir,
}

enum Program {
    Herdgate(Box<Node>),
    Peer { process: Process, _port: Port },
}

impl Proxy {
    pub fn is_peer(&self) -> bool {
        matches!(self.program, Program::Peer { .. })
    }

    pub fn node(&self) -> &Node {
        match &self.program {
            Program::Herdgate(node) => node,
            Program::Peer { .. } => panic!("{} has no admin API", self.name),
        }
    }

    pub fn pid(&self) -> Pid {
        match &self.program {
            Program::Herdgate(node) => node.process.pid(),
            Program::Peer { process, .. } => process.pid(),
        }
    }

    pub fn round(&self, load: &Load) -> Result<Outcome> {
        load.run(&self.address, Until::Elapsed(OPTIONS.round))
    }

    /// One round's requests for each second that the proxy spent on a core.
    pub fn per_cpu_second(&self, load: &Load) -> Result<f64> {
        let before = machine::cpu_seconds(self.pid());
        Ok(self.round(load)?.count() / (machine::cpu_seconds(self.pid()) - before))
    }

    /// The same, for requests of which none may reach the origin.
    pub fn hits_per_cpu_second(&self, load: &Load, origin: &Origin) -> Result<f64> {
        origin.take_calls();
        let before = load.sent();
        let (figure, calls) = (self.per_cpu_second(load)?, origin.take_calls());
        // A peer may lose one key among very many. Leaving it out for that would flatter herdgate.
        let allowed = if self.is_peer() { (load.sent() - before) / 1000 } else { 0 };
        ensure!(calls <= allowed, "{calls} requests were not hits");
        Ok(figure)
    }
}

/// herdgate first, then its peers.
pub struct Contenders(pub Vec<Proxy>);

impl Contenders {
    pub fn send(&self, load: &Load, count: u64) -> Result<()> {
        self.0
            .iter()
            .try_for_each(|proxy| load.send(&proxy.address, count).map(drop).map_err(|e| e.context(proxy.name)))
    }

    pub fn compare(&self, measure: &str, round: impl FnMut(&Proxy) -> Result<f64>) -> Result<Figure> {
        Figure::with_peers(measure, self.0.iter().map(|proxy| proxy.name).zip(medians(&self.0, round)))
    }
}

/// Each contender's median. They take turns, in a rotating order, so that a slow period of the machine affects
/// all alike. The first turn of each is a warm-up.
pub fn medians<T>(contenders: &[T], mut round: impl FnMut(&T) -> Result<f64>) -> Vec<Result<f64>> {
    let mut samples: Vec<Result<Vec<f64>>> = contenders.iter().map(|_| Ok(Vec::new())).collect();
    for pass in 0..=OPTIONS.rounds as usize {
        for index in (0..contenders.len()).map(|place| (place + pass) % contenders.len()) {
            let Ok(values) = &mut samples[index] else { continue };
            match round(&contenders[index]) {
                Ok(value) => values.extend((pass > 0).then_some(value)),
                Err(error) => samples[index] = Err(error),
            }
        }
    }
    samples.into_iter().map(|values| Ok(quantile(values?, 0.5))).collect()
}

/// Like `medians`, for two contenders that must both succeed.
pub fn pair<T>(contenders: [T; 2], round: impl FnMut(&T) -> Result<f64>) -> Result<(f64, f64)> {
    let both = medians(&contenders, round).into_iter().collect::<Result<Vec<_>>>()?;
    Ok((both[0], both[1]))
}
