//! The whole config, after validation.

use std::path::Path;

use ipnet::IpNet;
use schemars::Schema;
use schemars::generate::SchemaSettings;

use super::address::Address;
use super::admin::AdminConfig;
use super::databases::{self, DatabaseConfig};
use super::error::{At, Invalid};
use super::file::ConfigFile;
use super::limits::Limits;
use super::origin::{self, HttpOrigin};
use super::redis::Redis;
use super::refreshers::{self, Refresher};
use super::{routes, values};
use crate::policy::{Route, Router};

#[derive(Clone, Debug)]
pub struct Config {
    pub listen: Address,
    /// `None` if every route is an SQL route.
    pub origin: Option<HttpOrigin>,
    pub databases: Vec<DatabaseConfig>,
    pub trusted_proxies: Vec<IpNet>,
    /// The networks that may send PURGE to the proxy's port.
    pub purgers: Vec<IpNet>,
    pub admin: AdminConfig,
    pub redis: Option<Redis>,
    pub max_memory: u64,
    pub limits: Limits,
    /// The first route holds the defaults, for requests that match no other.
    pub routes: Vec<Route>,
    pub router: Router,
    pub refreshers: Vec<Refresher>,
}

impl Config {
    /// The JSON Schema of the config file. It uses draft 7, which is the newest that every editor reads.
    pub fn schema() -> Schema {
        SchemaSettings::draft07().into_generator().into_root_schema_for::<ConfigFile>()
    }

    /// Relative paths in the file start from `folder`.
    pub(super) fn validate(file: ConfigFile, folder: &Path) -> Result<Config, Invalid> {
        let only_sql = !file.routes.is_empty() && file.routes.iter().all(routes::Rules::is_sql);
        let missing = "is required: give --origin URL, or origin in a config file, unless every route has sql";
        At::key("origin").require(file.origin.is_some() || only_sql, missing)?;
        let origin = file.origin.map(|origin| origin::validate(origin, folder)).transpose()?;
        let databases = databases::validate(file.databases, folder)?;
        let limits = file.limits.validate()?;
        let context = routes::RouteContext {
            credential_headers: values::header_list(&file.credential_headers),
            limits: &limits,
            origin_host: origin.as_ref().and_then(|origin| origin.host.as_ref()?.to_str().ok()),
            databases: &databases,
        };
        let (routes, router) = routes::validate(&file.defaults, &file.routes, &context)?;
        let refreshers = refreshers::validate(file.refreshers, &routes, &router)?;
        let admin = AdminConfig { listen: file.admin.listen.0, token: file.admin.token.map(|token| token.0) };
        if admin.listen == file.listen.0 && !matches!(admin.listen, Address::Tcp(address) if address.port() == 0) {
            return Err(At::key("admin").then("listen").invalid("is the same as listen"));
        }
        Ok(Config {
            listen: file.listen.0,
            origin,
            databases,
            trusted_proxies: file.trusted_proxies.into_iter().map(|network| network.0).collect(),
            purgers: file.purge_requests.allow.into_iter().map(|network| network.0).collect(),
            admin,
            redis: file.redis.map(|redis| redis.validate(folder)).transpose()?,
            max_memory: file.memory.max_size.0.as_u64(),
            limits,
            routes,
            router,
            refreshers,
        })
    }
}
