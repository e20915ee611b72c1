//! A client that moves to another node when its own stops, and the rules for which failures a fault excuses.

use std::io;
use std::sync::Arc;
use std::time::Instant;

use super::checker::{Checker, Promise};
use super::counts::Count;
use super::node_slot::{NodeSlot, NodeSlots};
use crate::support::{Connection, Request, Response};

pub struct Client {
    pub slots: NodeSlots,
    /// The index of the node that it prefers. While that one is stopping or gone, it uses the first.
    home: usize,
    node: Arc<NodeSlot>,
    /// To the proxy and to the admin API.
    connections: [Option<Connection>; 2],
}

/// An exchange whose connection broke.
pub struct Broken {
    error: io::Error,
    started: Instant,
    /// The head, if that has arrived, with the start of the body.
    pub start: Option<Response>,
}

impl Client {
    pub fn new(slots: NodeSlots, home: usize) -> Client {
        let node = slots.read().unwrap()[home].clone();
        Client { slots, home, node, connections: [None, None] }
    }

    /// Where the next request goes. A node that is leaving keeps its clients until it closes their connections.
    pub fn node(&mut self) -> Arc<NodeSlot> {
        if !self.node.is_leaving() || self.connections[0].is_none() {
            let slots = self.slots.read().unwrap();
            let best = &slots[if slots[self.home].is_leaving() { 0 } else { self.home }];
            if !Arc::ptr_eq(best, &self.node) {
                (self.node, self.connections) = (best.clone(), [None, None]);
            }
        }
        self.node.clone()
    }

    /// Returns `None` if the connection broke, which is a violation unless a fault excuses it.
    pub fn send(&mut self, checker: &Checker, request: &Request, admin: bool) -> Option<Response> {
        self.exchange(request, admin, || ()).map_err(|broken| self.judge(checker, &broken, admin)).ok()
    }

    /// Runs `meanwhile` after the head has arrived, and before it reads the body.
    pub fn exchange(&mut self, request: &Request, admin: bool, meanwhile: impl FnOnce()) -> Result<Response, Broken> {
        let (started, mut start) = (Instant::now(), None);
        let connection = &mut self.connections[usize::from(admin)];
        let exchange = || -> io::Result<Response> {
            let open = match connection.take() {
                Some(open) => open,
                None => Connection::try_open(if admin { self.node.admin } else { self.node.proxy })?,
            };
            let mut streaming = connection.insert(open).try_ask(request)?;
            meanwhile();
            loop {
                match streaming.piece() {
                    Ok(Some(piece)) => streaming.response.body.extend_from_slice(&piece),
                    Ok(None) => return Ok(streaming.response),
                    Err(error) => {
                        start = Some(streaming.response);
                        return Err(error);
                    }
                }
            }
        };
        match exchange() {
            Ok(response) => {
                connection.take_if(|_| response.header("connection") == Some("close"));
                Ok(response)
            }
            Err(error) => {
                self.connections = [None, None];
                Err(Broken { error, started, start })
            }
        }
    }

    /// A broken connection is a violation unless a fault excuses it.
    pub fn judge(&self, checker: &Checker, broken: &Broken, admin: bool) {
        let (error, started, had_head) = (&broken.error, broken.started, broken.start.is_some());
        // A node that drains may refuse a request, but finishes any that it has begun to answer.
        let gone = self.node.was_killed() || (self.node.is_leaving() && (admin || !had_head));
        let what = format!("{} broke a connection: {error}", self.node.name);
        if gone {
            checker.count(Count::Excused);
        } else if admin {
            checker.violate(Promise::NoError, what);
        } else {
            checker.count(Count::Excused);
            checker.violate_or_suspect(&checker.origin_healthy, started, Promise::NoError, what);
        }
    }
}

/// Whether the response is an error. Only a failing origin excuses one, and then only a 502, 503 or 504.
pub fn is_error(checker: &Checker, started: Instant, response: &Response) -> bool {
    let what = || format!("a client got {response:?}");
    match response.status {
        200 | 206 | 304 | 404 => return false,
        502..=504 => checker.violate_or_suspect(&checker.origin_healthy, started, Promise::NoError, what()),
        _ => checker.violate(Promise::NoError, what()),
    }
    checker.count(Count::Excused);
    true
}
