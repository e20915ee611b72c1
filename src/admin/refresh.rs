//! `/refresh`.

use http::StatusCode;
use serde::Deserialize;
use serde_json::json;

use super::response::{ApiError, ApiResult, bad_request, json};
use crate::config;
use crate::policy::Priority;
use crate::proxy::Proxy;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RefreshBody {
    urls: Vec<String>,
    #[serde(default)]
    priority: Priority,
}

pub async fn refresh(proxy: &Proxy, RefreshBody { urls, priority }: RefreshBody) -> ApiResult {
    if urls.is_empty() {
        return Err(bad_request("urls: is empty"));
    }
    let live = proxy.cache.live.load_full();
    let jobs = config::jobs_for(&urls, &[], None, &live.config.routes, &live.config.router);
    let jobs = jobs.map_err(|(index, cause)| bad_request(format!("urls[{index}]: {cause}")))?;
    let queued = proxy.refreshes.submit(&jobs, priority).await;
    if queued != jobs.len() {
        let cause = format!("the queue is full: {queued} of {} URLs found room", jobs.len());
        return Err(ApiError(StatusCode::SERVICE_UNAVAILABLE, cause));
    }
    Ok(json(StatusCode::ACCEPTED, &json!({"queued": queued})))
}
