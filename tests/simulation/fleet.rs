//! The processes that are running.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use crate::node::Node;
use crate::trace::note;
use crate::world::World;
use crate::{purger, random};

pub struct Fleet {
    pub world: Rc<World>,
    /// Never empty.
    pub nodes: RefCell<Vec<Rc<Node>>>,
    started: Cell<usize>,
}

impl Fleet {
    pub fn start(world: World, size: usize) -> Rc<Fleet> {
        let fleet = Fleet { world: world.into(), nodes: RefCell::default(), started: 0.into() };
        (0..size).for_each(|_| fleet.add_node());
        fleet.into()
    }

    pub fn add_node(&self) {
        let node = Node::new(self.started.replace(self.started.get() + 1), &self.world);
        note!("{} starts", node.name);
        purger::start(&node);
        self.nodes.borrow_mut().push(node);
    }

    /// Kills a node, unless it is the last. Returns whether it did.
    pub fn kill_node(&self) -> bool {
        let mut nodes = self.nodes.borrow_mut();
        if nodes.len() == 1 {
            return false;
        }
        let index = random::below(nodes.len());
        let node = nodes.remove(index);
        note!("{} is killed", node.name);
        node.is_alive.set(false);
        self.world.killed.borrow_mut().push(node.number);
        true
    }

    pub fn any_node(&self) -> Rc<Node> {
        random::pick(&self.nodes.borrow())
    }
}
