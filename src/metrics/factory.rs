//! Creates metrics with herdgate's prefix, and registers them.

use prometheus::core::Collector;
use prometheus::{
    GaugeVec, Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry,
    Result,
};

/// The buckets of every histogram. They reach from a hit in memory to an origin that times out.
const SECONDS: [f64; 13] = [0.000_05, 0.000_25, 0.001, 0.0025, 0.01, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 30.0];

pub struct MetricFactory {
    pub registry: Registry,
}

impl MetricFactory {
    /// The registry starts with the metrics that describe the process and its version.
    pub fn new() -> Result<MetricFactory> {
        let factory = MetricFactory { registry: Registry::new() };
        #[cfg(target_os = "linux")]
        factory.registry.register(Box::new(prometheus::process_collector::ProcessCollector::for_self()))?;
        let build_info = factory.gauges("build_info", "The running version.", &["version"])?;
        build_info.with_label_values(&[env!("CARGO_PKG_VERSION")]).set(1);
        Ok(factory)
    }

    pub fn counter(&self, name: &str, help: &str) -> Result<IntCounter> {
        self.register(IntCounter::with_opts(options(name, help))?)
    }

    pub fn counters(&self, name: &str, help: &str, labels: &[&str]) -> Result<IntCounterVec> {
        self.register(IntCounterVec::new(options(name, help), labels)?)
    }

    pub fn gauge(&self, name: &str, help: &str) -> Result<IntGauge> {
        self.register(IntGauge::with_opts(options(name, help))?)
    }

    pub fn gauges(&self, name: &str, help: &str, labels: &[&str]) -> Result<IntGaugeVec> {
        self.register(IntGaugeVec::new(options(name, help), labels)?)
    }

    pub fn float_gauges(&self, name: &str, help: &str, labels: &[&str]) -> Result<GaugeVec> {
        self.register(GaugeVec::new(options(name, help), labels)?)
    }

    pub fn histogram(&self, name: &str, help: &str) -> Result<Histogram> {
        self.register(Histogram::with_opts(histogram_options(name, help))?)
    }

    pub fn route_histograms(&self, name: &str, help: &str) -> Result<HistogramVec> {
        self.register(HistogramVec::new(histogram_options(name, help), &["route"])?)
    }

    fn register<C: Collector + Clone + 'static>(&self, collector: C) -> Result<C> {
        self.registry.register(Box::new(collector.clone()))?;
        Ok(collector)
    }
}

fn options(name: &str, help: &str) -> Opts {
    Opts::new(name, help).namespace("herdgate")
}

fn histogram_options(name: &str, help: &str) -> HistogramOpts {
    HistogramOpts::from(options(name, help)).buckets(SECONDS.into())
}
