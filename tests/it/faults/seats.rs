//! The nodes as clients see them, and a client that moves on when its node goes.

use std::io;
use std::net::SocketAddr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, RwLock};
use std::time::Instant;

use super::ledger::{Count, Ledger, Promise, Versions};
use crate::support::{Connection, Node, Request, Response};

/// One process of a node, from its joining to its end.
pub struct Seat {
    pub name: String,
    pub proxy: SocketAddr,
    pub admin: SocketAddr,
    /// Its memory holds all that is in use.
    pub roomy: bool,
    /// The oldest versions that it may serve, beyond what the fleet has promised.
    pub promised: Versions,
    /// The purges that it took and could not confirm, which must reach the others in the end.
    pub owed: Versions,
    leaving: AtomicBool,
    killed: AtomicBool,
}

impl Seat {
    pub fn of(node: &Node, roomy: bool) -> Arc<Seat> {
        Arc::new(Seat {
            name: node.status()["node"].as_str().unwrap().into(),
            proxy: node.addr(),
            admin: node.admin_addr(),
            roomy,
            promised: Versions::default(),
            owed: Versions::default(),
            leaving: false.into(),
            killed: false.into(),
        })
    }

    pub fn give_up(&self, killed: bool) {
        self.killed.store(killed, SeqCst);
        self.leaving.store(true, SeqCst);
    }

    fn is_leaving(&self) -> bool {
        self.leaving.load(SeqCst)
    }
}

pub type Seats = Arc<RwLock<Vec<Arc<Seat>>>>;

pub struct Client {
    pub seats: Seats,
    home: usize,
    seat: Arc<Seat>,
    /// To the proxy and to the admin API.
    connections: [Option<Connection>; 2],
}

impl Client {
    pub fn new(seats: Seats, home: usize) -> Client {
        let seat = seats.read().unwrap()[home].clone();
        Client { seats, home, seat, connections: [None, None] }
    }

    /// Where the next request goes. A node that is leaving keeps its clients until it closes their connections.
    pub fn seat(&mut self) -> Arc<Seat> {
        if !self.seat.is_leaving() || self.connections[0].is_none() {
            let seats = self.seats.read().unwrap();
            let best = &seats[if seats[self.home].is_leaving() { 0 } else { self.home }];
            if !Arc::ptr_eq(best, &self.seat) {
                (self.seat, self.connections) = (best.clone(), [None, None]);
            }
        }
        self.seat.clone()
    }

    /// `None` for a failure, which is a violation unless a fault excuses it.
    pub fn send(&mut self, ledger: &Ledger, request: &Request, admin: bool) -> Option<Response> {
        let (started, mut had_head) = (Instant::now(), false);
        let connection = &mut self.connections[usize::from(admin)];
        let mut exchange = || -> io::Result<Response> {
            let open = match connection.take() {
                Some(open) => open,
                None => Connection::try_open(if admin { self.seat.admin } else { self.seat.proxy })?,
            };
            let streaming = connection.insert(open).try_ask(request)?;
            had_head = true;
            streaming.finish()
        };
        let error = match exchange() {
            Ok(response) => {
                connection.take_if(|_| response.header("connection") == Some("close"));
                return Some(response);
            }
            Err(error) => error,
        };
        self.connections = [None, None];
        // A node that drains may refuse a request, but finishes any that it has begun to answer.
        let gone = self.seat.killed.load(SeqCst) || (self.seat.is_leaving() && (admin || !had_head));
        if gone || (!admin && !ledger.origin_well.since(started)) {
            ledger.count(Count::Excused);
        } else {
            ledger.violate(Promise::NoError, format!("{} broke a connection: {error}", self.seat.name));
        }
        None
    }
}

/// Whether the response is an error, which is a violation unless the origin has been unwell since `started`.
pub fn is_error(ledger: &Ledger, started: Instant, response: &Response) -> bool {
    let failed = !matches!(response.status, 200 | 206 | 304 | 404);
    if failed && (ledger.origin_well.since(started) || !matches!(response.status, 502..=504)) {
        ledger.violate(Promise::NoError, format!("a client got {response:?}"));
    } else if failed {
        ledger.count(Count::Excused);
    }
    failed
}
