//! A TCP relay, to cut one node off from a server that the others still reach.

use std::io;
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::thread;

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
        let (port, connected, flowing) = (Port::free(), Gate::closed(), Gate::closed());
        let server = Server::start(&port, move |client, _| {
            if connected.is_open()
                && let Ok(upstream) = TcpStream::connect(target)
            {
                let _ = upstream.set_nodelay(true);
                thread::scope(|scope| {
                    scope.spawn(|| pump(client, &upstream, flowing));
                    pump(&upstream, client, flowing);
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

fn pump(mut from: &TcpStream, mut to: &TcpStream, flowing: Gate) {
    let mut buffer = [0; 16 * 1024];
    while let Ok(length @ 1..) = io::Read::read(&mut from, &mut buffer) {
        flowing.wait();
        if io::Write::write_all(&mut to, &buffer[..length]).is_err() {
            break;
        }
    }
    let _ = to.shutdown(Shutdown::Both);
}
