//! `/status` and `/metrics`.

use std::time::Instant;

use http::{Response, StatusCode};
use serde_json::{Value, json};

use super::response::respond;
use crate::body::Body;
use crate::clock;
use crate::metrics::METRICS;
use crate::proxy::Proxy;

pub fn status(proxy: &Proxy, name: &str, started: Instant) -> Value {
    let cache = &proxy.cache;
    let (size, entries) = cache.memory.usage();
    let [node, fleet] = proxy.refreshes.backlogs();
    let mut nodes = cache.redis.as_ref().map(|fleet| fleet.roster.lock().names()).unwrap_or_default();
    if !nodes.iter().any(|node| node == name) {
        nodes.push(name.into());
    }
    json!({
        "node": name,
        "version": env!("CARGO_PKG_VERSION"),
        "uptime": started.elapsed().as_secs(),
        "nodes": nodes,
        "redis": cache.redis.as_ref().map(|fleet| json!({
            "up": fleet.is_joined(),
            "namespace": fleet.namespace(),
            "error": fleet.error(),
            "masters": fleet.masters(),
        })),
        "queue": {"node": node.depth, "fleet": fleet.depth},
        "memory": {"size": size, "max_size": METRICS.memory_max_bytes.get(), "entries": entries},
        "fills": METRICS.fills.get(),
        "requests": METRICS.requests_by_result(),
        "origin_requests": METRICS.origin_requests(),
    })
}

/// Some gauges are set only here, when they are scraped, so that no request has to keep them up to date.
pub fn metrics(proxy: &Proxy) -> Response<Body> {
    let cache = &proxy.cache;
    let (size, entries) = cache.memory.usage();
    METRICS.memory_bytes.set(size as i64);
    METRICS.memory_segment_bytes.set(cache.memory.segments.bytes() as i64);
    METRICS.memory_body_bytes.set(crate::bodies::used() as i64);
    METRICS.memory_entries.set(entries as i64);
    METRICS.tasks.set(tokio::runtime::Handle::current().metrics().num_alive_tasks() as i64);
    METRICS.members.set(cache.redis.as_ref().map_or(1, |fleet| fleet.size().into()));
    if let Some(fleet) = &cache.redis {
        METRICS.redis_up.with_label_values::<&str>(&[]).set(fleet.is_joined().into());
        METRICS.redis_masters_down.set(fleet.masters().iter().filter(|master| !master.up).count() as i64);
        METRICS.hot_entries.set(fleet.entries.hot_entries() as i64);
    }
    for (queue, backlog) in ["node", "fleet"].into_iter().zip(proxy.refreshes.backlogs()) {
        METRICS.queue_depth.with_label_values(&[queue]).set(backlog.depth);
        METRICS.queue_age.with_label_values(&[queue]).set(backlog.overdue);
    }
    for route in &cache.live.load().routes {
        METRICS
            .breaker_open
            .with_label_values(&[&route.rules().name])
            .set(route.state.breaker.is_open(clock::now()).into());
    }
    respond(StatusCode::OK, "text/plain; version=0.0.4; charset=utf-8", METRICS.encode())
}
