//! The validated rules for one route.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use http::Method;
use http::header::HeaderName;
use wildmatch::WildMatch;

use super::id::Parts;
use super::names::dashed;
use super::sql::Sql;
use super::tags::Template;
use super::window::Window;
use super::{Credentials, Matched, NameList, NullResponse, ParamKind, RoutePattern};

#[derive(Clone, Debug, Default)]
pub struct Route {
    pub name: String,
    /// Empty for the route of requests that match no other.
    pub path: String,
    pub host: Option<String>,
    pub params: Vec<(String, ParamKind)>,
    /// Set if a database answers it.
    pub sql: Option<Arc<Sql>>,
    pub cache: bool,
    pub cache_post: bool,
    pub ttl: Duration,
    pub overrides: bool,
    pub stale: Duration,
    /// `None` means the built-in window. More of the origin's directives can turn that off than a configured one.
    pub stale_if_error: Option<Duration>,
    pub null_ttl: Duration,
    pub null_response: Option<NullResponse>,
    /// The largest share of a lifetime that is cut off, in `0.0..1.0`.
    pub jitter: f64,
    pub refresh_ahead: bool,
    pub replicas: Replicas,
    pub credentials: Credentials,
    pub key: KeyRules,
    pub tags: Vec<Template>,
    pub purge_on_write: WritePurge,
    pub rate_limits: Vec<RateLimit>,
    pub entry_size: u64,
    /// The largest body that is held in one piece, where it cannot be kept in [segments](super::segments).
    pub whole_size: usize,
    /// The origin is never told the client's host, so it is no part of the key.
    pub any_host: bool,
    /// Set by [`Route::seal`].
    pub fingerprint: u64,
}

impl Route {
    /// Whether requests of this method read, as opposed to write.
    pub fn reads(&self, method: &Method) -> bool {
        matches!(*method, Method::GET | Method::HEAD) || (self.cache && self.cache_post && method == Method::POST)
    }

    /// Whether `credential_headers` or `key.headers` has this name, which is written with dashes.
    #[inline]
    pub(super) fn reclassifies(&self, name: &str) -> bool {
        self.credentials.headers.matches(name) || self.key.headers.matches(name)
    }

    pub fn pattern(&self) -> RoutePattern<'_> {
        RoutePattern { host: self.host.as_deref(), path: &self.path }
    }

    /// A path parameter's decoded value in its canonical spelling; `None` if it is not of its declared kind.
    fn param<'a>(&self, matched: &Matched<'a>, name: &str) -> Option<Cow<'a, str>> {
        let value = matched.decoded(name);
        match self.params.iter().find(|(declared, _)| declared == name) {
            Some((_, kind)) => kind.canonical(value),
            None => Some(value),
        }
    }

    /// Whether each parameter of the matched path is of the kind that this route declares for it.
    pub fn accepts(&self, matched: &Matched) -> bool {
        self.params.iter().all(|(name, _)| self.param(matched, name).is_some())
    }

    /// Makes tags by putting the parameters of the matched path into `templates`.
    pub fn render_tags(&self, matched: &Matched, templates: &[Template]) -> Vec<String> {
        let tags = templates.iter().map(|template| template.render(|name| self.param(matched, name)));
        tags.filter(|tag| !tag.is_empty()).collect()
    }

    /// Computes a fingerprint of the rules that decide what is stored and for whom. The fingerprint is part of every
    /// key, so after a bad rule is fixed, the entries that it stored are no longer found. `origin_host` is the Host
    /// that replaces the client's.
    pub fn seal(mut self, origin_host: &str) -> Route {
        let mut parts = Parts::default();
        let mut section = |name: &str, values: &mut dyn Iterator<Item = &[u8]>| {
            for value in values {
                parts.push(name.as_bytes()).push(value);
            }
        };
        let switches =
            [self.ttl.is_zero(), self.null_ttl.is_zero(), self.overrides, self.credentials.session_cookies.is_some()]
                .map(u8::from);
        let mode: &str = self.credentials.mode.into();
        section(
            "rules",
            &mut [&switches, mode.as_bytes(), self.key.version.as_bytes(), origin_host.as_bytes()].into_iter(),
        );
        section("credential", &mut self.credentials.headers.texts());
        section("session", &mut self.credentials.session_cookies.iter().flat_map(NameList::texts));
        section("header", &mut self.key.headers.texts());
        section("ignored header", &mut self.key.ignore_headers.texts());
        section("cookie", &mut self.key.cookies.texts());
        let ignored: Vec<_> = self.key.ignore_query.iter().map(WildMatch::to_string).collect();
        section("ignored", &mut ignored.iter().map(String::as_bytes));
        section("tag", &mut self.tags.iter().flat_map(|tag| [tag.as_str().as_bytes(), self.path.as_bytes()]));
        let sql = self.sql.as_ref().map(|sql| sql.rules()).unwrap_or_default();
        section("sql", &mut sql.iter().map(String::as_bytes));
        if let Some(null) = &self.null_response {
            section(
                "null",
                &mut [null.status.as_str().as_bytes(), null.content_type.as_bytes(), &null.body].into_iter(),
            );
        }
        self.fingerprint = parts.id().bits();
        self
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Replicas {
    #[default]
    Auto,
    Fixed(u8),
}

#[derive(Clone, Debug, Default)]
pub struct KeyRules {
    pub ignore_query: Vec<WildMatch>,
    pub headers: NameList,
    pub ignore_headers: NameList,
    pub cookies: NameList,
    pub version: String,
}

impl KeyRules {
    /// Whether `key.headers` has this name, in either spelling.
    pub fn names_header(&self, name: &HeaderName) -> bool {
        !self.headers.is_empty() && self.headers.matches(&dashed(name.as_str()))
    }

    /// Whether `ignore_query` lists the name of this `name=value`.
    pub fn ignores(&self, parameter: &str) -> bool {
        self.ignore_query.iter().any(|pattern| pattern.matches(parameter.split('=').next().unwrap_or_default()))
    }

    /// The target without its ignored query parameters, if it has any.
    pub fn without_ignored(&self, target: &str) -> Option<String> {
        if self.ignore_query.is_empty() {
            return None;
        }
        let (path, query) = target.split_once('?')?;
        let ignored = |pair: &&str| self.ignores(pair);
        query.split('&').find(ignored)?;
        let kept: Vec<_> = query.split('&').filter(|pair| !ignored(pair)).collect();
        Some(if kept.is_empty() { path.into() } else { format!("{path}?{}", kept.join("&")) })
    }
}

#[derive(Clone, Debug, Default)]
pub struct WritePurge {
    pub tags: Vec<Template>,
    pub soft: bool,
}

#[derive(Clone, Debug)]
pub struct RateLimit {
    pub by: RateLimitBy,
    pub count: Counted,
    pub windows: Vec<Window>,
}

#[derive(Clone, Debug, Default)]
pub enum RateLimitBy {
    #[default]
    Ip,
    Header(HeaderName),
    Cookie(String),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Counted {
    /// Every request.
    #[default]
    Requests,
    /// Requests whose method is not safe, apart from a POST that is cached as a read.
    Writes,
    /// Reads that go to the origin.
    Misses,
    /// Reads for which the origin finds nothing.
    Nulls,
}
