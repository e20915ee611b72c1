//! Wires a node together, and runs it from its first connection to its last.

mod connection;
mod framing;
mod handoff;
mod http2;
mod listener;
mod masking;
mod notifications;
mod reload;
mod send;
mod socket;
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
use crate::purge::Purger;
use crate::refresh::Refreshes;
use connection::{Handler, Port};
use listener::Listener;

/// The first clients wait this long in the listener's backlog, so that a new node asks Redis and not the origin.
const JOINS_WITHIN: Duration = Duration::from_millis(500);
/// Inside the 30 s that Kubernetes allows by default.
const DRAINS_WITHIN: Duration = Duration::from_secs(25);

/// A node that is bound, and not yet serving.
pub struct Server {
    proxy: Arc<Proxy>,
    node: String,
    listener: Listener,
    admin_listener: Listener,
    /// Log a line for each request.
    pub access_log: bool,
    /// Reload from here when it changes. The text is what the running config was parsed from.
    pub reloads: Option<(Source, String)>,
}

/// Everything that can be wrong with a config, short of binding its addresses. Needs a runtime.
pub fn prepare(config: Config) -> anyhow::Result<LiveConfig> {
    config.redis.as_ref().map(Fleet::check).transpose()?;
    LiveConfig::new(config, None)
}

impl Server {
    pub fn bind(site: LiveConfig) -> anyhow::Result<Server> {
        let config = &site.config;
        let bind = |key, address| Listener::bind(address).with_context(|| format!("{key}: cannot listen on {address}"));
        let (listener, admin_listener) = (bind("listen", &config.listen)?, bind("admin.listen", &config.admin.listen)?);
        let node = format!("{}-{:08x}", gethostname::gethostname().to_string_lossy(), rand::random::<u32>());
        let fleet = config.redis.as_ref().map(|redis| Fleet::start(redis, &node)).transpose()?;
        let cache = Arc::new(Cache::new(site, fleet));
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

    /// With the port that was chosen, if the config asked for port 0.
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
        let origin = cache.site.load().config.origin.as_ref().map(|origin| origin.endpoint.to_string());
        let threads = tokio::runtime::Handle::current().metrics().num_workers();
        tracing::info!(node, listen = %listener.address(), admin = %admin_listener.address(), origin, threads, "started");

        let admin = Arc::new(Admin::new(proxy.clone(), node, admin_listener.address().clone(), stopping.clone()));
        let (port, admin_port) =
            (Port::new(Handler::Proxy { proxy: proxy.clone(), access_log }), Port::new(Handler::Admin(admin.clone())));
        let mut lasting = JoinSet::new();
        lasting.spawn(proxy.purger.clone().run());
        lasting.spawn(admin.gather_hits());
        lasting.spawn(port.clone().watch());
        lasting.spawn(admin_port.clone().watch());
        if let Some((source, text)) = reloads {
            lasting.spawn(reload::follow(cache.clone(), source, text)?);
        }
        if let Some(fleet) = &cache.redis {
            let joined = async {
                while !fleet.is_up() && fleet.error().is_none() {
                    sleep(Duration::from_millis(2)).await;
                }
            };
            let _ = timeout(JOINS_WITHIN, joined).await;
        }
        lasting.spawn(admin_port.accept(admin_listener, CancellationToken::new()));
        lasting.spawn(notifications::follow(cache.clone(), proxy.purger.clone(), stopping.clone()));
        let refreshing = tokio::spawn(proxy.refreshes.clone().run());
        let accepting = tokio::spawn(port.clone().accept(listener, stopping.clone()));

        stop.await;
        tracing::info!("stopping");
        stopping.cancel();
        refreshing.abort();
        let drained = async {
            let _ = accepting.await;
            port.drain().await;
            cache.tasks.close();
            cache.tasks.wait().await;
        };
        if timeout(DRAINS_WITHIN, drained).await.is_err() {
            tracing::warn!("some requests did not finish within {DRAINS_WITHIN:?}");
        }
        proxy.purger.leave().await;
        Ok(())
    }
}
