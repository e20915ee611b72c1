//! What a write or a PURGE would purge.

use http::HeaderMap;

use crate::fill::LiveConfig;
use crate::policy::{Request, Route, Selector};
use crate::proxy::purge_request;
use crate::purge::Write;

fn describe(selector: &Selector) -> String {
    match selector {
        Selector::UrlAndQueries { host, target } => format!("{host}{target} and every URL that adds parameters to it"),
        Selector::Url { host, target } => format!("{host}{target} with its parameters in any order"),
        Selector::Tag(tag) => format!("the tag {tag}"),
        other => other.to_string(),
    }
}

fn list<'a>(selectors: impl IntoIterator<Item = &'a Selector>) -> String {
    selectors.into_iter().map(describe).collect::<Vec<_>>().join("; ")
}

pub fn of_write(live: &LiveConfig, route: &Route, request: &Request) -> [String; 2] {
    let purges = Write::new(live, route, request).purges(live, &HeaderMap::new());
    let (how, what) = (route.purge_on_write.soft.then_some(" softly"), purges.iter().map(|(purge, _)| &purge.selector));
    [
        format!(
            "It is a write. Answered with a status under 400, it purges{}: {}.",
            how.unwrap_or_default(),
            list(what)
        ),
        "It also purges the answer's Location, Content-Location and Cache-Group-Invalidation. \
         purge_on_write on the route adds tags."
            .into(),
    ]
}

pub fn of_purge(live: &LiveConfig, request: &Request) -> [String; 2] {
    let effect = match purge_request(request).and_then(|purge| purge.selectors(live).ok()) {
        Some(selectors) => format!("From them, it purges {}.", list(&selectors)),
        None => "From them it gets a 400 and purges nothing, because it is not the PURGE of one URL.".into(),
    };
    let access = "It never reaches the origin. It gets a 403, except from holders of admin.token \
        and from the networks in purge_requests.allow.";
    [access.into(), effect]
}
