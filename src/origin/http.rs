//! An HTTP origin, over pooled connections.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::Context;
use arc_swap::ArcSwap;
use bytes::Bytes;
use http::uri::{Authority, PathAndQuery, Scheme};
use http::{Extensions, HeaderMap, Method, Response, StatusCode, Uri, Version, header};
use hyper::body::{Body as _, Incoming};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::{self, Client};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use rustls::ClientConfig;

use super::connector::{ConnectionUsed, Connector, TimedConnector};
use super::error::{Error, cause};
use super::forwarding;
use super::multiplexed::Multiplexed;
use super::raw_target::{PLACEHOLDER, RawTargetConnector};
use super::resolver::OriginResolver;
use super::streams;
use super::upload::UploadProgress;
use crate::body::Body;
use crate::config::{Endpoint, HttpOrigin};
use crate::names::NameLookup;
use crate::paced::paced;
use crate::policy::{Request, fields};
use crate::tls;

/// Many servers close an idle connection after 5 s. herdgate closes it first, because a POST that meets a closing
/// connection cannot be sent again.
const IDLE: Duration = Duration::from_secs(4);
/// How long a body is held for the origin's `100 Continue`. Clients commonly wait this long before they send anyway.
const CONTINUES_AFTER: Duration = Duration::from_secs(1);
/// A page may send a field for each cookie and each file to preload, and hyper's own limit is 100.
const MOST_FIELDS: usize = 1000;
/// Where a request has a Host, the authority of its URI only names the pool of connections. hyper hashes that several
/// times for each request, at about 200 instructions a letter in all.
const POOL_KEY: Authority = Authority::from_static("o");
const RESOLVED_EVERY: Duration = Duration::from_secs(5);

type Http1Connector = TimedConnector<HttpsConnector<Connector>>;
type Pool = Client<Http1Connector, Body>;

pub struct Http {
    pub settings: HttpOrigin,
    scheme: Scheme,
    authority: Authority,
    /// The scheme and the authority together.
    address: Uri,
    tls: ClientConfig,
    resolver: OriginResolver,
    pools: ArcSwap<Pools>,
}

struct Pools {
    http1: Pool,
    /// Opens a new connection each time, so that a retry cannot get another dead one.
    unpooled: Pool,
    http2: Multiplexed,
    /// The builder and the connector of `unpooled`, for a request that needs a connector of its own.
    unpooled_builder: legacy::Builder,
    connector: Http1Connector,
}

impl Pools {
    fn new(settings: &HttpOrigin, address: &Uri, tls: &ClientConfig, resolver: &OriginResolver) -> Pools {
        let connector = || HttpsConnectorBuilder::new().with_tls_config(tls.clone()).https_or_http();
        let http1 = connector().enable_http1().wrap_connector(Connector::new(settings, resolver));
        let http1 = TimedConnector { inner: http1, address: address.clone(), limit: settings.connect_timeout };
        let http2 = connector().enable_http2().wrap_connector(Connector::new(settings, resolver));
        let mut builder = Client::builder(TokioExecutor::new());
        builder
            .pool_timer(TokioTimer::new())
            .timer(TokioTimer::new())
            .pool_idle_timeout(IDLE)
            .http1_max_headers(MOST_FIELDS)
            .http1_max_buf_size(256 * 1024);
        let mut unpooled_builder = builder.clone();
        unpooled_builder.pool_max_idle_per_host(0);
        Pools {
            http1: builder.build(http1.clone()),
            unpooled: unpooled_builder.build(http1.clone()),
            http2: Multiplexed::new(http2, settings.connect_timeout),
            unpooled_builder,
            connector: http1,
        }
    }

    /// Sends a request on a new connection, with `target` in place of its own.
    fn request_with_raw_target(&self, request: http::Request<Body>, target: Bytes) -> legacy::ResponseFuture {
        self.unpooled_builder.build(RawTargetConnector { inner: self.connector.clone(), target }).request(request)
    }
}

impl Http {
    /// Connects to nothing yet.
    pub fn new(settings: HttpOrigin) -> anyhow::Result<Arc<Http>> {
        let (scheme, authority) = match &settings.endpoint {
            Endpoint::Tcp(scheme, authority) => (scheme.clone(), authority.clone()),
            Endpoint::Unix(_) => (Scheme::HTTP, Authority::from_static("localhost")),
        };
        let roots = if scheme == Scheme::HTTPS {
            tls::roots(settings.ca_file.as_deref()).context("origin.ca_file")?
        } else {
            rustls::RootCertStore::empty()
        };
        let address = Uri::builder().scheme(scheme.clone()).authority(authority.clone()).path_and_query("/").build()?;
        let (tls, resolver) = (tls::client(roots)?, OriginResolver::default());
        Ok(Arc::new(Http {
            pools: ArcSwap::from_pointee(Pools::new(&settings, &address, &tls, &resolver)),
            settings,
            scheme,
            authority,
            address,
            tls,
            resolver,
        }))
    }

    /// Replaces the pools when an address disappears from the DNS answer for the origin's name. It runs while the
    /// origin is in use. Each new connection looks the name up, but a busy connection would keep the old address for
    /// ever.
    pub async fn follow_name(origin: Weak<Http>) {
        let mut known = BTreeSet::new();
        while let Some(http) = origin.upgrade() {
            let host = http.authority.host();
            if matches!(http.settings.endpoint, Endpoint::Unix(_))
                || host.starts_with('[')
                || host.parse::<std::net::IpAddr>().is_ok()
            {
                return;
            }
            if let Ok(found) = http.resolver.current(&NameLookup::of(host)).await {
                let found = BTreeSet::from_iter(found.iter().copied());
                if !known.is_subset(&found) {
                    http.pools.store(Pools::new(&http.settings, &http.address, &http.tls, &http.resolver).into());
                }
                known = found;
            }
            drop(http);
            tokio::time::sleep(RESOLVED_EVERY).await;
        }
    }

    pub async fn send(&self, mut request: Request, body: Body) -> Result<Response<Body>, Error> {
        let grpc = request.version == Version::HTTP_2
            && fields::has_type(&request.headers, "application/grpc")
            && !fields::has_type(&request.headers, "application/grpc-web");
        let upgrading = request.upgrade.is_some();
        forwarding::prepare(&mut request, &self.settings);
        let body = if body.is_end_stream() { Body::default() } else { body };
        let streams = !matches!(body, Body::Whole(_));
        // hyper sends a 100 only to HTTP/1.1 clients.
        let expects = streams
            && request.version == Version::HTTP_11
            && fields::lists(&request.headers, header::EXPECT, "100-continue");
        // HTTP/2 has no request line to rewrite, so gRPC always gets the escaped target.
        let raw_target = request.raw_target.take().filter(|_| !grpc);
        if raw_target.is_some() {
            request.uri = Uri::from_static(PLACEHOLDER);
        }
        let mut outbound = self.outbound(request, body, grpc)?;
        let hold = expects.then(|| CONTINUES_AFTER.min(self.settings.timeout / 2));
        let upload = streams.then(|| UploadProgress::watch(&mut outbound, hold));
        // HTTP/2 has its own flow control.
        let outbound = if grpc { outbound } else { outbound.map(paced) };
        let stalled = async {
            match &upload {
                // A gRPC stream may be silent for any time, and has its own deadlines.
                _ if grpc => std::future::pending().await,
                Some(upload) => upload.stalled(self.settings.timeout).await,
                None => tokio::time::sleep(self.settings.timeout).await,
            }
        };
        let answer = tokio::select! {
            biased;
            answer = self.exchange(outbound, raw_target) => answer,
            () = stalled => Err(Error::Timeout),
        };
        let mut response = answer.map_err(|error| {
            if upload.as_ref().is_some_and(UploadProgress::waits_on_client) { Error::Upload } else { error }
        })?;
        if let Some(ConnectionUsed(used)) = response.extensions().get() {
            used.store(true, Relaxed);
        }
        *response.version_mut() = Version::HTTP_11;
        if response.status() != StatusCode::SWITCHING_PROTOCOLS {
            check_transfer_coding(response.headers_mut())?;
            fields::remove_hop_by_hop(response.headers_mut());
            // The client's body was never read. Its next bytes could be that body or a new request, so the connection
            // must close.
            if upload.as_ref().is_some_and(UploadProgress::is_held) {
                response.headers_mut().insert(header::CONNECTION, header::HeaderValue::from_static("close"));
            }
        } else if !upgrading {
            return Err(Error::Broken("it switched protocols unasked".into()));
        }
        Ok(if grpc { streams::tie_to_body(response) } else { response.map(Body::Incoming) })
    }

    fn outbound(&self, request: Request, body: Body, http2: bool) -> Result<http::Request<Body>, Error> {
        let target = request.uri.into_parts().path_and_query.unwrap_or(PathAndQuery::from_static("/"));
        let (mut head, ()) = http::Request::new(()).into_parts();
        (head.method, head.headers) = (request.method, request.headers);
        let authority = if http2 {
            head.version = Version::HTTP_2;
            head.headers.remove(header::CONNECTION);
            // RFC 9113 §8.3.1: :authority takes the place of Host.
            head.headers.remove(header::HOST).and_then(|host| host.as_bytes().try_into().ok())
        } else {
            if body.size_hint().exact().is_none() {
                // hyper would take a GET of unknown length to have no body.
                head.headers.insert(header::TRANSFER_ENCODING, header::HeaderValue::from_static("chunked"));
            }
            head.headers.contains_key(header::HOST).then_some(POOL_KEY)
        };
        let authority = authority.unwrap_or_else(|| self.authority.clone());
        let uri = Uri::builder().scheme(self.scheme.clone()).authority(authority).path_and_query(target).build();
        head.uri = uri.map_err(|error| Error::Unreachable(error.to_string()))?;
        Ok(http::Request::from_parts(head, body))
    }

    /// An origin may close a pooled connection just as it is used. Only a GET or HEAD is safe to send again then.
    async fn exchange(
        &self,
        request: http::Request<Body>,
        raw_target: Option<Bytes>,
    ) -> Result<Response<Incoming>, Error> {
        let pools = self.pools.load_full();
        if request.version() == Version::HTTP_2 {
            return Box::pin(pools.http2.send(self.address.clone(), request)).await;
        }
        if let Some(target) = raw_target {
            return pools.request_with_raw_target(request, target).await.map_err(|error| describe(&error));
        }
        let (head, body) = request.into_parts();
        let spare = (matches!(head.method, Method::GET | Method::HEAD) && body.is_end_stream()).then(|| head.clone());
        let answer = match (pools.http1.request(http::Request::from_parts(head, body)).await, spare) {
            (Err(error), Some(head)) if died_on_reuse(&error) => {
                pools.unpooled.request(http::Request::from_parts(head, Body::default())).await
            }
            (answer, _) => answer,
        };
        answer.map_err(|error| describe(&error))
    }
}

fn check_transfer_coding(headers: &mut HeaderMap) -> Result<(), Error> {
    if !headers.contains_key(header::TRANSFER_ENCODING) {
        return Ok(());
    }
    // RFC 9112 §6.3: the chunks decide where the body ends, and a Content-Length beside them must be ignored.
    headers.remove(header::CONTENT_LENGTH);
    // RFC 9112 §7.2: hyper decodes only `chunked`. The client would get any other coding without being told.
    let coded = |coding| fields::lists(headers, header::TRANSFER_ENCODING, coding);
    if ["gzip", "x-gzip", "deflate", "compress", "x-compress"].into_iter().any(coded) {
        return Err(Error::Broken("it used a transfer coding that was not offered".into()));
    }
    Ok(())
}

/// Whether a connection that had carried a response before was closed without an answer to this request.
fn died_on_reuse(error: &legacy::Error) -> bool {
    let mut extras = Extensions::new();
    error.connect_info().inspect(|connection| connection.get_extras(&mut extras));
    let garbled =
        std::error::Error::source(error).and_then(|cause| cause.downcast_ref()).is_some_and(hyper::Error::is_parse);
    !garbled && extras.get().is_some_and(|ConnectionUsed(used)| used.load(Relaxed))
}

fn describe(error: &legacy::Error) -> Error {
    let cause = cause(error);
    if error.is_connect() { Error::Unreachable(cause) } else { Error::Broken(cause) }
}
