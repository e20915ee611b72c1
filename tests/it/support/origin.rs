//! An origin that follows a script and remembers what it was asked.

use std::collections::HashMap;
use std::io::{self, BufReader, ErrorKind};
use std::net::{SocketAddr, TcpStream};
use std::sync::{Arc, Mutex};

use super::server::Server;
use super::wire::{Framing, read_head};
use super::{Headers, Port, Reply, eventually};

/// A request as the origin received it.
#[derive(Clone, Debug)]
pub struct Call {
    pub method: String,
    /// Path and query.
    pub target: String,
    pub headers: Headers,
    pub body: Vec<u8>,
    /// 1 for the first call for this target, of any method.
    pub number: usize,
    /// 1 for the first connection that the origin accepted.
    pub connection: usize,
}

impl Call {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)
    }
}

pub struct Origin {
    server: Option<Server>,
    port: Port,
    state: Arc<State>,
}

struct State {
    script: Box<dyn Fn(&Call) -> Reply + Send + Sync>,
    log: Mutex<Log>,
}

#[derive(Default)]
struct Log {
    calls: Vec<Call>,
    counts: HashMap<String, usize>,
    unanswered: usize,
    peak: usize,
}

impl Origin {
    /// `script` runs for every request, on the connection's own thread.
    pub fn start(script: impl Fn(&Call) -> Reply + Send + Sync + 'static) -> Self {
        let state = Arc::new(State { script: Box::new(script), log: Mutex::default() });
        let mut origin = Self { server: None, port: Port::free(), state };
        origin.resume();
        origin
    }

    /// Answers everything with a numbered 200 and this `Cache-Control`.
    pub fn caching(cache_control: &'static str) -> Self {
        Self::start(move |_| Reply::ok().cache(cache_control))
    }

    /// Closes its connections and refuses new ones.
    pub fn stop(&mut self) {
        self.server = None;
    }

    /// Listens again on the same port, with its counts kept.
    pub fn resume(&mut self) {
        let state = self.state.clone();
        self.server = Some(Server::start(&self.port, move |stream, connection| {
            let mut reader = BufReader::new(stream);
            while state.serve(&mut reader, connection).is_ok() {}
        }));
    }

    pub fn addr(&self) -> SocketAddr {
        self.port.addr()
    }

    pub fn url(&self) -> String {
        self.port.url()
    }

    /// Requests received for this path and query, answered or not.
    pub fn calls(&self, target: &str) -> usize {
        self.state.log.lock().unwrap().counts.get(target).copied().unwrap_or(0)
    }

    pub fn total_calls(&self) -> usize {
        self.state.log.lock().unwrap().calls.len()
    }

    /// Every request so far, oldest first.
    pub fn requests(&self) -> Vec<Call> {
        self.state.log.lock().unwrap().calls.clone()
    }

    /// Drops the record of requests and their counts, which would grow without end in a long run.
    pub fn forget(&self) {
        let mut log = self.state.log.lock().unwrap();
        (log.calls, log.counts) = Default::default();
    }

    pub fn last_request(&self) -> Call {
        self.requests().pop().expect("the origin was never asked")
    }

    /// The most requests that were waiting for their response's head at one time.
    pub fn peak_concurrency(&self) -> usize {
        self.state.log.lock().unwrap().peak
    }

    #[track_caller]
    pub fn await_calls(&self, target: &str, count: usize) {
        eventually(&format!("the origin has {count} calls for {target}"), || self.calls(target) >= count);
    }
}

impl State {
    fn serve(&self, reader: &mut BufReader<&TcpStream>, connection: usize) -> io::Result<()> {
        let (line, headers) = read_head(reader)?;
        let [method, target, _] = line.try_into().or(Err(ErrorKind::InvalidData))?;
        let mut framing = Framing::stated(&headers).unwrap_or(Framing::Length(0));
        let mut body = Vec::new();
        while let Some(piece) = framing.next(reader)? {
            body.extend(piece);
        }
        let call = self.record(Call { method, target, headers, body, number: 0, connection });
        let reply = (self.script)(&call);
        reply.await_turn();
        self.log.lock().unwrap().unanswered -= 1;
        reply.write(&call, reader.get_ref())
    }

    fn record(&self, mut call: Call) -> Call {
        let mut log = self.log.lock().unwrap();
        let count = log.counts.entry(call.target.clone()).or_default();
        *count += 1;
        call.number = *count;
        log.calls.push(call.clone());
        log.unanswered += 1;
        log.peak = log.peak.max(log.unanswered);
        call
    }
}
