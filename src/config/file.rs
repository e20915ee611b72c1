//! The top of the config file, as it is written. The doc comments become the JSON Schema's descriptions.

use std::collections::BTreeMap;

use bytesize::ByteSize;
use ipnet::IpNet;
use schemars::JsonSchema;
use serde::Deserialize;

use super::address::Address;
use super::admin::AdminSettings;
use super::databases::DatabaseSettings;
use super::limits::LimitSettings;
use super::origin::UrlOrOriginSettings;
use super::redis::RedisSettings;
use super::text::Text;
use super::values::HeaderPattern;
use super::{refreshers, routes};

/// herdgate's configuration.
#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a mapping of settings, such as `origin: URL`")]
#[schemars(title = "herdgate")]
pub struct ConfigFile {
    /// Where clients connect: IP:PORT or unix:PATH. Default 127.0.0.1:8080.
    pub listen: Text<Address>,
    /// The service to stand in front of: a URL, or a mapping with `url`.
    pub origin: Option<UrlOrOriginSettings>,
    /// Networks whose X-Forwarded-For names the client.
    pub trusted_proxies: Vec<Text<IpNet>>,
    /// Headers that carry credentials, beside the built-in ones. * stands for any text.
    pub credential_headers: Vec<Text<HeaderPattern>>,
    pub purge_requests: PurgeRequestSettings,
    pub admin: AdminSettings,
    /// The Redis that the fleet shares. Leave it out to run as a single node.
    pub redis: Option<RedisSettings>,
    pub memory: MemorySettings,
    pub limits: LimitSettings,
    /// The databases that routes with `sql` query, by name.
    pub databases: BTreeMap<String, DatabaseSettings>,
    /// Rules that every route inherits, and that apply to requests that match none.
    pub defaults: routes::Rules,
    /// The most specific path wins.
    pub routes: Vec<routes::Rules>,
    /// URLs that the fleet fetches at start and then once per period.
    pub refreshers: Vec<refreshers::Schedule>,
}

impl Default for ConfigFile {
    fn default() -> ConfigFile {
        ConfigFile {
            listen: Text(Address::Tcp(([127, 0, 0, 1], 8080).into())),
            origin: None,
            trusted_proxies: Vec::new(),
            credential_headers: Vec::new(),
            purge_requests: PurgeRequestSettings::default(),
            admin: AdminSettings::default(),
            redis: None,
            memory: MemorySettings::default(),
            limits: LimitSettings::default(),
            databases: BTreeMap::new(),
            defaults: routes::Rules::default(),
            routes: Vec::new(),
            refreshers: Vec::new(),
        }
    }
}

/// Who may send PURGE to the proxy's port, beside holders of admin.token.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a mapping such as {allow: [10.0.0.0/8]}")]
pub struct PurgeRequestSettings {
    /// Addresses or networks. Default: nobody.
    pub allow: Vec<Text<IpNet>>,
}

/// This node's own tier of the cache.
#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a mapping with max_size")]
pub struct MemorySettings {
    /// Counts keys, headers and overhead too; 0 sends every lookup to Redis. Default 128MiB.
    pub max_size: Text<ByteSize>,
}

impl Default for MemorySettings {
    fn default() -> MemorySettings {
        MemorySettings { max_size: Text(ByteSize::mib(128)) }
    }
}
