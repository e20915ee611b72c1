//! The load generator. It runs on the calling thread, and checks every answer.

use std::fmt::Write;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures_util::future::try_join_all;
use http_body_util::{BodyExt, Empty};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::task::{LocalSet, spawn_local};

use crate::connection::{self, Address, Answer, BROWSER, Connection, HOST};
use crate::origin;

/// Appends the text for the request with this number.
type TextGenerator = dyn Fn(u64, &mut String) + Send + Sync;

#[derive(Clone, Copy, PartialEq)]
pub enum Transport {
    KeepAlive,
    /// A new connection for each request.
    Reconnect,
    /// HTTP/2 without TLS.
    Http2,
}

#[derive(Clone)]
pub enum Until {
    Elapsed(Duration),
    Sent(u64),
    /// Until this flag is set.
    Stopped(Arc<AtomicBool>),
}

#[derive(Clone)]
pub struct Load {
    /// Writes the nth target. The numbering continues from one run to the next, and across clones.
    pub target: Arc<TextGenerator>,
    /// Writes the nth body, which makes the request a POST.
    pub body: Option<Arc<TextGenerator>>,
    pub next: Arc<AtomicU64>,
    pub headers: String,
    pub transport: Transport,
    pub connections: usize,
    /// Requests in flight on each connection: pipelined, or as HTTP/2 streams.
    pub depth: usize,
    /// Requests a second. Without it, each is sent as soon as the one before is answered.
    pub rate: Option<f64>,
    pub status: u16,
    /// What herdgate's `Cache-Status` must contain.
    pub cache_status: &'static str,
}

pub struct Outcome {
    pub seconds: f64,
    /// One for each request, in seconds.
    pub latencies: Vec<f64>,
}

impl Outcome {
    pub fn count(&self) -> f64 {
        self.latencies.len() as f64
    }

    pub fn rate(&self) -> f64 {
        self.count() / self.seconds
    }

    pub fn micros(self, fraction: f64) -> f64 {
        quantile(self.latencies, fraction) * 1e6
    }
}

pub fn quantile(mut values: Vec<f64>, fraction: f64) -> f64 {
    let rank = (fraction * (values.len() - 1) as f64).round() as usize;
    *values.select_nth_unstable_by(rank, f64::total_cmp).1
}

/// Runs a future on this thread, where it may use `spawn_local`.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    LocalSet::new().block_on(&tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap(), future)
}

impl Load {
    /// A browser's GETs, on 64 connections.
    pub fn new(target: impl Fn(u64, &mut String) + Send + Sync + 'static) -> Load {
        Load {
            target: Arc::new(target),
            body: None,
            next: Arc::default(),
            headers: format!("host: {HOST}\r\n{BROWSER}"),
            transport: Transport::KeepAlive,
            connections: 64,
            depth: 1,
            rate: None,
            status: 200,
            cache_status: "",
        }
    }

    pub fn of(target: &str) -> Load {
        let target = target.to_owned();
        Load::new(move |_, out| out.push_str(&target))
    }

    /// Requests `prefix/0`, `prefix/1` and so on, and starts again after `keys` of them.
    pub fn cycle(prefix: &'static str, keys: u64) -> Load {
        Load::new(move |n, out| write!(out, "{prefix}/{}", n % keys).unwrap())
    }

    pub fn ever_new(prefix: &'static str) -> Load {
        Load::cycle(prefix, u64::MAX)
    }

    pub fn on(&self, connections: usize) -> Load {
        Load { connections, ..self.clone() }
    }

    pub fn expecting(&self, cache_status: &'static str) -> Load {
        Load { cache_status, ..self.clone() }
    }

    /// Makes them POSTs.
    pub fn posting(self, body: impl Fn(u64, &mut String) + Send + Sync + 'static) -> Load {
        Load { body: Some(Arc::new(body)), headers: self.headers + "content-type: application/json\r\n", ..self }
    }

    /// Requests so far, over all runs.
    pub fn sent(&self) -> u64 {
        self.next.load(Relaxed)
    }

    pub fn send(&self, address: &Address, count: u64) -> Result<Outcome> {
        self.run(address, Until::Sent(count))
    }

    pub fn run(&self, address: &Address, until: Until) -> Result<Outcome> {
        let (load, address, first) = (self.clone(), address.clone(), self.sent());
        let run = Arc::new(Run { load, address, until, first, start: Instant::now() });
        let connections = block_on(async {
            try_join_all((0..self.connections).map(|index| spawn_local(run.clone().connection(index)))).await
        })?;
        let seconds = run.start.elapsed().as_secs_f64();
        let latencies = connections.into_iter().collect::<Result<Vec<_>>>()?.concat();
        ensure!(!latencies.is_empty(), "there was no time for a single request");
        Ok(Outcome { seconds, latencies })
    }

    /// Keeps this load going on another thread for as long as `work` takes.
    pub fn during<T>(&self, address: &Address, work: impl FnOnce() -> Result<T>) -> Result<(T, Outcome)> {
        struct StopOnDrop(Arc<AtomicBool>);
        impl Drop for StopOnDrop {
            fn drop(&mut self) {
                self.0.store(true, Relaxed);
            }
        }
        std::thread::scope(|scope| {
            let done = StopOnDrop(Arc::default());
            let until = Until::Stopped(done.0.clone());
            let background = scope.spawn(|| self.run(address, until));
            let result = work();
            drop(done);
            Ok((result?, background.join().unwrap()?))
        })
    }

    fn check(&self, target: &str, answer: &Answer) -> Result<()> {
        let right = answer.status == self.status
            && (answer.cache_status.is_empty() || answer.cache_status.contains(self.cache_status))
            && (self.status != 200 || answer.is_for(target) || origin::size(target).is_none());
        ensure!(right, "{target} was answered {}", answer.describe());
        Ok(())
    }
}

struct Run {
    load: Load,
    address: Address,
    until: Until,
    first: u64,
    start: Instant,
}

impl Run {
    async fn connection(self: Arc<Run>, index: usize) -> Result<Vec<f64>> {
        let exchange = async {
            match self.load.transport {
                Transport::Http2 => self.http2().await,
                Transport::KeepAlive | Transport::Reconnect => self.http1(index).await,
            }
        };
        let planned = if let Until::Elapsed(time) = self.until { time } else { Duration::from_secs(240) };
        tokio::time::timeout(planned + Duration::from_secs(30), exchange).await.context("the answers took too long")?
    }

    /// Writes the next target and returns its number, unless the run is over.
    fn take(&self, target: &mut String) -> Option<u64> {
        let step = |n| {
            let over = match &self.until {
                Until::Elapsed(time) => self.start.elapsed() >= *time,
                Until::Sent(count) => n - self.first >= *count,
                Until::Stopped(flag) => flag.load(Relaxed) && n > self.first,
            };
            (!over).then_some(n + 1)
        };
        let n = self.load.next.fetch_update(Relaxed, Relaxed, step).ok()?;
        target.clear();
        (self.load.target)(n, target);
        Some(n)
    }

    /// Waits for a request's turn, and returns when its latency starts. If a slow answer has made it late,
    /// that is the time when it was due. So a stall counts against every request that it delays.
    async fn await_turn(&self, turn: usize) -> Instant {
        let Some(rate) = self.load.rate else { return Instant::now() };
        let due = self.start + Duration::from_secs_f64(turn as f64 / rate);
        if due <= Instant::now() && turn >= self.load.connections {
            return due;
        }
        tokio::time::sleep_until(due.into()).await;
        Instant::now()
    }

    async fn http1(&self, index: usize) -> Result<Vec<f64>> {
        let (load, reconnect) = (&self.load, self.load.transport == Transport::Reconnect);
        let headers = load.headers.clone() + if reconnect { "connection: close\r\n" } else { "" };
        let (mut targets, mut body, mut requests) = (vec![String::new(); load.depth], String::new(), String::new());
        let (mut answer, mut latencies) = (Answer::default(), Vec::new());
        let mut kept = if reconnect { None } else { Some(Connection::open(&self.address).await?) };
        loop {
            let began = self.await_turn(index + latencies.len() * load.connections).await;
            let mut count = 0;
            requests.clear();
            while count < load.depth
                && let Some(n) = self.take(&mut targets[count])
            {
                body.clear();
                load.body.iter().for_each(|write| write(n, &mut body));
                connection::encode(&targets[count], &headers, &body, &mut requests);
                count += 1;
            }
            if count == 0 {
                return Ok(latencies);
            }
            let mut connection = match kept.take() {
                Some(connection) => connection,
                None => Connection::open(&self.address).await?,
            };
            connection.send(&requests).await?;
            for target in &targets[..count] {
                connection.receive(&mut answer).await?;
                latencies.push(began.elapsed().as_secs_f64());
                load.check(target, &answer)?;
            }
            if reconnect { connection.await_close().await } else { kept = Some(connection) }
        }
    }

    async fn http2(&self) -> Result<Vec<f64>> {
        let stream = TokioIo::new(self.address.connect().await?);
        let (sender, connection) = hyper::client::conn::http2::handshake(TokioExecutor::new(), stream).await?;
        spawn_local(connection);
        let mut template = http::Request::new(Empty::<Bytes>::new());
        for (name, value) in BROWSER.lines().filter_map(|line| line.split_once(": ")) {
            template.headers_mut().insert(name, value.parse()?);
        }
        let streams = (0..self.load.depth).map(|_| async {
            let (mut sender, mut target, mut answer) = (sender.clone(), String::new(), Answer::default());
            let mut latencies = Vec::new();
            while self.take(&mut target).is_some() {
                let (began, mut request) = (Instant::now(), template.clone());
                *request.uri_mut() = format!("http://{HOST}{target}").try_into()?;
                let (head, mut body) = sender.send_request(request).await?.into_parts();
                answer.begin(head.status.into(), head.headers.get("cache-status").and_then(|it| it.to_str().ok()));
                while let Some(frame) = body.frame().await {
                    answer.add(&frame?.into_data().unwrap_or_default());
                }
                latencies.push(began.elapsed().as_secs_f64());
                self.load.check(&target, &answer)?;
            }
            anyhow::Ok(latencies)
        });
        Ok(try_join_all(streams).await?.concat())
    }
}
