//! Takes each request on the admin listener to its handler.

use std::sync::Arc;
use std::time::Instant;

use http::{Method, Request, Response, StatusCode};
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::entries::Listings;
use super::explain::Explainer;
use super::input::{NoQuery, json_body, query};
use super::rankings::Rankings;
use super::response::{ApiError, ApiResult, ok, wrong_method};
use super::routes::{self, AdminRoute, ApiRoute, ProbeRoute};
use super::{access, live, purge, refresh, status};
use crate::body::Body;
use crate::config::Address;
use crate::proxy::Proxy;

pub struct Admin {
    proxy: Arc<Proxy>,
    node: String,
    /// The address of the admin listener, which a reload cannot change.
    bound: Address,
    started: Instant,
    stopping: CancellationToken,
    rankings: Arc<Rankings>,
    listings: Listings,
    explainer: Explainer,
}

impl Admin {
    pub fn new(proxy: Arc<Proxy>, node: String, bound: Address, stopping: CancellationToken) -> Admin {
        let rankings = Arc::new(Rankings::new(proxy.clone()));
        let listings = Listings::new(proxy.clone(), rankings.clone());
        let explainer = Explainer { proxy: proxy.clone() };
        Admin { proxy, node, bound, started: Instant::now(), stopping, rankings, listings, explainer }
    }

    /// Collects the hit counts that `/top`, `/entries` and `/tags` show. It runs until it is dropped.
    pub async fn gather_hits(self: Arc<Admin>) {
        self.rankings.gather_hits().await;
    }

    pub async fn handle(&self, request: Request<Body>) -> Response<Body> {
        self.route(request).await.unwrap_or_else(ApiError::into_response)
    }

    async fn route(&self, request: Request<Body>) -> ApiResult {
        let route = routes::find(request.uri().path());
        let reads = matches!(*request.method(), Method::GET | Method::HEAD);
        if reads && let Some(AdminRoute::Probe(probe)) = route {
            return self.probe(probe);
        }
        let token = self.proxy.cache.live.load().config.admin.token.clone();
        let allowed = access::check(request.headers(), token.as_ref(), &self.bound);
        // The dashboard's files are served without the token, because it is the page that asks the user for it.
        if reads
            && (token.is_some() || allowed.is_ok())
            && let Some(AdminRoute::Dashboard(file)) = route
        {
            return Ok(file.response());
        }
        allowed?;
        let Some(AdminRoute::Api(call)) = route else {
            return Err(ApiError(StatusCode::NOT_FOUND, "no such call".into()));
        };
        match call.takes_post() {
            true if request.method() != Method::POST => Ok(wrong_method("POST")),
            false if !reads => Ok(wrong_method("GET, HEAD")),
            _ => self.call(call, request).await,
        }
    }

    fn probe(&self, probe: ProbeRoute) -> ApiResult {
        match probe {
            ProbeRoute::Readiness if self.stopping.is_cancelled() => {
                Err(ApiError(StatusCode::SERVICE_UNAVAILABLE, "stopping".into()))
            }
            ProbeRoute::Health | ProbeRoute::Readiness => ok(&json!({"status": "ok"})),
            ProbeRoute::Metrics => Ok(status::metrics(&self.proxy)),
        }
    }

    async fn call(&self, call: ApiRoute, request: Request<Body>) -> ApiResult {
        match call {
            ApiRoute::Purge => purge::purge(&self.proxy, json_body(request).await?).await,
            ApiRoute::Refresh => refresh::refresh(&self.proxy, json_body(request).await?).await,
            ApiRoute::Explain => self.explainer.explain(json_body(request).await?).await,
            ApiRoute::Entries => self.listings.entries(query(&request)?).await,
            ApiRoute::Tags => self.listings.tags(query(&request)?).await,
            ApiRoute::Top => self.rankings.top(query(&request)?).await,
            ApiRoute::Events => {
                let NoQuery {} = query(&request)?;
                Ok(live::events(request.headers(), self.stopping.clone()))
            }
            ApiRoute::Status => {
                let NoQuery {} = query(&request)?;
                ok(&status::status(&self.proxy, &self.node, self.started))
            }
        }
    }
}
