//! `/explain`: why a request is or is not cached, in plain words.

use std::time::Duration;

use bytes::Bytes;
use http::Method;
use http::header::{self, HeaderName, HeaderValue};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Admin, Answer, Refused, bad_request, ok};
use crate::clock;
use crate::fill::{Lane, Site};
use crate::policy::{Bypass, CredentialMode, Entry, Job, Read, Refusal, Request, State, Url, is_failure};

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
    fn request(&self) -> Result<Request, Refused> {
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

fn span(span: Duration) -> String {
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
        let kind = if entry.facts.null { "null entry" } else { "entry" };
        (self.key, self.tier, self.ttl) =
            (Some(entry.id.to_string()), Some(tier), Some(entry.fresh_until().seconds_from(now)));
        let stale_for = span(now.since(entry.fresh_until()));
        self.state = if entry.state(now) == State::Fresh { "fresh" } else { "stale" };
        self.say(match entry.state(now) {
            State::Fresh => {
                format!("A fresh {kind} is in {place} for another {}.", span(entry.fresh_until().since(now)))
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
        let about = entry.about();
        if !about.vary.is_empty() {
            self.say(format!(
                "Each value of these request headers has its own entry: {}.",
                about.vary.replace(',', ", ")
            ));
        }
        if !about.tags.is_empty() {
            self.say(format!("Its tags are: {}.", about.tags.join(", ")));
        }
    }
}

fn advice(refusal: Refusal) -> Option<&'static str> {
    match refusal {
        Refusal::NoFreshness => {
            Some("Have the origin send Cache-Control: max-age=SECONDS, or give the route a ttl (null_ttl for a 404).")
        }
        Refusal::Credentials => Some(
            "If the answer is the same for everyone, have the origin say public, \
             or set credentials: strip or session_cookies on the route.",
        ),
        Refusal::SetCookie => Some("If the cookie is not needed here, credentials: strip on the route drops it."),
        Refusal::Expired => Some("A ttl with override: true on the route replaces the origin's Cache-Control."),
        _ => None,
    }
}

impl Admin {
    pub(super) async fn explain(&self, question: Question) -> Answer {
        let (site, mut request) = (self.proxy.cache.site.load_full(), question.request()?);
        let resolved = site.resolve(&mut request, !question.body.is_empty());
        let route = &resolved.lane.route;
        if !request.headers.contains_key(header::HOST) && !route.any_host && site.config.origin.is_some() {
            return Err(bad_request(
                "url: needs the host that clients use, which is part of the key: http://shop.example/page",
            ));
        }
        let mut explanation = Explanation { route: route.name.clone(), state: "bypass", ..Default::default() };
        explanation.say(match &*route.path {
            "" => "It matches no route, so the defaults apply.".into(),
            path => format!("It matches the route {} ({path}).", route.name),
        });
        match resolved.traits.bypass.or((question.body.len() > Job::LARGEST_BODY).then_some(Bypass::Body)) {
            _ if let Some(unfit) = &resolved.unfit => explanation.say(format!("The origin is not asked: {unfit}.")),
            Some(bypass) => explanation.say(format!("It goes straight to the origin, because {bypass}.")),
            None => {
                let read = Read::new(request, resolved.traits, Bytes::from(question.body), route);
                self.explain_read(&site, resolved.lane, &read, &mut explanation).await;
            }
        }
        ok(&json!(explanation))
    }

    async fn explain_read(&self, site: &Site, lane: &Lane, read: &Read, explanation: &mut Explanation) {
        let (cache, route) = (&self.proxy.cache, &lane.route);
        let found = cache.memory.find(read, None, clock::now());
        (explanation.key, explanation.state) = (Some(found.id.to_string()), "absent");
        if read.traits.credentials {
            explanation.say(match route.credentials.mode {
                CredentialMode::Key => "It has credentials, which get entries of their own.",
                CredentialMode::Share => "It has credentials, which are forwarded; the answer is shared with everyone.",
                _ => {
                    "It has credentials, so it uses and fills the cache only where the answer says public or s-maxage."
                }
            });
        }
        let held = match found.entry {
            Some(entry) if entry.is_usable(clock::now()) => Some((entry, "memory")),
            in_memory => {
                cache.peek(read).await.map(|entry| (entry, "redis")).or(in_memory.map(|entry| (entry, "memory")))
            }
        };
        match held {
            Some((entry, _)) if read.is_guarded(route) && !entry.facts.public => {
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
            explanation.cacheable = true;
            return explanation
                .say("The route caches POST as a read. The origin was not asked whether its answer could be stored.");
        }
        match cache.rehearse(lane, read, &site.render(&read.request, route, &route.tags)).await {
            Ok((status, Ok(entry))) => {
                explanation.cacheable = true;
                let life = span(entry.fresh_until().since(clock::now()));
                explanation.say(format!(
                    "Asked just now, the origin answered {status}. \
                     That can be stored, and would be fresh for about {life}."
                ));
                explanation.describe_sharing(&entry);
            }
            Ok((status, Err(_))) if is_failure(status) => {
                explanation.say(format!("Asked just now, the origin failed with {status}, which is not stored."))
            }
            Ok((status, Err(refusal))) => {
                explanation.say(format!(
                    "Asked just now, the origin answered {status}. That is not stored, because {refusal}."
                ));
                explanation.reasons.extend(advice(refusal).map(String::from));
            }
            Err(error) => explanation.say(format!("The origin could not be asked: {error}.")),
        }
    }
}
