//! Runs a script with and without the proxy, and compares the answers.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::net::SocketAddr;

use serde_json::json;

use super::answer::Answer;
use super::application::Application;
use crate::support::{Node, Redis, eventually};

/// Runs `script` straight against one fresh instance, and then through two nodes with the config `yaml` against
/// another. It fails with a list of all the answers that differ.
pub fn compare(start: fn() -> Application, yaml: &str, script: impl Fn(&Website)) {
    let direct = Website { proxy: None, application: start(), recorded: RefCell::default() };
    script(&direct);
    let recorded = RefCell::new(direct.recorded.take());
    drop(direct);

    let application = start();
    let proxied = Website { proxy: Some(Proxy::start(&application, yaml)), application, recorded };
    script(&proxied);
    assert!(proxied.recorded.borrow().is_empty(), "the script took fewer steps through the proxy");
    let differences = proxied.proxy.as_ref().unwrap().differences.take();
    assert!(differences.is_empty(), "{} answers differ:\n\n{}", differences.len(), differences.join("\n"));
}

/// An application as a script sees it: with the proxy in front, or without.
pub struct Website {
    pub proxy: Option<Proxy>,
    pub application: Application,
    /// The answers of the direct run, in order. The run through the proxy uses them up.
    recorded: RefCell<VecDeque<String>>,
}

impl Website {
    pub fn record(&self, answer: &Answer) {
        self.recorded.borrow_mut().push_back(answer.compared());
    }

    pub fn next_recorded(&self) -> String {
        self.recorded.borrow_mut().pop_front().expect("the script took more steps through the proxy")
    }
}

/// Two nodes that share a Redis.
pub struct Proxy {
    pub nodes: [Node; 2],
    _redis: Redis,
    requests: Cell<usize>,
    differences: RefCell<Vec<String>>,
}

impl Proxy {
    fn start(application: &Application, yaml: &str) -> Self {
        let redis = Redis::start();
        let base = format!("origin: http://{}\n{}", application.addr(), redis.config());
        let nodes = [(); 2].map(|()| Node::builder().config(&base).config(yaml).start());
        for node in &nodes {
            node.await_redis(true);
            eventually("the node lists both", || node.status()["nodes"].as_array().unwrap().len() == 2);
        }
        Self { nodes, _redis: redis, requests: Cell::new(0), differences: RefCell::default() }
    }

    /// The nodes take turns, as they would behind a load balancer.
    pub fn next_addr(&self) -> SocketAddr {
        let turn = self.requests.replace(self.requests.get() + 1);
        self.nodes[turn % self.nodes.len()].addr()
    }

    /// A write is answered once its purge is logged. When a later purge is confirmed, every node has applied both.
    pub fn await_purges(&self) {
        let purge = || self.nodes[0].admin_post("/purge", json!({"tags": ["unused"]}));
        eventually("both nodes confirm a purge", || purge().status == 200);
    }

    /// Notes a difference and lets the script go on, so that one run shows all the steps that differ.
    pub fn check(&self, step: &str, direct: &str, answer: &Answer) {
        let (proxied, mut differences) = (answer.compared(), self.differences.borrow_mut());
        let is_repeat = differences.last().is_some_and(|last| last.starts_with(step));
        if proxied == direct || is_repeat {
            return;
        }
        let same = direct.chars().zip(proxied.chars()).take_while(|(a, b)| a == b).count();
        let excerpt = |text: &str| text.chars().skip(same.saturating_sub(40)).take(140).collect::<String>();
        let (direct, proxied) = (excerpt(direct), excerpt(&proxied));
        let status = answer.response.header("cache-status").unwrap_or_default();
        differences.push(format!("{step} ({status})\n  direct:  {direct:?}\n  proxied: {proxied:?}"));
    }
}

impl Drop for Proxy {
    /// A wrong answer can stop a script some steps later, so the differences up to then are printed.
    fn drop(&mut self) {
        for difference in self.differences.take() {
            eprintln!("{difference}");
        }
    }
}
