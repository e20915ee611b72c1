//! Finds the addresses of an HTTP origin, and goes on with the last known ones while the system's resolver is slow.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use hyper_util::client::legacy::connect::dns::Name;
use parking_lot::Mutex;
use tokio::time::timeout_at;
use tower_service::Service;

use crate::names::{Addresses, NameLookup};

/// New connections do not wait for a lookup that is older than this, if an earlier one has succeeded.
const SLOW_AFTER: Duration = Duration::from_millis(100);

/// It serves one origin, and so one name.
#[derive(Clone, Default)]
pub struct OriginResolver {
    last_known: Arc<Mutex<Option<Addresses>>>,
}

impl OriginResolver {
    /// Waits for the lookup however long it takes, and remembers its answer.
    pub async fn current(&self, lookup: &NameLookup) -> io::Result<Addresses> {
        let addresses = lookup.addresses().await?;
        *self.last_known.lock() = Some(addresses.clone());
        Ok(addresses)
    }

    async fn current_or_last_known(&self, lookup: &NameLookup) -> io::Result<Addresses> {
        let Some(last_known) = self.last_known.lock().clone() else { return self.current(lookup).await };
        timeout_at(lookup.started + SLOW_AFTER, self.current(lookup)).await.unwrap_or(Ok(last_known))
    }
}

impl Service<Name> for OriginResolver {
    type Response = std::vec::IntoIter<SocketAddr>;
    type Error = io::Error;
    type Future = BoxFuture<'static, io::Result<Self::Response>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, name: Name) -> Self::Future {
        let (resolver, lookup) = (self.clone(), NameLookup::of(name.as_str()));
        Box::pin(async move {
            let addresses = resolver.current_or_last_known(&lookup).await?;
            // hyper fills in the port.
            Ok(Vec::from_iter(addresses.iter().map(|&address| SocketAddr::new(address, 0))).into_iter())
        })
    }
}
