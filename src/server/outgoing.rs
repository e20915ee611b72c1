//! Remembers which large bodies a connection is sending, since those stay in memory until its client has read them.

use std::pin::Pin;
use std::sync::{Arc, OnceLock, Weak};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::{Response, StatusCode};
use hyper::body::{Frame, SizeHint};
use parking_lot::Mutex;

use crate::bodies::{HeldBody, SMALLEST_COUNTED};
use crate::body::{Body, BoxError};

/// A client that has held a body for less than this may just be reading it.
const SLOW_AFTER: Duration = Duration::from_secs(1);

/// Most connections never send a large body, and so never have a list.
#[derive(Default)]
pub struct Outgoing(OnceLock<Holds>);

#[derive(Clone, Default)]
struct Holds(Arc<Mutex<Vec<Weak<Hold>>>>);

/// It lives for as long as the connection holds the body.
struct Hold {
    body: HeldBody,
    since: Instant,
}

impl Holds {
    fn add(&self, body: HeldBody) -> Arc<Hold> {
        let (hold, mut holds) = (Arc::new(Hold { body, since: Instant::now() }), self.0.lock());
        if holds.len() == holds.capacity() {
            holds.retain(|hold| hold.strong_count() > 0);
        }
        holds.push(Arc::downgrade(&hold));
        hold
    }

    fn follow(&self, piece: Bytes) -> Bytes {
        Bytes::from_owner(HeldPiece { _hold: self.add(HeldBody::of(&piece)), piece })
    }
}

/// hyper drops it when it has written it.
struct HeldPiece {
    piece: Bytes,
    _hold: Arc<Hold>,
}

impl AsRef<[u8]> for HeldPiece {
    fn as_ref(&self) -> &[u8] {
        &self.piece
    }
}

impl Outgoing {
    /// Remembers the response's body while it is being sent, if it may be large or a part of a large one.
    #[inline]
    pub fn follow(&self, response: &mut Response<Body>) {
        let is_part = response.status() == StatusCode::PARTIAL_CONTENT;
        match response.body_mut() {
            Body::Whole(body) if is_part || body.len() >= SMALLEST_COUNTED => {
                *body = self.0.get_or_init(Holds::default).follow(std::mem::take(body))
            }
            Body::Boxed(_) => {
                let holds = self.0.get_or_init(Holds::default).clone();
                let hold = response.extensions_mut().remove().map(|body| holds.add(body));
                let body = std::mem::take(response.body_mut());
                *response.body_mut() = Body::boxed(FollowedBody { body, holds, _hold: hold });
            }
            _ => {}
        }
    }

    /// The address and the length of each body that its client is slow to read, and that memory does not store.
    pub fn unstored(&self) -> Vec<(usize, usize)> {
        let holds = self.0.get().map(|holds| holds.0.lock().clone()).unwrap_or_default();
        let slow = holds.iter().filter_map(Weak::upgrade).filter(|hold| hold.since.elapsed() >= SLOW_AFTER);
        slow.filter_map(|hold| hold.body.unstored()).collect()
    }
}

/// Unlike `map_frame`, it keeps the body's size hint.
struct FollowedBody {
    body: Body,
    holds: Holds,
    _hold: Option<Arc<Hold>>,
}

impl hyper::body::Body for FollowedBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let FollowedBody { body, holds, .. } = self.get_mut();
        Pin::new(body).poll_frame(cx).map_ok(|frame| frame.map_data(|piece| holds.follow(piece)))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
