//! Each client gets the answer that the origin would have given it, with default settings and with a route's `ttl`.

mod assets;
mod bystanders;
mod explain;
mod graphql;
mod identity;
mod noise;
mod own_request;
mod property;
mod tokens;
mod validators;

use crate::purge::alone_and_in_a_fleet;
use crate::support::*;

/// For an origin that sends no cache headers.
const TTL_ROUTE: &str = "routes: [{name: all, path: '/{*rest}', ttl: 60s}]";

const BROWSER_ACCEPT: &str = "text/html,application/xhtml+xml,application/xml;q=0.9,image/webp,*/*;q=0.8";

type Fields<'a> = &'a [(&'a str, &'a str)];

/// Sends each request to every node in turn, twice over, and checks the body that it gets.
#[track_caller]
fn assert_bodies(nodes: &[Node], target: &str, clients: &[(Fields, &str)]) {
    for node in nodes.iter().chain(nodes) {
        for (headers, body) in clients {
            assert_eq!(node.get_with(target, headers).text(), *body, "{target} with {headers:?}");
        }
    }
}

/// Waits until every node answers this request from its cache.
#[track_caller]
fn await_hits(nodes: &[Node], target: &str, headers: Fields) {
    for node in nodes {
        eventually(&format!("{target} with {headers:?} is a hit"), || node.get_with(target, headers).is_hit());
    }
}

/// Answers with the value of one request header.
fn echo(call: &Call, name: &str) -> Reply {
    Reply::ok().body(call.header(name).unwrap_or("none").to_owned())
}
