//! A TCP relay, to cut one node off from a server that the others still reach.

use std::io;
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::thread;
use std::time::Duration;

use super::server::Server;
use super::{Gate, Port};

pub struct Relay {
    server: Server,
    port: Port,
    connected: Gate,
    flowing: Gate,
}

impl Relay {
    pub fn to(target: SocketAddr) -> Self {
        Self::shaping(target, |_| ())
    }

    /// Passes no more than `bytes_per_second` from the server on each connection.
    pub fn throttled(target: SocketAddr, bytes_per_second: u64) -> Self {
        let pause = move |length| Duration::from_nanos(length as u64 * 1_000_000_000 / bytes_per_second);
        Self::shaping(target, move |(_, length)| thread::sleep(pause(length)))
    }

    /// Holds back what the server sends on a connection past its first `bytes`, until the gate opens.
    pub fn holding_after(target: SocketAddr, bytes: usize, gate: Gate) -> Self {
        Self::shaping(target, move |(sent, _)| {
            if sent > bytes {
                gate.wait();
            }
        })
    }

    /// `shape` runs before each piece from the server is passed on. It gets the bytes that the connection has passed
    /// so far, and the length of the piece.
    fn shaping(target: SocketAddr, shape: impl Fn((usize, usize)) + Send + Sync + 'static) -> Self {
        let (port, connected, flowing) = (Port::free(), Gate::closed(), Gate::closed());
        let server = Server::start(&port, move |client, _| {
            if connected.is_open()
                && let Ok(upstream) = TcpStream::connect(target)
            {
                let _ = upstream.set_nodelay(true);
                thread::scope(|scope| {
                    scope.spawn(|| pump(client, &upstream, |_| flowing.wait()));
                    pump(&upstream, client, |piece| {
                        flowing.wait();
                        shape(piece);
                    });
                });
            }
        });
        let relay = Self { server, port, connected, flowing };
        relay.restore();
        relay
    }

    pub fn addr(&self) -> SocketAddr {
        self.port.addr()
    }

    /// The `redis` section for a node that reaches Redis through this relay.
    pub fn redis_config(&self) -> String {
        super::redis_config(&format!("redis://{}", self.addr()))
    }

    /// Closes every connection, and each new one, until `restore`.
    pub fn cut(&self) {
        self.connected.close();
        self.server.close_connections();
    }

    /// Keeps connections open but holds their bytes back, until `restore`.
    pub fn stall(&self) {
        self.flowing.close();
    }

    pub fn restore(&self) {
        self.connected.open();
        self.flowing.open();
    }
}

fn pump(mut from: &TcpStream, mut to: &TcpStream, before_piece: impl Fn((usize, usize))) {
    let (mut buffer, mut sent) = ([0; 16 * 1024], 0);
    while let Ok(length @ 1..) = io::Read::read(&mut from, &mut buffer) {
        before_piece((sent, length));
        sent += length;
        if io::Write::write_all(&mut to, &buffer[..length]).is_err() {
            break;
        }
    }
    let _ = to.shutdown(Shutdown::Both);
}
