//! An executor and a socket that save HTTP/2 a task and a system call for each response.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use bytes::{Buf, BytesMut};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::connection::ClientConnection;
use super::socket::ClientSocket;
use super::stalls;

const BATCH_BYTES: usize = 64 * 1024;
const FRAME_HEAD: usize = 9;
const DATA: u8 = 0;
const HEADERS: u8 = 1;

tokio::task_local! {
    /// The connection that the current task serves. It is not a field of the executor, which hyper clones for each hit.
    pub static CLIENT: Arc<ClientConnection>;
}

/// Polls a stream's future at once, and spawns a task only if it has to wait. A cache hit never waits.
#[derive(Clone, Copy)]
pub struct EagerExecutor;

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for EagerExecutor {
    fn execute(&self, work: F) {
        let mut work = Box::pin(work);
        if work.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending() {
            match CLIENT.try_get() {
                Ok(client) => tokio::spawn(stalls::watch(work, client)),
                Err(_) => tokio::spawn(work),
            };
        }
    }
}

/// A socket that collects writes until [`BatchingSocket::poll_send`]. Without it, the HTTP/2 library would flush after
/// every body.
#[derive(Clone)]
pub struct BatchingSocket(Arc<Mutex<BufferedSocket>>);

struct BufferedSocket {
    socket: ClientSocket,
    unsent: BytesMut,
    /// Whether `unsent` holds part of a response. A client must not keep its connection open with pings alone.
    has_response: bool,
}

/// Whether any of these frames is part of a response. The HTTP/2 library begins each write at the start of a frame,
/// because the one before was accepted whole.
fn has_response(mut frames: &[u8]) -> bool {
    while let [high, middle, low, kind, ..] = *frames {
        if matches!(kind, DATA | HEADERS) {
            return true;
        }
        let length = u32::from_be_bytes([0, high, middle, low]) as usize;
        frames = frames.get(FRAME_HEAD + length..).unwrap_or_default();
    }
    false
}

impl BufferedSocket {
    fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.unsent.is_empty() {
            let sent = match self.has_response {
                true => Pin::new(&mut self.socket).poll_write(cx, &self.unsent),
                false => self.socket.poll_write_control(cx, &self.unsent),
            };
            self.unsent.advance(ready!(sent)?);
        }
        self.has_response = false;
        Poll::Ready(Ok(()))
    }
}

impl BatchingSocket {
    pub fn new(socket: ClientSocket) -> BatchingSocket {
        BatchingSocket(Arc::new(Mutex::new(BufferedSocket { socket, unsent: BytesMut::new(), has_response: false })))
    }

    /// Sends what has been collected. It must be called after each poll of the connection.
    pub fn poll_send(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut buffered = self.0.lock();
        ready!(buffered.poll_send(cx))?;
        // An idle connection keeps no buffer.
        buffered.unsent = BytesMut::new();
        Poll::Ready(Ok(()))
    }
}

impl AsyncRead for BatchingSocket {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0.lock().socket).poll_read(cx, buffer)
    }
}

impl AsyncWrite for BatchingSocket {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let mut buffered = self.0.lock();
        if buffered.unsent.len() >= BATCH_BYTES {
            ready!(buffered.poll_send(cx))?;
        }
        let before = buffered.unsent.len();
        buffered.unsent.reserve((BATCH_BYTES / 4).saturating_sub(before));
        slices.iter().for_each(|slice| buffered.unsent.extend_from_slice(slice));
        buffered.has_response = buffered.has_response || has_response(&buffered.unsent[before..]);
        Poll::Ready(Ok(buffered.unsent.len() - before))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_send(cx))?;
        Pin::new(&mut self.0.lock().socket).poll_shutdown(cx)
    }
}
