//! A client's socket, which tells its connection what hyper does not: how requests are framed, and how writes go.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::framing::Framing;
use super::listener::Stream;
use super::send::poll_send;
use super::watchdog::Watched;

pub struct Socket {
    stream: Stream,
    watched: Arc<Watched>,
    unread: Bytes,
    framing: Framing,
    shut_down: bool,
}

impl Socket {
    pub fn new(stream: Stream, watched: Arc<Watched>) -> Socket {
        Socket { stream, watched, unread: Bytes::new(), framing: Framing::default(), shut_down: false }
    }

    /// Leaves HTTP/1, and makes these bytes the next to be read.
    pub fn switch(mut self, unread: Bytes) -> Socket {
        self.watched.switched.store(true, Relaxed);
        self.unread = unread;
        self
    }

    fn poll_read_requests(&mut self, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(cx, buffer))?;
        let read = &buffer.filled()[before..];
        // hyper would drop the response to a client that has only stopped sending (RFC 9112 §9.6).
        if read.is_empty() && self.framing.is_between_requests() {
            self.watched.part();
            return Poll::Pending;
        }
        if let Some(sound) = self.framing.scan(read) {
            self.watched.ambiguous.store(sound + 1, Relaxed);
        }
        Poll::Ready(Ok(()))
    }

    /// RFC 9112 §9.6: closing under a request that is still arriving would reset the connection, and lose its response.
    fn poll_linger(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.watched.patient.store(true, Relaxed);
        self.watched.part();
        let mut scrap = [0; 16 * 1024];
        loop {
            let mut buffer = ReadBuf::new(&mut scrap);
            ready!(Pin::new(&mut self.stream).poll_read(cx, &mut buffer))?;
            if buffer.filled().is_empty() {
                return Poll::Ready(Ok(()));
            }
        }
    }
}

impl AsyncRead for Socket {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        if !self.watched.switched.load(Relaxed) {
            return self.poll_read_requests(cx, buffer);
        }
        if self.unread.is_empty() {
            return Pin::new(&mut self.stream).poll_read(cx, buffer);
        }
        let length = self.unread.len().min(buffer.remaining());
        buffer.put_slice(&self.unread.split_to(length));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = poll_send(&self.stream, cx, slices, self.watched.closing.load(Relaxed));
        self.watched.wrote(written.is_ready());
        written
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !self.shut_down {
            ready!(Pin::new(&mut self.stream).poll_shutdown(cx))?;
            self.shut_down = true;
        }
        if self.framing.is_between_requests() || self.watched.switched.load(Relaxed) {
            return Poll::Ready(Ok(()));
        }
        self.poll_linger(cx)
    }
}

impl Drop for Socket {
    /// A reset is the only way to tell an HTTP/1.0 client that a body of unknown length was cut short.
    fn drop(&mut self) {
        if let Stream::Left(tcp) = &self.stream
            && self.watched.unframed.load(Relaxed)
            && !self.shut_down
        {
            let _ = tcp.set_zero_linger();
        }
    }
}
