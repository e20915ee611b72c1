//! Follows the open streams of an HTTP/2 connection to the origin, which hyper does not report.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::Response;
use hyper::body::{Frame, Incoming, SizeHint};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::body::{Body, BoxError};

#[derive(Default)]
pub struct OpenStreams {
    count: AtomicUsize,
    /// The uploads whose last piece hyper has not been able to send yet.
    blocked: AtomicUsize,
    /// Belongs to the upload that hyper has just polled for the first time. See [`UploadExecutor`].
    starting: Mutex<Option<CancellationToken>>,
    /// Notified when a stream ends. All connections to the origin share it.
    ended: Arc<Notify>,
}

impl OpenStreams {
    pub fn new(ended: Arc<Notify>) -> Arc<OpenStreams> {
        Arc::new(OpenStreams { ended, ..OpenStreams::default() })
    }

    pub fn count(&self) -> usize {
        self.count.load(Relaxed)
    }

    /// If so, the origin's window for the whole connection may be used up.
    pub fn has_blocked_upload(&self) -> bool {
        self.blocked.load(Relaxed) > 0
    }

    pub fn add(self: &Arc<OpenStreams>) -> Arc<OriginStream> {
        self.count.fetch_add(1, Relaxed);
        Arc::new(OriginStream { among: self.clone(), response_dropped: CancellationToken::new() })
    }
}

/// One call's stream. Both of its bodies hold it, so it is counted until both directions have ended.
pub struct OriginStream {
    among: Arc<OpenStreams>,
    response_dropped: CancellationToken,
}

impl Drop for OriginStream {
    fn drop(&mut self) {
        self.among.count.fetch_sub(1, Relaxed);
        self.among.ended.notify_one();
    }
}

/// Runs hyper's tasks for one connection, and ends the task of an upload when its response is dropped. That resets the
/// stream. hyper itself would keep it open for as long as the upload waits for the client or for the origin.
///
/// hyper polls a request's body once, and then at once spawns the task that sends the rest. If there is no rest, the
/// next task is the one that waits for the same call's response, which has ended before that can be dropped.
#[derive(Clone)]
pub struct UploadExecutor(pub Arc<OpenStreams>);

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for UploadExecutor {
    fn execute(&self, work: F) {
        match self.0.starting.lock().take() {
            Some(response_dropped) => drop(tokio::spawn(response_dropped.run_until_cancelled_owned(work))),
            None => drop(tokio::spawn(work)),
        }
    }
}

/// A call's request body.
pub struct CallUpload {
    body: Body,
    stream: Arc<OriginStream>,
    has_started: bool,
    /// hyper asks for the next piece as soon as it has sent one, so this lasts only while it cannot send.
    is_blocked: bool,
}

impl CallUpload {
    pub fn new(body: Body, stream: Arc<OriginStream>) -> CallUpload {
        CallUpload { body, stream, has_started: false, is_blocked: false }
    }

    pub fn into_body(mut self) -> Body {
        std::mem::take(&mut self.body)
    }

    fn set_blocked(&mut self, is_blocked: bool) {
        match (std::mem::replace(&mut self.is_blocked, is_blocked), is_blocked) {
            (false, true) => self.stream.among.blocked.fetch_add(1, Relaxed),
            (true, false) => self.stream.among.blocked.fetch_sub(1, Relaxed),
            _ => 0,
        };
    }
}

impl hyper::body::Body for CallUpload {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        if !std::mem::replace(&mut self.has_started, true) {
            *self.stream.among.starting.lock() = Some(self.stream.response_dropped.clone());
        }
        let polled = Pin::new(&mut self.body).poll_frame(cx);
        self.set_blocked(matches!(polled, Poll::Ready(Some(Ok(_)))));
        polled
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Drop for CallUpload {
    fn drop(&mut self) {
        self.set_blocked(false);
    }
}

/// A call's response body.
struct CallDownload {
    body: Incoming,
    stream: Arc<OriginStream>,
}

/// Moves the [`OriginStream`] from a response's extensions into its body.
pub fn tie_to_body(mut response: Response<Incoming>) -> Response<Body> {
    match response.extensions_mut().remove() {
        Some(stream) => response.map(|body| Body::boxed(CallDownload { body, stream })),
        None => response.map(Body::Incoming),
    }
}

impl hyper::body::Body for CallDownload {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        Pin::new(&mut self.body).poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Drop for CallDownload {
    fn drop(&mut self) {
        self.stream.response_dropped.cancel();
    }
}
