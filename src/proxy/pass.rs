//! Requests that go to the origin as they are: writes, tunnels, and reads that the cache cannot help.

use http::{HeaderMap, StatusCode};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;

use super::status::{Reply, Status};
use super::{Rejection, Visit};
use crate::body::Body;
use crate::fill::{Failure, Urgency};
use crate::metrics::{Held, METRICS};
use crate::origin;
use crate::policy::Request;
use crate::purge::Write;

fn unanswered(error: &origin::Error) -> Reply {
    match error {
        origin::Error::Upload => Reply::rejected(Rejection::Body),
        _ => Reply::failed(Failure::from(error), Status::Bypass(error.detail())),
    }
}

impl Visit {
    async fn take_rate(&self) -> Result<(), Reply> {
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
        let mut response = match self.lane.send(request, body).await {
            Ok(response) => response,
            Err(error) => return unanswered(&error),
        };
        if let Some(client) = upgrade.filter(|_| response.status() == StatusCode::SWITCHING_PROTOCOLS) {
            // A stopping node waits for it, so that the origin can end it properly.
            self.proxy.cache.tasks.spawn(tunnel(client, hyper::upgrade::on(&mut response)));
        }
        Reply::passed(response, status)
    }

    /// A write is its own task: the origin may carry it out after the client has gone, and the purge must follow.
    pub(super) async fn write(&self, request: Request, body: Body) -> Reply {
        if let Err(reply) = self.take_rate().await {
            return reply;
        }
        let (lane, purger) = (self.lane.clone(), self.proxy.purger.clone());
        let write = Write::new(&self.site, &lane.route, &request);
        let (mut gone, _here) = tokio::sync::oneshot::channel::<()>();
        let task = self.proxy.cache.tasks.spawn(async move {
            // A call with no deadline of its own, such as a gRPC stream, ends some time after its client.
            let abandoned = async {
                gone.closed().await;
                tokio::time::sleep(lane.timeout()).await;
            };
            let answer = tokio::select! {
                biased;
                answer = lane.send(request, body) => answer,
                () = abandoned => Err(origin::Error::Timeout),
            };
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
        match task.await.unwrap_or_else(|error| Err(origin::Error::Broken(error.to_string()))) {
            Ok(response) => Reply::passed(response, Status::Method),
            Err(error) => unanswered(&error),
        }
    }
}

async fn tunnel(client: OnUpgrade, origin: OnUpgrade) {
    if let Ok((client, origin)) = tokio::try_join!(client, origin) {
        let _open = Held::new(&METRICS.connections);
        let _ = tokio::io::copy_bidirectional(&mut TokioIo::new(client), &mut TokioIo::new(origin)).await;
    }
}
