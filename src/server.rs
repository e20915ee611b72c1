//! Wires a node together, and runs it from its first connection to its last.

mod connection;
mod framing;
mod handler;
mod handoff;
mod http2;
mod listener;
mod masking;
mod notifications;
mod outgoing;
mod port;
mod reload;
mod send;
mod service;
mod socket;
mod stalls;
mod target;
mod watchdog;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::admin::Admin;
use crate::config::{Address, Config, Source};
use crate::fill::{Cache, LiveConfig};
use crate::fleet::Fleet;
use crate::proxy::Proxy;
use crate::purge::{self, Purger};
use crate::refresh::{self, Refreshes};
use handler::PortHandler;
use listener::PortListener;
use port::Port;

/// A new node waits up to this long for Redis before it accepts clients, so that its first misses go to Redis and not
/// to the origin.
const JOINS_WITHIN: Duration = Duration::from_millis(500);
/// This is less than the 30 s that Kubernetes gives a pod to stop by default.
const DRAINS_WITHIN: Duration = Duration::from_secs(25);

/// A node that is bound, and not yet serving.
pub struct Server {
    proxy: Arc<Proxy>,
    node: String,
    listener: PortListener,
    admin_listener: PortListener,
    /// Log a line for each request.
    pub access_log: bool,
    /// The source to watch for changes, and the text that the running config was parsed from.
    pub reloads: Option<(Source, String)>,
}

/// Builds what a node runs on, and so finds every error in a config except an address that cannot be bound. It needs a
/// Tokio runtime.
pub fn prepare(config: Config) -> anyhow::Result<LiveConfig> {
    config.redis.as_ref().map(Fleet::check).transpose()?;
    LiveConfig::new(config, None)
}

impl Server {
    pub fn bind(live: LiveConfig) -> anyhow::Result<Server> {
        let config = &live.config;
        let bind =
            |key, address| PortListener::bind(address).with_context(|| format!("{key}: cannot listen on {address}"));
        let (listener, admin_listener) = (bind("listen", &config.listen)?, bind("admin.listen", &config.admin.listen)?);
        let node = format!("{}-{:08x}", gethostname::gethostname().to_string_lossy(), rand::random::<u32>());
        let fleet = config.redis.as_ref().map(|redis| Fleet::start(redis, &node)).transpose()?;
        let cache = Arc::new(Cache::new(live, fleet));
        let refreshes = Arc::new(Refreshes::new(cache.clone()));
        let purger = Arc::new(Purger::new(cache.clone(), refreshes.clone(), node.clone()));
        Ok(Server {
            proxy: Arc::new(Proxy { cache, refreshes, purger }),
            node,
            listener,
            admin_listener,
            access_log: false,
            reloads: None,
        })
    }

    /// The address has the port that the system chose, if the config asked for port 0.
    pub fn address(&self) -> &Address {
        self.listener.address()
    }

    pub fn admin_address(&self) -> &Address {
        self.admin_listener.address()
    }

    /// Serves until `stop` completes, then finishes what is in progress.
    pub async fn run(self, stop: impl Future<Output = ()>) -> anyhow::Result<()> {
        let Server { proxy, node, listener, admin_listener, access_log, reloads } = self;
        let (cache, stopping) = (&proxy.cache, CancellationToken::new());
        let origin = cache.live.load().config.origin.as_ref().map(|origin| origin.endpoint.to_string());
        let threads = tokio::runtime::Handle::current().metrics().num_workers();
        tracing::info!(node, listen = %listener.address(), admin = %admin_listener.address(), origin, threads, "started");

        let admin = Arc::new(Admin::new(proxy.clone(), node, admin_listener.address().clone(), stopping.clone()));
        let (port, admin_port) = (
            Port::new(PortHandler::Proxy { proxy: proxy.clone(), access_log }),
            Port::new(PortHandler::Admin(admin.clone())),
        );
        let mut background = JoinSet::new();
        background.spawn(purge::run(proxy.purger.clone()));
        background.spawn(admin.gather_hits());
        background.spawn(port.clone().watch());
        background.spawn(admin_port.clone().watch());
        if let Some((source, text)) = reloads {
            background.spawn(reload::follow(cache.clone(), source, text)?);
        }
        if let Some(fleet) = &cache.redis {
            let joined = async {
                while !fleet.is_joined() && fleet.error().is_none() {
                    sleep(Duration::from_millis(2)).await;
                }
            };
            let _ = timeout(JOINS_WITHIN, joined).await;
        }
        background.spawn(admin_port.accept(admin_listener, CancellationToken::new()));
        background.spawn(notifications::follow(cache.clone(), proxy.purger.clone(), stopping.clone()));
        let refreshing = tokio::spawn(refresh::run(proxy.refreshes.clone()));
        let accepting = tokio::spawn(port.clone().accept(listener, stopping.clone()));

        stop.await;
        tracing::info!("stopping");
        stopping.cancel();
        refreshing.abort();
        let drained = async {
            let _ = accepting.await;
            port.drain().await;
            // A write that ends may start a purge, so the passes come first.
            for tracker in [&cache.passes, &cache.tasks] {
                tracker.close();
                tracker.wait().await;
            }
        };
        if timeout(DRAINS_WITHIN, drained).await.is_err() {
            tracing::warn!("some requests did not finish within {DRAINS_WITHIN:?}");
        }
        proxy.purger.leave().await;
        Ok(())
    }
}
