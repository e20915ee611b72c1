//! An executor and a socket that save HTTP/2 a task and a system call for each response.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use bytes::{Buf, BytesMut};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::socket::ClientSocket;

const BATCH_BYTES: usize = 64 * 1024;

/// Polls a stream's future at once, and spawns a task only if it has to wait. A cache hit never waits.
#[derive(Clone, Copy)]
pub struct EagerExecutor;

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for EagerExecutor {
    fn execute(&self, work: F) {
        let mut work = Box::pin(work);
        if work.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending() {
            tokio::spawn(work);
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
}

impl BufferedSocket {
    fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.unsent.is_empty() {
            let sent = ready!(Pin::new(&mut self.socket).poll_write(cx, &self.unsent))?;
            self.unsent.advance(sent);
        }
        Poll::Ready(Ok(()))
    }
}

impl BatchingSocket {
    pub fn new(socket: ClientSocket) -> BatchingSocket {
        BatchingSocket(Arc::new(Mutex::new(BufferedSocket { socket, unsent: BytesMut::new() })))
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
