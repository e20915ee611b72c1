//! The way between the nodes and Redis: delays, losses, deadlines and reconnection, as in `fleet::redis::master`.
//!
//! Calls may overtake each other, and one that has timed out may still run.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use futures_util::future::{Either, select};
use herdgate::machine::{Logged, Unavailable};
use herdgate::policy::{Id, Position};

use crate::executor::{Latch, Signal, now, sleep, spawn, timeout};
use crate::random;
use crate::redis::{Keys, Redis, span};
use crate::trace::note;

/// The deadline of a call that a client waits for. It is the default of `redis.timeout`.
pub const URGENT: i64 = 100;
/// The deadline of any other call.
pub const NORMAL: i64 = 1000;

/// The id under which nodes wake each other about a segmented body.
pub fn signal_of(body: u64) -> Id {
    Id::of(&[&body.to_be_bytes()])
}

/// Each field counts the faults of its kind that are in force.
#[derive(Default)]
pub struct Impairments {
    pub cut: Cell<u32>,
    pub slow: Cell<u32>,
    pub loses_replies: Cell<u32>,
    pub loses_messages: Cell<u32>,
}

/// Redis with what lies in front of it.
#[derive(Default)]
pub struct Server {
    pub redis: RefCell<Redis>,
    /// They affect all links.
    pub impairments: Impairments,
    /// The longest that a call has taken to reach Redis.
    pub longest_delay: Cell<i64>,
    links: RefCell<Vec<Rc<Connection>>>,
    log_grew: Signal,
}

impl Server {
    /// Breaks all connections, and goes on as a new process with these keys.
    pub fn restart(&self, keys: Keys) {
        self.redis.borrow_mut().restart(keys);
        self.links.borrow().iter().for_each(|connection| connection.close());
    }

    fn execute<T>(self: &Rc<Self>, script: impl FnOnce(&mut Redis) -> T) -> T {
        let mut redis = self.redis.borrow_mut();
        let (before, reply) = (redis.last_position(), script(&mut redis));
        if redis.last_position() != before {
            self.log_grew.notify();
        }
        redis.published.drain(..).for_each(|id| spawn(self.clone().announce(id)));
        redis.keys.segments.published.drain(..).for_each(|body| spawn(self.clone().announce(signal_of(body))));
        reply
    }

    async fn announce(self: Rc<Self>, id: Id) {
        sleep(random::within(0..=2)).await;
        for connection in self.links.borrow().iter() {
            let loses = |it: &Impairments| it.cut.get() + it.loses_messages.get() > 0;
            if !loses(&self.impairments) && !loses(&connection.impairments) {
                connection.endings.borrow_mut().remove(&id).inspect(|ending| ending.set());
            }
        }
    }
}

#[derive(Default)]
struct Connection {
    impairments: Impairments,
    is_up: Cell<bool>,
    /// Grows when the connection is closed, which ends the calls that are on their way.
    session: Cell<u32>,
    replies: Cell<u64>,
    changed: Signal,
    endings: RefCell<BTreeMap<Id, Rc<Latch>>>,
}

impl Connection {
    fn set_up(&self, is_up: bool) {
        self.is_up.set(is_up);
        self.changed.notify();
    }

    fn close(&self) {
        self.session.set(self.session.get() + 1);
        self.set_up(false);
    }
}

/// One node's access to Redis.
#[derive(Clone)]
pub struct Link {
    server: Rc<Server>,
    connection: Rc<Connection>,
}

impl Link {
    pub fn new(server: &Rc<Server>) -> Link {
        let connection = Rc::new(Connection::default());
        server.links.borrow_mut().push(connection.clone());
        Link { server: server.clone(), connection }
    }

    pub fn impairments(&self) -> &Impairments {
        &self.connection.impairments
    }

    fn suffers(&self, kind: fn(&Impairments) -> &Cell<u32>) -> bool {
        kind(&self.server.impairments).get() + kind(self.impairments()).get() > 0
    }

    pub fn is_up(&self) -> bool {
        self.connection.is_up.get()
    }

    pub async fn connected(&self) {
        self.connection.changed.wait_until(|| self.is_up()).await;
    }

    /// Reconnects whenever the link is down.
    pub async fn supervise(self) {
        loop {
            while self.suffers(|it| &it.cut) {
                sleep(random::within(100..=400)).await;
            }
            self.connection.set_up(true);
            self.connection.changed.wait_until(|| !self.is_up()).await;
            // Either a PING shows that the connection still works, or a new one is made.
            sleep(if random::one_in(2) { self.delay() } else { random::within(100..=400) }).await;
        }
    }

    /// It is set when word comes that a lease on this id has ended.
    pub fn ending(&self, id: Id) -> Rc<Latch> {
        self.connection.endings.borrow_mut().entry(id).or_default().clone()
    }

    fn delay(&self) -> i64 {
        let longest = if self.suffers(|it| &it.slow) { random::pick(&[30, 30, 120, 900]) } else { 1 };
        random::within(0..=longest)
    }

    pub async fn call<T: 'static>(
        &self,
        limit: i64,
        script: impl FnOnce(&mut Redis) -> T + 'static,
    ) -> Result<T, Unavailable> {
        let server = self.server.clone();
        self.exchange(limit, async move { server.execute(script) }).await
    }

    /// A blocking read of the purge log.
    pub async fn read(&self, after: Position, wait: i64) -> Result<Vec<Logged>, Unavailable> {
        let server = self.server.clone();
        let read = async move {
            timeout(wait, server.log_grew.wait_until(|| server.redis.borrow().last_position() > Some(after))).await;
            server.redis.borrow().read(after)
        };
        let records = self.exchange(NORMAL + wait, read).await?.into_iter();
        Ok(records.map(|(logged, written)| Logged { age: written.map(|at| span(now() - at)), ..logged }).collect())
    }

    async fn exchange<T: 'static>(
        &self,
        limit: i64,
        at_server: impl Future<Output = T> + 'static,
    ) -> Result<T, Unavailable> {
        let connection = &self.connection;
        if !self.is_up() {
            return Err(Unavailable);
        }
        let (session, replies) = (connection.session.get(), connection.replies.get());
        let slot = Rc::new((Cell::new(None), Signal::default()));
        let (link, reply_to) = (self.clone(), slot.clone());
        spawn(async move {
            let is_open = || link.connection.session.get() == session && !link.suffers(|it| &it.cut);
            let delay = link.delay();
            link.server.longest_delay.set(link.server.longest_delay.get().max(delay));
            sleep(delay).await;
            if is_open() {
                let reply = at_server.await;
                sleep(link.delay()).await;
                if is_open() && !(link.suffers(|it| &it.loses_replies) && random::one_in(3)) {
                    reply_to.0.set(Some(reply));
                    reply_to.1.notify();
                }
            }
        });
        let closed = connection.changed.wait_until(|| connection.session.get() != session);
        let answer = timeout(limit, select(slot.1.wait_for(|| slot.0.take()), closed)).await;
        let Some(Either::Left((reply, _))) = answer else {
            note!("a call to Redis gets no reply");
            if connection.session.get() == session && connection.replies.get() == replies {
                connection.set_up(false);
            }
            return Err(Unavailable);
        };
        connection.replies.set(connection.replies.get() + 1);
        Ok(reply)
    }
}
