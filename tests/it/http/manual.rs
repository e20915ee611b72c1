//! An origin that the test itself plays, byte by byte.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use crate::support::*;

pub const EMPTY_OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n";

pub struct Manual {
    listener: TcpListener,
    pub port: Port,
}

impl Manual {
    pub fn start() -> Self {
        let port = Port::free();
        let listener = TcpListener::bind(port.addr()).unwrap();
        listener.set_nonblocking(true).unwrap();
        Self { listener, port }
    }

    pub fn with_node() -> (Self, Node) {
        let origin = Self::start();
        let node = Node::builder().config(&format!("origin: {}", origin.port.url())).start();
        (origin, node)
    }

    pub fn connection(&self) -> TcpStream {
        let (stream, _) = eventually_some("the node connects", || self.listener.accept().ok());
        stream.set_nonblocking(false).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.set_write_timeout(Some(PATIENCE)).unwrap();
        stream
    }

    /// The next connection, and the head of its first request.
    pub fn accept(&self) -> (TcpStream, String) {
        let mut stream = self.connection();
        let head = stream.head();
        (stream, head)
    }
}

pub trait ReadText: Read {
    /// Reads up to and including `end`, and no further.
    #[track_caller]
    fn until(&mut self, end: &str) -> String {
        let mut text = Vec::new();
        while !text.ends_with(end.as_bytes()) {
            let mut byte = [0];
            let read = self.read_exact(&mut byte);
            assert!(read.is_ok(), "{read:?} before {end:?}, after {:?}", String::from_utf8_lossy(&text));
            text.extend(byte);
        }
        String::from_utf8(text).unwrap()
    }

    #[track_caller]
    fn head(&mut self) -> String {
        self.until("\r\n\r\n")
    }

    /// Reads until a clean close.
    #[track_caller]
    fn rest(&mut self) -> String {
        let mut text = String::new();
        self.read_to_string(&mut text).unwrap();
        text
    }
}

pub trait WriteText: Write {
    #[track_caller]
    fn say(&mut self, text: &str) {
        self.write_all(text.as_bytes()).unwrap();
    }
}

impl<T: Read> ReadText for T {}
impl<T: Write> WriteText for T {}
