//! A form that herdgate has compressed or unpacked carries the origin's ETag as a weak one. A client may send that
//! back in If-Match, where a weak tag never matches (RFC 9110 §13.1.1). So it is turned back into the origin's own.

use bytes::Bytes;
use http::header::{self, HeaderValue};
use http::{Method, StatusCode};

use super::exchange::Exchange;
use super::pass;
use crate::body::Body;
use crate::clock;
use crate::policy::conditional::opaque;
use crate::policy::{Entry, Read, Request, RequestFlags, fields};

pub fn has_weak_tag(request: &Request) -> bool {
    fields::list(&request.headers, header::IF_MATCH).any(|tag| tag.starts_with(b"W/"))
}

/// A read of the request's URL, with the same credentials and no conditions.
fn read_of(request: &Request) -> Request {
    let mut read = Request { method: Method::GET, upgrade: None, ..request.clone() };
    fields::remove_where(&mut read.headers, |name| {
        ["if-", "content-"].iter().any(|start| name.as_str().starts_with(start))
            || matches!(*name, header::RANGE | header::EXPECT | header::TRAILER | header::ACCEPT_ENCODING)
    });
    read
}

/// Some origins give out weak tags and compare them as text, so a tag is changed only on evidence.
pub async fn restore_strong_tags(exchange: &Exchange, request: &mut Request) {
    if !exchange.route.rules().cache || request.is_signed() {
        return;
    }
    let held: Vec<_> = fields::list(&request.headers, header::IF_MATCH).collect();
    let Some((weakened, own)) = origins_tag(exchange, read_of(request), &held).await else { return };
    let restored: Vec<_> = held.iter().map(|&tag| if opaque(tag) == weakened { &own[..] } else { tag }).collect();
    if let Ok(value) = HeaderValue::from_bytes(&restored.join(&b", "[..])) {
        request.headers.insert(header::IF_MATCH, value);
    }
}

/// The current version's tag in the form that `held` has it, and the tag of its plain form at the origin.
async fn origins_tag(exchange: &Exchange, mut read: Request, held: &[&[u8]]) -> Option<(Bytes, Bytes)> {
    let find = |tag: &[u8]| held.iter().any(|held| opaque(held) == opaque(tag)).then(|| opaque(tag).to_vec().into());
    let cached = cached(exchange, &read).await.filter(|entry| !entry.meta.gzip);
    if let Some(tag) = cached.as_ref().and_then(|entry| entry.field(&header::ETAG))
        && let Some(weakened) = find(tag)
    {
        return Some((weakened, Bytes::copy_from_slice(tag)));
    }
    // In this order, a change between the two answers can only make the write fail, and never lose an update.
    let plain = ask_for_tag(exchange, &read).await.filter(|tag| !tag.starts_with(b"W/"))?;
    if let Some(weakened) = find(&plain) {
        return Some((weakened, plain));
    }
    read.headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("gzip"));
    Some((find(&ask_for_tag(exchange, &read).await?)?, plain))
}

async fn cached(exchange: &Exchange, request: &Request) -> Option<std::sync::Arc<Entry>> {
    let (cache, route) = (&exchange.proxy.cache, exchange.route.rules());
    let mut read =
        Read::new(request.clone(), RequestFlags::scan(request, route, false), Bytes::new(), route).for_everyone(route);
    match cache.memory.find_alike(&mut read, route, clock::now()).entry {
        Some(entry) => Some(entry),
        None => crate::fill::peek(cache, &read, route).await,
    }
}

async fn ask_for_tag(exchange: &Exchange, read: &Request) -> Option<Bytes> {
    for method in [Method::HEAD, Method::GET] {
        pass::take_rate(exchange).await.ok()?;
        let response = exchange.route.send(Request { method, ..read.clone() }, Body::default()).await.ok()?;
        if !matches!(response.status(), StatusCode::METHOD_NOT_ALLOWED | StatusCode::NOT_IMPLEMENTED) {
            let tag = fields::bytes(response.headers(), header::ETAG).filter(|_| response.status().is_success());
            return tag.map(Bytes::copy_from_slice);
        }
    }
    None
}
