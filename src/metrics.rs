//! Prometheus metrics. Labels name routes and causes, never URLs.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::Instant;

use prometheus::core::Collector;
use prometheus::{
    GaugeVec, Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry,
    TextEncoder,
};
use strum::{EnumCount, IntoEnumIterator};

/// From a hit in memory to an origin that times out.
const SECONDS: [f64; 13] = [0.000_05, 0.000_25, 0.001, 0.0025, 0.01, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 30.0];

pub static METRICS: LazyLock<Metrics> = LazyLock::new(|| Metrics::new().expect("metric names are valid and distinct"));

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
    pub memory_max_bytes: IntGauge,
    pub memory_entries: IntGauge,
    pub memory_evictions: IntCounter,
    /// Has no labels. Being a vector keeps it absent on a single node.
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

/// One route's series, looked up once: finding a series by its labels takes a hash and a lock.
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
        let registry = Registry::new();
        fn add<C: Collector + Clone + 'static>(
            registry: &Registry,
            collector: prometheus::Result<C>,
        ) -> prometheus::Result<C> {
            let collector = collector?;
            registry.register(Box::new(collector.clone())).map(|()| collector)
        }
        let opts = |name: &str, help: &str| Opts::new(name, help).namespace("herdgate");
        let timed = |name, help| HistogramOpts::from(opts(name, help)).buckets(SECONDS.into());
        let counter = |name, help| add(&registry, IntCounter::with_opts(opts(name, help)));
        let counters = |name, help, labels: &[&str]| add(&registry, IntCounterVec::new(opts(name, help), labels));
        let gauge = |name, help| add(&registry, IntGauge::with_opts(opts(name, help)));
        let gauges = |name, help, labels: &[&str]| add(&registry, IntGaugeVec::new(opts(name, help), labels));
        let histogram = |name, help| add(&registry, Histogram::with_opts(timed(name, help)));
        let histograms = |name, help| add(&registry, HistogramVec::new(timed(name, help), &["route"]));

        #[cfg(target_os = "linux")]
        registry.register(Box::new(prometheus::process_collector::ProcessCollector::for_self()))?;
        gauges("build_info", "The running version.", &["version"])?
            .with_label_values(&[env!("CARGO_PKG_VERSION")])
            .set(1);
        let metrics = Metrics {
            requests: counters("requests_total", "Requests, by what the client got.", &["route", "result"])?,
            request_seconds: histograms("request_duration_seconds", "Time until the response's headers are ready.")?,
            origin_requests: counters("origin_requests_total", "Requests sent to the origin.", &["route"])?,
            origin_failures: counters(
                "origin_failures_total",
                "Origin requests that got no answer, a 5xx or a 429.",
                &["route"],
            )?,
            origin_seconds: histograms("origin_duration_seconds", "Time until the origin's headers.")?,
            unique_headers: gauges(
                "unique_headers",
                "1 for a keyed request header that has a new value on every fill, and so prevents hits.",
                &["route", "header"],
            )?,
            breaker_open: gauges(
                "origin_breaker_open",
                "1 while refreshes are held back from a failing origin.",
                &["route"],
            )?,
            not_stored: counters("not_stored_total", "Fetched responses that were not stored.", &["route", "reason"])?,
            rejections: counters("rejections_total", "Requests that herdgate turned away.", &["route", "reason"])?,
            refreshes: counters("refreshes_total", "Background refreshes that were run.", &["route", "trigger"])?,
            fills: gauge("fills_in_flight", "Fetches that hold a place under limits.node_fills.")?,
            waiters: gauge("waiters", "Clients waiting for a fill.")?,
            queue_depth: gauges("queue_depth", "Refreshes waiting.", &["queue"])?,
            queue_age: add(
                &registry,
                GaugeVec::new(opts("queue_age_seconds", "How long the most overdue refresh has been due."), &["queue"]),
            )?,
            memory_bytes: gauge("memory_bytes", "Memory used by entries.")?,
            memory_max_bytes: gauge("memory_max_bytes", "The memory that entries may use.")?,
            memory_entries: gauge("memory_entries", "Entries in memory.")?,
            memory_evictions: counter("memory_evictions_total", "Entries dropped for room.")?,
            redis_up: gauges("redis_up", "1 while the node is joined to the fleet.", &[])?,
            redis_seconds: histogram("redis_duration_seconds", "Redis round trips.")?,
            redis_errors: counter("redis_errors_total", "Redis commands that failed or timed out.")?,
            members: gauge("fleet_members", "Nodes in the fleet.")?,
            redis_masters_down: gauge("redis_masters_down", "Redis masters that this node cannot use.")?,
            hot_entries: gauge("hot_entries", "Entries that this node reads through replicas.")?,
            purges: counters("purges_total", "Purges applied on this node.", &["source"])?,
            purge_lag: histogram(
                "purge_lag_seconds",
                "Time from logging a purge until every member has confirmed it.",
            )?,
            listening: gauges(
                "database_listening",
                "1 while this node hears the notifications of a database.",
                &["database"],
            )?,
            connections: gauge("connections", "Open client connections.")?,
            tasks: gauge("tasks", "Live async tasks.")?,
            reloads: counters("config_reloads_total", "Reloads of the config file.", &["result"])?,
            config_ok: gauge("config_ok", "0 while the config file is bad and the previous config runs.")?,
            registry,
        };
        // A counter that appears at 1 hides its first increase from rate().
        for result in ["ok", "error"] {
            metrics.reloads.with_label_values(&[result]);
        }
        for source in ["admin", "write", "database", "fleet"] {
            metrics.purges.with_label_values(&[source]);
        }
        metrics.config_ok.set(1);
        Ok(metrics)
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

/// Counts as one in a gauge for as long as it lives.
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
