//! A client that sends and reads in separate steps, so that a herd needs no threads.

use std::fmt::Display;
use std::io::{self, BufReader, ErrorKind, Write};
use std::net::{SocketAddr, TcpStream};

use super::wire::{Framing, read_head};
use super::{Headers, PATIENCE, Response};

/// The `Host` of a request that sets none. It is the same on every node, so they share entries.
pub const HOST: &str = "shop.test";

#[derive(Clone)]
pub struct Request {
    addr: SocketAddr,
    method: String,
    target: String,
    headers: Headers,
    body: Vec<u8>,
}

impl Request {
    pub fn new(addr: SocketAddr, method: &str, target: &str) -> Self {
        let (method, target) = (method.to_owned(), target.to_owned());
        Self { addr, method, target, headers: Headers::default(), body: Vec::new() }
    }

    pub fn header(mut self, name: &str, value: impl Display) -> Self {
        self.headers.add(name, value);
        self
    }

    pub fn headers(self, headers: impl IntoIterator<Item = (impl AsRef<str>, impl Display)>) -> Self {
        headers.into_iter().fold(self, |request, (name, value)| request.header(name.as_ref(), value))
    }

    pub fn body(mut self, body: impl Into<Vec<u8>>) -> Self {
        self.body = body.into();
        self.headers.add("Content-Length", self.body.len());
        self
    }

    pub fn json(self, body: &serde_json::Value) -> Self {
        self.header("Content-Type", "application/json").body(body.to_string())
    }

    /// Sends it on a new connection and reads the whole response.
    #[track_caller]
    pub fn send(&self) -> Response {
        self.begin().finish()
    }

    /// Sends it on a new connection and reads nothing yet.
    #[track_caller]
    pub fn begin(&self) -> Connection {
        let mut connection = Connection::open(self.addr);
        connection.begin(self);
        connection
    }

    /// `begin`, for this many clients.
    pub fn herd(&self, clients: usize) -> Vec<Connection> {
        (0..clients).map(|_| self.begin()).collect()
    }
}

pub fn finish_all(herd: impl IntoIterator<Item = Connection>) -> Vec<Response> {
    herd.into_iter().map(|mut client| client.finish()).collect()
}

/// The bodies that a herd gets, in the herd's order.
pub fn texts(herd: impl IntoIterator<Item = Connection>) -> Vec<String> {
    finish_all(herd).iter().map(Response::text).collect()
}

/// A keep-alive connection. Dropping it disconnects the client.
pub struct Connection {
    reader: BufReader<TcpStream>,
    asked_for_head: bool,
}

impl Connection {
    #[track_caller]
    pub fn open(addr: SocketAddr) -> Self {
        Self::try_open(addr).expect("cannot connect")
    }

    pub fn try_open(addr: SocketAddr) -> io::Result<Self> {
        let stream = TcpStream::connect(addr)?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_write_timeout(Some(PATIENCE))?;
        Ok(Self { reader: BufReader::with_capacity(1 << 16, stream), asked_for_head: false })
    }

    #[track_caller]
    pub fn send(&mut self, request: &Request) -> Response {
        self.begin(request);
        self.finish()
    }

    #[track_caller]
    pub fn get(&mut self, target: &str) -> Response {
        let addr = self.reader.get_ref().peer_addr().unwrap();
        self.send(&Request::new(addr, "GET", target))
    }

    #[track_caller]
    pub fn begin(&mut self, request: &Request) {
        self.try_begin(request).expect("cannot send");
    }

    /// Sends a request and reads the head of its response, for a peer that may be gone.
    #[track_caller]
    pub fn try_ask(&mut self, request: &Request) -> io::Result<Streaming<'_>> {
        self.try_begin(request)?;
        self.try_stream()
    }

    fn try_begin(&mut self, request: &Request) -> io::Result<()> {
        let mut headers = request.headers.clone();
        headers.add_if_absent("Host", HOST);
        let head = headers.after(&format!("{} {} HTTP/1.1", request.method, request.target));
        self.asked_for_head = request.method == "HEAD";
        self.reader.get_mut().write_all(&[&head[..], &request.body].concat())
    }

    /// Sends raw bytes.
    #[track_caller]
    pub fn write(&mut self, bytes: impl AsRef<[u8]>) {
        self.reader.get_mut().write_all(bytes.as_ref()).expect("cannot send");
    }

    /// Reads the next response, which must end cleanly.
    #[track_caller]
    pub fn finish(&mut self) -> Response {
        self.try_finish().expect("the response was cut")
    }

    /// Reads the next response; an error if the connection ends before it does.
    #[track_caller]
    pub fn try_finish(&mut self) -> io::Result<Response> {
        self.try_stream()?.finish()
    }

    /// Reads only the head of the next response.
    #[track_caller]
    pub fn stream(&mut self) -> Streaming<'_> {
        self.try_stream().expect("the connection ended without a response")
    }

    /// Whether the peer closes the connection with no further byte. Waits for one or the other.
    #[track_caller]
    pub fn is_closed(&mut self) -> bool {
        !matches!(in_time(Framing::UntilClose.next(&mut self.reader)), Ok(Some(_)))
    }

    /// The socket itself, for a tunnel.
    pub fn socket(&mut self) -> &mut BufReader<TcpStream> {
        &mut self.reader
    }

    #[track_caller]
    fn try_stream(&mut self) -> io::Result<Streaming<'_>> {
        let (line, headers) = in_time(read_head(&mut self.reader))?;
        assert!(line[0].starts_with("HTTP/1."), "not a status line: {line:?}");
        let status = line[1].parse().unwrap();
        let framing = if self.asked_for_head || matches!(status, 100..200 | 204 | 304) {
            Framing::Length(0)
        } else {
            Framing::stated(&headers).unwrap_or(Framing::UntilClose)
        };
        let response = Response { status, headers, body: Vec::new() };
        Ok(Streaming { response, framing, reader: &mut self.reader })
    }
}

/// A response whose body is still arriving.
pub struct Streaming<'a> {
    /// The head, with an empty body.
    pub response: Response,
    framing: Framing,
    reader: &'a mut BufReader<TcpStream>,
}

impl Streaming<'_> {
    /// The next piece of the body: `None` at a clean end, and an error if it was cut.
    #[track_caller]
    pub fn piece(&mut self) -> io::Result<Option<Vec<u8>>> {
        in_time(self.framing.next(self.reader))
    }

    /// Reads pieces until they hold at least `length` bytes, and returns them as text.
    #[track_caller]
    pub fn read(&mut self, length: usize) -> String {
        let mut bytes = Vec::new();
        while bytes.len() < length {
            bytes.extend(self.piece().expect("the body was cut").expect("the body ended"));
        }
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// The response, with the part of the body that was not read yet.
    #[track_caller]
    pub fn finish(mut self) -> io::Result<Response> {
        while let Some(piece) = self.piece()? {
            self.response.body.extend(piece);
        }
        Ok(self.response)
    }
}

/// Keeps a hang from passing as a cut connection.
#[track_caller]
fn in_time<T>(result: io::Result<T>) -> io::Result<T> {
    let kind = result.as_ref().err().map(io::Error::kind);
    let timed_out = matches!(kind, Some(ErrorKind::WouldBlock | ErrorKind::TimedOut));
    assert!(!timed_out, "nothing arrived for {PATIENCE:?}");
    result
}
