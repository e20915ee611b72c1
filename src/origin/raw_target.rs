//! Sends the origin a target that a `Uri` cannot hold.
//!
//! hyper is given the request with `/` as its target, and a connection that serves no other request. That connection
//! puts the real target into the first line that hyper writes. It sits above TLS, so it works for every origin.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use futures_util::future::BoxFuture;
use http::Uri;
use hyper::rt::{Read, ReadBufCursor, Write};
use hyper_util::client::legacy::connect::{Connected, Connection};
use tower_service::Service;

/// The target that the request must have when it is given to hyper.
pub const PLACEHOLDER: &str = "/";

/// Opens connections whose first request is sent with `target`.
#[derive(Clone)]
pub struct RawTargetConnector<C> {
    pub inner: C,
    /// It must hold no space and no control byte, since it is written as it is.
    pub target: Bytes,
}

impl<C: Service<Uri, Future: Send + 'static>> Service<Uri> for RawTargetConnector<C> {
    type Response = RawTargetSocket<C::Response>;
    type Error = C::Error;
    type Future = BoxFuture<'static, Result<Self::Response, C::Error>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), C::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        let (connecting, target) = (self.inner.call(uri), Some(self.target.clone()));
        Box::pin(async move { Ok(RawTargetSocket { stream: connecting.await?, target, unsent: Bytes::new() }) })
    }
}

pub struct RawTargetSocket<S> {
    stream: S,
    /// The first write takes it.
    target: Option<Bytes>,
    /// What the stream has not yet accepted of the first write.
    unsent: Bytes,
}

/// hyper writes a head from one buffer, so its first write holds the whole request line.
fn with_target(first_write: &[u8], target: &[u8]) -> Option<Bytes> {
    let (method, rest) = first_write.split_at(memchr::memchr(b' ', first_write)? + 1);
    let rest = rest.strip_prefix(PLACEHOLDER.as_bytes()).filter(|rest| rest.starts_with(b" "))?;
    Some([method, target, rest].concat().into())
}

impl<S: Write + Unpin> RawTargetSocket<S> {
    fn poll_send_unsent(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.unsent.is_empty() {
            match ready!(Pin::new(&mut self.stream).poll_write(cx, &self.unsent))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                written => self.unsent.advance(written),
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl<S: Connection> Connection for RawTargetSocket<S> {
    fn connected(&self) -> Connected {
        self.stream.connected()
    }
}

impl<S: Read + Unpin> Read for RawTargetSocket<S> {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: ReadBufCursor<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl<S: Write + Unpin> Write for RawTargetSocket<S> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        if let Some(target) = self.target.take() {
            self.unsent = with_target(bytes, &target).ok_or_else(|| io::Error::other("no request line to rewrite"))?;
            return Poll::Ready(Ok(bytes.len()));
        }
        ready!(self.poll_send_unsent(cx))?;
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_send_unsent(cx))?;
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_send_unsent(cx))?;
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
