//! What the steps of a request work with.

use std::sync::Arc;
use std::time::Instant;

use crate::fill::{Cache, LiveConfig, LiveRoute};
use crate::purge::Purger;
use crate::refresh::Refreshes;

/// The parts of a node that requests use.
pub struct Proxy {
    pub cache: Arc<Cache>,
    pub refreshes: Arc<Refreshes>,
    pub purger: Arc<Purger>,
}

/// A request that cannot be answered on the spot. It keeps the config that it began under.
pub struct Exchange {
    pub proxy: Arc<Proxy>,
    pub live: Arc<LiveConfig>,
    pub route: Arc<LiveRoute>,
    pub started: Instant,
}
