//! A TCP or unix listener.

use std::io;
use std::net::IpAddr;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::PathBuf;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::net::{TcpListener, TcpSocket, TcpStream, UnixListener, UnixSocket, UnixStream};
use tokio_util::either::Either;

use crate::config::Address;

/// This is large enough for a burst of clients. The kernel lowers it to `somaxconn`.
const BACKLOG: u32 = 16_384;
/// Long enough for a handshake from a nearby proxy.
const HANDSHAKES_WITHIN: Duration = Duration::from_millis(20);

pub type ClientStream = Either<TcpStream, UnixStream>;

pub struct PortListener {
    socket: Either<TcpListener, UnixListener>,
    address: Address,
    /// The unix socket's file, until it is removed.
    file: Option<PathBuf>,
}

impl PortListener {
    pub fn bind(address: &Address) -> io::Result<PortListener> {
        match address {
            Address::Tcp(address) => {
                let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
                socket.set_reuseaddr(true)?;
                // Accepted sockets inherit both.
                socket.set_nodelay(true)?;
                socket.set_keepalive(true)?;
                socket.bind(*address)?;
                let listener = socket.listen(BACKLOG)?;
                Ok(PortListener {
                    address: Address::Tcp(listener.local_addr()?),
                    socket: Either::Left(listener),
                    file: None,
                })
            }
            Address::Unix(path) => {
                // A killed node leaves its socket behind.
                let is_socket = path.symlink_metadata().is_ok_and(|file| file.file_type().is_socket());
                if is_socket
                    && std::os::unix::net::UnixStream::connect(path)
                        .is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
                {
                    std::fs::remove_file(path)?;
                }
                let socket = UnixSocket::new_stream()?;
                socket.bind(path)?;
                // Every local user may connect, as on a loopback port. The folder's permissions decide who can reach
                // the socket.
                std::fs::set_permissions(path, std::fs::Permissions::from_mode(0o666))?;
                Ok(PortListener {
                    address: address.clone(),
                    socket: Either::Right(socket.listen(BACKLOG)?),
                    file: Some(path.clone()),
                })
            }
        }
    }

    pub fn address(&self) -> &Address {
        &self.address
    }

    pub fn poll_accept(&self, cx: &mut Context<'_>) -> Poll<io::Result<(ClientStream, Option<IpAddr>)>> {
        match &self.socket {
            Either::Left(tcp) => {
                tcp.poll_accept(cx).map_ok(|(stream, peer)| (Either::Left(stream), Some(peer.ip().to_canonical())))
            }
            Either::Right(unix) => unix.poll_accept(cx).map_ok(|(stream, _)| (Either::Right(stream), None)),
        }
    }

    /// Refuses new connections, and keeps those that wait to be accepted. Closing would reset these,
    /// and a proxy in front cannot try a POST again once it has sent it.
    pub async fn refuse_new(&mut self) {
        self.remove_file();
        // Binding the listener to an interface that does not exist makes the kernel refuse further handshakes.
        #[cfg(target_os = "linux")]
        if let Either::Left(tcp) = &self.socket {
            let _ = socket2::SockRef::from(tcp).bind_device_by_index_v4(std::num::NonZeroU32::new(i32::MAX as u32));
        }
        tokio::time::sleep(HANDSHAKES_WITHIN).await;
    }

    fn remove_file(&mut self) {
        if let Some(path) = self.file.take() {
            let _ = std::fs::remove_file(path);
        }
    }
}

impl Drop for PortListener {
    fn drop(&mut self) {
        self.remove_file();
    }
}
