//! A body that several clients read while it arrives.

use std::pin::Pin;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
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

use crate::body::{Body, BoxError};
use crate::policy::{Entry, EntryBody};

/// Bodies up to this size have a quarter of the budget on top, so that a few long downloads cannot stop their fills.
const SMALL_BODY: usize = 256 * 1024;
const PIECE: usize = 64 * 1024;
/// A body that is too large to keep moves at the pace of its slowest reader.
/// One that holds up others for this long is cut off.
const STALL: Duration = Duration::from_secs(2);

/// The bytes that all fills together may buffer.
pub struct BufferBudget {
    size: usize,
    used: AtomicUsize,
}

impl BufferBudget {
    pub fn new(size: u64) -> Arc<BufferBudget> {
        Arc::new(BufferBudget { size: usize::try_from(size).unwrap_or(usize::MAX), used: 0.into() })
    }
}

pub struct SharedBody {
    /// What the origin declared.
    length: Option<u64>,
    state: Mutex<Buffer>,
    reader_moved: Notify,
    stored: SetOnce<Option<Arc<Entry>>>,
    continuation: OnceLock<Continuation>,
}

/// How the readers of a body go on once it has outgrown the buffer and is being kept in segments.
struct Continuation {
    start: Bytes,
    rest: Box<dyn Fn() -> Body + Send + Sync>,
}

#[derive(Default)]
struct Buffer {
    buffer: BytesMut,
    /// How much has been dropped from the front of the buffer.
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

    fn received(&self) -> u64 {
        self.start + self.buffer.len() as u64
    }

    /// The offsets of the readers that have not been cut off.
    fn offsets(&self) -> impl Iterator<Item = u64> {
        self.readers.iter().map(|(_, cursor)| cursor.offset).filter(|&offset| offset >= self.start)
    }

    fn drop_until(&mut self, offset: u64) {
        self.buffer.advance((offset - self.start) as usize);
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

/// The fill's end. Dropping it before the body is finished gives every reader an error.
pub struct BodyWriter {
    pub shared: Arc<SharedBody>,
    budget: Arc<BufferBudget>,
    reserved: usize,
    limit: usize,
}

impl BodyWriter {
    /// `None` if the budget has no room for the declared length.
    pub fn new(budget: &Arc<BufferBudget>, length: Option<u64>, limit: usize) -> Option<BodyWriter> {
        let shared = SharedBody {
            length,
            state: Mutex::default(),
            reader_moved: Notify::new(),
            stored: SetOnce::new(),
            continuation: OnceLock::new(),
        };
        let mut writer = BodyWriter { shared: Arc::new(shared), budget: budget.clone(), reserved: 0, limit };
        let length = usize::try_from(length.unwrap_or(0)).ok()?;
        writer.reserve(length).then(|| writer.shared.state.lock().buffer.reserve(length))?;
        Some(writer)
    }

    fn reserve(&mut self, total: usize) -> bool {
        let more = total.saturating_sub(self.reserved);
        // However small the memory tier is, a few of the largest entries can be filled at once.
        let size = self.budget.size.max(self.limit.saturating_mul(8));
        let size = if total <= SMALL_BODY { size.saturating_add(size / 4) } else { size };
        let fits = total <= self.limit
            && self
                .budget
                .used
                .fetch_update(Relaxed, Relaxed, |used| Some(used + more).filter(|&used| used <= size))
                .is_ok();
        self.reserved += more * usize::from(fits);
        fits
    }

    pub fn len(&self) -> usize {
        self.shared.state.lock().buffer.len()
    }

    /// False, with nothing added, if the body would pass its limit or the budget.
    pub fn push(&mut self, data: &[u8]) -> bool {
        if !self.reserve(self.len() + data.len()) {
            return false;
        }
        let mut state = self.shared.state.lock();
        state.buffer.extend_from_slice(data);
        // A reader that has all it was promised is done, so the last piece waits until the entry is stored.
        if Some(state.received()) != self.shared.length {
            state.wake();
        }
        true
    }

    /// Takes all that has been pushed. Readers wait from now until [`BodyWriter::finish`], so none sees the end of a
    /// body before its entry is stored.
    pub fn take_body(&self) -> Bytes {
        self.take_body_with(&[])
    }

    /// [`BodyWriter::take_body`], with `more` added to its end.
    pub fn take_body_with(&self, more: &[u8]) -> Bytes {
        let mut body = Vec::from(std::mem::take(&mut self.shared.state.lock().buffer));
        body.extend_from_slice(more);
        body.into_boxed_slice().into()
    }

    /// Lets the readers go on in the entry's body.
    pub fn finish(self, entry: &Arc<Entry>) {
        let mut state = self.shared.state.lock();
        state.end = match &entry.body {
            EntryBody::Whole(body) => Some(BodyEnd::Stored(body.clone())),
            EntryBody::Segmented(_) => self.shared.continuation.get().map(|it| BodyEnd::Stored(it.start.clone())),
        };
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
                let others_wait = state.offsets().any(|offset| offset == state.received());
                if slowest > state.start || !others_wait {
                    waiting_since = tokio::time::Instant::now();
                }
                let next_slowest =
                    state.offsets().filter(|&offset| offset > slowest && waiting_since.elapsed() >= STALL).min();
                state.drop_until(next_slowest.unwrap_or(slowest));
                if state.buffer.len() < self.reserved.max(PIECE) {
                    state.buffer.extend_from_slice(data);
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
        self.budget.used.fetch_sub(self.reserved, Relaxed);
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
        let Some(from) = offset.checked_sub(state.start).map(|from| from as usize) else {
            return Poll::Ready(Some(Err("this client fell too far behind the others".into())));
        };
        let held_back = state.end.is_none() && Some(state.received()) == shared.length;
        let data = match &state.end {
            Some(BodyEnd::Stored(body)) => body.slice(from..),
            _ if from < state.buffer.len() && !held_back => {
                Bytes::copy_from_slice(&state.buffer[from..state.buffer.len().min(from + PIECE)])
            }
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
