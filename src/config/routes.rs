//! `defaults` and `routes`.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use http::StatusCode;
use http::header::HeaderValue;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Deserialize;
use wildmatch::WildMatch;

use super::databases::DatabaseConfig;
use super::error::{At, Invalid};
use super::limits::Limits;
use super::params::{PathParam, kind_of};
use super::rate_limits::RateLimits;
use super::schema;
use super::sql::{QueryParams, SqlSettings};
use super::text::{FromText, Text};
use super::values::{CookiePattern, HeaderPattern, cookie_list, header_list, variant};
use crate::policy::tags::{self, Template};
use crate::policy::{self, CredentialMode, Credentials, HeaderClass, KeyRules, NameList, Replicas, Route, Router};

/// A route, or the defaults that routes inherit.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a mapping of rules, such as {path: /a, ttl: 60s}")]
pub struct Rules {
    /// Its label in metrics and listings. Default: its path.
    name: Option<Text<String>>,
    /// Such as /products/{id} or /files/{*rest}.
    path: Option<Text<String>>,
    /// Only requests for this host match.
    host: Option<Text<String>>,
    /// What the path's parameters must look like. A mismatch is a 404 that costs no fetch and no entry.
    params: BTreeMap<String, PathParam>,
    /// Answer from a database, as JSON.
    sql: Option<SqlSettings>,
    /// The parameters that an SQL route takes from the query string. Others are ignored.
    query: QueryParams,
    /// false sends every request to the origin. Default true.
    cache: Option<Text<bool>>,
    /// [GET, POST] caches POST as a read, keyed on its body. Default [GET].
    cache_methods: Option<Vec<Text<CacheMethod>>>,
    /// Freshness of a successful response when the origin states none. Default 0s.
    ttl: Option<Text<Duration>>,
    /// true: ttl replaces the origin's Cache-Control. Default false.
    #[serde(rename = "override")]
    overrides: Option<Text<bool>>,
    /// Serve stale while refreshing, when the origin sends no stale-while-revalidate. Default 0s.
    stale: Option<Text<Duration>>,
    /// Serve stale while the origin fails, when it sends no stale-if-error. Default 10m.
    stale_if_error: Option<Text<Duration>>,
    /// Freshness of a 404, a 410 or an empty SQL result that states none. Default 10s on a route, else 0s.
    null_ttl: Option<Text<Duration>>,
    /// What clients get in place of the origin's answer for a null entry.
    null_response: Option<NullResponseSettings>,
    /// Lifetimes are shortened at random by up to this share. Default 10%.
    jitter: Option<Text<f64>>,
    /// Renew an entry in use shortly before it expires. Default true.
    refresh_ahead: Option<Text<bool>>,
    /// auto, or how many copies of each entry to keep on different Redis masters. Default auto.
    replicas: Option<Text<Replicas>>,
    /// What to do with requests that carry credentials: guard, public, strip, key or share. Default guard.
    credentials: Option<Text<CredentialMode>>,
    /// Only these cookies are credentials, and nothing that is stored is fetched with the others. * stands for any text.
    session_cookies: Option<Vec<Text<CookiePattern>>>,
    key: Key,
    /// Tags for purging, such as "product:{id}".
    tags: Option<Vec<Text<Template>>>,
    /// What a successful write to this route purges, beside its own URL.
    purge_on_write: Option<PurgeOnWrite>,
    /// Sliding windows per client, across the fleet: one limit or a list.
    rate_limit: Option<RateLimits>,
}

/// What goes into the key, beside the host, path and query.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a mapping such as {headers: [Accept-Language]}")]
struct Key {
    /// Query parameters, such as "utm_*", that are left out of the key and of fills.
    ignore_query: Option<Vec<Text<String>>>,
    /// Request headers whose values get separate entries. * stands for any text.
    headers: Option<Vec<Text<HeaderPattern>>>,
    /// Request headers that make no difference to the answer. A name with * covers only unknown headers.
    ignore_headers: Option<Vec<Text<HeaderPattern>>>,
    /// Cookies whose values get separate entries. They are forwarded, and are no credentials. * stands for any text.
    cookies: Option<Vec<Text<CookiePattern>>>,
    /// Separates the entries and jobs of releases.
    version: Option<Text<String>>,
}

impl Key {
    /// Replaces each list in `rules` that the file gives, and leaves the others as they were inherited.
    fn apply_to(&self, rules: &mut KeyRules, credentials: &Credentials, at: &At) -> Result<(), Invalid> {
        set(&mut rules.version, &self.version);
        if let Some(patterns) = &self.ignore_query {
            rules.ignore_query = patterns.iter().map(|pattern| WildMatch::new(&pattern.0)).collect();
        }
        if let Some(names) = &self.headers {
            rules.headers = header_list(names);
        }
        if let Some(names) = &self.cookies {
            rules.cookies = cookie_list(names);
        }
        if let Some(names) = &self.ignore_headers {
            rules.ignore_headers = header_list(names);
            for (index, name) in rules.ignore_headers.0.iter().map(|name| name.as_str()).enumerate() {
                let cause = format!("{name} cannot be ignored: it is a credential, or names the host, path or method");
                let is_fixed = HeaderClass::is_fixed(name) || credentials.headers.has_in_full(name);
                at.then("ignore_headers").index(index).require(!is_fixed, cause)?;
            }
        }
        Ok(())
    }

    fn names_any(&self) -> bool {
        self.headers.is_some() || self.ignore_headers.is_some() || self.cookies.is_some() || self.ignore_query.is_some()
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a mapping with status, content_type and body")]
struct NullResponseSettings {
    /// Default 404.
    status: Option<Text<StatusCode>>,
    /// Default text/plain.
    content_type: Option<Text<HeaderValue>>,
    body: Option<Text<String>>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a mapping with tags and soft")]
struct PurgeOnWrite {
    tags: Vec<Text<Template>>,
    /// true only ends the freshness of what the write purges. Default false.
    soft: Text<bool>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum CacheMethod {
    Get,
    Head,
    Post,
}

impl FromText for CacheMethod {
    fn from_text(text: &str) -> Result<Self, String> {
        variant(&text.to_uppercase())
    }

    fn schema(_: &mut SchemaGenerator) -> Schema {
        schema::one_of(&["GET", "HEAD", "POST"])
    }
}

impl FromText for CredentialMode {
    fn from_text(text: &str) -> Result<Self, String> {
        variant(text)
    }

    fn schema(generator: &mut SchemaGenerator) -> Schema {
        schema::or_variable(generator.subschema_for::<Self>())
    }
}

/// What routes take from the rest of the config.
pub struct RouteContext<'a> {
    pub credential_headers: NameList,
    pub limits: &'a Limits,
    pub origin_host: Option<&'a str>,
    pub databases: &'a [DatabaseConfig],
}

pub fn validate(defaults: &Rules, listed: &[Rules], context: &RouteContext) -> Result<(Vec<Route>, Router), Invalid> {
    let at = At::key("defaults");
    let only_for_routes = [
        ("name", defaults.name.is_some()),
        ("path", defaults.path.is_some()),
        ("host", defaults.host.is_some()),
        ("params", !defaults.params.is_empty()),
        ("sql", defaults.is_sql()),
        ("query", !defaults.query.is_empty()),
    ];
    for (key, given) in only_for_routes {
        at.then(key).require(!given, "belongs to a route")?;
    }
    let built_in = Route {
        name: "default".into(),
        cache: true,
        jitter: 0.1,
        refresh_ahead: true,
        credentials: Credentials { headers: context.credential_headers.clone(), ..Default::default() },
        entry_size: context.limits.entry_size,
        whole_size: context.limits.whole_size,
        any_host: context.origin_host.is_some(),
        ..Default::default()
    };
    let unrouted = defaults.apply_to(built_in, &at)?;
    let inherited =
        Route { null_ttl: defaults.null_ttl.as_ref().map_or(Duration::from_secs(10), |ttl| ttl.0), ..unrouted.clone() };

    let mut names = HashSet::from([unrouted.name.clone()]);
    let mut routes = vec![unrouted];
    for (index, rules) in listed.iter().enumerate() {
        let at = At::key("routes").index(index);
        let route = rules.apply_to(rules.apply_identity(inherited.clone(), &at)?, &at)?;
        let route = rules.with_sql(route, context, &at)?;
        let has_no_effect = route.overrides && route.ttl.is_zero() && rules.overrides.is_some();
        at.then("override").require(
            !has_no_effect,
            "needs a ttl to put in place of the origin's; use cache: false to store nothing",
        )?;
        at.then("name")
            .require(rules.name.is_none() || names.insert(route.name.clone()), format!("`{}` is taken", route.name))?;
        routes.push(route);
    }
    let router = Router::new(&Vec::from_iter(routes.iter().map(Route::pattern))).map_err(|(index, error)| {
        let at = At::key("routes").index(index - 1).then("path");
        match error {
            matchit::InsertError::Conflict { with } => at.invalid(format!("matches the same requests as {with}")),
            other => at.invalid(other),
        }
    })?;
    Ok((routes.into_iter().map(|route| route.seal(context.origin_host.unwrap_or_default())).collect(), router))
}

fn path_parameters(path: &str) -> Vec<String> {
    path.parse::<Template>().map(|path| path.parameters().map(String::from).collect()).unwrap_or_default()
}

fn values<T: Clone>(list: &[Text<T>]) -> Vec<T> {
    list.iter().map(|value| value.0.clone()).collect()
}

fn set<T: Clone>(slot: &mut T, value: &Option<Text<T>>) {
    if let Some(value) = value {
        *slot = value.0.clone();
    }
}

impl Rules {
    pub fn is_sql(&self) -> bool {
        self.sql.is_some()
    }

    fn with_sql(&self, route: Route, context: &RouteContext, at: &At) -> Result<Route, Invalid> {
        let Some(sql) = &self.sql else {
            return at.then("query").require(self.query.is_empty(), "needs sql on the same route").map(|()| route);
        };
        let has_no_effect = [
            ("cache", self.cache.as_ref().is_some_and(|cache| !cache.0)),
            ("cache_methods", self.cache_methods.is_some()),
            ("override", self.overrides.is_some()),
            ("credentials", self.credentials.is_some()),
            ("session_cookies", self.session_cookies.is_some()),
            ("purge_on_write", self.purge_on_write.is_some()),
            ("key", self.key.names_any()),
        ];
        for (key, given) in has_no_effect {
            let cause = "does not apply to an SQL route, which caches one answer for all clients and takes no writes";
            at.then(key).require(!given, cause)?;
        }
        sql.apply(route, &self.query, context.databases, at)
    }

    /// Applies the keys that `defaults` cannot have: `path`, `host`, `name` and `params`.
    fn apply_identity(&self, mut route: Route, at: &At) -> Result<Route, Invalid> {
        route.path = self.path.as_ref().ok_or_else(|| at.then("path").invalid("is required"))?.0.clone();
        at.then("path").require(route.path.starts_with('/'), "must start with /")?;
        at.then("path")
            .require(!route.path.contains(['?', '#']), "must have no query: a route matches the path alone")?;
        let glob =
            route.path.split('/').any(|segment| segment.starts_with(':') || segment.replace("{*", "").contains('*'));
        at.then("path").require(!glob, "write a parameter as {id}, and the rest of a path as {*rest}")?;
        route.host = self.host.as_ref().map(|host| host.0.clone());
        let plain_host = |host: &String| !host.contains(['*', '@']) && host.parse::<http::uri::Authority>().is_ok();
        at.then("host")
            .require(route.host.as_ref().is_none_or(plain_host), "expected one host name, such as shop.example")?;
        route.name = format!("{}{}", route.host.as_deref().unwrap_or_default(), route.path);
        set(&mut route.name, &self.name);
        at.then("name").require(!route.name.is_empty(), "is empty")?;
        for (name, param) in &self.params {
            at.then("params")
                .then(name)
                .require(path_parameters(&route.path).contains(name), format!("the path has no {{{name}}}"))?;
            route.params.push((name.clone(), kind_of(param)));
        }
        Ok(route)
    }

    /// Replaces each rule of `route` that the file gives, and leaves the others as they were inherited.
    fn apply_to(&self, mut route: Route, at: &At) -> Result<Route, Invalid> {
        set(&mut route.cache, &self.cache);
        set(&mut route.ttl, &self.ttl);
        set(&mut route.overrides, &self.overrides);
        set(&mut route.stale, &self.stale);
        set(&mut route.null_ttl, &self.null_ttl);
        set(&mut route.jitter, &self.jitter);
        set(&mut route.refresh_ahead, &self.refresh_ahead);
        set(&mut route.replicas, &self.replicas);
        set(&mut route.credentials.mode, &self.credentials);
        if let Some(window) = &self.stale_if_error {
            route.stale_if_error = Some(window.0);
        }
        if let Some(methods) = self.cache_methods.as_deref().map(values) {
            at.then("cache_methods")
                .require(methods.iter().any(|method| *method != CacheMethod::Head), "needs GET or POST")?;
            route.cache_post = methods.contains(&CacheMethod::Post);
        }
        if let Some(cookies) = &self.session_cookies {
            route.credentials.session_cookies = Some(cookie_list(cookies));
        }
        self.key.apply_to(&mut route.key, &route.credentials, &at.then("key"))?;
        if let Some(null) = &self.null_response {
            route.null_response = Some(policy::NullResponse {
                status: null.status.as_ref().map_or(StatusCode::NOT_FOUND, |status| status.0),
                content_type: null
                    .content_type
                    .as_ref()
                    .map_or(HeaderValue::from_static("text/plain"), |kind| kind.0.clone()),
                body: null.body.as_ref().map(|body| body.0.clone().into()).unwrap_or_default(),
            });
        }
        if let Some(tags) = &self.tags {
            let known = [path_parameters(&route.path), self.query.keys().cloned().collect()].concat();
            route.tags = templates(tags, &known, &at.then("tags"))?;
        }
        if let Some(purge) = &self.purge_on_write {
            let tags = templates(&purge.tags, &path_parameters(&route.path), &at.then("purge_on_write").then("tags"))?;
            route.purge_on_write = policy::WritePurge { tags, soft: purge.soft.0 };
        }
        if let Some(limits) = &self.rate_limit {
            route.rate_limits = limits.validate(&at.then("rate_limit"))?;
        }
        Ok(route)
    }
}

fn templates(given: &[Text<Template>], known: &[String], at: &At) -> Result<Vec<Template>, Invalid> {
    at.clone().require(given.len() <= tags::MOST, format!("has at most {} tags", tags::MOST))?;
    for (index, template) in given.iter().enumerate() {
        if let Some(name) = template.0.parameters().find(|name| !known.iter().any(|known| known == name)) {
            return Err(at
                .index(index)
                .invalid(format!("the route has no parameter {{{name}}}; write {{{{ and }}}} for plain braces")));
        }
    }
    Ok(values(given))
}
