//! PURGE and its kin on the proxy's port. They are meant for a cache, so they never go to the origin.

use http::header::{self, HeaderValue};
use http::{Method, Response};

use super::exchange::Exchange;
use super::status::{Rejection, Reply, Status};
use crate::body::Body;
use crate::metrics::Served;
use crate::policy::{Request, comes_from};
use crate::purge::{PurgeRequest, PurgeResult, PurgeSource};

/// Headers with which applications select tags or patterns. Purging just the URL would be a false success.
const SELECTING: [&str; 10] = [
    "xkey",
    "xkey-purge",
    "xkey-softpurge",
    "surrogate-key",
    "cache-tags",
    "x-cache-tags",
    "x-magento-tags-pattern",
    "apiplatform-ban-regex",
    "x-url",
    "x-purge-regex",
];

/// Plugins for Varnish and CDNs use many names, such as SOFTPURGE, PURGEKEYS, FULLBAN and URIBAN.
pub fn is_purge(method: &Method) -> bool {
    let name = method.as_str().as_bytes();
    let has = |word: &str| name.windows(word.len()).any(|part| part.eq_ignore_ascii_case(word.as_bytes()));
    has("PURGE") || has("BAN") || name.eq_ignore_ascii_case(b"REFRESH")
}

/// What such a request purges if its sender is allowed to; `None` unless it is the PURGE of one URL.
pub fn purge_request(request: &Request) -> Option<PurgeRequest> {
    let headers = &request.headers;
    let by_pattern = request.target().contains('*')
        || headers.get("x-purge-method").is_some_and(|method| method != "default" && method != "exact")
        || SELECTING.iter().any(|name| headers.contains_key(*name));
    let site = if request.host().is_empty() { String::new() } else { format!("http://{}", request.host()) };
    (request.method.as_str().eq_ignore_ascii_case("PURGE") && !by_pattern)
        .then(|| PurgeRequest { urls: vec![site + request.target()], ..Default::default() })
}

pub async fn purge(exchange: &Exchange, request: &Request) -> Reply {
    let config = &exchange.live.config;
    let has_token = config.admin.token.as_ref().is_some_and(|token| token.is_borne_by(&request.headers));
    if !has_token && !comes_from(request, &config.purgers, &config.trusted_proxies) {
        return Reply::rejected(Rejection::PurgeDenied);
    }
    let Some(purge) = purge_request(request) else { return Reply::rejected(Rejection::PurgeForm) };
    let confirmations = match exchange.proxy.purger.submit(purge, PurgeSource::Request).await {
        Ok(Ok(PurgeResult::Done { confirmations, .. })) => confirmations,
        Ok(_) => return Reply::rejected(Rejection::PurgeUnlogged),
        Err(_) => return Reply::rejected(Rejection::PurgeForm),
    };
    // Some senders take any status but 200 for a failure, so only the body names the nodes that are behind.
    let mut response = Response::new(Body::from(serde_json::json!(confirmations).to_string()));
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    Reply { response, status: Status::Generated("purged"), served: Served::Pass }
}
