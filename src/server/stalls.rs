//! Resets an HTTP/2 stream whose client takes nothing of its response.
//!
//! Such a client need not block the socket: it can simply leave the stream's window closed. hyper does not report
//! that, but it polls a response only while it could send more. So a stream that is pending, although its response was
//! not, waits for its client.

use std::cell::Cell;
use std::convert::Infallible;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::{Request, Response};
use hyper::body::{Body as _, Frame, Incoming, SizeHint};
use hyper::service::Service;
use tokio::time::{Instant, sleep};

use super::connection::{ClientConnection, IDLE_LIMIT};
use super::service::{ConnectionService, GuardedBody};
use crate::body::{Body, BoxError};

/// A body is given to hyper in pieces of this size, so that a slow client's progress can be seen.
const PIECE: usize = 64 * 1024;
/// The end of a body is given whole up to this size, so that a hit of such a size needs no task. Only the connection's
/// own limit applies to what hyper holds after that.
const LARGEST_END: usize = 1024 * 1024;

/// What happened to a stream's response during one poll of the stream.
#[derive(Clone, Copy, PartialEq)]
enum ResponseStep {
    NotPolled,
    Advanced,
    Pending,
}

thread_local! {
    /// The response reports through this, because the stream's future, which holds the response, is opaque.
    static LAST_STEP: Cell<ResponseStep> = const { Cell::new(ResponseStep::NotPolled) };
}

fn report<T>(polled: Poll<T>) -> Poll<T> {
    LAST_STEP.set(if polled.is_ready() { ResponseStep::Advanced } else { ResponseStep::Pending });
    polled
}

/// Runs a stream until it ends, or until its client has kept it waiting for too long. Dropping it then resets it.
/// The stream keeps its connection busy only while it waits for its response.
pub async fn watch(mut stream: impl Future<Output = ()> + Unpin, client: Arc<ClientConnection>) {
    let (mut limit, mut busy) = (pin!(sleep(IDLE_LIMIT)), None);
    poll_fn(|cx| {
        LAST_STEP.set(ResponseStep::NotPolled);
        if Pin::new(&mut stream).poll(cx).is_ready() {
            return Poll::Ready(());
        }
        let step = LAST_STEP.get();
        if step == ResponseStep::Pending {
            busy.get_or_insert_with(|| client.busy());
            return Poll::Pending;
        }
        if busy.take().is_some() || step == ResponseStep::Advanced {
            limit.as_mut().reset(Instant::now() + IDLE_LIMIT);
        }
        limit.as_mut().poll(cx)
    })
    .await;
}

/// Gives the responses of an HTTP/2 connection what [`watch`] needs.
pub struct WatchedService(pub ConnectionService);

impl Service<Request<Incoming>> for WatchedService {
    type Response = Response<WatchedBody>;
    type Error = Infallible;
    type Future = WatchedResponse<<ConnectionService as Service<Request<Incoming>>>::Future>;

    #[inline]
    fn call(&self, request: Request<Incoming>) -> Self::Future {
        WatchedResponse(self.0.call(request))
    }
}

pub struct WatchedResponse<F>(F);

impl<F: Future<Output = Result<Response<GuardedBody>, Infallible>> + Unpin> Future for WatchedResponse<F> {
    type Output = Result<Response<WatchedBody>, Infallible>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        report(Pin::new(&mut self.0).poll(cx))
            .map_ok(|response| response.map(|body| WatchedBody { body: body.unguarded(), rest: None }))
    }
}

pub struct WatchedBody {
    body: Body,
    /// What is left of a frame that was too large to be given whole.
    rest: Option<Bytes>,
}

impl WatchedBody {
    fn poll_piece(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let mut data = match self.rest.take() {
            Some(rest) => rest,
            None => match ready!(Pin::new(&mut self.body).poll_frame(cx)) {
                Some(Ok(frame)) if frame.data_ref().is_some_and(|data| data.len() > PIECE) => {
                    frame.into_data().unwrap_or_default()
                }
                other => return Poll::Ready(other),
            },
        };
        if data.len() > if self.body.is_end_stream() { LARGEST_END } else { PIECE } {
            self.rest = Some(data.split_off(PIECE));
        }
        Poll::Ready(Some(Ok(Frame::data(data))))
    }
}

impl hyper::body::Body for WatchedBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        report(self.poll_piece(cx))
    }

    fn is_end_stream(&self) -> bool {
        self.rest.is_none() && self.body.is_end_stream()
    }

    /// hyper asks for it only before the first frame.
    fn size_hint(&self) -> SizeHint {
        if self.rest.is_none() { self.body.size_hint() } else { SizeHint::default() }
    }
}
