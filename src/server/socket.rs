//! A client's socket. It records what hyper does not report: how requests are framed, and whether writes are blocked.
//! It also [masks](super::masking) the targets that hyper would refuse.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::connection::ClientConnection;
use super::listener::ClientStream;
use super::masking::Masking;
use super::send::{poll_send, shorten_queue};
use crate::paced::poll_read_little;

pub struct ClientSocket {
    stream: ClientStream,
    client: Arc<ClientConnection>,
    /// Bytes that were read from the stream and not yet given to hyper. The stream is not read while there are any,
    /// which limits their size.
    unread: BytesMut,
    masking: Masking,
    shut_down: bool,
    has_short_queue: bool,
}

impl ClientSocket {
    pub fn new(stream: ClientStream, client: Arc<ClientConnection>) -> ClientSocket {
        ClientSocket {
            stream,
            client,
            unread: BytesMut::new(),
            masking: Masking::default(),
            shut_down: false,
            has_short_queue: false,
        }
    }

    /// Stops treating the bytes as HTTP/1. `unused` is what hyper has read and not used, and is read again first.
    pub fn switch(mut self, unused: &[u8]) -> ClientSocket {
        self.client.switched.store(true, Relaxed);
        self.unread = unused.iter().chain(&self.unread).collect();
        self
    }

    /// Writes HTTP/2 frames that are no part of a response, such as the answer to a ping.
    pub fn poll_write_control(&self, cx: &mut Context<'_>, frames: &[u8]) -> Poll<io::Result<usize>> {
        let written = poll_send(&self.stream, cx, &[IoSlice::new(frames)], false);
        self.client.wrote_control(written.is_ready());
        written
    }

    fn is_between_requests(&self) -> bool {
        self.unread.is_empty() && self.masking.framing().is_between_requests()
    }

    fn poll_read_requests(&mut self, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        if self.unread.is_empty() {
            ready!(poll_read_little(&mut self.stream, cx, buffer))?;
            let read = &mut buffer.filled_mut()[before..];
            // The end of the stream is hidden from hyper, which would drop the response. The client may have closed
            // only its sending side (RFC 9112 §9.6).
            if read.is_empty() && self.is_between_requests() {
                self.client.mark_half_closed();
                return Poll::Pending;
            }
            let passed = self.masking.pass(read, &self.client.handoff);
            if passed < read.len() {
                self.unread = BytesMut::from(&read[passed..]);
                buffer.set_filled(before + passed);
            }
        } else {
            let length = self.unread.len().min(buffer.remaining());
            let passed = self.masking.pass(&mut self.unread[..length], &self.client.handoff);
            self.move_unread(passed, buffer);
        }
        if let Some(sound) = self.masking.framing().sound_requests() {
            self.client.first_ambiguous.store(sound + 1, Relaxed);
        }
        // An empty read would tell hyper that the connection has ended.
        if !self.unread.is_empty() && buffer.filled().len() == before {
            self.client.handoff.wake_on_answer(cx.waker());
            return Poll::Pending;
        }
        Poll::Ready(Ok(()))
    }

    fn move_unread(&mut self, length: usize, buffer: &mut ReadBuf<'_>) {
        buffer.put_slice(&self.unread[..length]);
        self.unread.advance(length);
        if self.unread.is_empty() {
            // This frees the memory, which a connection that stays open would otherwise keep.
            self.unread = BytesMut::new();
        }
    }

    /// Reads and discards input until the client closes. Closing while a request is still arriving would reset the
    /// connection, and the client could lose the response (RFC 9112 §9.6).
    fn poll_linger(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.client.close_announced.store(true, Relaxed);
        self.client.mark_half_closed();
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

impl AsyncRead for ClientSocket {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        if !self.client.switched.load(Relaxed) {
            return self.poll_read_requests(cx, buffer);
        }
        if self.unread.is_empty() {
            return Pin::new(&mut self.stream).poll_read(cx, buffer);
        }
        let length = self.unread.len().min(buffer.remaining());
        self.move_unread(length, buffer);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for ClientSocket {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if self.client.wants_short_queue.load(Relaxed) && !std::mem::replace(&mut self.has_short_queue, true) {
            shorten_queue(&self.stream);
        }
        let written = poll_send(&self.stream, cx, slices, self.client.closing.load(Relaxed));
        self.client.wrote(written.is_ready());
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
        if self.is_between_requests() || self.client.switched.load(Relaxed) {
            return Poll::Ready(Ok(()));
        }
        self.poll_linger(cx)
    }
}

impl Drop for ClientSocket {
    /// A reset is the only way to tell an HTTP/1.0 client that a body of unknown length was cut short.
    fn drop(&mut self) {
        if let ClientStream::Left(tcp) = &self.stream
            && self.client.unframed.load(Relaxed)
            && !self.shut_down
        {
            let _ = tcp.set_zero_linger();
        }
    }
}
