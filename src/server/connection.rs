//! Accepts connections on one port, and serves HTTP/1 or HTTP/2 on each.

use std::cell::Cell;
use std::convert::Infallible;
use std::future::{Ready, poll_fn, ready};
use std::net::IpAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Either};
use http::{Request, Response, StatusCode, Version, header};
use hyper::body::{Body as _, Frame, Incoming, SizeHint};
use hyper::server::conn::{http1, http2};
use hyper::service::Service;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::framing::LARGEST_HEAD;
use super::http2::{Eager, Gathering};
use super::listener::{Listener, Stream};
use super::socket::Socket;
use super::target::Target;
use super::watchdog::{Busy, Order, Watchdog, Watched};
use crate::admin::Admin;
use crate::body::{Body, BoxError};
use crate::events::{self, Kind};
use crate::metrics::{Gauged, METRICS};
use crate::policy::{self, Malformed, fields};
use crate::proxy::{Handled, Proxy, Rejection};

const MOST_CONNECTIONS: usize = 100_000;
/// A stopping node answers what idle connections send for this long, so that it closes none under a request on its way.
const WINDS_DOWN: Duration = Duration::from_secs(1);

pub enum Handler {
    Proxy { proxy: Arc<Proxy>, access_log: bool },
    Admin(Arc<Admin>),
}

pub struct Port {
    handler: Handler,
    http1: http1::Builder,
    http2: http2::Builder<Eager>,
    watchdog: Watchdog,
}

impl Handler {
    fn handle(&self, request: Request<Body>, peer: Option<IpAddr>) -> Handled {
        match self {
            Handler::Proxy { proxy, access_log: false } => proxy.handle(request, peer),
            Handler::Proxy { proxy, access_log: true } => {
                Handled::Later(Box::pin(logged(proxy.clone(), request, peer)))
            }
            Handler::Admin(admin) => {
                let admin = admin.clone();
                Handled::Later(Box::pin(async move { admin.handle(request).await }))
            }
        }
    }

    fn reject(&self, rejection: Rejection) -> Response<Body> {
        match self {
            Handler::Proxy { proxy, .. } => proxy.reject(rejection),
            Handler::Admin(_) => {
                let mut response = Response::default();
                *response.status_mut() = match rejection {
                    Rejection::UrlTooLong => StatusCode::URI_TOO_LONG,
                    _ => StatusCode::BAD_REQUEST,
                };
                response
            }
        }
    }

    /// Gives a request whose target was masked the target that its client wrote, and then handles it.
    #[cold]
    fn handle_masked(&self, mut request: Request<Body>, written: &[u8], peer: Option<IpAddr>) -> Handled {
        let target = match Target::parse(written) {
            Ok(target) => target,
            Err(rejection) => return Handled::Now(self.reject(rejection)),
        };
        *request.uri_mut() = target.uri;
        if let Some(raw) = target.raw {
            policy::Request::attach_raw_target(request.extensions_mut(), raw);
        }
        self.handle(request, peer)
    }
}

/// The query is left out, since it may hold a secret.
async fn logged(proxy: Arc<Proxy>, request: Request<Body>, peer: Option<IpAddr>) -> Response<Body> {
    let (started, method, uri) = (Instant::now(), request.method().clone(), request.uri().clone());
    let response = match proxy.handle(request, peer) {
        Handled::Now(response) => response,
        Handled::Later(response) => response.await,
    };
    let cache = response.headers().get_all("cache-status").iter().next_back().and_then(|status| status.to_str().ok());
    let (status, ms) = (response.status().as_u16(), started.elapsed().as_micros() as f64 / 1000.0);
    tracing::info!(target: "access", peer = peer.map(tracing::field::display), %method, path = uri.path(), status, ms, cache, "request");
    response
}

impl Port {
    pub fn new(handler: Handler) -> Arc<Port> {
        let (mut http1, mut http2) = (http1::Builder::new(), http2::Builder::new(Eager));
        http1.header_read_timeout(None).max_buf_size(256 * 1024).max_header_size(LARGEST_HEAD);
        http2.timer(TokioTimer::new()).max_header_list_size(LARGEST_HEAD as u32).max_concurrent_streams(1024);
        Arc::new(Port { handler, http1, http2, watchdog: Watchdog::default() })
    }

    pub async fn watch(self: Arc<Port>) {
        self.watchdog.run().await;
    }

    /// Takes in what the kernel has already accepted before it closes the listener.
    pub async fn accept(self: Arc<Port>, mut listener: Listener, stop: CancellationToken) {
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
        self.watchdog.tell_all(Order::Wind);
        let _ = timeout(WINDS_DOWN, closed()).await;
        self.watchdog.tell_all(Order::Finish);
        closed().await;
    }

    fn spawn(self: &Arc<Port>, stream: Stream, peer: Option<IpAddr>) {
        let watched = Arc::<Watched>::default();
        let open = Open { port: self.clone(), key: self.watchdog.add(watched.clone()) };
        tokio::spawn(async move {
            open.port.serve(stream, peer, watched).await;
            drop(open)
        });
    }

    async fn serve(self: &Arc<Port>, stream: Stream, peer: Option<IpAddr>, watched: Arc<Watched>) {
        let _counted = matches!(self.handler, Handler::Proxy { .. }).then(|| Gauged::new(&METRICS.connections));
        let service = Requests { port: self.clone(), peer, watched: watched.clone(), count: Cell::new(0) };
        let socket = TokioIo::new(Socket::new(stream, watched.clone()));
        poll_fn(|cx| {
            watched.waker.register(cx.waker());
            Poll::Ready(())
        })
        .await;
        let mut connection = self.http1.serve_connection(socket, service).with_upgrades();
        let ended = obey(&watched, Pin::new(&mut connection), |connection| connection.graceful_shutdown()).await;
        // Trying HTTP/1 first spares its connections the extra read of looking for HTTP/2's preface.
        if let Some(Err(error)) = ended
            && error.is_parse_version_h2()
            && let Some(parts) = connection.into_parts()
        {
            let socket = Gathering::new(parts.io.into_inner().switch(&parts.read_buf));
            let mut connection = Box::pin(self.http2.serve_connection(TokioIo::new(socket.clone()), parts.service));
            let mut served = pin!(obey(&watched, connection.as_mut(), |connection| connection.graceful_shutdown()));
            poll_fn(|cx| match (served.as_mut().poll(cx), socket.poll_send(cx)) {
                (Poll::Ready(_), _) | (_, Poll::Ready(Err(_))) => Poll::Ready(()),
                _ => Poll::Pending,
            })
            .await;
        }
    }
}

/// Drives a connection under the watchdog's orders. `None` if it was told to close.
async fn obey<C: Future>(
    watched: &Watched,
    mut connection: Pin<&mut C>,
    finish: impl Fn(Pin<&mut C>),
) -> Option<C::Output> {
    let mut finishing = false;
    poll_fn(|cx| {
        // An order uses up the waker, and a sterner one may follow.
        if watched.order() != Order::Serve {
            watched.waker.register(cx.waker());
        }
        match watched.order() {
            Order::Close => return Poll::Ready(None),
            Order::Finish if !std::mem::replace(&mut finishing, true) => finish(connection.as_mut()),
            _ => {}
        }
        connection.as_mut().poll(cx).map(Some)
    })
    .await
}

/// A connection's place in its port's watchdog.
struct Open {
    port: Arc<Port>,
    key: usize,
}

impl Drop for Open {
    fn drop(&mut self) {
        self.port.watchdog.forget(self.key);
    }
}

/// Answers the requests of one connection.
struct Requests {
    port: Arc<Port>,
    peer: Option<IpAddr>,
    watched: Arc<Watched>,
    /// The number of the latest request, counted from 1.
    count: Cell<u64>,
}

impl Requests {
    fn is_ambiguous(&self, request: &Request<Incoming>) -> bool {
        if request.version() == Version::HTTP_2 {
            return fields::list(request.headers(), header::CONTENT_LENGTH).nth(1).is_some();
        }
        (1..=self.count.get()).contains(&self.watched.ambiguous.load(Relaxed))
    }
}

impl Service<Request<Incoming>> for Requests {
    type Response = Response<Sent>;
    type Error = Infallible;
    type Future = Either<Ready<Result<Response<Sent>, Infallible>>, Later>;

    fn call(&self, request: Request<Incoming>) -> Self::Future {
        self.watched.stir();
        let number = self.count.get() + 1;
        self.count.set(number);
        let version = request.version();
        let connection = fields::bytes(request.headers(), header::CONNECTION);
        let (has_connection, asks_close) =
            (connection.is_some(), connection.is_some_and(|value| value.eq_ignore_ascii_case(b"close")));
        let last = version == Version::HTTP_10 || asks_close;
        self.watched.patient.store(last, Relaxed);
        let handled = match (&self.port.handler, self.watched.handoff.take_target()) {
            (Handler::Proxy { proxy, .. }, _) if self.is_ambiguous(&request) => {
                Handled::Now(proxy.reject(Rejection::Malformed(Malformed::Framing)))
            }
            (handler, Some(written)) => handler.handle_masked(request.map(Body::Incoming), &written, self.peer),
            (handler, None) => handler.handle(request.map(Body::Incoming), self.peer),
        };
        match handled {
            Handled::Now(response) => {
                self.watched.handoff.answer_now(number);
                // HTTP/1.0 may ask to keep the connection.
                self.watched.closing.store(asks_close || (last && !has_connection), Relaxed);
                Either::Left(ready(Ok(sent(response, self.watched.order(), None))))
            }
            Handled::Later(response) => {
                Either::Right(Later { response, version, number, busy: Some(self.watched.busy()) })
            }
        }
    }
}

struct Later {
    response: BoxFuture<'static, Response<Body>>,
    version: Version,
    /// The request's number on its connection.
    number: u64,
    busy: Option<Busy>,
}

impl Future for Later {
    type Output = Result<Response<Sent>, Infallible>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let response = std::task::ready!(self.response.poll_unpin(cx));
        let busy = self.busy.take();
        if let Some(Busy(watched)) = &busy {
            watched.switched.fetch_or(response.status() == StatusCode::SWITCHING_PROTOCOLS, Relaxed);
            watched.handoff.answer_later(self.number);
            let unframed = self.version == Version::HTTP_10 && response.body().size_hint().exact().is_none();
            watched.unframed.store(unframed, Relaxed);
        }
        Poll::Ready(Ok(sent(response, busy.as_ref().map_or(Order::Serve, Busy::order), busy)))
    }
}

fn sent(mut response: Response<Body>, order: Order, busy: Option<Busy>) -> Response<Sent> {
    if order != Order::Serve && !response.status().is_informational() {
        response.headers_mut().insert(header::CONNECTION, http::HeaderValue::from_static("close"));
    }
    response.map(|body| Sent { body, _busy: busy })
}

/// A response's body, which keeps its connection busy until hyper has all of it.
struct Sent {
    body: Body,
    _busy: Option<Busy>,
}

impl hyper::body::Body for Sent {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        Pin::new(&mut self.body).poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
