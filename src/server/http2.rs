//! Spares HTTP/2 a system call and a task for each response.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use bytes::{Buf, BytesMut};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::socket::Socket;

const GATHERED: usize = 64 * 1024;

/// Starts a stream's work on the spot, and gives it a task only if it has to wait. A hit does not.
#[derive(Clone, Copy)]
pub struct Eager;

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for Eager {
    fn execute(&self, work: F) {
        let mut work = Box::pin(work);
        if work.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending() {
            tokio::spawn(work);
        }
    }
}

/// A socket that holds writes back until [`Gathering::poll_send`]. The protocol's own code flushes after every body.
#[derive(Clone)]
pub struct Gathering(Arc<Mutex<Buffered>>);

struct Buffered {
    socket: Socket,
    unsent: BytesMut,
}

impl Buffered {
    fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.unsent.is_empty() {
            let sent = ready!(Pin::new(&mut self.socket).poll_write(cx, &self.unsent))?;
            self.unsent.advance(sent);
        }
        Poll::Ready(Ok(()))
    }
}

impl Gathering {
    pub fn new(socket: Socket) -> Gathering {
        Gathering(Arc::new(Mutex::new(Buffered { socket, unsent: BytesMut::new() })))
    }

    /// Must follow each poll of the connection.
    pub fn poll_send(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut buffered = self.0.lock();
        ready!(buffered.poll_send(cx))?;
        // An idle connection keeps no buffer.
        buffered.unsent = BytesMut::new();
        Poll::Ready(Ok(()))
    }
}

impl AsyncRead for Gathering {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0.lock().socket).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Gathering {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let mut buffered = self.0.lock();
        if buffered.unsent.len() >= GATHERED {
            ready!(buffered.poll_send(cx))?;
        }
        let before = buffered.unsent.len();
        buffered.unsent.reserve((GATHERED / 4).saturating_sub(before));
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
