//! Requests that go to the origin as they are: writes, tunnels, and reads that the cache cannot help.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use http::{HeaderMap, Response, StatusCode};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;

use super::status::{Reply, Status};
use super::{Exchange, Rejection};
use crate::body::Body;
use crate::fill::{Failure, Urgency};
use crate::metrics::{Gauged, METRICS};
use crate::origin;
use crate::policy::Request;
use crate::purge::Write;

fn unanswered(error: &origin::Error) -> Reply {
    match error {
        origin::Error::Upload => Reply::rejected(Rejection::Body),
        _ => Reply::failed(Failure::from(error), Status::Bypass(error.detail())),
    }
}

impl Exchange {
    pub(super) async fn take_rate(&self) -> Result<(), Reply> {
        let taken = self.proxy.cache.take_rate(&self.lane, Urgency::Client, self.started.into()).await;
        taken.map_err(|overloaded| Reply::rejected(Rejection::Overloaded(overloaded.retry_after)))
    }

    /// A read, under the limits on misses and on the origin's rate.
    pub(super) async fn pass(&self, request: Request, body: Body, upgrade: Option<OnUpgrade>, status: Status) -> Reply {
        let cache = &self.proxy.cache;
        if let Err(wait) = cache.charge_miss(&self.lane, &request).await {
            return Reply::rejected(Rejection::RateLimit(wait));
        }
        if let Err(reply) = self.take_rate().await {
            return reply;
        }
        let charged = (!self.lane.route.rate_limits.is_empty()).then(|| request.clone());
        let reply = self.forward(request, body, upgrade, status).await;
        if let Some(request) = charged.filter(|_| matches!(reply.response.status().as_u16(), 404 | 410)) {
            cache.charge_null(&self.lane, &request).await;
        }
        reply
    }

    pub(super) async fn forward(
        &self,
        request: Request,
        body: Body,
        upgrade: Option<OnUpgrade>,
        status: Status,
    ) -> Reply {
        match self.lane.send(request, body).await {
            Ok(response) => self.passed(response, upgrade, status),
            Err(error) => unanswered(&error),
        }
    }

    fn passed(&self, mut response: Response<Body>, upgrade: Option<OnUpgrade>, status: Status) -> Reply {
        if let Some(client) = upgrade.filter(|_| response.status() == StatusCode::SWITCHING_PROTOCOLS) {
            // A stopping node waits for it, so that the origin can end it properly.
            self.proxy.cache.tasks.spawn(tunnel(client, hyper::upgrade::on(&mut response)));
        }
        Reply::passed(response, status)
    }

    /// The origin may carry out a write after its client has gone, and the purge must follow all the same.
    pub(super) async fn write(
        &self,
        request: Request,
        body: Body,
        upgrade: Option<OnUpgrade>,
        status: Status,
    ) -> Reply {
        if let Err(reply) = self.take_rate().await {
            return reply;
        }
        let (lane, purger) = (self.lane.clone(), self.proxy.purger.clone());
        let write = Write::new(&self.site, &lane.route, &request);
        let work = Box::pin(async move {
            let answer = lane.send(request, body).await;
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
        match (Lasting { work: Some(work), visit: self }).await {
            Ok(response) => self.passed(response, upgrade, status),
            Err(error) => unanswered(&error),
        }
    }
}

/// Work that goes on in a task of its own if the request is dropped.
struct Lasting<'a, F: Future<Output: Send> + Unpin + Send + 'static> {
    work: Option<F>,
    visit: &'a Exchange,
}

impl<F: Future<Output: Send> + Unpin + Send> Future for Lasting<'_, F> {
    type Output = F::Output;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let polled = self.work.as_mut().map_or(Poll::Pending, |work| Pin::new(work).poll(cx));
        self.work.take_if(|_| polled.is_ready());
        polled
    }
}

impl<F: Future<Output: Send> + Unpin + Send> Drop for Lasting<'_, F> {
    fn drop(&mut self) {
        if let Some(work) = self.work.take().filter(|_| !std::thread::panicking()) {
            // The origin's own timeout ends all but a gRPC stream, which has none.
            self.visit
                .proxy
                .cache
                .tasks
                .spawn(tokio::time::timeout(self.visit.lane.timeout() * 2 + Duration::from_secs(2), work));
        }
    }
}

async fn tunnel(client: OnUpgrade, origin: OnUpgrade) {
    if let Ok((client, origin)) = tokio::try_join!(client, origin) {
        let _open = Gauged::new(&METRICS.connections);
        let _ = tokio::io::copy_bidirectional(&mut TokioIo::new(client), &mut TokioIo::new(origin)).await;
    }
}
