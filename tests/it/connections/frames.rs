//! An HTTP/2 client that the test plays frame by frame, so that it can leave its windows closed.

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::support::*;

pub const DATA: u8 = 0;
pub const HEADERS: u8 = 1;
pub const RESET: u8 = 3;
const SETTINGS: u8 = 4;
const PING: u8 = 6;
const WINDOW_UPDATE: u8 = 8;
const END_STREAM: u8 = 1;
const ACK: u8 = 1;
const END_HEADERS: u8 = 4;

pub struct RawFrame {
    pub kind: u8,
    pub stream: u32,
    pub payload: Vec<u8>,
}

pub struct FrameClient {
    socket: TcpStream,
    next_stream: u32,
    /// The streams that the node has reset so far.
    pub resets: Vec<u32>,
}

impl FrameClient {
    /// Each stream begins with this window. The connection's own window is wide open.
    pub fn connect(node: &Node, window: u32) -> Self {
        let mut socket = TcpStream::connect(node.addr()).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.set_nodelay(true).unwrap();
        socket.write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n").unwrap();
        let mut client = Self { socket, next_stream: 1, resets: Vec::new() };
        client.send(SETTINGS, 0, 0, &[&[0, 4][..], &window.to_be_bytes()].concat());
        client.widen(0, 1 << 30);
        client.expect(SETTINGS, 0);
        client.send(SETTINGS, ACK, 0, &[]);
        client
    }

    /// A failure shows in the next read.
    fn send(&mut self, kind: u8, flags: u8, stream: u32, payload: &[u8]) {
        let length = (payload.len() as u32).to_be_bytes();
        let _ = self.socket.write_all(&[&length[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat());
    }

    fn open(&mut self, method: &str, target: &str, fields: &[(&str, &str)], flags: u8) -> u32 {
        let pseudo = [(":method", method), (":scheme", "http"), (":authority", HOST), (":path", target)];
        let literal = |(name, value): &(&str, &str)| {
            [&[0, name.len() as u8], name.as_bytes(), &[value.len() as u8], value.as_bytes()].concat()
        };
        let stream = self.next_stream;
        self.next_stream += 2;
        self.send(HEADERS, END_HEADERS | flags, stream, &Vec::from_iter(pseudo.iter().chain(fields).flat_map(literal)));
        stream
    }

    pub fn get(&mut self, target: &str) -> u32 {
        self.open("GET", target, &[], END_STREAM)
    }

    /// Begins a POST, and leaves its body open.
    pub fn begin_post(&mut self, target: &str, content_type: &str) -> u32 {
        self.open("POST", target, &[("content-type", content_type)], 0)
    }

    pub fn upload(&mut self, stream: u32, frames: usize, payload: &[u8]) {
        (0..frames).for_each(|_| self.send(DATA, 0, stream, payload));
    }

    pub fn widen(&mut self, stream: u32, bytes: u32) {
        self.send(WINDOW_UPDATE, 0, stream, &bytes.to_be_bytes());
    }

    /// `None` if the node has closed the connection.
    fn receive(&mut self) -> Option<RawFrame> {
        let mut head = [0; 9];
        if let Err(error) = self.socket.read_exact(&mut head) {
            assert_ne!(error.kind(), std::io::ErrorKind::WouldBlock, "the node sends nothing");
            return None;
        }
        let mut payload = vec![0; u32::from_be_bytes([0, head[0], head[1], head[2]]) as usize];
        self.socket.read_exact(&mut payload).ok()?;
        let (kind, stream) = (head[3], u32::from_be_bytes(head[5..].try_into().unwrap()));
        self.resets.extend((kind == RESET).then_some(stream));
        Some(RawFrame { kind, stream, payload })
    }

    fn skip_to(&mut self, kind: u8, stream: u32) -> Option<RawFrame> {
        std::iter::from_fn(|| self.receive()).find(|frame| (frame.kind, frame.stream) == (kind, stream))
    }

    #[track_caller]
    pub fn expect(&mut self, kind: u8, stream: u32) -> RawFrame {
        self.skip_to(kind, stream).expect("the connection was closed")
    }

    /// Whether the connection is still open.
    pub fn ping(&mut self) -> bool {
        self.send(PING, 0, 0, &[0; 8]);
        self.skip_to(PING, 0).is_some()
    }
}
