//! Works out the [`Recipe`] of an entry: what is needed, beside the URL, to fetch it again.

use http::Method;
use http::header::{self, HeaderName};

use super::descriptor::Recipe;
use super::header_table::{Known, speaks_of_secret};
use super::{Cookie, CredentialMode, HeaderClass, Read, Route, Vary, key};

/// A recipe is stored in Redis as plain text. So this returns `None` if it would hold a secret, or a value that is in
/// the key although neither the config nor the origin's Vary names it.
pub fn of<'a>(read: &'a Read, route: &Route, vary: &Vary) -> Option<Recipe<'a>> {
    let Read { request, flags, .. } = read;
    let needs_credentials = flags.credentials && route.credentials.mode != CredentialMode::Public;
    if needs_credentials || flags.identity || flags.paged || request.raw_target.is_some() {
        return None;
    }
    let forwarding = if flags.forwarded { key::forwarding(route, request) } else { Default::default() };
    let is_keyed = |name: &HeaderName| {
        // A host that is not in the key may still choose the route.
        let chooses_route = name == header::HOST && route.any_host && route.host.is_some();
        chooses_route
            || forwarding.contains(&name)
            || route.key.names_header(name)
            || vary.names().contains(name)
            || request.describes_body(name)
    };
    let mut recipe = Recipe { post: request.method == Method::POST, headers: Vec::new(), body: read.body[..].into() };
    for (name, value) in request.headers.iter().filter(|(name, _)| is_keyed(name)) {
        if matches!(HeaderClass::look_up(name, route), (HeaderClass::Credential, _) | (_, Known::Secret)) {
            return None;
        }
        recipe.headers.push((name.as_str().into(), value.as_bytes().into()));
    }
    let cookies = key::keyed_cookies(route, &request.headers);
    if cookies.iter().any(|cookie| speaks_of_secret(&cookie.name().to_ascii_lowercase())) {
        return None;
    }
    if !cookies.is_empty() {
        let line = cookies.into_iter().map(|Cookie(pair)| pair).collect::<Vec<_>>().join(&b"; "[..]);
        recipe.headers.push((header::COOKIE.as_str().to_owned().into(), line.into()));
    }
    Some(recipe)
}
