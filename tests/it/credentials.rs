//! Nobody gets another's answer, on one node or through Redis.

mod guard;
mod modes;
mod public;

use crate::support::*;

const ALICE: [(&str, &str); 1] = [("Cookie", "session=alice-secret")];
const BOB: [(&str, &str); 1] = [("Cookie", "session=bob-secret")];

/// The caller's name, so that a body never holds the credential itself.
fn caller(call: &Call) -> &'static str {
    let headers = format!("{:?}", call.headers);
    ["alice", "bob"].into_iter().find(|name| headers.contains(name)).unwrap_or("nobody")
}

/// Answers with the caller's name, and with the query as its `Cache-Control`.
fn greet(call: &Call) -> Reply {
    let reply = Reply::ok().body(caller(call));
    match call.target.split_once('?') {
        Some((_, cache_control)) => reply.cache(cache_control),
        None => reply,
    }
}
