//! The `limits` setting.

use std::time::Duration;

use bytesize::ByteSize;
use schemars::JsonSchema;
use serde::Deserialize;

use super::error::{At, Invalid};
use super::text::Text;
use crate::policy::LARGEST_WHOLE;
use crate::policy::window::Window;

#[derive(Clone, Debug, PartialEq)]
pub struct Limits {
    pub entry_size: u64,
    /// The largest body that is held in one piece, where it cannot be kept in segments.
    pub whole_size: usize,
    pub node_fills: u32,
    pub fleet_fills: Option<u32>,
    pub origin_rate: Option<Window>,
    pub queue_wait: Duration,
}

/// What the origin is spared.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a mapping of limits")]
pub struct LimitSettings {
    /// Larger responses stream through. Default 1GiB; or 8MiB for SQL results, POSTs and signed requests.
    entry_size: Option<Text<ByteSize>>,
    /// Fetches in flight from this node. Default 256.
    node_fills: Option<Text<u32>>,
    /// Fetches in flight across all nodes.
    fleet_fills: Option<Text<u32>>,
    /// Everything sent to the origin, across all nodes.
    origin_rate: Option<WindowSettings>,
    /// How long a request waits at these limits; then it gets a stale copy, else 503. Default 10s.
    queue_wait: Option<Text<Duration>>,
}

impl LimitSettings {
    pub fn validate(self) -> Result<Limits, Invalid> {
        let at = At::key("limits");
        let given = self.entry_size.map(|size| size.0);
        let entry_size = given.unwrap_or(ByteSize::gib(1));
        at.then("entry_size")
            .require((ByteSize::b(1)..=ByteSize::tib(1)).contains(&entry_size), "must be from 1B to 1TiB")?;
        Ok(Limits {
            entry_size: entry_size.as_u64(),
            // Redis takes no value above 512 MiB.
            whole_size: given.map_or(LARGEST_WHOLE, |size| size.min(ByteSize::mib(256)).as_u64() as usize),
            node_fills: self.node_fills.map_or(256, |count| count.0),
            fleet_fills: self.fleet_fills.map(|count| count.0),
            origin_rate: self.origin_rate.map(|rate| rate.validate(&at.then("origin_rate"))).transpose()?,
            queue_wait: self.queue_wait.map_or(Duration::from_secs(10), |wait| wait.0),
        })
    }
}

/// At most `max` in any span of `per`.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a mapping such as {max: 100, per: 1m}")]
pub struct WindowSettings {
    max: Text<u32>,
    per: Text<Duration>,
}

impl WindowSettings {
    pub fn validate(&self, at: &At) -> Result<Window, Invalid> {
        at.then("per").require(self.per.0 >= Duration::from_millis(1), "must be at least 1ms")?;
        Ok(Window { max: self.max.0, per: self.per.0 })
    }
}
