//! A config, with what its routes need at run time. A reload replaces it whole.

use std::sync::Arc;

use anyhow::Context;
use ipnet::IpNet;

use super::limits::OriginLimits;
use super::live_route::LiveRoute;
use crate::config::Config;
use crate::origin::{Database, Http, Origin, SqlOrigin};
use crate::policy::sql::{FoldedTags, Sql, Unfit, restrict_flags};
use crate::policy::tags::Template;
use crate::policy::{Bypass, Id, Read, Request, RequestFlags, Route, Router, Selector, Url};

pub struct LiveConfig {
    pub config: Config,
    /// One for each of the config's routes, in their order.
    pub routes: Vec<Arc<LiveRoute>>,
    /// Tells apart the jobs of configs with different `key.version`s.
    pub release: u64,
    pub databases: Vec<Arc<Database>>,
    http: Option<Arc<Http>>,
    limits: Arc<OriginLimits>,
}

/// A request's route, and what one pass over its headers has found.
pub struct Routed<'a> {
    pub route: &'a Arc<LiveRoute>,
    pub flags: RequestFlags,
    /// Set if it must reach neither the cache nor the origin.
    pub unfit: Option<Unfit>,
}

impl LiveConfig {
    /// Takes over the connections and the limits of the `previous` config, where their settings are the same.
    pub fn new(config: Config, previous: Option<&LiveConfig>) -> anyhow::Result<LiveConfig> {
        let http = match (previous.filter(|previous| previous.config.origin == config.origin), &config.origin) {
            (Some(previous), _) => previous.http.clone(),
            (None, Some(origin)) => {
                let http = Http::new(origin.clone())?;
                tokio::spawn(Http::follow_name(Arc::downgrade(&http)));
                Some(http)
            }
            (None, None) => None,
        };
        let mut databases = Vec::new();
        for settings in &config.databases {
            let open = || Database::new(settings.clone()).with_context(|| format!("databases.{}", settings.name));
            let kept = previous.and_then(|previous| previous.databases.iter().find(|kept| kept.settings == *settings));
            databases.push(kept.cloned().map_or_else(|| open().map(Arc::new), Ok)?);
        }
        let origin = |route: &Route| {
            let Some(sql) = &route.sql else { return http.clone().map(Origin::Http) };
            let database = databases.iter().find(|database| database.settings.name == sql.query.database)?;
            Some(Origin::Sql(SqlOrigin::new(sql.clone(), database.clone(), route.whole_size).into()))
        };
        let limits =
            previous.filter(|previous| previous.config.limits == config.limits).map(|previous| previous.limits.clone());
        let limits = limits.unwrap_or_else(|| Arc::new(OriginLimits::new(config.limits.clone())));
        let trusted_proxies: Arc<[IpNet]> = config.trusted_proxies.as_slice().into();
        let live_route = |rules: &Route| {
            LiveRoute::new(
                rules.clone(),
                origin(rules).unwrap_or(Origin::Absent),
                limits.clone(),
                trusted_proxies.clone(),
            )
        };
        let versions: std::collections::BTreeSet<_> =
            config.routes.iter().map(|route| route.key.version.as_bytes()).collect();
        let release = Id::of(&Vec::from_iter(versions)).bits();
        Ok(LiveConfig {
            routes: config.routes.iter().map(live_route).map(Arc::new).collect(),
            release,
            config,
            databases,
            http,
            limits,
        })
    }

    /// `has_body` is whether anything follows the request's head. A request of an SQL route gets its canonical target.
    pub fn route(&self, request: &mut Request, has_body: bool) -> Routed<'_> {
        let (path, dotted) = Router::plain(request.uri.path());
        let matched = self.config.router.find(request.host(), &path);
        let route = &self.routes[matched.index];
        let mut flags = RequestFlags::scan(request, route.rules(), has_body);
        flags.bypass = flags.bypass.or(dotted.then_some(Bypass::Path));
        let Some(sql) = &route.rules().sql else {
            let unfit = match self.http {
                Some(_) => (!route.rules().accepts(&matched)).then_some(Unfit::Path),
                None => Some(Unfit::Unrouted),
            };
            return Routed { route, flags, unfit };
        };
        let target = restrict_flags(&request.method, &mut flags)
            .and_then(|()| Sql::check_path(request.uri.path()))
            .and_then(|()| sql.target(&matched, request.uri.query().unwrap_or_default()));
        drop(matched);
        request.raw_target = None;
        let rewritten = target.and_then(|target| {
            if target != request.target() {
                request.uri = target.try_into().map_err(|_| Unfit::Path)?;
            }
            Ok(())
        });
        Routed { route, flags, unfit: rewritten.err() }
    }

    /// Whether this config has another HTTP origin in place of the one that an earlier config's route asks.
    pub fn supersedes(&self, route: &LiveRoute) -> bool {
        let (Some(current), Origin::Http(earlier)) = (&self.http, &route.origin) else { return false };
        !current.settings.answers_like(&earlier.settings)
    }

    /// The targets under which a URL's entries are stored. Its route may leave parts of the query out of the key.
    pub fn keyed_targets(&self, url: &Url) -> Vec<String> {
        let (router, path) = (&self.config.router, Router::plain(url.path()).0);
        let routes = if url.host.is_empty() {
            router.find_all(&path).collect()
        } else {
            vec![router.find(&url.host, &path).index]
        };
        let target = |index: usize| match &self.config.routes[index] {
            Route { sql: Some(sql), .. } => sql.canonical(&url.target),
            route => route.key.without_ignored(&url.target),
        };
        let mut targets: Vec<_> =
            routes.into_iter().map(|index| target(index).unwrap_or_else(|| url.target.clone())).collect();
        targets.dedup();
        targets
    }

    /// Selects the entries of a URL.
    pub fn selectors(&self, url: &Url) -> Vec<Selector> {
        self.keyed_targets(url).iter().map(|target| Selector::url(&url.host, target)).collect()
    }

    /// One for each SQL route that has a text parameter.
    pub fn folded_tags(&self) -> impl Iterator<Item = FoldedTags<'_>> {
        self.config.routes.iter().filter_map(FoldedTags::of)
    }

    /// The tags that the route gives to the entry of this read.
    pub fn tags(&self, read: &Read, route: &Route) -> Vec<String> {
        self.render(&read.request, route, &route.tags)
    }

    /// Fills in tag templates of the request's route. An SQL route adds its folded tags.
    pub fn render(&self, request: &Request, route: &Route, templates: &[Template]) -> Vec<String> {
        if let Some(sql) = &route.sql {
            let folded = FoldedTags::of(route).into_iter().flat_map(|folded| folded.for_entry(request.target()));
            return sql.tags(request.target(), templates).into_iter().chain(folded).collect();
        }
        if templates.is_empty() {
            return Vec::new();
        }
        route.render_tags(&self.config.router.find(request.host(), &Router::plain(request.uri.path()).0), templates)
    }
}
