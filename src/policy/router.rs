//! Finds the route of a request.

use std::borrow::Cow;

use foldhash::HashMap;
use percent_encoding::percent_decode_str;

/// The host and the path by which a route is found.
#[derive(Clone, Copy, Default)]
pub struct RoutePattern<'a> {
    /// `None` matches any host.
    pub host: Option<&'a str>,
    pub path: &'a str,
}

/// Maps hosts and paths to positions in a list of routes, where 0 is the route of requests that match no other.
#[derive(Clone, Debug, Default)]
pub struct Router {
    any_host: Option<matchit::Router<usize>>,
    by_host: HashMap<String, matchit::Router<usize>>,
}

/// A route and the values of its path's parameters.
pub struct Matched<'a> {
    pub index: usize,
    params: matchit::Params<'a, 'a>,
}

fn without_trailing_slash(path: &str) -> &str {
    path.strip_suffix('/').filter(|rest| !rest.is_empty()).unwrap_or(path)
}

impl Router {
    /// Fails with the position of a route that is invalid or clashes with an earlier one.
    pub fn new(routes: &[RoutePattern]) -> Result<Router, (usize, matchit::InsertError)> {
        let mut router = Router::default();
        for (index, route) in routes.iter().enumerate().skip(1) {
            router.paths_for(route).insert(Router::plain(route.path).0, index).map_err(|error| (index, error))?;
        }
        // `/files/{*rest}` also covers `/files`, unless a route of its own does.
        for (index, route) in routes.iter().enumerate() {
            if let Some((folder, _)) = route.path.split_once("{*").filter(|(folder, _)| folder.ends_with('/')) {
                let _ = router.paths_for(route).insert(Router::plain(folder).0, index);
            }
        }
        Ok(router)
    }

    fn paths_for(&mut self, route: &RoutePattern) -> &mut matchit::Router<usize> {
        match route.host {
            Some(host) => self.by_host.entry(super::host::name(host).into()).or_default(),
            None => self.any_host.get_or_insert_default(),
        }
    }

    /// The path as an origin is likely to read it, so that no other spelling slips past a route's rules,
    /// and whether it had a dot segment. Only `%25` and `%2F` stay escaped.
    pub fn plain(path: &str) -> (Cow<'_, str>, bool) {
        let bytes = path.as_bytes();
        if !bytes.windows(2).any(|pair| matches!(pair, [b'/', b'/' | b'.'] | [b'%' | b'\\', _])) {
            return (without_trailing_slash(path).into(), false);
        }
        let (mut segments, mut dotted) = (Vec::new(), false);
        for segment in path.split('/').map(|segment| percent_decode_str(segment).decode_utf8_lossy()) {
            // Some servers also split at an escaped slash or a backslash, and drop what follows a semicolon.
            dotted |= segment.split(['/', '\\']).any(|piece| matches!(piece.split(';').next(), Some("." | "..")));
            match &*segment {
                "" | "." => {}
                ".." => drop(segments.pop()),
                other => segments.push(other.replace('%', "%25").replace('/', "%2F")),
            }
        }
        (format!("/{}", segments.join("/")).into(), dotted)
    }

    /// `path` comes from [`Router::plain`]. Routes that name the host go before those that do not.
    pub fn find<'a>(&'a self, host: &str, path: &'a str) -> Matched<'a> {
        let for_host = if self.by_host.is_empty() { None } else { self.by_host.get(&*super::host::name(host)) };
        match [for_host, self.any_host.as_ref()].into_iter().flatten().find_map(|paths| paths.at(path).ok()) {
            Some(found) => Matched { index: *found.value, params: found.params },
            None => Matched { index: 0, params: matchit::Params::new() },
        }
    }

    /// The routes that this path has on any host.
    pub fn find_all<'a>(&'a self, path: &'a str) -> impl Iterator<Item = usize> {
        self.by_host.keys().map(String::as_str).chain([""]).map(|host| self.find(host, path).index)
    }
}

impl<'a> Matched<'a> {
    pub(super) fn decoded(&self, name: &str) -> Cow<'a, str> {
        percent_decode_str(self.params.get(name).unwrap_or_default()).decode_utf8_lossy()
    }
}
