//! An HTTP/1.1 client connection that allocates nothing for a response.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use httparse::Status;
use socket2::SockRef;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream, UnixStream};
use tokio::time::{Instant, sleep_until};
use tokio_util::either::Either;

use crate::origin;

pub const HOST: &str = "shop.test";

/// What a browser sends with a script's request, after `Host`. herdgate knows all of these as harmless.
/// A cookie or another credential would bypass the cache, and an unknown header can become part of the key.
pub const BROWSER: &str = "user-agent: Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0\r\n\
    accept: application/json, text/plain, */*\r\n\
    accept-language: en-GB,en;q=0.5\r\n\
    accept-encoding: gzip, deflate, br, zstd\r\n\
    referer: https://shop.test/products\r\n\
    sec-fetch-dest: empty\r\n\
    sec-fetch-mode: cors\r\n\
    sec-fetch-site: same-origin\r\n";

/// How much of a body is kept to be checked.
const KEPT: usize = 128;

#[derive(Clone)]
pub enum Address {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

pub type Stream = Either<TcpStream, UnixStream>;

impl Address {
    pub async fn connect(&self) -> Result<Stream> {
        Ok(match self {
            Address::Tcp(address) => {
                let stream = TcpStream::connect(address).await?;
                stream.set_nodelay(true)?;
                Either::Left(stream)
            }
            Address::Unix(path) => Either::Right(UnixStream::connect(path).await?),
        })
    }
}

#[derive(Default)]
pub struct Answer {
    pub status: u16,
    /// Empty from a peer.
    pub cache_status: String,
    pub length: usize,
    start: Vec<u8>,
}

impl Answer {
    pub fn begin(&mut self, status: u16, cache_status: Option<&str>) {
        (self.status, self.length) = (status, 0);
        cache_status.unwrap_or_default().clone_into(&mut self.cache_status);
        self.start.clear();
    }

    pub fn add(&mut self, data: &[u8]) {
        self.length += data.len();
        self.start.extend_from_slice(&data[..data.len().min(KEPT - self.start.len())]);
    }

    /// Whether the body is the one that the origin has for this target.
    pub fn is_for(&self, target: &str) -> bool {
        let rest = self.start.strip_prefix(target.as_bytes());
        rest.is_some_and(|rest| rest.first() == Some(&b'.')) && Some(self.length) == origin::size(target)
    }

    pub fn describe(&self) -> String {
        let start = String::from_utf8_lossy(&self.start);
        format!("{} ({}) with {} bytes: {start}", self.status, self.cache_status, self.length)
    }
}

pub fn header<'a>(headers: &[httparse::Header<'a>], name: &str) -> Option<&'a str> {
    str::from_utf8(headers.iter().find(|header| header.name.eq_ignore_ascii_case(name))?.value).ok()
}

/// Appends a request. Each of the `headers` ends with CRLF, and a body makes it a POST.
pub fn encode(target: &str, headers: &str, body: &str, out: &mut String) {
    out.extend([if body.is_empty() { "GET " } else { "POST " }, target, " HTTP/1.1\r\n", headers]);
    if !body.is_empty() {
        out.extend(["content-length: ", itoa::Buffer::new().format(body.len()), "\r\n"]);
    }
    out.extend(["\r\n", body]);
}

/// A limit on how fast a client reads, for a time.
#[derive(Clone, Copy)]
pub struct Throttle {
    pub bytes_per_second: f64,
    pub until: Instant,
}

pub struct Connection {
    stream: Stream,
    buffer: Vec<u8>,
    /// How much of the buffer has been used up.
    taken: usize,
    pub throttle: Option<Throttle>,
}

impl Connection {
    pub async fn open(address: &Address) -> Result<Connection> {
        Ok(Connection::over(address.connect().await?))
    }

    /// Opens a connection with a small receive buffer and Ethernet's segment size. With loopback's own segments of
    /// 64 KiB, the kernel would take megabytes of each body off the proxy's hands.
    pub async fn open_narrow(address: &Address) -> Result<Connection> {
        let Address::Tcp(address) = address else { bail!("a narrow connection needs TCP") };
        let socket = TcpSocket::new_v4()?;
        socket.set_recv_buffer_size(32 << 10)?;
        SockRef::from(&socket).set_tcp_mss(1460)?;
        Ok(Connection::over(Either::Left(socket.connect(*address).await?)))
    }

    fn over(stream: Stream) -> Connection {
        Connection { stream, buffer: Vec::with_capacity(8 << 10), taken: 0, throttle: None }
    }

    pub async fn send(&mut self, requests: &str) -> Result<()> {
        Ok(self.stream.write_all(requests.as_bytes()).await?)
    }

    pub async fn receive(&mut self, answer: &mut Answer) -> Result<()> {
        let length = self.receive_head(answer).await?;
        self.receive_body(length, |data| answer.add(data)).await
    }

    /// Returns the length of the body, or `None` if it is chunked.
    pub async fn receive_head(&mut self, answer: &mut Answer) -> Result<Option<usize>> {
        loop {
            let mut headers = [httparse::EMPTY_HEADER; 24];
            let mut response = httparse::Response::new(&mut headers);
            if let Status::Complete(head_length) = response.parse(&self.buffer[self.taken..])? {
                self.taken += head_length;
                answer.begin(response.code.unwrap_or_default(), header(response.headers, "cache-status"));
                let stated = if answer.status == 304 { Some("0") } else { header(response.headers, "content-length") };
                return Ok(stated.map(str::parse).transpose()?);
            }
            self.fill().await?;
        }
    }

    pub async fn receive_body(&mut self, length: Option<usize>, each: impl FnMut(&[u8])) -> Result<()> {
        match length {
            Some(length) => self.read(length, each).await,
            None => self.read_chunks(each).await,
        }
    }

    /// Waits for the server to close first, which leaves the client's port free at once.
    pub async fn await_close(mut self) {
        let _ = self.fill().await;
    }

    async fn read_chunks(&mut self, mut each: impl FnMut(&[u8])) -> Result<()> {
        loop {
            let parsed = httparse::parse_chunk_size(&self.buffer[self.taken..]).map_err(anyhow::Error::msg)?;
            let Status::Complete((line_length, size)) = parsed else {
                self.fill().await?;
                continue;
            };
            self.taken += line_length;
            self.read(size as usize, &mut each).await?;
            self.read("\r\n".len(), |_| ()).await?;
            if size == 0 {
                return Ok(());
            }
        }
    }

    async fn read(&mut self, mut left: usize, mut each: impl FnMut(&[u8])) -> Result<()> {
        loop {
            let ready = left.min(self.buffer.len() - self.taken);
            each(&self.buffer[self.taken..][..ready]);
            (self.taken, left) = (self.taken + ready, left - ready);
            if left == 0 {
                return Ok(());
            }
            self.fill().await?;
        }
    }

    async fn fill(&mut self) -> Result<()> {
        if self.buffer.len() == self.buffer.capacity() && self.buffer.len() < 256 << 10 {
            self.buffer.reserve(self.buffer.len());
        }
        self.buffer.drain(..std::mem::take(&mut self.taken));
        let length = self.stream.read_buf(&mut self.buffer).await?;
        ensure!(length > 0, "the connection was closed");
        if let Some(Throttle { bytes_per_second, until }) = self.throttle
            && Instant::now() < until
        {
            sleep_until(until.min(Instant::now() + Duration::from_secs_f64(length as f64 / bytes_per_second))).await;
        }
        Ok(())
    }
}
