//! Several nodes around one Redis.

use std::ops::{Index, IndexMut};

use super::{Connection, Node, NodeBuilder, Origin, Redis, eventually};

/// `fleet[0]` is the first node.
pub struct Fleet {
    pub nodes: Vec<Node>,
    pub redis: Redis,
    base: String,
    yaml: String,
}

impl Fleet {
    /// Starts Redis and `size` nodes with the same config, and waits until all know each other.
    #[track_caller]
    pub fn start(size: usize, origin: &Origin, yaml: &str) -> Self {
        Self::on(Redis::start(), size, origin, yaml)
    }

    /// The same, on a Redis that the test has set up.
    #[track_caller]
    pub fn on(redis: Redis, size: usize, origin: &Origin, yaml: &str) -> Self {
        let base = format!("origin: {{url: '{}'}}\n{}", origin.url(), redis.config());
        let mut fleet = Self { nodes: Vec::new(), redis, base, yaml: yaml.to_owned() };
        fleet.nodes = (0..size).map(|_| fleet.builder().start()).collect();
        fleet.await_joined();
        fleet
    }

    /// Adds a node, with `yaml` merged over the fleet's config, and returns its index.
    /// `fleet.add(&relay.redis_config())` adds one that can be cut off.
    #[track_caller]
    pub fn add(&mut self, yaml: &str) -> usize {
        self.nodes.push(self.builder().config(yaml).start());
        self.await_joined();
        self.nodes.len() - 1
    }

    /// A node with the fleet's config, not started yet.
    pub fn builder(&self) -> NodeBuilder {
        Node::builder().config(&self.base).config(&self.yaml)
    }

    /// Waits until each of `nodes` is joined and lists all the others. Take a node out of
    /// `nodes` to kill it.
    #[track_caller]
    pub fn await_joined(&self) {
        eventually("every node lists every other", || {
            let all: Vec<_> = self.nodes.iter().map(Node::status).collect();
            all.iter().all(|status| {
                let members = status["nodes"].as_array().unwrap();
                status["redis"]["up"] == true && all.iter().all(|s| members.contains(&s["node"]))
            })
        });
    }

    /// Sends `each` GETs to every node, and waits until they all wait for a fill.
    #[track_caller]
    pub fn waiting_herd(&self, target: &str, each: usize) -> Vec<Connection> {
        let herd = self.nodes.iter().flat_map(|node| node.request("GET", target).herd(each));
        let herd = herd.collect();
        for node in &self.nodes {
            node.await_waiters(each);
        }
        herd
    }

    /// `Node::metric`, summed over the nodes.
    pub fn metric(&self, selector: &str) -> f64 {
        self.nodes.iter().map(|node| node.metric(selector)).sum()
    }
}

impl Index<usize> for Fleet {
    type Output = Node;

    fn index(&self, index: usize) -> &Node {
        &self.nodes[index]
    }
}

impl IndexMut<usize> for Fleet {
    fn index_mut(&mut self, index: usize) -> &mut Node {
        &mut self.nodes[index]
    }
}
