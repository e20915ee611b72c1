//! The harness: real processes on loopback, driven by blocking calls.
//!
//! ```text
//! let gate = Gate::closed();
//! let origin = Origin::start(move |_| Reply::ok().cache("max-age=60").after(gate));
//! let node = Node::start(&origin, "defaults: {stale: 1m}");
//! let herd = node.request("GET", "/a").herd(20);    // sent, not yet answered
//! node.await_waiters(20);
//! gate.open();
//! assert_eq!(texts(herd), ["v1"; 20]);              // the origin numbers its bodies
//! assert_eq!(node.get("/a").tier(), Some("memory"));
//! assert_eq!(origin.calls("/a"), 1);
//! ```
//!
//! The client and the origin speak HTTP/1.1 over plain sockets, so they share no code with the
//! product and can break the rules on purpose. Whatever is started stops when it is dropped.

mod client;
mod cluster;
mod fleet;
mod node;
mod origin;
mod port;
mod process;
mod redis;
mod relay;
mod reply;
mod response;
mod sentinel;
mod server;
mod serving;
mod shim;
mod steady;
mod tree;
mod versioned;
mod wait;
mod wire;

pub use client::{Connection, HOST, Request, Streaming, finish_all, texts};
pub use cluster::Cluster;
pub use fleet::Fleet;
pub use node::{Node, NodeBuilder, herdgate};
pub use origin::{Call, Origin};
pub use port::Port;
pub use process::{Process, Signal};
pub use redis::{NAMESPACE, Redis, Resp, redis_config};
pub use relay::Relay;
pub use reply::Reply;
pub use response::Response;
pub use sentinel::Sentinels;
pub use serving::Serving;
pub use shim::Shim;
pub use steady::Steady;
pub use tree::{repository, walk};
pub use versioned::{Load, Totals, Versioned};
pub use wait::{Gate, PATIENCE, eventually, eventually_some, outlive};
pub use wire::Headers;
