//! Tracks a client's body on its way to the origin. The origin's timeout counts from the last piece of it.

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
pub struct UploadProgress(Arc<Mutex<UploadState>>);

struct UploadState {
    last_progress: Instant,
    /// The client has failed, or has not sent the next piece yet. A failure is then not the origin's fault.
    waits_on_client: bool,
    /// The client waits for `100 Continue`. hyper sends that when the body is first read, so it is not read yet.
    held: bool,
    waker: Option<Waker>,
}

struct UploadBody {
    body: Body,
    progress: UploadProgress,
    /// Ends the hold, for origins that never send a 100.
    hold_timer: Option<Pin<Box<Sleep>>>,
}

impl UploadProgress {
    /// With `hold`, the body is not read until the origin asks for it or that time is up (RFC 9110 §10.1.1).
    pub fn watch(request: &mut Request<Body>, hold: Option<Duration>) -> UploadProgress {
        let state =
            UploadState { last_progress: Instant::now(), waits_on_client: false, held: hold.is_some(), waker: None };
        let progress = UploadProgress(Arc::new(Mutex::new(state)));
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
        let (body, hold_timer) = (std::mem::take(request.body_mut()), hold.map(|hold| Box::pin(sleep(hold))));
        *request.body_mut() = Body::boxed(UploadBody { body, progress: progress.clone(), hold_timer });
        progress
    }

    pub fn is_held(&self) -> bool {
        self.0.lock().held
    }

    /// Completes once nothing has moved for this long.
    pub async fn stalled(&self, limit: Duration) {
        loop {
            let deadline = self.0.lock().last_progress + limit;
            if deadline <= Instant::now() {
                return;
            }
            sleep_until(deadline).await;
        }
    }

    pub fn waits_on_client(&self) -> bool {
        self.0.lock().waits_on_client
    }
}

impl hyper::body::Body for UploadBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        if let Some(mut hold_timer) = self.hold_timer.take()
            && hold_timer.as_mut().poll(cx).is_pending()
        {
            let UploadBody { progress, hold_timer: slot, .. } = &mut *self;
            let mut state = progress.0.lock();
            if state.held {
                (state.waker, *slot) = (Some(cx.waker().clone()), Some(hold_timer));
                return Poll::Pending;
            }
        }
        let polled = Pin::new(&mut self.body).poll_frame(cx);
        let mut state = self.progress.0.lock();
        state.held = false;
        state.waits_on_client = matches!(polled, Poll::Pending | Poll::Ready(Some(Err(_))));
        if polled.is_ready() {
            state.last_progress = Instant::now();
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
