//! A client's body on its way to the origin. The origin's time runs from the last piece of it.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use hyper::body::{Frame, SizeHint};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use crate::body::{Body, BoxError};

#[derive(Clone)]
pub struct Progress(Arc<Mutex<State>>);

struct State {
    moved: Instant,
    /// The client has failed, or it is the client's turn.
    on_client: bool,
}

struct Upload {
    body: Body,
    progress: Progress,
}

impl Progress {
    pub fn watch(body: Body) -> (Body, Progress) {
        let progress = Progress(Arc::new(Mutex::new(State { moved: Instant::now(), on_client: false })));
        (Body::boxed(Upload { body, progress: progress.clone() }), progress)
    }

    /// Completes once nothing has moved for this long.
    pub async fn stalled(&self, limit: Duration) {
        loop {
            let deadline = self.0.lock().moved + limit;
            if deadline <= Instant::now() {
                return;
            }
            sleep_until(deadline).await;
        }
    }

    pub fn is_on_client(&self) -> bool {
        self.0.lock().on_client
    }
}

impl hyper::body::Body for Upload {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let polled = Pin::new(&mut self.body).poll_frame(cx);
        let mut state = self.progress.0.lock();
        state.on_client = matches!(polled, Poll::Pending | Poll::Ready(Some(Err(_))));
        if polled.is_ready() {
            state.moved = Instant::now();
        }
        polled
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
