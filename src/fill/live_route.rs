//! A route at run time: its rules, its origin and its metrics.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::{Response, header};
use ipnet::IpNet;
use tracing::debug;

use super::limits::OriginLimits;
use super::unique_headers::UniqueHeaders;
use crate::body::Body;
use crate::events::{self, Kind};
use crate::machine::RouteState;
use crate::metrics::RouteMetrics;
use crate::origin::{self, Origin};
use crate::policy::{CredentialMode, Read, Request, Route, is_failure};

pub struct LiveRoute {
    pub state: Arc<RouteState>,
    pub metrics: RouteMetrics,
    pub unique_headers: UniqueHeaders,
    /// Shared by all routes.
    pub limits: Arc<OriginLimits>,
    pub(super) origin: Origin,
    pub(super) trusted_proxies: Arc<[IpNet]>,
}

impl LiveRoute {
    pub(super) fn new(rules: Route, origin: Origin, limits: Arc<OriginLimits>, trusted_proxies: Arc<[IpNet]>) -> Self {
        LiveRoute {
            metrics: RouteMetrics::new(&rules.name),
            state: RouteState::new(rules, limits.settings.queue_wait, origin.timeout()).into(),
            unique_headers: UniqueHeaders::default(),
            limits,
            origin,
            trusted_proxies,
        }
    }

    pub fn rules(&self) -> &Route {
        &self.state.rules
    }

    pub fn timeout(&self) -> Duration {
        self.origin.timeout()
    }

    /// Sends a request to the origin, and counts it. The caller has seen to the limits.
    pub async fn send(&self, request: Request, body: Body) -> Result<Response<Body>, origin::Error> {
        let (started, uri) = (Instant::now(), request.uri.clone());
        self.metrics.origin_requests.inc();
        debug!(method = %request.method, "asking the origin");
        let answer = self.origin.send(request, body).await;
        debug!(
            status = answer.as_ref().ok().map(|response| response.status().as_u16()),
            "the origin request has ended"
        );
        self.metrics.origin_seconds.observe(started.elapsed().as_secs_f64());
        let failure = match &answer {
            Ok(response) if is_failure(response.status()) => format!("the origin answered {}", response.status()),
            Ok(_) | Err(origin::Error::Upload) => return answer,
            Err(error) => format!("the origin failed: {error}"),
        };
        self.metrics.origin_failures.inc();
        events::warn(Kind::Failure, uri.path().into(), failure);
        answer
    }

    /// [`LiveRoute::send`] for a request that has become a [`crate::policy::Read`].
    pub async fn send_read(&self, request: Request, body: Bytes) -> Result<Response<Body>, origin::Error> {
        let mut response = self.send(request, body.into()).await?;
        self.strip_set_cookie(&mut response);
        Ok(response)
    }

    /// Counts and reports a body that has ended early.
    pub fn note_broken_body(&self, read: &Read, error: &origin::Error) {
        self.metrics.origin_failures.inc();
        events::warn(Kind::Failure, read.request.uri.path().into(), format!("the origin's body broke off: {error}"));
    }

    /// Under `credentials: strip` the origin has not seen the client's session, and must not start a new one.
    pub fn strip_set_cookie(&self, response: &mut Response<Body>) {
        if self.rules().credentials.mode == CredentialMode::Strip {
            response.headers_mut().remove(header::SET_COOKIE);
        }
    }
}
