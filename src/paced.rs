//! Keeps a body that only passes through from piling up in memory when its receiver is slow.
//!
//! hyper reads up to 256 KiB at a time from an HTTP/1 connection, and queues as much for one. With many slow clients
//! that is far more than a connection is allowed. So reads are kept small, and one piece is written at a time.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::task::AtomicWaker;
use hyper::body::{Body as _, Frame, SizeHint};
use tokio::io::{AsyncRead, AsyncReadExt, ReadBuf};

use crate::body::{Body, BoxError};

/// hyper doubles its buffer whenever a read fills it, so this stays one byte short of 16 KiB.
const LARGEST_READ: usize = 16 * 1024 - 1;
/// hyper queues at most 16 pieces, so smaller ones need no pacing.
const SMALLEST_PACED: usize = 1024;

pub fn poll_read_little(
    stream: impl AsyncRead + Unpin,
    cx: &mut Context<'_>,
    buffer: &mut ReadBuf<'_>,
) -> Poll<io::Result<()>> {
    Pin::new(&mut stream.take(LARGEST_READ as u64)).poll_read(cx, buffer)
}

/// Whether the body arrives over time, and is more than one read.
pub fn is_streamed(body: &Body) -> bool {
    !matches!(body, Body::Whole(_)) && body.size_hint().upper().is_none_or(|length| length > LARGEST_READ as u64)
}

/// The same body, which gives each piece only when the one before it has been written.
pub fn paced(body: Body) -> Body {
    if is_streamed(&body) { Body::boxed(PacedBody { body, queue: Arc::default() }) } else { body }
}

struct PacedBody {
    body: Body,
    queue: Arc<WriteQueue>,
}

#[derive(Default)]
struct WriteQueue {
    has_piece: AtomicBool,
    emptied: AtomicWaker,
}

/// hyper drops it when it has written it.
struct QueuedPiece(Bytes, Arc<WriteQueue>);

impl AsRef<[u8]> for QueuedPiece {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for QueuedPiece {
    fn drop(&mut self) {
        self.1.has_piece.store(false, Release);
        self.1.emptied.wake();
    }
}

impl hyper::body::Body for PacedBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let PacedBody { body, queue } = self.get_mut();
        queue.emptied.register(cx.waker());
        if queue.has_piece.load(Acquire) {
            return Poll::Pending;
        }
        let enqueue = |data: Bytes| {
            if data.len() < SMALLEST_PACED {
                return data;
            }
            queue.has_piece.store(true, Release);
            Bytes::from_owner(QueuedPiece(data, queue.clone()))
        };
        Poll::Ready(ready!(Pin::new(body).poll_frame(cx)).map(|frame| Ok(frame?.map_data(enqueue))))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
