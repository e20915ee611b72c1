//! A body that several clients read while it arrives.

use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use futures_util::{StreamExt, stream};
use http_body_util::{BodyStream, StreamBody};
use hyper::body::{Frame, SizeHint};
use parking_lot::Mutex;
use slab::Slab;
use tokio::sync::{Notify, SetOnce};

use crate::bodies::{BodyBuffer, HeldBody};
use crate::body::{Body, BoxError};
use crate::origin;
use crate::policy::{Entry, EntryBody};

/// A reader gets copies of this size until the body is complete.
const PIECE: usize = 16 * 1024;
/// How much of a body that is too large to keep waits for its readers, after the part that was collected.
const RELAYED_AT_ONCE: usize = 32 * 1024;
/// A body that is too large to keep moves at the pace of its slowest reader.
/// One that holds up others for this long is cut off.
const STALL: Duration = Duration::from_secs(2);

pub struct SharedBody {
    /// What the origin declared.
    length: Option<u64>,
    state: Mutex<Buffer>,
    reader_moved: Notify,
    stored: SetOnce<Option<Arc<Entry>>>,
    continuation: OnceLock<Continuation>,
    /// The finished body, which its readers keep in memory.
    pub held: HeldBody,
}

/// How the readers of a body go on once it has outgrown the buffer and is being kept in segments.
struct Continuation {
    start: Bytes,
    rest: Box<dyn Fn() -> Body + Send + Sync>,
}

#[derive(Default)]
struct Buffer {
    /// The body from its first byte, for as long as it may be stored or a reader needs that part.
    collected: BodyBuffer,
    /// The latest of what has come after that, if the body is too large to keep.
    relayed: BytesMut,
    received: u64,
    /// Readers that are before this offset have been cut off.
    start: u64,
    end: Option<BodyEnd>,
    readers: Slab<Cursor>,
}

enum BodyEnd {
    /// Readers go on in the entry's body, or in the start of a [`Continuation`].
    Stored(Bytes),
    Relayed,
    Broken,
}

#[derive(Default)]
struct Cursor {
    offset: u64,
    waker: Option<Waker>,
}

impl Buffer {
    fn wake(&mut self) {
        self.readers.iter_mut().filter_map(|(_, cursor)| cursor.waker.take()).for_each(Waker::wake);
    }

    fn relayed_from(&self) -> u64 {
        self.received - self.relayed.len() as u64
    }

    /// The next piece for a reader at this offset, which is empty if none has arrived.
    fn piece_at(&self, offset: u64) -> std::io::Result<Bytes> {
        match offset.checked_sub(self.relayed_from()) {
            Some(from) => {
                Ok(Bytes::copy_from_slice(self.relayed[from as usize..].chunks(PIECE).next().unwrap_or_default()))
            }
            None => self.collected.read(offset as usize, PIECE),
        }
    }

    /// The offsets of the readers that have not been cut off.
    fn offsets(&self) -> impl Iterator<Item = u64> {
        self.readers.iter().map(|(_, cursor)| cursor.offset).filter(|&offset| offset >= self.start)
    }

    fn drop_until(&mut self, offset: u64) {
        if let Some(passed) = offset.checked_sub(self.relayed_from()) {
            self.collected = BodyBuffer::default();
            self.relayed.advance(passed as usize);
        }
        self.start = offset;
    }
}

impl SharedBody {
    /// Reads from the first byte. `None` once the body has outgrown its buffer or broken off.
    pub fn reader(self: &Arc<SharedBody>) -> Option<BodyReader> {
        let mut state = self.state.lock();
        let open = self.stored.get().is_none_or(Option::is_some);
        open.then(|| BodyReader { shared: self.clone(), key: state.readers.insert(Cursor::default()), offset: 0 })
    }

    pub fn continue_with(&self, start: Bytes, rest: impl Fn() -> Body + Send + Sync + 'static) {
        let _ = self.continuation.set(Continuation { start, rest: Box::new(rest) });
    }

    /// The whole entry, or `None` if there will be none.
    pub async fn entry(&self) -> Option<Arc<Entry>> {
        self.stored.wait().await.clone()
    }
}

/// A reader that goes on in segments no longer holds the start.
impl Drop for SharedBody {
    fn drop(&mut self) {
        self.held.set(None);
    }
}

/// The fill's end. Dropping it before the body is finished gives every reader an error.
pub struct BodyWriter {
    pub shared: Arc<SharedBody>,
}

impl BodyWriter {
    /// `None` if the budget has no room for the declared length.
    pub async fn new(length: Option<u64>) -> Option<BodyWriter> {
        let collected = BodyBuffer::expecting(usize::try_from(length.unwrap_or(0)).ok()?).await?;
        let state = Mutex::new(Buffer { collected, ..Buffer::default() });
        let (reader_moved, stored, continuation, held) = Default::default();
        Some(BodyWriter { shared: Arc::new(SharedBody { length, state, reader_moved, stored, continuation, held }) })
    }

    pub fn len(&self) -> usize {
        self.shared.state.lock().collected.len()
    }

    /// False, with nothing added, if the budget has no room.
    pub fn push(&self, data: &[u8]) -> bool {
        let mut state = self.shared.state.lock();
        if !state.collected.push(data) {
            return false;
        }
        state.received += data.len() as u64;
        // A reader that has all it was promised is done, so the last piece waits until the entry is stored.
        if Some(state.received) != self.shared.length {
            state.wake();
        }
        true
    }

    /// Takes all that has been pushed. Readers wait from now until [`BodyWriter::finish`], so none sees the end of a
    /// body before its entry is stored.
    pub fn take_body(&self) -> Result<Bytes, origin::Error> {
        let collected = std::mem::take(&mut self.shared.state.lock().collected);
        collected.finish().map_err(|error| origin::Error::Broken(format!("there is no memory for the body: {error}")))
    }

    /// Lets the readers go on in the entry's body.
    pub fn finish(self, entry: &Arc<Entry>) {
        let mut state = self.shared.state.lock();
        state.end = match &entry.body {
            EntryBody::Whole(body) => Some(BodyEnd::Stored(body.clone())),
            EntryBody::Segmented(_) => self.shared.continuation.get().map(|it| BodyEnd::Stored(it.start.clone())),
        };
        if let Some(BodyEnd::Stored(body)) = &state.end {
            self.shared.held.set(Some(body));
        }
        let _ = self.shared.stored.set(Some(entry.clone()));
    }

    /// Takes no more readers, and keeps only what those it has still need.
    pub fn close(&self) {
        let _state = self.shared.state.lock();
        let _ = self.shared.stored.set(None);
    }

    /// Adds to a closed body, once its readers have left room. False when there are none any more.
    pub async fn relay(&mut self, data: &[u8]) -> bool {
        let mut waiting_since = tokio::time::Instant::now();
        loop {
            let moved = self.shared.reader_moved.notified();
            {
                let mut state = self.shared.state.lock();
                let Some(slowest) = state.offsets().min() else {
                    return false;
                };
                let others_wait = state.offsets().any(|offset| offset == state.received);
                if slowest > state.start || !others_wait {
                    waiting_since = tokio::time::Instant::now();
                }
                let next_slowest =
                    state.offsets().filter(|&offset| offset > slowest && waiting_since.elapsed() >= STALL).min();
                state.drop_until(next_slowest.unwrap_or(slowest));
                if state.relayed.len() < RELAYED_AT_ONCE {
                    state.relayed.extend_from_slice(data);
                    state.received += data.len() as u64;
                    state.wake();
                    return true;
                }
            }
            let _ = tokio::time::timeout(STALL, moved).await;
        }
    }

    pub fn finish_relay(self) {
        self.shared.state.lock().end = Some(BodyEnd::Relayed);
    }
}

impl Drop for BodyWriter {
    fn drop(&mut self) {
        self.close();
        let mut state = self.shared.state.lock();
        state.end.get_or_insert(BodyEnd::Broken);
        state.wake();
    }
}

pub struct BodyReader {
    shared: Arc<SharedBody>,
    key: usize,
    offset: u64,
}

impl BodyReader {
    pub fn into_body(self) -> Body {
        // Only a body of undeclared length can outgrow its buffer.
        if self.shared.length.is_some() {
            return Body::boxed(self);
        }
        let shared = self.shared.clone();
        let rest = async move { BodyStream::new(shared.continuation.get().map(|it| (it.rest)()).unwrap_or_default()) };
        Body::boxed(StreamBody::new(BodyStream::new(self).chain(stream::once(rest).flatten())))
    }
}

impl hyper::body::Body for BodyReader {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let BodyReader { shared, key, offset } = self.get_mut();
        let mut state = shared.state.lock();
        if *offset < state.start {
            return Poll::Ready(Some(Err("this client fell too far behind the others".into())));
        }
        let is_held_back = state.end.is_none() && Some(state.received) == shared.length;
        let is_stored = matches!(state.end, Some(BodyEnd::Stored(_)));
        let arrived = if is_held_back || is_stored { Bytes::new() } else { state.piece_at(*offset)? };
        let data = match &state.end {
            Some(BodyEnd::Stored(body)) => body.slice(*offset as usize..),
            _ if !arrived.is_empty() => arrived,
            Some(BodyEnd::Relayed) => Bytes::new(),
            Some(BodyEnd::Broken) => return Poll::Ready(Some(Err("the origin's body was cut short".into()))),
            None => {
                state.readers[*key].waker = Some(cx.waker().clone());
                return Poll::Pending;
            }
        };
        *offset += data.len() as u64;
        state.readers[*key].offset = *offset;
        shared.reader_moved.notify_waiters();
        Poll::Ready((!data.is_empty()).then(|| Ok(Frame::data(data))))
    }

    fn is_end_stream(&self) -> bool {
        self.shared.length == Some(self.offset)
    }

    fn size_hint(&self) -> SizeHint {
        self.shared.length.map_or_else(SizeHint::new, |length| SizeHint::with_exact(length.saturating_sub(self.offset)))
    }
}

impl Drop for BodyReader {
    fn drop(&mut self) {
        self.shared.state.lock().readers.remove(self.key);
        self.shared.reader_moved.notify_waiters();
    }
}
