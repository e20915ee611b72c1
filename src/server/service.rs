//! The service that hyper calls for each request of one connection.

use std::cell::Cell;
use std::convert::Infallible;
use std::future::{Ready, ready};
use std::net::IpAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Either};
use http::{Request, Response, StatusCode, Version, header};
use hyper::body::{Body as _, Frame, Incoming, SizeHint};
use hyper::service::Service;

use super::connection::{BusyGuard, ClientConnection, CloseMode};
use super::handler::PortHandler;
use crate::body::{Body, BoxError};
use crate::paced::{is_streamed, paced};
use crate::policy::{Malformed, fields};
use crate::proxy::{self, Handled, Rejection};

pub struct ConnectionService {
    handler: Arc<PortHandler>,
    peer: Option<IpAddr>,
    client: Arc<ClientConnection>,
    /// The number of the latest request, counted from 1.
    count: Cell<u64>,
}

impl ConnectionService {
    pub fn new(handler: Arc<PortHandler>, peer: Option<IpAddr>, client: Arc<ClientConnection>) -> ConnectionService {
        ConnectionService { handler, peer, client, count: Cell::new(0) }
    }

    /// Whether the length of the request's body can be read in two ways.
    fn is_ambiguous(&self, request: &Request<Incoming>) -> bool {
        if request.version() == Version::HTTP_2 {
            return fields::list(request.headers(), header::CONTENT_LENGTH).nth(1).is_some();
        }
        (1..=self.count.get()).contains(&self.client.first_ambiguous.load(Relaxed))
    }
}

impl Service<Request<Incoming>> for ConnectionService {
    type Response = Response<GuardedBody>;
    type Error = Infallible;
    type Future = Either<Ready<Result<Response<GuardedBody>, Infallible>>, PendingResponse>;

    fn call(&self, request: Request<Incoming>) -> Self::Future {
        self.client.mark_active();
        let number = self.count.get() + 1;
        self.count.set(number);
        let version = request.version();
        let connection = fields::bytes(request.headers(), header::CONNECTION);
        let (has_connection, asks_close) =
            (connection.is_some(), connection.is_some_and(|value| value.eq_ignore_ascii_case(b"close")));
        let is_last = version == Version::HTTP_10 || asks_close;
        self.client.close_announced.store(is_last, Relaxed);
        let handled = match (&*self.handler, self.client.handoff.take_target()) {
            (PortHandler::Proxy { proxy, .. }, _) if self.is_ambiguous(&request) => {
                Handled::Now(proxy::reject(proxy, Rejection::Malformed(Malformed::Framing)))
            }
            (handler, Some(written)) => handler.handle_masked(request.map(Body::Incoming), &written, self.peer),
            (handler, None) => handler.handle(request.map(Body::Incoming), self.peer),
        };
        match handled {
            Handled::Now(mut response) => {
                self.client.handoff.answer_now(number);
                // An HTTP/1.0 request with a `Connection` header may be asking to keep the connection open.
                self.client.closing.store(asks_close || (is_last && !has_connection), Relaxed);
                self.client.outgoing.follow(&mut response);
                Either::Left(ready(Ok(finish_response(response, self.client.close_mode(), None))))
            }
            Handled::Later(response) => {
                Either::Right(PendingResponse { response, version, number, busy: Some(self.client.busy()) })
            }
        }
    }
}

/// A response that the handler could not give at once.
pub struct PendingResponse {
    response: BoxFuture<'static, Response<Body>>,
    version: Version,
    /// The request's number on its connection.
    number: u64,
    busy: Option<BusyGuard>,
}

impl Future for PendingResponse {
    type Output = Result<Response<GuardedBody>, Infallible>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut response = std::task::ready!(self.response.poll_unpin(cx));
        let busy = self.busy.take();
        if let Some(BusyGuard(client)) = &busy {
            client.switched.fetch_or(response.status() == StatusCode::SWITCHING_PROTOCOLS, Relaxed);
            client.handoff.answer_later(self.number);
            let unframed = self.version == Version::HTTP_10 && response.body().size_hint().exact().is_none();
            client.unframed.store(unframed, Relaxed);
            if is_streamed(response.body()) {
                client.wants_short_queue.store(true, Relaxed);
            }
            client.outgoing.follow(&mut response);
            let body = std::mem::take(response.body_mut());
            // HTTP/2 has its own flow control.
            *response.body_mut() = if self.version == Version::HTTP_2 { body } else { paced(body) };
        }
        Poll::Ready(Ok(finish_response(
            response,
            busy.as_ref().map_or(CloseMode::KeepOpen, BusyGuard::close_mode),
            busy,
        )))
    }
}

/// Adds `Connection: close` if the connection is to close, and attaches the guard to the body.
fn finish_response(
    mut response: Response<Body>,
    close_mode: CloseMode,
    busy: Option<BusyGuard>,
) -> Response<GuardedBody> {
    if close_mode != CloseMode::KeepOpen && !response.status().is_informational() {
        response.headers_mut().insert(header::CONNECTION, http::HeaderValue::from_static("close"));
    }
    response.map(|body| GuardedBody { body, _busy: busy })
}

/// A response's body, which keeps its connection busy until hyper has all of it.
pub struct GuardedBody {
    body: Body,
    _busy: Option<BusyGuard>,
}

impl GuardedBody {
    pub fn unguarded(self) -> Body {
        self.body
    }
}

impl hyper::body::Body for GuardedBody {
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
