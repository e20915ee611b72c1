//! `/purge`.

use http::StatusCode;
use serde_json::json;

use super::response::{ApiError, ApiResult, bad_request, json, ok};
use crate::machine::Unavailable;
use crate::proxy::Proxy;
use crate::purge::{PurgeRequest, PurgeResult, PurgeSource};

const NOT_LOGGED: &str = "Redis was not reached. A purge is applied on this node \
    and will be logged when Redis is back; retry to be sure";

pub async fn purge(proxy: &Proxy, request: PurgeRequest) -> ApiResult {
    let dry_run = request.dry_run;
    match proxy.purger.submit(request, PurgeSource::Admin).await.map_err(bad_request)? {
        Ok(PurgeResult::Counted(entries)) => ok(&json!({"dry_run": true, "entries": entries})),
        Ok(PurgeResult::Done { confirmations, queued }) => {
            let mut body = json!(confirmations);
            if let Some(queued) = queued {
                body["queued"] = json!(queued);
            }
            let status = if confirmations.unconfirmed.is_empty() { StatusCode::OK } else { StatusCode::ACCEPTED };
            Ok(json(status, &body))
        }
        Err(Unavailable) if dry_run => Err(Unavailable.into()),
        Err(Unavailable) => Err(ApiError(StatusCode::SERVICE_UNAVAILABLE, NOT_LOGGED.into())),
    }
}
