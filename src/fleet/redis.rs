//! Talking to Redis: calls, connections, masters, and finding the masters. What is stored there is not its concern.
//!
//! A [`RedisCall`] goes to the [`Link`]. The link finds the key's master in its layout, and the master sends the call
//! over one of its session's connections, with a deadline.

mod bulk;
mod call;
mod checks;
mod connection;
mod context;
mod discovery;
mod error;
mod last_error;
mod layout;
mod link;
mod loss;
mod master;
mod reply;
mod script;
mod session;

use std::sync::Arc;
use std::time::Duration;

use super::keys::Keys;
use crate::config::{self, Deployment};
use connection::ConnectSettings;
use context::LinkContext;
use layout::{Layout, SlotRange};

pub use call::{CallClass, RedisCall};
pub use error::Result;
pub use link::Link;
pub use reply::RedisReply;
pub use script::Script;
pub(super) use script::script;

/// Returns a link at once, and connects in the background. `doubt_lasts` is how long [`Link::in_doubt`] stays true
/// after a master has lost keys.
pub fn connect(config: &config::Redis, keys: Keys, doubt_lasts: Duration) -> anyhow::Result<Arc<Link>> {
    let link = Arc::new(Link::new(LinkContext::new(config, ConnectSettings::new(config)?, keys, doubt_lasts)));
    if config.url.deployment == Deployment::Standalone {
        let slots = config.url.seeds.iter().cloned().flat_map(SlotRange::all_on).collect();
        link.layout.store(Layout::default().next(slots, &link.context).into());
    } else {
        tokio::spawn(discovery::run(link.clone(), config.url.clone()));
    }
    Ok(link)
}

/// Fails if [`connect`] would fail, but does not connect.
pub fn check_settings(config: &config::Redis) -> anyhow::Result<()> {
    ConnectSettings::new(config).map(drop)
}
