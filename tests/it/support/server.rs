//! The accept loop under the origin and the relay: a thread for each connection.

use std::collections::HashMap;
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use socket2::SockRef;

use super::{Port, eventually_some};

/// The open connections by number, or `None` once the server has stopped.
type Open = Mutex<Option<HashMap<usize, Arc<TcpStream>>>>;

/// Dropping it closes the listener and every connection.
pub struct Server {
    addr: SocketAddr,
    open: Arc<Open>,
    acceptor: Option<JoinHandle<()>>,
}

impl Server {
    /// `serve` gets each connection and its number, counted from 1.
    pub fn start(port: &Port, serve: impl Fn(&TcpStream, usize) + Send + Sync + 'static) -> Self {
        // After a stop, the old listener can live on for a moment in a child that is being forked.
        let listener = eventually_some("the port is free", || TcpListener::bind(port.addr()).ok());
        // The default backlog drops part of a herd.
        SockRef::from(&listener).listen(4096).unwrap();
        let open = Arc::new(Mutex::new(Some(HashMap::new())));
        let (shared, serve) = (open.clone(), Arc::new(serve));
        let acceptor = thread::spawn(move || {
            for (stream, number) in listener.incoming().flatten().map(Arc::new).zip(1..) {
                match shared.lock().unwrap().as_mut() {
                    Some(open) => open.insert(number, stream.clone()),
                    None => return,
                };
                let (shared, serve) = (shared.clone(), serve.clone());
                thread::spawn(move || {
                    let _ = stream.set_nodelay(true);
                    serve(&stream, number);
                    let _ = stream.shutdown(Shutdown::Both);
                    if let Some(open) = shared.lock().unwrap().as_mut() {
                        open.remove(&number);
                    }
                });
            }
        });
        Self { addr: port.addr(), open, acceptor: Some(acceptor) }
    }

    pub fn close_connections(&self) {
        close(self.open.lock().unwrap().iter().flatten());
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        close(self.open.lock().unwrap().take().iter().flatten());
        // Wakes the acceptor, which then sees that the server has stopped.
        let _ = TcpStream::connect(self.addr);
        let _ = self.acceptor.take().map(JoinHandle::join);
    }
}

fn close<'a>(connections: impl Iterator<Item = (&'a usize, &'a Arc<TcpStream>)>) {
    for (_, stream) in connections {
        let _ = stream.shutdown(Shutdown::Both);
    }
}
