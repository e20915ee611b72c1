//! A client's body on its way to the origin. The origin's time runs from the last piece of it.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use http::{Request, StatusCode};
use hyper::body::{Frame, SizeHint};
use parking_lot::Mutex;
use tokio::time::{Instant, Sleep, sleep, sleep_until};

use crate::body::{Body, BoxError};

#[derive(Clone)]
pub struct Progress(Arc<Mutex<State>>);

struct State {
    moved: Instant,
    /// The client has failed, or it is the client's turn.
    on_client: bool,
    /// The client waits to be told to continue, which hyper does when the body is first read.
    held: bool,
    waker: Option<Waker>,
}

struct Upload {
    body: Body,
    progress: Progress,
    /// Ends the hold, for origins that never send a 100.
    patience: Option<Pin<Box<Sleep>>>,
}

impl Progress {
    /// With `hold`, the body is not read until the origin asks for it or that time is up (RFC 9110 §10.1.1).
    pub fn watch(request: &mut Request<Body>, hold: Option<Duration>) -> Progress {
        let state = State { moved: Instant::now(), on_client: false, held: hold.is_some(), waker: None };
        let progress = Progress(Arc::new(Mutex::new(state)));
        if hold.is_some() {
            let progress = progress.clone();
            hyper::ext::on_informational(request, move |response| {
                if response.status() == StatusCode::CONTINUE {
                    let mut state = progress.0.lock();
                    state.held = false;
                    state.waker.take().into_iter().for_each(Waker::wake);
                }
            });
        }
        let (body, patience) = (std::mem::take(request.body_mut()), hold.map(|hold| Box::pin(sleep(hold))));
        *request.body_mut() = Body::boxed(Upload { body, progress: progress.clone(), patience });
        progress
    }

    pub fn is_held(&self) -> bool {
        self.0.lock().held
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
        if let Some(mut patience) = self.patience.take()
            && patience.as_mut().poll(cx).is_pending()
        {
            let Upload { progress, patience: slot, .. } = &mut *self;
            let mut state = progress.0.lock();
            if state.held {
                (state.waker, *slot) = (Some(cx.waker().clone()), Some(patience));
                return Poll::Pending;
            }
        }
        let polled = Pin::new(&mut self.body).poll_frame(cx);
        let mut state = self.progress.0.lock();
        state.held = false;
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
