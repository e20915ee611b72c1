//! The admin listener: health, metrics, inspection, purges and the dashboard.

mod access;
mod dashboard;
mod entries;
mod explain;
mod live;
mod rankings;
mod status;

use std::sync::Arc;
use std::time::{Duration, Instant};

use http::header::{self, HeaderValue};
use http::{Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::body::Body;
use crate::config::{self, Address};
use crate::machine::Unavailable;
use crate::policy::Priority;
use crate::proxy::Proxy;
use crate::purge::{PurgeRequest, Purged, Source};

const LARGEST_BODY: usize = 1 << 20;
const BODY_WITHIN: Duration = Duration::from_secs(10);

pub struct Admin {
    proxy: Arc<Proxy>,
    node: String,
    /// Where it listens, which a reload cannot change.
    bound: Address,
    started: Instant,
    stopping: CancellationToken,
    rankings: rankings::Rankings,
    tags: entries::TagCounts,
}

/// A status, and the cause for the `error` field.
struct Refused(StatusCode, String);

type Answer = Result<Response<Body>, Refused>;

fn bad_request(cause: impl ToString) -> Refused {
    Refused(StatusCode::BAD_REQUEST, cause.to_string())
}

impl From<Unavailable> for Refused {
    fn from(unavailable: Unavailable) -> Refused {
        Refused(StatusCode::SERVICE_UNAVAILABLE, unavailable.to_string())
    }
}

fn respond(status: StatusCode, content_type: &'static str, body: impl Into<Body>) -> Response<Body> {
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    let fixed = [
        (header::CONTENT_TYPE, content_type),
        (header::CACHE_CONTROL, "no-store"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    response.headers_mut().extend(fixed.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

fn json(status: StatusCode, value: &Value) -> Response<Body> {
    respond(status, "application/json", format!("{value}\n"))
}

fn ok(value: &Value) -> Answer {
    Ok(json(StatusCode::OK, value))
}

/// RFC 9110 §15.5.6.
fn wrong_method(allowed: &'static str) -> Response<Body> {
    let mut response = json(StatusCode::METHOD_NOT_ALLOWED, &json!({"error": format!("this call takes {allowed}")}));
    response.headers_mut().insert(header::ALLOW, HeaderValue::from_static(allowed));
    response
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NoQuery {}

fn query<T: DeserializeOwned>(request: &Request<Body>) -> Result<T, Refused> {
    let form = serde_html_form::Deserializer::from_bytes(request.uri().query().unwrap_or_default().as_bytes());
    serde_path_to_error::deserialize(form).map_err(bad_request)
}

async fn json_body<T: DeserializeOwned>(request: Request<Body>) -> Result<T, Refused> {
    // A parameter such as `?dry_run=true` must not be ignored.
    if request.uri().query().is_some_and(|query| !query.is_empty()) {
        return Err(bad_request("this call takes its arguments in a JSON body, and none in the query"));
    }
    let bytes = match tokio::time::timeout(BODY_WITHIN, Limited::new(request.into_body(), LARGEST_BODY).collect()).await
    {
        Ok(Ok(body)) => body.to_bytes(),
        Ok(Err(error)) if error.is::<LengthLimitError>() => {
            return Err(Refused(StatusCode::PAYLOAD_TOO_LARGE, "a body has at most 1 MiB".into()));
        }
        _ => return Err(bad_request("the body was cut short or stalled")),
    };
    // Parsed twice, because serde would fill a struct from an array, and a value would hide a repeated field.
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    match serde_json::from_slice(bytes) {
        Ok(Value::Object(_)) => {
            serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_slice(bytes)).map_err(bad_request)
        }
        Ok(_) => Err(bad_request("the body must be a JSON object")),
        Err(error) => Err(bad_request(format!("the body is not JSON: {error}"))),
    }
}

impl Admin {
    pub fn new(proxy: Arc<Proxy>, node: String, bound: Address, stopping: CancellationToken) -> Admin {
        Admin {
            proxy,
            node,
            bound,
            started: Instant::now(),
            stopping,
            rankings: Default::default(),
            tags: Default::default(),
        }
    }

    pub async fn handle(&self, request: Request<Body>) -> Response<Body> {
        self.route(request).await.unwrap_or_else(|Refused(status, cause)| {
            let mut response = json(status, &json!({"error": cause}));
            if status == StatusCode::UNAUTHORIZED {
                response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
            }
            response
        })
    }

    async fn route(&self, request: Request<Body>) -> Answer {
        let reads = matches!(*request.method(), Method::GET | Method::HEAD);
        match request.uri().path() {
            "/readyz" if reads && self.stopping.is_cancelled() => {
                return Err(Refused(StatusCode::SERVICE_UNAVAILABLE, "stopping".into()));
            }
            "/healthz" | "/readyz" if reads => return ok(&json!({"status": "ok"})),
            "/metrics" if reads => return Ok(self.metrics()),
            _ => {}
        }
        let token = self.proxy.cache.site.load().config.admin.token.clone();
        let allowed = access::check(request.headers(), token.as_ref(), &self.bound);
        // A browser cannot send the token until the page has asked for it.
        if reads
            && (token.is_some() || allowed.is_ok())
            && let Some(file) = dashboard::file(request.uri().path())
        {
            return Ok(file);
        }
        allowed?;
        let posts = request.method() == Method::POST;
        match request.uri().path() {
            "/purge" if posts => self.purge(request).await,
            "/refresh" if posts => self.refresh(request).await,
            "/explain" if posts => self.explain(json_body(request).await?).await,
            "/entries" if reads => self.entries(query(&request)?).await,
            "/tags" if reads => self.tags(query(&request)?).await,
            "/top" if reads => self.top(query(&request)?).await,
            "/events" if reads => {
                query(&request).map(|NoQuery {}| live::events(request.headers(), self.stopping.clone()))
            }
            "/status" if reads => query(&request).and_then(|NoQuery {}| ok(&self.status())),
            "/purge" | "/refresh" | "/explain" => Ok(wrong_method("POST")),
            "/entries" | "/tags" | "/top" | "/events" | "/status" => Ok(wrong_method("GET, HEAD")),
            _ => Err(Refused(StatusCode::NOT_FOUND, "no such call".into())),
        }
    }

    async fn purge(&self, request: Request<Body>) -> Answer {
        let request: PurgeRequest = json_body(request).await?;
        let dry_run = request.dry_run;
        let unlogged = |Unavailable| {
            if dry_run {
                return Unavailable.into();
            }
            let cause = "Redis was not reached. A purge is applied on this node \
                and will be logged when Redis is back; retry to be sure";
            Refused(StatusCode::SERVICE_UNAVAILABLE, cause.into())
        };
        match self.proxy.purger.submit(request, Source::Admin).await.map_err(bad_request)?.map_err(unlogged)? {
            Purged::Counted(entries) => ok(&json!({"dry_run": true, "entries": entries})),
            Purged::Done { confirmations, queued } => {
                let mut answer = json!(confirmations);
                queued.inspect(|queued| answer["queued"] = json!(queued));
                Ok(json(
                    if confirmations.unconfirmed.is_empty() { StatusCode::OK } else { StatusCode::ACCEPTED },
                    &answer,
                ))
            }
        }
    }

    async fn refresh(&self, request: Request<Body>) -> Answer {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Refresh {
            urls: Vec<String>,
            #[serde(default)]
            priority: Priority,
        }
        let Refresh { urls, priority } = json_body(request).await?;
        if urls.is_empty() {
            return Err(bad_request("urls: is empty"));
        }
        let site = self.proxy.cache.site.load_full();
        let jobs = config::jobs_for(&urls, &[], None, &site.config.routes, &site.config.router);
        let jobs = jobs.map_err(|(index, cause)| bad_request(format!("urls[{index}]: {cause}")))?;
        match self.proxy.refreshes.submit(&jobs, priority).await {
            queued if queued == jobs.len() => Ok(json(StatusCode::ACCEPTED, &json!({"queued": queued}))),
            queued => Err(Refused(
                StatusCode::SERVICE_UNAVAILABLE,
                format!("the queue is full: {queued} of {} URLs found room", jobs.len()),
            )),
        }
    }
}
