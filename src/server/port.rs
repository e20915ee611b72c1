//! Accepts connections on one port, and serves HTTP/1 or HTTP/2 on each.

use std::future::poll_fn;
use std::net::IpAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures_util::FutureExt;
use hyper::server::conn::{http1, http2};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::connection::{ClientConnection, CloseMode};
use super::framing::LARGEST_HEAD;
use super::handler::PortHandler;
use super::http2::{BatchingSocket, CLIENT, EagerExecutor};
use super::listener::{ClientStream, PortListener};
use super::service::ConnectionService;
use super::socket::ClientSocket;
use super::stalls::WatchedService;
use super::watchdog::Watchdog;
use crate::events::{self, Kind};
use crate::metrics::{Gauged, METRICS};

const MOST_CONNECTIONS: usize = 100_000;
const MOST_STREAMS: u32 = 1024;
/// The most that is buffered of a request's body in HTTP/2. The connection's window has room for that of every stream,
/// so that an upload which the origin does not read holds up no other.
const STREAM_WINDOW: u32 = 128 * 1024;
/// A stopping node keeps idle connections open for this long, so that it does not close one while a request is on its
/// way.
const IDLE_GRACE: Duration = Duration::from_secs(1);

pub struct Port {
    handler: Arc<PortHandler>,
    http1: http1::Builder,
    http2: http2::Builder<EagerExecutor>,
    watchdog: Watchdog,
}

impl Port {
    pub fn new(handler: PortHandler) -> Arc<Port> {
        let (mut http1, mut http2) = (http1::Builder::new(), http2::Builder::new(EagerExecutor));
        http1.header_read_timeout(None).max_buf_size(256 * 1024).max_header_size(LARGEST_HEAD);
        http2.timer(TokioTimer::new()).max_header_list_size(LARGEST_HEAD as u32).max_concurrent_streams(MOST_STREAMS);
        // Otherwise each stream would queue up to 400 KiB for a client that is slow.
        http2.max_send_buf_size(16 * 1024);
        http2.initial_stream_window_size(STREAM_WINDOW).initial_connection_window_size(MOST_STREAMS * STREAM_WINDOW);
        Arc::new(Port { handler: handler.into(), http1, http2, watchdog: Watchdog::default() })
    }

    pub async fn watch(self: Arc<Port>) {
        let excess = || match &*self.handler {
            PortHandler::Proxy { proxy, .. } => proxy.cache.memory.excess(),
            PortHandler::Admin(_) => 0,
        };
        self.watchdog.run(excess).await;
    }

    /// Accepts connections until `stop`. It then also serves those that are waiting in the kernel's backlog.
    pub async fn accept(self: Arc<Port>, mut listener: PortListener, stop: CancellationToken) {
        let mut stopped = pin!(stop.cancelled());
        loop {
            let accepted = tokio::select! {
                biased;
                () = &mut stopped => break,
                accepted = poll_fn(|cx| listener.poll_accept(cx)) => accepted,
            };
            let cause = match accepted {
                Ok(_) if self.watchdog.len() >= MOST_CONNECTIONS => format!("there are {MOST_CONNECTIONS} already"),
                Ok((stream, peer)) => {
                    self.spawn(stream, peer);
                    continue;
                }
                Err(error) if error.kind() == std::io::ErrorKind::ConnectionAborted => continue,
                Err(error) => error.to_string(),
            };
            events::warn(Kind::Failure, listener.address().to_string(), format!("cannot accept a connection: {cause}"));
            self.watchdog.shed_idle();
            sleep(Duration::from_millis(20)).await;
        }
        listener.refuse_new().await;
        while let Some(Ok((stream, peer))) =
            tokio::task::unconstrained(poll_fn(|cx| listener.poll_accept(cx))).now_or_never()
        {
            self.spawn(stream, peer);
        }
    }

    /// Returns when every connection has finished its requests and closed.
    pub async fn drain(&self) {
        let closed = || async {
            while self.watchdog.len() > 0 {
                sleep(Duration::from_millis(10)).await;
            }
        };
        self.watchdog.set_close_mode_of_all(CloseMode::AfterNextResponse);
        let _ = timeout(IDLE_GRACE, closed()).await;
        self.watchdog.set_close_mode_of_all(CloseMode::WhenIdle);
        closed().await;
    }

    fn spawn(self: &Arc<Port>, stream: ClientStream, peer: Option<IpAddr>) {
        let client = Arc::<ClientConnection>::default();
        let open = WatchdogEntry { port: self.clone(), key: self.watchdog.add(client.clone()) };
        tokio::spawn(async move {
            open.port.serve(stream, peer, client).await;
            drop(open)
        });
    }

    async fn serve(&self, stream: ClientStream, peer: Option<IpAddr>, client: Arc<ClientConnection>) {
        let _counted = matches!(*self.handler, PortHandler::Proxy { .. }).then(|| Gauged::new(&METRICS.connections));
        let service = ConnectionService::new(self.handler.clone(), peer, client.clone());
        let socket = TokioIo::new(ClientSocket::new(stream, client.clone()));
        poll_fn(|cx| {
            client.waker.register(cx.waker());
            Poll::Ready(())
        })
        .await;
        let mut connection = self.http1.serve_connection(socket, service).with_upgrades();
        let ended = drive(&client, Pin::new(&mut connection), |connection| connection.graceful_shutdown()).await;
        // HTTP/1 is tried first, so that its connections do not need an extra read to look for the HTTP/2 preface.
        if let Some(Err(error)) = ended
            && error.is_parse_version_h2()
            && let Some(parts) = connection.into_parts()
        {
            let socket = BatchingSocket::new(parts.io.into_inner().switch(&parts.read_buf));
            let service = WatchedService(parts.service);
            let mut connection = Box::pin(self.http2.serve_connection(TokioIo::new(socket.clone()), service));
            let served = drive(&client, connection.as_mut(), |connection| connection.graceful_shutdown());
            let mut served = pin!(CLIENT.scope(client.clone(), served));
            poll_fn(|cx| match (served.as_mut().poll(cx), socket.poll_send(cx)) {
                (Poll::Ready(_), _) | (_, Poll::Ready(Err(_))) => Poll::Ready(()),
                _ => Poll::Pending,
            })
            .await;
        }
    }
}

/// Polls a connection until it ends, and calls `finish` once when it must close gracefully. Returns `None` if it had to
/// close at once.
async fn drive<C: Future>(
    client: &ClientConnection,
    mut connection: Pin<&mut C>,
    finish: impl Fn(Pin<&mut C>),
) -> Option<C::Output> {
    let mut finishing = false;
    poll_fn(|cx| {
        // Setting a close mode consumes the waker. It is registered again, because a more urgent mode may follow.
        if client.close_mode() != CloseMode::KeepOpen {
            client.waker.register(cx.waker());
        }
        match client.close_mode() {
            CloseMode::Now => return Poll::Ready(None),
            CloseMode::WhenIdle if !std::mem::replace(&mut finishing, true) => finish(connection.as_mut()),
            _ => {}
        }
        connection.as_mut().poll(cx).map(Some)
    })
    .await
}

/// Removes a connection from the watchdog when the connection's task ends.
struct WatchdogEntry {
    port: Arc<Port>,
    key: usize,
}

impl Drop for WatchdogEntry {
    fn drop(&mut self) {
        self.port.watchdog.forget(self.key);
    }
}
