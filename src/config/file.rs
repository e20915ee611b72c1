//! The top of the config file, as it is written. The doc comments become the JSON Schema's descriptions.

use std::collections::BTreeMap;
use std::time::Duration;

use bytesize::ByteSize;
use ipnet::IpNet;
use schemars::JsonSchema;
use serde::Deserialize;

use super::databases::DatabaseSettings;
use super::error::{At, ConfigError, Invalid};
use super::origin::Origin;
use super::redis::RedisSettings;
use super::values::{Address, FromText, HeaderPattern, Secret, Text};
use super::{Source, refreshers, routes};
use crate::policy::window;

/// herdgate's configuration.
#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a mapping of settings, such as `origin: URL`")]
#[schemars(title = "herdgate")]
pub struct File {
    /// Where clients connect: IP:PORT or unix:PATH. Default 127.0.0.1:8080.
    pub listen: Text<Address>,
    /// The service to stand in front of: a URL, or a mapping with `url`.
    pub origin: Option<Origin>,
    /// Networks whose X-Forwarded-For names the client.
    pub trusted_proxies: Vec<Text<IpNet>>,
    /// Headers that carry credentials, beside the built-in ones. * stands for any text.
    pub credential_headers: Vec<Text<HeaderPattern>>,
    pub purge_requests: PurgeRequests,
    pub admin: Admin,
    /// The Redis that the fleet shares. Leave it out to run as a single node.
    pub redis: Option<RedisSettings>,
    pub memory: Memory,
    pub limits: Limits,
    /// The databases that routes with `sql` query, by name.
    pub databases: BTreeMap<String, DatabaseSettings>,
    /// Rules that every route inherits, and that apply to requests that match none.
    pub defaults: routes::Rules,
    /// The most specific path wins.
    pub routes: Vec<routes::Rules>,
    /// URLs that the fleet fetches at start and then once per period.
    pub refreshers: Vec<refreshers::Schedule>,
}

impl Default for File {
    fn default() -> File {
        File {
            listen: Text(Address::Tcp(([127, 0, 0, 1], 8080).into())),
            origin: None,
            trusted_proxies: Vec::new(),
            credential_headers: Vec::new(),
            purge_requests: PurgeRequests::default(),
            admin: Admin::default(),
            redis: None,
            memory: Memory::default(),
            limits: Limits::default(),
            databases: BTreeMap::new(),
            defaults: routes::Rules::default(),
            routes: Vec::new(),
            refreshers: Vec::new(),
        }
    }
}

/// An empty flag or variable counts as not given.
pub fn flag<T: FromText>(name: &str, value: &Option<String>) -> Result<Option<Text<T>>, ConfigError> {
    let value = value.as_deref().filter(|value| !value.is_empty());
    value.map(|text| T::from_text(text).map(Text).map_err(|cause| ConfigError::in_flag(name, cause))).transpose()
}

impl File {
    pub fn apply(&mut self, flags: &Source) -> Result<(), ConfigError> {
        if let Some(url) = flag("origin", &flags.origin)? {
            self.origin = Some(Origin::with_url(self.origin.take(), url));
        }
        if let Some(listen) = flag("listen", &flags.listen)? {
            self.listen = listen;
        }
        if let Some(listen) = flag("admin-listen", &flags.admin_listen)? {
            self.admin.listen = listen;
        }
        self.admin.token = flag("token", &flags.token)?.or(self.admin.token.take());
        if let Some(url) = flag("redis", &flags.redis)? {
            self.redis.get_or_insert_default().url = Some(url);
        }
        if let (Some(namespace), Some(redis)) = (flag("namespace", &flags.namespace)?, &mut self.redis) {
            redis.namespace = Some(namespace);
        }
        Ok(())
    }
}

/// The listener for health, metrics, the admin API and the dashboard.
#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a mapping with listen and token")]
pub struct Admin {
    /// IP:PORT or unix:PATH. Default 127.0.0.1:9280.
    pub listen: Text<Address>,
    /// The bearer token. Without one, the admin API is served on loopback only.
    pub token: Option<Text<Secret>>,
}

impl Default for Admin {
    fn default() -> Admin {
        Admin { listen: Text(Address::Tcp(([127, 0, 0, 1], 9280).into())), token: None }
    }
}

/// Who may send PURGE to the proxy's port, beside holders of admin.token.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a mapping such as {allow: [10.0.0.0/8]}")]
pub struct PurgeRequests {
    /// Addresses or networks. Default: nobody.
    pub allow: Vec<Text<IpNet>>,
}

/// This node's own tier of the cache.
#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a mapping with max_size")]
pub struct Memory {
    /// Counts keys, headers and overhead too; 0 sends every lookup to Redis. Default 128MiB.
    pub max_size: Text<ByteSize>,
}

impl Default for Memory {
    fn default() -> Memory {
        Memory { max_size: Text(ByteSize::mib(128)) }
    }
}

/// What the origin is spared.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a mapping of limits")]
pub struct Limits {
    /// Larger responses stream through. Default 8MiB.
    entry_size: Option<Text<ByteSize>>,
    /// Fetches in flight from this node. Default 256.
    node_fills: Option<Text<u32>>,
    /// Fetches in flight across all nodes.
    fleet_fills: Option<Text<u32>>,
    /// Everything sent to the origin, across all nodes.
    origin_rate: Option<Window>,
    /// How long a request waits at these limits; then it gets a stale copy, else 503. Default 10s.
    queue_wait: Option<Text<Duration>>,
}

impl Limits {
    pub fn validate(self) -> Result<super::Limits, Invalid> {
        let at = At::key("limits");
        let entry_size = self.entry_size.map_or(ByteSize::mib(8), |size| size.0);
        at.then("entry_size")
            .require((1..=ByteSize::mib(256).as_u64()).contains(&entry_size.as_u64()), "must be from 1B to 256MiB")?;
        Ok(super::Limits {
            entry_size: entry_size.as_u64() as usize,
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
pub struct Window {
    max: Text<u32>,
    per: Text<Duration>,
}

impl Window {
    pub fn validate(&self, at: &At) -> Result<window::Window, Invalid> {
        at.then("per").require(self.per.0 >= Duration::from_millis(1), "must be at least 1ms")?;
        Ok(window::Window { max: self.max.0, per: self.per.0 })
    }
}
