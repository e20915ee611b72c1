//! A node as its clients see it.

use std::net::SocketAddr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, RwLock};

use super::versions::Versions;
use crate::support::Node;

pub type NodeSlots = Arc<RwLock<Vec<Arc<NodeSlot>>>>;

/// One process of a node. A node that is restarted gets a new slot.
pub struct NodeSlot {
    pub name: String,
    pub proxy: SocketAddr,
    pub admin: SocketAddr,
    /// Whether its memory is large enough that it evicts nothing that is in use.
    pub has_ample_memory: bool,
    /// The oldest versions that this node may serve, in addition to what the whole fleet has promised.
    pub promised: Versions,
    /// The purges that it answered with 202 or 503. They must reach the other nodes, unless this one stops first.
    pub unconfirmed: Versions,
    leaving: AtomicBool,
    killed: AtomicBool,
}

impl NodeSlot {
    pub fn new(node: &Node, has_ample_memory: bool) -> Arc<NodeSlot> {
        Arc::new(NodeSlot {
            name: node.status()["node"].as_str().unwrap().into(),
            proxy: node.addr(),
            admin: node.admin_addr(),
            has_ample_memory,
            promised: Versions::default(),
            unconfirmed: Versions::default(),
            leaving: false.into(),
            killed: false.into(),
        })
    }

    pub fn mark_leaving(&self) {
        self.leaving.store(true, SeqCst);
    }

    pub fn mark_killed(&self) {
        self.killed.store(true, SeqCst);
        self.mark_leaving();
    }

    pub fn is_leaving(&self) -> bool {
        self.leaving.load(SeqCst)
    }

    pub fn was_killed(&self) -> bool {
        self.killed.load(SeqCst)
    }
}
