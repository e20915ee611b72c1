//! Remembers which large bodies a connection is sending, since those stay in memory until its client has read them.

use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};

use bytes::Bytes;
use hyper::body::{Frame, SizeHint};
use parking_lot::Mutex;

use crate::bodies::{self, SMALLEST_COUNTED};
use crate::body::{Body, BoxError};

/// The addresses of the pieces that hyper has been given and has not written yet.
#[derive(Default)]
pub struct Outgoing(OnceLock<Arc<Mutex<Vec<usize>>>>);

struct OutgoingPiece(Bytes, Arc<Mutex<Vec<usize>>>);

impl AsRef<[u8]> for OutgoingPiece {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for OutgoingPiece {
    fn drop(&mut self) {
        let mut addresses = self.1.lock();
        if let Some(index) = addresses.iter().position(|address| *address == self.0.as_ptr().addr()) {
            addresses.swap_remove(index);
        }
    }
}

impl Outgoing {
    /// The same body. Its pieces are remembered while they are being sent, if they may be part of a large one.
    #[inline]
    pub fn follow(&self, body: Body) -> Body {
        let remember = || {
            let addresses = self.0.get_or_init(Arc::default).clone();
            move |piece: Bytes| {
                addresses.lock().push(piece.as_ptr().addr());
                Bytes::from_owner(OutgoingPiece(piece, addresses.clone()))
            }
        };
        match body {
            Body::Whole(body) if body.len() >= SMALLEST_COUNTED => Body::Whole(remember()(body)),
            Body::Boxed(_) => Body::boxed(FollowedBody(body, remember())),
            body => body,
        }
    }

    /// The address and the length of each body that it is sending and that memory does not store.
    pub fn unstored(&self) -> Vec<(usize, usize)> {
        let addresses = self.0.get().map(|addresses| addresses.lock().clone()).unwrap_or_default();
        addresses.into_iter().filter_map(bodies::unstored).collect()
    }
}

/// Unlike `map_frame`, it keeps the body's size hint.
struct FollowedBody<F>(Body, F);

impl<F: Fn(Bytes) -> Bytes + Unpin> hyper::body::Body for FollowedBody<F> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let FollowedBody(body, remember) = self.get_mut();
        Pin::new(body).poll_frame(cx).map_ok(|frame| frame.map_data(&*remember))
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.0.size_hint()
    }
}
