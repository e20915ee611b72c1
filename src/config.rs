//! YAML and flags in, validated rules out.

mod bounds;
mod client;
mod databases;
mod error;
mod file;
mod origin;
mod params;
mod rate_limits;
mod redis;
mod refreshers;
mod routes;
mod schema;
mod sql;
mod values;

use std::path::{Path, PathBuf};
use std::time::Duration;

use ipnet::IpNet;

use crate::policy::window::Window;
use crate::policy::{Route, Router};
use error::{At, Invalid};
use file::File;

pub use databases::{Database, DatabaseUrl, Tls};
pub use error::ConfigError;
pub use origin::{Endpoint, HttpOrigin};
pub use redis::{Deployment, Login, Redis, RedisUrl, Server};
pub use refreshers::{Refresher, jobs_for};
pub use values::{Address, FromText, Secret};

const LARGEST_FILE: u64 = 4 << 20;

#[derive(Clone, Debug)]
pub struct Config {
    pub listen: Address,
    /// `None` if every route is an SQL route.
    pub origin: Option<HttpOrigin>,
    pub databases: Vec<Database>,
    pub trusted_proxies: Vec<IpNet>,
    /// The networks that may send PURGE to the proxy's port.
    pub purgers: Vec<IpNet>,
    pub admin: Admin,
    pub redis: Option<Redis>,
    pub max_memory: u64,
    pub limits: Limits,
    /// The first is for requests that match no other.
    pub routes: Vec<Route>,
    pub router: Router,
    pub refreshers: Vec<Refresher>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Admin {
    pub listen: Address,
    pub token: Option<Secret>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Limits {
    pub entry_size: usize,
    pub node_fills: u32,
    pub fleet_fills: Option<u32>,
    pub origin_rate: Option<Window>,
    pub queue_wait: Duration,
}

/// Where the configuration comes from. A flag wins over its variable, and both win over the file.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Source {
    /// The YAML config file
    #[arg(short, long, env = "HERDGATE_CONFIG", value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// The service to stand in front of: http://HOST:PORT, https://HOST or unix:PATH
    #[arg(long, env = "HERDGATE_ORIGIN", value_name = "URL", hide_env_values = true)]
    pub origin: Option<String>,
    /// Where clients connect: IP:PORT or unix:PATH [default: 127.0.0.1:8080]
    #[arg(long, env = "HERDGATE_LISTEN", value_name = "ADDR")]
    pub listen: Option<String>,
    /// The Redis that the fleet shares, such as redis://127.0.0.1:6379
    #[arg(long, env = "HERDGATE_REDIS", value_name = "URL", hide_env_values = true)]
    pub redis: Option<String>,
    /// This service's name in Redis; required with --redis
    #[arg(long, env = "HERDGATE_NAMESPACE", value_name = "NAME")]
    pub namespace: Option<String>,
    /// Where health, metrics and the admin API are served [default: 127.0.0.1:9280]
    #[arg(long, env = "HERDGATE_ADMIN_LISTEN", value_name = "ADDR")]
    pub admin_listen: Option<String>,
    /// The admin API's bearer token; prefer the variable, since other users can see flags
    #[arg(long, env = "HERDGATE_TOKEN", value_name = "TOKEN", hide_env_values = true)]
    pub token: Option<String>,
}

/// The YAML parser stumbles on a byte order mark.
fn without_bom(text: &str) -> &str {
    text.trim_start_matches('\u{feff}')
}

/// `None` for an empty file.
fn from_yaml<T: serde::de::DeserializeOwned>(path: Option<&Path>, text: &str) -> Result<Option<T>, ConfigError> {
    bounds::check(text).map_err(|cause| ConfigError::at(path, None, cause))?;
    serde_yaml::from_str(without_bom(text)).map_err(|error| ConfigError::from_yaml(path, without_bom(text), &error))
}

impl Source {
    /// The text of the config file; empty if there is none.
    pub fn read(&self) -> Result<String, ConfigError> {
        use std::io::Read;
        let mut text = String::new();
        if let Some(path) = &self.config {
            let read = std::fs::File::open(path).and_then(|file| file.take(LARGEST_FILE + 1).read_to_string(&mut text));
            if read.map_err(|error| ConfigError::in_file(path, error))? as u64 > LARGEST_FILE {
                return Err(ConfigError::in_file(path, "a config file has at most 4 MiB"));
            }
        }
        Ok(text)
    }

    pub fn parse(&self, text: &str) -> Result<Config, ConfigError> {
        let path = self.config.as_deref();
        let mut file: File = from_yaml(path, text)?.unwrap_or_default();
        file.apply(self)?;
        let folder = path.and_then(Path::parent).unwrap_or(Path::new(""));
        Config::validate(file, folder).map_err(|invalid| invalid.locate(path, without_bom(text)))
    }
}

impl Config {
    /// Relative paths in the file start from `folder`.
    fn validate(file: File, folder: &Path) -> Result<Config, Invalid> {
        let only_sql = !file.routes.is_empty() && file.routes.iter().all(routes::Rules::is_sql);
        let missing = "is required: give --origin URL, or origin in a config file, unless every route has sql";
        At::key("origin").require(file.origin.is_some() || only_sql, missing)?;
        let origin = file.origin.map(|origin| origin.validate(folder)).transpose()?;
        let databases = databases::validate(file.databases, folder)?;
        let limits = file.limits.validate()?;
        let shared = routes::Shared {
            credential_headers: values::header_list(&file.credential_headers),
            entry_size: limits.entry_size,
            origin_host: origin.as_ref().and_then(|origin| origin.host.as_ref()?.to_str().ok()),
            databases: &databases,
        };
        let (routes, router) = routes::validate(&file.defaults, &file.routes, &shared)?;
        let refreshers = refreshers::validate(file.refreshers, &routes, &router)?;
        let admin = Admin { listen: file.admin.listen.0, token: file.admin.token.map(|token| token.0) };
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
