//! Prometheus metrics. Labels name routes and causes, never URLs.

mod factory;

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::Instant;

use prometheus::core::Collector;
use prometheus::{
    GaugeVec, Histogram, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Registry, TextEncoder,
};
use strum::{EnumCount, IntoEnumIterator};

use factory::MetricFactory;

pub static METRICS: LazyLock<Metrics> =
    LazyLock::new(|| Metrics::new().expect("metric names are valid and distinct").with_initial_values());

/// What a client got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumCount, strum::EnumIter, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Served {
    HitMemory,
    HitRedis,
    Stale,
    Null,
    Collapsed,
    Miss,
    Pass,
    Rejected,
    Error,
}

pub struct Metrics {
    registry: Registry,
    requests: IntCounterVec,
    request_seconds: HistogramVec,
    origin_requests: IntCounterVec,
    origin_failures: IntCounterVec,
    origin_seconds: HistogramVec,
    pub breaker_open: IntGaugeVec,
    pub unique_headers: IntGaugeVec,
    pub not_stored: IntCounterVec,
    pub rejections: IntCounterVec,
    pub refreshes: IntCounterVec,
    pub fills: IntGauge,
    pub waiters: IntGauge,
    pub queue_depth: IntGaugeVec,
    pub queue_age: GaugeVec,
    pub memory_bytes: IntGauge,
    pub memory_segment_bytes: IntGauge,
    pub memory_body_bytes: IntGauge,
    pub memory_max_bytes: IntGauge,
    pub memory_entries: IntGauge,
    pub memory_evictions: IntCounter,
    /// This has no labels. It is a vector so that a node without Redis does not export it at all.
    pub redis_up: IntGaugeVec,
    pub redis_seconds: Histogram,
    pub redis_errors: IntCounter,
    pub members: IntGauge,
    pub redis_masters_down: IntGauge,
    pub hot_entries: IntGauge,
    pub purges: IntCounterVec,
    pub purge_lag: Histogram,
    pub listening: IntGaugeVec,
    pub connections: IntGauge,
    pub tasks: IntGauge,
    pub reloads: IntCounterVec,
    pub config_ok: IntGauge,
}

/// The series of one route. They are looked up once, because finding a series by its labels takes a hash and a lock.
pub struct RouteMetrics {
    requests: [IntCounter; Served::COUNT],
    request_seconds: Histogram,
    pub origin_requests: IntCounter,
    pub origin_failures: IntCounter,
    pub origin_seconds: Histogram,
}

impl RouteMetrics {
    pub fn new(route: &str) -> RouteMetrics {
        let results: Vec<&str> = Served::iter().map(Into::into).collect();
        RouteMetrics {
            requests: std::array::from_fn(|result| METRICS.requests.with_label_values(&[route, results[result]])),
            request_seconds: METRICS.request_seconds.with_label_values(&[route]),
            origin_requests: METRICS.origin_requests.with_label_values(&[route]),
            origin_failures: METRICS.origin_failures.with_label_values(&[route]),
            origin_seconds: METRICS.origin_seconds.with_label_values(&[route]),
        }
    }

    pub fn count(&self, served: Served, started: Instant) {
        self.request_seconds.observe(started.elapsed().as_secs_f64());
        self.requests[served as usize].inc();
    }
}

impl Metrics {
    fn new() -> prometheus::Result<Metrics> {
        let new = MetricFactory::new()?;
        Ok(Metrics {
            requests: new.counters("requests_total", "Requests, by what the client got.", &["route", "result"])?,
            request_seconds: new
                .route_histograms("request_duration_seconds", "Time until the response's headers are ready.")?,
            origin_requests: new.counters("origin_requests_total", "Requests sent to the origin.", &["route"])?,
            origin_failures: new.counters(
                "origin_failures_total",
                "Origin requests that got no answer, a 5xx or a 429.",
                &["route"],
            )?,
            origin_seconds: new.route_histograms("origin_duration_seconds", "Time until the origin's headers.")?,
            unique_headers: new.gauges(
                "unique_headers",
                "1 for a keyed request header that has a new value on every fill, and so prevents hits.",
                &["route", "header"],
            )?,
            breaker_open: new.gauges(
                "origin_breaker_open",
                "1 while refreshes are held back from a failing origin.",
                &["route"],
            )?,
            not_stored: new.counters(
                "not_stored_total",
                "Fetched responses that were not stored.",
                &["route", "reason"],
            )?,
            rejections: new.counters(
                "rejections_total",
                "Requests that herdgate turned away.",
                &["route", "reason"],
            )?,
            refreshes: new.counters("refreshes_total", "Background refreshes that were run.", &["route", "trigger"])?,
            fills: new.gauge("fills_in_flight", "Fetches that hold a place under limits.node_fills.")?,
            waiters: new.gauge("waiters", "Clients waiting for a fill.")?,
            queue_depth: new.gauges("queue_depth", "Refreshes waiting.", &["queue"])?,
            queue_age: new.float_gauges(
                "queue_age_seconds",
                "How long the most overdue refresh has been due.",
                &["queue"],
            )?,
            memory_bytes: new.gauge("memory_bytes", "Memory used by entries.")?,
            memory_body_bytes: new
                .gauge("memory_body_bytes", "Memory used by all bodies beside the entries, segments included.")?,
            memory_segment_bytes: new.gauge("memory_segment_bytes", "Memory used by the segments of large bodies.")?,
            memory_max_bytes: new.gauge("memory_max_bytes", "The memory that entries may use.")?,
            memory_entries: new.gauge("memory_entries", "Entries in memory.")?,
            memory_evictions: new.counter("memory_evictions_total", "Entries dropped for room.")?,
            redis_up: new.gauges("redis_up", "1 while the node is joined to the fleet.", &[])?,
            redis_seconds: new.histogram("redis_duration_seconds", "Redis round trips.")?,
            redis_errors: new.counter("redis_errors_total", "Redis commands that failed or timed out.")?,
            members: new.gauge("fleet_members", "Nodes in the fleet.")?,
            redis_masters_down: new.gauge("redis_masters_down", "Redis masters that this node cannot use.")?,
            hot_entries: new.gauge("hot_entries", "Entries that this node reads through replicas.")?,
            purges: new.counters("purges_total", "Purges applied on this node.", &["source"])?,
            purge_lag: new
                .histogram("purge_lag_seconds", "Time from logging a purge until every member has confirmed it.")?,
            listening: new.gauges(
                "database_listening",
                "1 while this node hears the notifications of a database.",
                &["database"],
            )?,
            connections: new.gauge("connections", "Open client connections.")?,
            tasks: new.gauge("tasks", "Live async tasks.")?,
            reloads: new.counters("config_reloads_total", "Reloads of the config file.", &["result"])?,
            config_ok: new.gauge("config_ok", "0 while the config file is bad and the previous config runs.")?,
            registry: new.registry,
        })
    }

    /// Creates the series that must exist before anything happens. `rate()` misses the first increase of a counter
    /// that appears with the value 1.
    fn with_initial_values(self) -> Metrics {
        for result in ["ok", "error"] {
            self.reloads.with_label_values(&[result]);
        }
        for source in ["admin", "request", "write", "database", "fleet"] {
            self.purges.with_label_values(&[source]);
        }
        self.config_ok.set(1);
        self
    }

    pub fn encode(&self) -> String {
        TextEncoder::new().encode_to_string(&self.registry.gather()).unwrap_or_default()
    }

    /// Requests by result, over all routes.
    pub fn requests_by_result(&self) -> BTreeMap<String, u64> {
        let mut totals = BTreeMap::new();
        for series in self.requests.collect().iter().flat_map(|family| family.get_metric()) {
            for label in series.get_label().iter().filter(|label| label.name() == "result") {
                *totals.entry(label.value().into()).or_default() += series.get_counter().get_value() as u64;
            }
        }
        totals
    }

    pub fn origin_requests(&self) -> u64 {
        let families = self.origin_requests.collect();
        families
            .iter()
            .flat_map(|family| family.get_metric())
            .map(|series| series.get_counter().get_value() as u64)
            .sum()
    }
}

/// Adds one to a gauge until it is dropped.
pub struct Gauged(&'static IntGauge);

impl Gauged {
    pub fn new(gauge: &'static IntGauge) -> Gauged {
        gauge.inc();
        Gauged(gauge)
    }
}

impl Drop for Gauged {
    fn drop(&mut self) {
        self.0.dec();
    }
}
