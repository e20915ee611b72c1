//! A request that the cache may answer.

use bytes::Bytes;
use http::Method;
use http::header::{self, HeaderName, HeaderValue};

use super::job::Recipe;
use super::{About, CredentialMode, Id, Request, Route, Traits, Vary, fields, key};

/// A request as the route's rules leave it, with its key.
#[derive(Clone, Debug)]
pub struct Read {
    pub request: Request,
    pub traits: Traits,
    /// Empty unless it is a POST.
    pub body: Bytes,
    /// The id of its entry, if the response does not vary.
    pub key: Id,
}

impl Read {
    pub fn new(mut request: Request, mut traits: Traits, body: Bytes, route: &Route) -> Read {
        if traits.credentials {
            traits.credentials = route.credentials.prepare(&mut request.headers);
        }
        if let Some(uri) = route.key.without_ignored(request.target()).and_then(|target| target.parse().ok()) {
            request.uri = uri;
        }
        let key = key::id(route, &request, traits, &body);
        Read { request, traits, body, key }
    }

    /// Whether it may use and fill only public entries.
    pub fn is_guarded(&self, route: &Route) -> bool {
        self.traits.credentials && route.credentials.mode == CredentialMode::Guard
    }

    /// A copy that does not keep its connection's read buffer alive.
    pub fn detached(&self) -> Read {
        let mut copy = self.clone();
        for value in copy.request.headers.values_mut() {
            if let Ok(own) = HeaderValue::from_bytes(value.as_bytes()) {
                *value = own;
            }
        }
        if let Ok(uri) = self.request.target().parse() {
            copy.request.uri = uri;
        }
        copy
    }

    /// What is known of its entry before the origin answers, apart from tags.
    pub fn about<'a>(&'a self, route: &'a Route) -> About<'a> {
        let host = self.request.keyed_host(route);
        let forwarded =
            fields::list(&self.request.headers, "x-forwarded-host").next().and_then(|host| str::from_utf8(host).ok());
        About {
            host,
            forwarded_host: forwarded.filter(|forwarded| *forwarded != host).unwrap_or_default(),
            target: self.request.target(),
            route: &route.name,
            ..Default::default()
        }
    }

    /// What it takes, beside the URL, to ask for the same entry again.
    pub(super) fn recipe(&self, route: &Route, vary: &Vary) -> Option<Recipe<'_>> {
        let headers = &self.request.headers;
        if self.traits.credentials && route.credentials.mode != CredentialMode::Guard {
            return None;
        }
        let post = self.request.method == Method::POST;
        let forwarding = key::forwarding(route, &self.request);
        let keyed = |name: &HeaderName| {
            // A host that is not in the key may still choose the route.
            let chooses_route = name == header::HOST && route.any_host && route.host.is_some();
            chooses_route
                || (self.traits.forwarded && forwarding.contains(&name))
                || route.key.headers.contains(name)
                || vary.names().contains(name)
                || (post && matches!(*name, header::CONTENT_TYPE | header::CONTENT_ENCODING))
        };
        let mut recipe = Recipe { post, headers: Vec::new(), body: self.body[..].into() };
        for (name, value) in headers.iter().filter(|(name, _)| keyed(name)) {
            if route.credentials.includes(name) {
                return None;
            }
            recipe.headers.push((name.as_str().into(), value.as_bytes().into()));
        }
        Some(recipe)
    }
}
