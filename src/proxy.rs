//! One request: look it up, and respond or pass it on.

mod hit;
mod miss;
mod pass;
mod preconditions;
mod prepared;
mod purge_method;
mod respond;
mod status;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{Method, Response};
use http_body_util::BodyExt;
use hyper::body::Body as _;
use hyper::upgrade::OnUpgrade;

use crate::body::Body;
use crate::fill::{Cache, LiveConfig, LiveRoute};
use crate::fleet::WindowAction;
use crate::metrics::{METRICS, Served};
use crate::policy::{Bypass, Counted, Job, Read, Request, RequestFlags, Url};
use crate::purge::Purger;
use crate::refresh::Refreshes;
use crate::{clock, origin};
use status::{Reply, Status};

pub use purge_method::{is_purge, purge_request};
pub use status::Rejection;

pub struct Proxy {
    pub cache: Arc<Cache>,
    pub refreshes: Arc<Refreshes>,
    pub purger: Arc<Purger>,
}

/// A hit in memory is answered on the spot, and so pays for no future.
pub enum Handled {
    Now(Response<Body>),
    Later(BoxFuture<'static, Response<Body>>),
}

/// A request that cannot be answered on the spot.
struct Exchange {
    proxy: Arc<Proxy>,
    site: Arc<LiveConfig>,
    lane: Arc<LiveRoute>,
    started: Instant,
}

impl Proxy {
    pub fn handle(self: &Arc<Proxy>, request: http::Request<Body>, peer: Option<IpAddr>) -> Handled {
        let (started, site) = (Instant::now(), self.cache.site.load());
        let (mut parts, body) = request.into_parts();
        let upgrade = if parts.extensions.is_empty() { None } else { parts.extensions.remove::<OnUpgrade>() };
        let mut request = match Request::new(parts, peer) {
            Ok(request) => request,
            Err(malformed) => return Handled::Now(self.reject(Rejection::Malformed(malformed))),
        };
        let resolved = site.resolve(&mut request, !body.is_end_stream());
        let (lane, flags) = (resolved.lane, resolved.flags);
        let rejection = if request.target().len() > Url::LONGEST_TARGET {
            Some(Rejection::UrlTooLong)
        } else if flags.via && origin::has_looped(&request.headers) {
            Some(Rejection::Loop)
        } else {
            resolved.unfit.filter(|_| !purge_method::is_purge(&request.method)).map(Rejection::from)
        };
        if let Some(rejection) = rejection {
            return Handled::Now(finish(lane, Reply::rejected(rejection), started));
        }

        let visit = || Exchange { proxy: self.clone(), site: Arc::clone(&site), lane: lane.clone(), started };
        let counts_hits = lane.route.rate_limits.iter().any(|limit| limit.count == Counted::Requests);
        if flags.bypass.is_some() || request.method == Method::POST || counts_hits {
            let visit = visit();
            return Handled::Later(Box::pin(async move {
                finish(&visit.lane, visit.admit(request, flags, body, upgrade).await, started)
            }));
        }

        let (mut read, now) = (Read::new(request, flags, Bytes::new(), &lane.route), clock::at(started));
        let found = self.cache.memory.find_alike(&mut read, &lane.route, now);
        if let Some((response, served)) = self.hit_now(&site, lane, &mut read, &found, now) {
            lane.metrics.count(served, started);
            return Handled::Now(response);
        }
        let visit = visit();
        Handled::Later(Box::pin(
            async move { finish(&visit.lane, visit.read(Arc::new(read), Some(found)).await, started) },
        ))
    }

    /// Answers a request that never gets as far as a route.
    pub fn reject(&self, rejection: Rejection) -> Response<Body> {
        finish(&self.cache.site.load().lanes[0], Reply::rejected(rejection), Instant::now())
    }
}

fn finish(lane: &LiveRoute, reply: Reply, started: Instant) -> Response<Body> {
    let Reply { mut response, status, served } = reply;
    if let (Status::Own(reason), Served::Rejected) = (status, served) {
        METRICS.rejections.with_label_values(&[lane.route.name.as_str(), reason]).inc();
    }
    status.append_to(response.headers_mut());
    lane.metrics.count(served, started);
    response
}

impl Exchange {
    /// Applies the rate limits that come before the cache, then reads, writes or passes.
    async fn admit(
        &self,
        mut request: Request,
        mut flags: RequestFlags,
        mut body: Body,
        upgrade: Option<OnUpgrade>,
    ) -> Reply {
        let (cache, route) = (&self.proxy.cache, &self.lane.route);
        // Anyone can claim to be the kubelet, but only a request that came straight here may be believed.
        if flags.bypass == Some(Bypass::Probe)
            && request.method.is_safe()
            && !request.headers.contains_key("x-forwarded-for")
            && cache.spares_probe(&self.lane, &request)
        {
            return self.forward(request, body, None, Status::Bypass(Bypass::Probe.into())).await;
        }
        if let Err(wait) = cache.charge(&self.lane, &request, Counted::Requests, WindowAction::Take).await {
            return Reply::rejected(Rejection::RateLimit(wait));
        }
        if purge_method::is_purge(&request.method) {
            return Box::pin(self.purge(&request)).await;
        }
        let mut keyed = None;
        if request.method == Method::POST && !flags.writes(&request.method, route) {
            match Box::pin(tokio::time::timeout(self.lane.timeout(), gather(body))).await {
                Ok(Gathered::Whole(whole)) => (keyed, body) = (Some(whole.clone()), whole.into()),
                Ok(Gathered::TooLarge(all)) => body = all,
                Ok(Gathered::Broken) | Err(_) => return Reply::rejected(Rejection::Body),
            }
            flags.scan_body(&request, keyed.as_deref());
        }
        let writes = flags.writes(&request.method, route);
        if writes && let Err(wait) = cache.charge(&self.lane, &request, Counted::Writes, WindowAction::Take).await {
            return Reply::rejected(Rejection::RateLimit(wait));
        }
        if flags.bypass.is_some() && preconditions::has_weak_tag(&request) {
            Box::pin(self.restore_strong_tags(&mut request)).await;
        }
        let status = match flags.bypass {
            None => {
                return Box::pin(self.read(Read::new(request, flags, keyed.unwrap_or_default(), route).into(), None))
                    .await;
            }
            Some(Bypass::Method) => Status::Method,
            Some(bypass) => Status::Bypass(bypass.into()),
        };
        if writes {
            self.write(request, body, upgrade, status).await
        } else {
            self.pass(request, body, upgrade, status).await
        }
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
