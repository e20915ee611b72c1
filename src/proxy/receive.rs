//! The first step of every request: check it, find its route, and choose the next step.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{Method, Response};
use http_body_util::BodyExt;
use hyper::body::Body as _;
use hyper::upgrade::OnUpgrade;
use tracing::{Instrument, Span, debug, debug_span};

use super::exchange::{Exchange, Proxy};
use super::status::{Rejection, Reply, Status};
use super::{hit, miss, pass, preconditions, purge_method};
use crate::body::Body;
use crate::fill::{LiveRoute, Routed, rate_limits};
use crate::metrics::{METRICS, Served};
use crate::policy::sql::Unfit;
use crate::policy::{Bypass, Counted, Job, Read, Request, RequestFlags, Url};
use crate::{clock, origin};

/// A hit in memory is answered on the spot, and so pays for no future.
pub enum Handled {
    Now(Response<Body>),
    Later(BoxFuture<'static, Response<Body>>),
}

impl Handled {
    fn later(response: impl Future<Output = Response<Body>> + Send + 'static, span: &Span) -> Handled {
        // The future is large, so it is boxed first. Wrapping it would copy it.
        let response = Box::pin(response);
        Handled::Later(if span.is_disabled() { response } else { Box::pin(response.instrument(span.clone())) })
    }
}

pub fn handle(proxy: &Arc<Proxy>, request: http::Request<Body>, peer: Option<IpAddr>) -> Handled {
    let (started, live) = (Instant::now(), proxy.cache.live.load());
    let (mut parts, body) = request.into_parts();
    // The query is left out of the log, since it may hold a secret.
    let span = debug_span!("request", id = rand::random::<u32>(), method = %parts.method, path = parts.uri.path());
    let _in_span = span.enter();
    let upgrade = if parts.extensions.is_empty() { None } else { parts.extensions.remove::<OnUpgrade>() };
    let mut request = match Request::new(parts, peer) {
        Ok(request) => request,
        Err(malformed) => return Handled::Now(reject(proxy, Rejection::Malformed(malformed))),
    };
    let Routed { route, flags, unfit } = live.route(&mut request, !body.is_end_stream());
    debug!(route = route.rules().name, bypass = flags.bypass.map(<&str>::from), "received");
    if let Some(rejection) = rejection_of(&request, flags, unfit) {
        return Handled::Now(finish(route, Reply::rejected(rejection), started));
    }

    let exchange = || Exchange { proxy: proxy.clone(), live: Arc::clone(&live), route: route.clone(), started };
    let counts_hits = route.rules().rate_limits.iter().any(|limit| limit.count == Counted::Requests);
    if flags.bypass.is_some() || request.method == Method::POST || counts_hits {
        let exchange = exchange();
        let reply =
            async move { finish(&exchange.route, admit(&exchange, request, flags, body, upgrade).await, started) };
        return Handled::later(reply, &span);
    }

    let (mut read, now) = (Read::new(request, flags, Bytes::new(), route.rules()), clock::at(started));
    let found = proxy.cache.memory.find_alike(&mut read, route.rules(), now);
    if let Some(reply) = hit::from_memory(proxy, &live, route, &mut read, &found, now) {
        return Handled::Now(finish(route, reply, started));
    }
    let exchange = exchange();
    let reply = async move { finish(&exchange.route, miss::answer(&exchange, read, Some(found)).await, started) };
    Handled::later(reply, &span)
}

/// Answers a request that never gets as far as a route.
pub fn reject(proxy: &Proxy, rejection: Rejection) -> Response<Body> {
    finish(&proxy.cache.live.load().routes[0], Reply::rejected(rejection), Instant::now())
}

fn rejection_of(request: &Request, flags: RequestFlags, unfit: Option<Unfit>) -> Option<Rejection> {
    if request.target().len() > Url::LONGEST_TARGET {
        Some(Rejection::UrlTooLong)
    } else if flags.via && origin::has_looped(&request.headers) {
        Some(Rejection::Loop)
    } else {
        unfit.filter(|_| !purge_method::is_purge(&request.method)).map(Rejection::from)
    }
}

/// The last step of every request.
#[inline]
fn finish(route: &LiveRoute, Reply { mut response, status, served }: Reply, started: Instant) -> Response<Body> {
    if let (Status::Generated(reason), Served::Rejected) = (status, served) {
        METRICS.rejections.with_label_values(&[route.rules().name.as_str(), reason]).inc();
    }
    status.append_to(response.headers_mut());
    route.metrics.count(served, started);
    debug!(status = response.status().as_u16(), result = <&str>::from(served), "answered");
    response
}

/// Applies the rate limits that come before the cache, and then reads, writes or passes.
async fn admit(
    exchange: &Exchange,
    mut request: Request,
    mut flags: RequestFlags,
    mut body: Body,
    upgrade: Option<OnUpgrade>,
) -> Reply {
    let (windows, route, rules) = (&exchange.proxy.cache.windows, &exchange.route, exchange.route.rules());
    // Anyone can claim to be the kubelet, but only a request that came straight here may be believed.
    if flags.bypass == Some(Bypass::Probe)
        && request.method.is_safe()
        && !request.headers.contains_key("x-forwarded-for")
        && rate_limits::spares_probe(windows, route, &request)
    {
        return pass::forward(exchange, request, body, None, Status::Bypass(Bypass::Probe.into())).await;
    }
    if let Err(wait) = rate_limits::charge(windows, route, &request, Counted::Requests).await {
        return Reply::rejected(Rejection::RateLimit(wait));
    }
    if purge_method::is_purge(&request.method) {
        return Box::pin(purge_method::purge(exchange, &request)).await;
    }
    let mut keyed_body = None;
    if request.method == Method::POST && !flags.writes(&request.method, rules) {
        match Box::pin(tokio::time::timeout(route.timeout(), gather(body))).await {
            Ok(Gathered::Whole(whole)) => (keyed_body, body) = (Some(whole.clone()), whole.into()),
            Ok(Gathered::TooLarge(all)) => body = all,
            Ok(Gathered::Broken) | Err(_) => return Reply::rejected(Rejection::Body),
        }
        flags.scan_body(&request, keyed_body.as_deref());
    }
    let Some(bypass) = flags.bypass else {
        let read = Read::new(request, flags, keyed_body.unwrap_or_default(), rules);
        return Box::pin(miss::answer(exchange, read, None)).await;
    };
    let writes = flags.writes(&request.method, rules);
    if writes && let Err(wait) = rate_limits::charge(windows, route, &request, Counted::Writes).await {
        return Reply::rejected(Rejection::RateLimit(wait));
    }
    if preconditions::has_weak_tag(&request) {
        Box::pin(preconditions::restore_strong_tags(exchange, &mut request)).await;
    }
    let status = if bypass == Bypass::Method { Status::Method } else { Status::Bypass(bypass.into()) };
    match writes {
        true => pass::write(exchange, request, body, upgrade, status).await,
        false => pass::read(exchange, request, body, upgrade, status).await,
    }
}

/// The body of a POST that may be a read.
enum Gathered {
    Whole(Bytes),
    /// It is too large for a key. This is all of it, as a stream.
    TooLarge(Body),
    Broken,
}

async fn gather(mut body: Body) -> Gathered {
    if body.size_hint().lower() > Job::LARGEST_BODY as u64 {
        return Gathered::TooLarge(body);
    }
    let mut gathered = Vec::new();
    while let Some(frame) = body.frame().await {
        let Ok(frame) = frame else { return Gathered::Broken };
        gathered.extend_from_slice(&frame.into_data().unwrap_or_default());
        if gathered.len() > Job::LARGEST_BODY {
            return Gathered::TooLarge(body.after([gathered.into()]));
        }
    }
    Gathered::Whole(gathered.into())
}
