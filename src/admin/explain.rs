//! `/explain`: why a request is or is not cached, in plain words.

mod effects;
mod parts;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{self, HeaderName, HeaderValue};
use http::{Method, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::rankings::listed_tags;
use super::response::{ApiError, ApiResult, bad_request, ok};
use crate::clock;
use crate::fill::{self, LiveConfig, LiveRoute, Routed};
use crate::machine::{Cause, FillRequest};
use crate::policy::{Entry, Job, Read, Refusal, Request, Route, Scope, State, Url, is_failure};
use crate::proxy::{Proxy, is_purge};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Question {
    url: String,
    #[serde(default)]
    headers: Vec<(String, String)>,
    method: Option<String>,
    #[serde(default)]
    body: String,
}

#[derive(Default, Serialize)]
struct Explanation {
    route: String,
    key: Option<String>,
    state: &'static str,
    tier: Option<&'static str>,
    ttl: Option<i64>,
    cacheable: bool,
    reasons: Vec<String>,
}

impl Question {
    fn request(&self) -> Result<Request, ApiError> {
        let url: Url = self.url.parse().map_err(|error| bad_request(format!("url: {error}")))?;
        let header = |(name, value): &(String, String)| {
            Some((HeaderName::try_from(name.trim()).ok()?, HeaderValue::try_from(value.trim()).ok()?))
        };
        let headers =
            self.headers.iter().map(header).collect::<Option<Vec<_>>>().filter(|headers| headers.len() <= 100);
        let headers =
            headers.ok_or_else(|| bad_request("headers: expected up to 100 valid pairs of a name and a value"))?;
        let (mut request, _) =
            Job::new(&url, &headers, None).request().ok_or_else(|| bad_request("url: is not a valid URL"))?;
        let method = self.method.as_deref().unwrap_or("GET").to_uppercase();
        request.method = method.parse().map_err(|_| bad_request("method: is not a method"))?;
        Ok(request)
    }
}

/// In whole seconds, or in milliseconds if it is short.
fn duration_text(span: Duration) -> String {
    let rounded = if span < Duration::from_secs(2) {
        Duration::from_millis(span.as_millis() as u64)
    } else {
        Duration::from_secs(span.as_secs())
    };
    humantime::format_duration(rounded).to_string()
}

impl Explanation {
    fn say(&mut self, reason: impl Into<String>) {
        self.reasons.push(reason.into());
    }

    fn describe(&mut self, entry: &Entry, tier: &'static str) {
        let now = clock::now();
        let place = if tier == "memory" { "this node's memory" } else { "Redis" };
        let kind = if entry.meta.null { "null entry" } else { "entry" };
        (self.key, self.tier, self.ttl) =
            (Some(entry.id.to_string()), Some(tier), Some(entry.fresh_until().seconds_from(now)));
        let stale_for = duration_text(now.since(entry.fresh_until()));
        self.state = if entry.state(now) == State::Fresh { "fresh" } else { "stale" };
        self.say(match entry.state(now) {
            State::Fresh => {
                format!("A fresh {kind} is in {place} for another {}.", duration_text(entry.fresh_until().since(now)))
            }
            State::Stale => format!(
                "The {kind} in {place} has been stale for {stale_for}. It is served at once while it is refreshed."
            ),
            State::Fallback => {
                format!("The {kind} in {place} has been stale for {stale_for}. It is served only if the origin fails.")
            }
            State::Spent => format!("The {kind} in {place} is stale, and the origin must confirm it before each use."),
        });
    }

    fn describe_sharing(&mut self, entry: &Entry) {
        let descriptor = entry.descriptor();
        if !descriptor.vary.is_empty() {
            self.say(format!(
                "Each value of these request headers has its own entry: {}.",
                descriptor.vary.replace(',', ", ")
            ));
        }
        if matches!(entry.audience().scope, Scope::Alike(_)) {
            self.say(
                "The route supplies its lifetime, so it serves only requests that have the same unknown headers \
                 and ask for its type and language.",
            );
        }
        let tags: Vec<&str> = listed_tags(&descriptor).collect();
        if !tags.is_empty() {
            self.say(format!("Its tags are: {}.", tags.join(", ")));
        }
    }
}

/// What would get an answer with this status stored. It names no setting that is already made or cannot apply.
fn advice(refusal: Refusal, status: StatusCode, route: &Route) -> Option<String> {
    let lifetime = match status.as_u16() {
        200 | 203 | 204 => Some(("ttl", route.ttl)),
        404 | 410 => Some(("null_ttl", route.null_ttl)),
        _ => None,
    };
    const FROM_ORIGIN: &str = "Have the origin send Cache-Control: max-age=SECONDS";
    Some(match (refusal, lifetime) {
        (Refusal::NoFreshness, Some((setting, _))) => format!("{FROM_ORIGIN}, or give the route a {setting}."),
        (Refusal::NoFreshness | Refusal::Expired, None) => format!("{FROM_ORIGIN}."),
        (Refusal::Expired, Some(_)) if route.overrides => return None,
        (Refusal::Expired, Some((setting, set))) if set.is_zero() => {
            format!("A {setting} with override: true on the route replaces the origin's Cache-Control.")
        }
        (Refusal::Expired, Some(_)) => "override: true on the route replaces the origin's Cache-Control.".into(),
        (Refusal::Credentials, _) => "If the answer is the same for everyone, set credentials: strip on the route. \
            To keep one for each user, set credentials: key."
            .into(),
        (Refusal::SetCookie, _) => "If the cookie is not needed here, credentials: strip on the route drops it.".into(),
        _ => return None,
    })
}

pub struct Explainer {
    pub proxy: Arc<Proxy>,
}

impl Explainer {
    pub(super) async fn explain(&self, question: Question) -> ApiResult {
        let (live, mut request) = (self.proxy.cache.live.load_full(), question.request()?);
        let Routed { route: live_route, mut flags, unfit } = live.route(&mut request, !question.body.is_empty());
        let route = live_route.rules();
        if !request.headers.contains_key(header::HOST) && !route.any_host && live.config.origin.is_some() {
            return Err(bad_request(
                "url: needs the host that clients use, which is part of the key: http://shop.example/page",
            ));
        }
        let mut explanation = Explanation { route: route.name.clone(), state: "bypass", ..Default::default() };
        explanation.say(match &*route.path {
            "" => "It matches no route, so the defaults apply.".into(),
            path => format!("It matches the route {} ({path}).", route.name),
        });
        if request.method == Method::POST && !flags.writes(&request.method, route) {
            flags.scan_body(&request, Some(question.body.as_bytes()).filter(|body| body.len() <= Job::LARGEST_BODY));
        }
        match flags.bypass {
            _ if is_purge(&request.method) => explanation.reasons.extend(effects::of_purge(&live, &request)),
            _ if let Some(unfit) = &unfit => explanation.say(format!("The origin is not asked: {unfit}.")),
            Some(bypass) => {
                explanation.say(format!("It goes straight to the origin, because {bypass}."));
                if flags.writes(&request.method, route) {
                    explanation.reasons.extend(effects::of_write(&live, route, &request));
                }
            }
            None => {
                explanation.reasons.extend(parts::describe(&request, live_route));
                let read = Read::new(request, flags, Bytes::from(question.body), route);
                self.explain_read(&live, live_route, read, &mut explanation).await;
            }
        }
        ok(&json!(explanation))
    }

    async fn explain_read(
        &self,
        live: &LiveConfig,
        live_route: &Arc<LiveRoute>,
        mut read: Read,
        explanation: &mut Explanation,
    ) {
        let (cache, route) = (&self.proxy.cache, live_route.rules());
        let found = cache.memory.find_alike(&mut read, route, clock::now());
        (explanation.key, explanation.state) = (Some(found.id.to_string()), "absent");
        let held = match found.entry {
            Some(entry) if entry.is_usable(clock::now()) => Some((entry, "memory")),
            in_memory => {
                let in_redis = fill::peek(cache, &read, route).await.map(|entry| (entry, "redis"));
                in_redis.or(in_memory.map(|entry| (entry, "memory")))
            }
        };
        match held {
            Some((entry, _)) if !read.may_use(&entry, route) => {
                explanation.say("There is an entry, but only for requests without credentials.")
            }
            Some((entry, tier)) => {
                explanation.describe(&entry, tier);
                if entry.is_usable(clock::now()) {
                    explanation.cacheable = true;
                    return explanation.describe_sharing(&entry);
                }
            }
            None => explanation.say("Nothing is cached for it."),
        }
        if read.request.method == Method::POST {
            explanation.cacheable = !read.is_private(route);
            return explanation
                .say("The route caches POST as a read. The origin was not asked whether its answer could be stored.");
        }
        let tags = live.tags(&read, route);
        let fill = FillRequest::new(live_route.state.clone(), read.into(), tags, None, Cause::Miss);
        self.rehearse(live_route, &fill, explanation).await;
    }

    async fn rehearse(&self, live_route: &LiveRoute, fill: &FillRequest, explanation: &mut Explanation) {
        let route = live_route.rules();
        let (status, admitted) = match fill::rehearse(&self.proxy.cache, live_route, fill).await {
            Ok(answer) => answer,
            Err(error) => return explanation.say(format!("The origin could not be asked: {error}.")),
        };
        let answered = format!("Asked just now, the origin answered {status}.");
        match admitted {
            Ok(entry) if !fill.read.may_use(&entry, route) => {
                explanation.say(format!("{answered} That can be stored, but only for requests without credentials."))
            }
            Ok(entry) => {
                explanation.cacheable = true;
                let life = duration_text(entry.fresh_until().since(clock::now()));
                explanation.say(format!("{answered} That can be stored, and would be fresh for about {life}."));
                explanation.describe_sharing(&entry);
            }
            Err(_) if is_failure(status) => {
                explanation.say(format!("Asked just now, the origin failed with {status}, which is not stored."))
            }
            Err(refusal) => {
                explanation.say(format!("{answered} That is not stored, because {refusal}."));
                explanation.reasons.extend(advice(refusal, status, route));
            }
        }
    }
}
