//! An origin that costs little, so that it can share a core with the clients.
//!
//! A target is `/KIND/SIZE/ANYTHING`. The body has SIZE bytes and starts with the target, so a client can tell
//! that an answer is its own. KIND is a `max-age` in seconds, or one of the words in `head`.
//! The kinds `file` and `stream` have other bodies, which `files` describes.

use std::io::Write;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use tokio::runtime::{Builder, Runtime};

use crate::connection::header;
use crate::files::{self, FileRequest, FileServer};
use crate::support::Port;

pub struct Origin {
    pub port: Port,
    state: Arc<State>,
    _runtime: Runtime,
}

#[derive(Default)]
struct State {
    delay: Duration,
    capacity: u64,
    down: AtomicBool,
    calls: AtomicU64,
    busy: AtomicU64,
    peak: AtomicU64,
    files: FileServer,
}

impl Origin {
    pub fn instant() -> Origin {
        Origin::slow(0)
    }

    pub fn slow(millis: u64) -> Origin {
        Origin::limited(millis, u64::MAX)
    }

    /// Answers 503 to a request that makes more than `capacity` at a time.
    pub fn limited(millis: u64, capacity: u64) -> Origin {
        let state = Arc::new(State { delay: Duration::from_millis(millis), capacity, ..State::default() });
        let (port, runtime) =
            (Port::free(), Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap());
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_reuseaddr(true).unwrap();
        socket.set_nodelay(true).unwrap();
        socket.bind(port.addr()).unwrap();
        let listener = runtime.block_on(async { socket.listen(4096) }).unwrap();
        let shared = state.clone();
        runtime.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(shared.clone().serve(stream));
            }
        });
        Origin { port, state, _runtime: runtime }
    }

    pub fn addr(&self) -> SocketAddr {
        self.port.addr()
    }

    /// Returns the number of requests since the last call, and resets it.
    pub fn take_calls(&self) -> u64 {
        self.state.calls.swap(0, Relaxed)
    }

    /// The same for files and streams, which `take_calls` leaves out.
    pub fn take_file_calls(&self) -> u64 {
        self.state.files.calls.swap(0, Relaxed)
    }

    /// Returns the bytes of files and streams that were sent since the last call. It first waits until the sending
    /// has stopped, because a proxy may go on fetching after it has answered.
    pub async fn take_file_bytes(&self) -> f64 {
        let mut total = self.state.files.sent.swap(0, Relaxed);
        loop {
            tokio::time::sleep(Duration::from_millis(300)).await;
            match self.state.files.sent.swap(0, Relaxed) {
                0 => return total as f64,
                more => total += more,
            }
        }
    }

    /// The most requests that it worked on at one time.
    pub fn peak(&self) -> u64 {
        self.state.peak.load(Relaxed)
    }

    /// Answers 503 from now on.
    pub fn fail(&self) {
        self.state.down.store(true, Relaxed);
    }
}

/// The size of the body for this target. `None` if it is not one of this origin's.
pub fn size(target: &str) -> Option<usize> {
    let mut segments = target.split('/');
    segments.nth(2).zip(segments.next())?.0.parse().ok()
}

/// Appends the head of the response for this target.
pub fn head(target: &str, out: &mut Vec<u8>) -> Result<()> {
    let (kind, size) = target.split('/').nth(1).zip(size(target)).context("not a target of this origin")?;
    let status = if kind == "missing" { "404 Not Found" } else { "200 OK" };
    write!(out, "HTTP/1.1 {status}\r\ncontent-type: application/octet-stream\r\ncontent-length: {size}\r\n")?;
    match kind {
        "missing" => Ok(()),
        "private" => write!(out, "cache-control: private\r\n"),
        "stale" => write!(out, "cache-control: max-age=1, stale-while-revalidate=3600\r\netag: \"stale\"\r\n"),
        // The two headers that HAProxy can vary on.
        "varied" => write!(out, "cache-control: max-age=3600\r\netag: \"v1\"\r\nvary: accept-encoding, referer\r\n"),
        seconds => write!(out, "cache-control: max-age={seconds}\r\netag: \"v1\"\r\n"),
    }?;
    Ok(write!(out, "\r\n")?)
}

impl State {
    async fn serve(self: Arc<State>, mut stream: TcpStream) -> Result<()> {
        let (mut input, mut output) = (Vec::with_capacity(4096), Vec::new());
        while stream.read_buf(&mut input).await? > 0 {
            let mut headers = [httparse::EMPTY_HEADER; 48];
            let mut request = httparse::Request::new(&mut headers);
            let httparse::Status::Complete(head_length) = request.parse(&input)? else { continue };
            if input.len() < head_length + header(request.headers, "content-length").map_or(Ok(0), str::parse)? {
                continue;
            }
            // A refresh that is never answered keeps its entry stale.
            if header(request.headers, "if-none-match") == Some("\"stale\"") {
                return std::future::pending().await;
            }
            let target = request.path.unwrap_or_default();
            let size = size(target).unwrap_or_default();
            if files::is_file(target) {
                let (range, if_range) = (header(request.headers, "range"), header(request.headers, "if-range"));
                self.files.answer(FileRequest { target, size, range, if_range }, &mut stream).await?;
                input.clear();
                continue;
            }
            output.clear();
            if self.work().await {
                head(target, &mut output)?;
                output.extend_from_slice(target.as_bytes());
                output.extend_from_slice(&vec![b'.'; size.saturating_sub(target.len())]);
            } else {
                output.extend_from_slice(b"HTTP/1.1 503 Service Unavailable\r\ncontent-length: 0\r\n\r\n");
            }
            stream.write_all(&output).await?;
            input.clear();
        }
        Ok(())
    }

    /// Counts a request and waits out the delay. Returns whether the request succeeds.
    async fn work(&self) -> bool {
        self.calls.fetch_add(1, Relaxed);
        let busy = self.busy.fetch_add(1, Relaxed) + 1;
        self.peak.fetch_max(busy, Relaxed);
        if !self.delay.is_zero() {
            tokio::time::sleep(self.delay).await;
        }
        self.busy.fetch_sub(1, Relaxed);
        busy <= self.capacity && !self.down.load(Relaxed)
    }
}
