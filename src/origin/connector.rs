//! Opens connections to an HTTP origin.

use std::io;
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use http::Uri;
use hyper_util::client::legacy::connect::{Connected, Connection, HttpConnector};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpStream, UnixStream};
use tokio::time::timeout;
use tokio_util::either::Either;
use tower_service::Service;

use super::resolver::OriginResolver;
use crate::body::BoxError;
use crate::config::{Endpoint, HttpOrigin};
use crate::paced::poll_read_little;

/// Set once a connection has carried a response. hyper hands it back with each response and error.
#[derive(Clone, Default)]
pub struct ConnectionUsed(pub Arc<AtomicBool>);

#[derive(Clone)]
pub enum Connector {
    Tcp(HttpConnector<OriginResolver>),
    Unix(PathBuf),
}

impl Connector {
    pub fn new(origin: &HttpOrigin, resolver: &OriginResolver) -> Connector {
        if let Endpoint::Unix(path) = &origin.endpoint {
            return Connector::Unix(path.clone());
        }
        let mut tcp = HttpConnector::new_with_resolver(resolver.clone());
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        // hyper divides this among the addresses, so that a silent one leaves time for the next.
        tcp.set_connect_timeout(Some(origin.connect_timeout));
        tcp.set_keepalive(Some(Duration::from_secs(60)));
        Connector::Tcp(tcp)
    }
}

impl Service<Uri> for Connector {
    type Response = TokioIo<OriginSocket>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<TokioIo<OriginSocket>, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        let connector = self.clone();
        Box::pin(async move {
            let stream = match connector {
                Connector::Tcp(mut tcp) => Either::Left(tcp.call(uri).await?.into_inner()),
                Connector::Unix(path) => Either::Right(UnixStream::connect(path).await?),
            };
            Ok(TokioIo::new(OriginSocket { stream, used: ConnectionUsed::default(), read_ended: false }))
        })
    }
}

/// Connects to `address`, whatever a request's URI says. It puts one time limit on all steps of that: the lookup, the
/// connecting and the TLS handshake.
#[derive(Clone)]
pub struct TimedConnector<C> {
    pub inner: C,
    pub address: Uri,
    pub limit: Duration,
}

impl<C: Service<Uri, Error = BoxError, Future: Send + 'static>> Service<Uri> for TimedConnector<C> {
    type Response = C::Response;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<C::Response, BoxError>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, _: Uri) -> Self::Future {
        let connecting = timeout(self.limit, self.inner.call(self.address.clone()));
        Box::pin(async { connecting.await.map_err(|_| "no connection within origin.connect_timeout")? })
    }
}

pub struct OriginSocket {
    stream: Either<TcpStream, UnixStream>,
    used: ConnectionUsed,
    read_ended: bool,
}

impl OriginSocket {
    /// An origin may answer and close in the middle of an upload. hyper would stop at the failed write and lose that
    /// answer. The write is therefore reported as a success, and the next read finds the answer or the failure.
    fn ignore_early_close(
        &self,
        written: Poll<io::Result<usize>>,
        length: impl FnOnce() -> usize,
    ) -> Poll<io::Result<usize>> {
        written.map(|written| match written.as_ref().map_err(io::Error::kind) {
            Err(io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset) if !self.read_ended => Ok(length()),
            _ => written,
        })
    }
}

impl Connection for OriginSocket {
    fn connected(&self) -> Connected {
        Connected::new().extra(self.used.clone())
    }
}

impl AsyncRead for OriginSocket {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let room = buffer.remaining();
        let read = poll_read_little(&mut self.stream, cx, buffer);
        self.read_ended |= read.is_ready() && buffer.remaining() == room;
        read
    }
}

impl AsyncWrite for OriginSocket {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write(cx, bytes);
        self.ignore_early_close(written, || bytes.len())
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write_vectored(cx, slices);
        self.ignore_early_close(written, || slices.iter().map(|slice| slice.len()).sum())
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
