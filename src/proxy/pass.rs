//! Requests that go to the origin as they are: writes, tunnels, and reads that the cache cannot help.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use http::{HeaderMap, Response, StatusCode};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;

use super::exchange::Exchange;
use super::status::{Rejection, Reply, Status};
use crate::body::Body;
use crate::fill::{Urgency, failure_kind, rate_limits};
use crate::machine::Failure;
use crate::metrics::{Gauged, METRICS};
use crate::origin;
use crate::policy::{Request, is_null};
use crate::purge::Write;

fn unanswered(error: &origin::Error) -> Reply {
    match error {
        origin::Error::Upload => Reply::rejected(Rejection::Body),
        _ => Reply::failed(Failure::unanswered(failure_kind(error)), Status::Bypass(failure_kind(error).into())),
    }
}

pub async fn take_rate(exchange: &Exchange) -> Result<(), Reply> {
    let taken =
        exchange.route.limits.take_rate(&exchange.proxy.cache.windows, Urgency::Client, exchange.started.into()).await;
    taken.map_err(|overloaded| Reply::rejected(Rejection::Overloaded(overloaded.retry_after)))
}

/// A read, under the limits on misses and on the origin's rate.
pub async fn read(
    exchange: &Exchange,
    request: Request,
    body: Body,
    upgrade: Option<OnUpgrade>,
    status: Status,
) -> Reply {
    let cache = &exchange.proxy.cache;
    if let Err(wait) = rate_limits::charge_miss(&cache.windows, &exchange.route, &request).await {
        return Reply::rejected(Rejection::RateLimit(wait));
    }
    if let Err(reply) = take_rate(exchange).await {
        return reply;
    }
    let charged = (!exchange.route.rules().rate_limits.is_empty()).then(|| request.clone());
    let reply = forward(exchange, request, body, upgrade, status).await;
    if let Some(request) = charged.filter(|_| is_null(reply.response.status())) {
        rate_limits::charge_null(&cache.windows, &exchange.route, &request).await;
    }
    reply
}

pub async fn forward(
    exchange: &Exchange,
    request: Request,
    body: Body,
    upgrade: Option<OnUpgrade>,
    status: Status,
) -> Reply {
    match exchange.route.send(request, body).await {
        Ok(response) => passed(exchange, response, upgrade, status),
        Err(error) => unanswered(&error),
    }
}

fn passed(exchange: &Exchange, mut response: Response<Body>, upgrade: Option<OnUpgrade>, status: Status) -> Reply {
    if let Some(client) = upgrade.filter(|_| response.status() == StatusCode::SWITCHING_PROTOCOLS) {
        // A stopping node waits for it, so that the origin can end it properly.
        exchange.proxy.cache.passes.spawn(tunnel(client, hyper::upgrade::on(&mut response)));
    }
    Reply::passed(response, status)
}

/// The origin may carry out a write after its client has gone, and the purge must follow all the same.
pub async fn write(
    exchange: &Exchange,
    request: Request,
    body: Body,
    upgrade: Option<OnUpgrade>,
    status: Status,
) -> Reply {
    if let Err(reply) = take_rate(exchange).await {
        return reply;
    }
    let (route, purger) = (exchange.route.clone(), exchange.proxy.purger.clone());
    let write = Write::new(&exchange.live, route.rules(), &request);
    let work = Box::pin(async move {
        let answer = route.send(request, body).await;
        let none = HeaderMap::new();
        let done = match &answer {
            Ok(response) => Some(response.headers()).filter(|_| response.status().as_u16() < 400),
            // With no answer, the write may or may not have happened.
            Err(error) => matches!(error, origin::Error::Broken(_) | origin::Error::Timeout).then_some(&none),
        };
        if let Some(headers) = done {
            purger.after_write(write, headers).await;
        }
        answer
    });
    match (Detachable { work: Some(work), exchange }).await {
        Ok(response) => passed(exchange, response, upgrade, status),
        Err(error) => unanswered(&error),
    }
}

/// Work that goes on in a task of its own if the request is dropped.
struct Detachable<'a, F: Future<Output: Send> + Unpin + Send + 'static> {
    work: Option<F>,
    exchange: &'a Exchange,
}

impl<F: Future<Output: Send> + Unpin + Send> Future for Detachable<'_, F> {
    type Output = F::Output;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let polled = self.work.as_mut().map_or(Poll::Pending, |work| Pin::new(work).poll(cx));
        self.work.take_if(|_| polled.is_ready());
        polled
    }
}

impl<F: Future<Output: Send> + Unpin + Send> Drop for Detachable<'_, F> {
    fn drop(&mut self) {
        if let Some(work) = self.work.take().filter(|_| !std::thread::panicking()) {
            // The origin's own timeout ends all but a gRPC stream, which has none.
            self.exchange
                .proxy
                .cache
                .passes
                .spawn(tokio::time::timeout(self.exchange.route.timeout() * 2 + Duration::from_secs(2), work));
        }
    }
}

async fn tunnel(client: OnUpgrade, origin: OnUpgrade) {
    if let Ok((client, origin)) = tokio::try_join!(client, origin) {
        let _open = Gauged::new(&METRICS.connections);
        let _ = tokio::io::copy_bidirectional(&mut TokioIo::new(client), &mut TokioIo::new(origin)).await;
    }
}
