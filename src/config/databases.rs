//! `databases`.

use std::collections::BTreeMap;
use std::error::Error;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use percent_encoding::percent_decode_str;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio_postgres::config::Host;

use super::address::is_loopback_host;
use super::error::{At, Invalid};
use super::origin::readable_file;
use super::secret::Secret;
use super::text::Text;
use super::values::is_plain_name;
use crate::policy::sql::Dialect;

#[derive(Clone, Debug, PartialEq)]
pub struct DatabaseConfig {
    pub name: String,
    pub server: DatabaseUrl,
    pub tls: Tls,
    pub ca_file: Option<PathBuf>,
    pub pool: usize,
    pub timeout: Duration,
    /// The channel whose notifications purge.
    pub listen: Option<String>,
    /// Whether an interruption in listening purges every entry, and not only those of this database's routes.
    pub gap_purges_everything: bool,
}

#[derive(PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum AfterGap {
    /// All entries, since a notification that was missed may have named any.
    Everything,
    /// Those of this database's SQL routes.
    Routes,
}

/// The URL as its driver reads it.
#[derive(Clone, PartialEq)]
pub enum DatabaseUrl {
    Postgres(Box<tokio_postgres::Config>),
    MySql(mysql_async::Opts),
}

/// Shows only the dialect, because the `Debug` output of MySQL's options includes the password.
impl std::fmt::Debug for DatabaseUrl {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.dialect().fmt(f)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tls {
    Off,
    /// Encrypted if the server offers it. The server's certificate is not checked.
    Opportunistic,
    Verified,
}

impl DatabaseUrl {
    pub fn dialect(&self) -> Dialect {
        match self {
            DatabaseUrl::Postgres(_) => Dialect::Postgres,
            DatabaseUrl::MySql(_) => Dialect::MySql,
        }
    }

    /// The user, database name and options, which together decide what a query sees. The address is left out, because
    /// each node may read its nearest replica.
    pub fn identity(&self) -> String {
        let parts = match self {
            DatabaseUrl::Postgres(config) => [config.get_user(), config.get_dbname(), config.get_options()],
            DatabaseUrl::MySql(options) => [options.user(), options.db_name(), None],
        };
        parts.map(Option::unwrap_or_default).join("\0")
    }

    /// Whether no connection to it leaves this machine.
    fn is_local(&self) -> bool {
        match self {
            DatabaseUrl::Postgres(config) => {
                config.get_hostaddrs().iter().all(IpAddr::is_loopback)
                    && config.get_hosts().iter().all(|host| !matches!(host, Host::Tcp(name) if !is_loopback_host(name)))
            }
            DatabaseUrl::MySql(options) => options.socket().is_some() || is_loopback_host(options.ip_or_hostname()),
        }
    }

    fn parse(url: &str) -> Result<DatabaseUrl, String> {
        match url.split_once("://") {
            Some(("postgres" | "postgresql", _)) => match url.parse::<tokio_postgres::Config>() {
                Ok(config) if config.get_hosts().is_empty() && config.get_hostaddrs().is_empty() => {
                    Err("needs a host; for a unix socket, add ?host=/run/postgresql".into())
                }
                Ok(config) => Ok(DatabaseUrl::Postgres(config.into())),
                Err(error) => Err(error.source().unwrap_or(&error).to_string()),
            },
            Some(("mysql" | "mariadb", rest)) => mysql_async::Opts::from_url(&format!("mysql://{rest}"))
                .map(DatabaseUrl::MySql)
                .map_err(|error| error.to_string()),
            _ => Err("expected postgres://USER:PASSWORD@HOST/NAME or mysql://USER:PASSWORD@HOST/NAME".into()),
        }
    }
}

impl DatabaseConfig {
    /// With `listen`, every entry of this database's routes has this tag, so that all can be purged after notifications
    /// were missed.
    pub fn tag(&self) -> String {
        format!("database:{}", self.name)
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a mapping with url")]
pub struct DatabaseSettings {
    /// postgres://USER:PASSWORD@HOST/NAME, or likewise mysql://. Another host needs ?sslmode=verify-full or disable.
    url: Text<Secret>,
    /// PEM certificates to trust in place of the system's. Turns TLS on.
    ca_file: Option<Text<String>>,
    /// Connections from each node. Default 4.
    pool: Option<Text<u32>>,
    /// The longest that a query runs, and that it waits for a connection. Default 5s.
    timeout: Option<Text<Duration>>,
    /// A PostgreSQL channel. The payload of each notification on it is a /purge body.
    listen: Option<Text<String>>,
    /// What is purged when notifications may have been missed. Default routes.
    after_gap: Option<AfterGap>,
}

/// Removes a parameter from the URL, and returns its value. This is used for the TLS parameters, because the drivers
/// know few of the names that other clients accept.
fn take(url: &mut String, names: &[&str]) -> Option<String> {
    let (base, query) = url.rsplit_once('?')?;
    let (taken, kept): (Vec<_>, Vec<_>) =
        query.split('&').partition(|pair| pair.split_once('=').is_some_and(|(name, _)| names.contains(&name)));
    let value = percent_decode_str(taken.last()?.split_once('=')?.1).decode_utf8_lossy().into_owned();
    *url = if kept.is_empty() { base.into() } else { format!("{base}?{}", kept.join("&")) };
    Some(value)
}

impl DatabaseSettings {
    fn validate(self, name: String, folder: &Path) -> Result<DatabaseConfig, Invalid> {
        let at = At::key("databases").then(&name);
        at.clone()
            .require(is_plain_name(&name, 64), "a name has 1 to 64 letters, digits, dots, dashes or underscores")?;
        let mut url = self.url.0.expose().to_owned();
        let mode =
            take(&mut url, &["sslmode", "ssl-mode", "require_ssl"]).map(|mode| mode.to_lowercase().replace('_', "-"));
        let roots = take(&mut url, &["sslrootcert", "ssl-ca"]);
        let verifies = self.ca_file.is_some() || roots.is_some();
        let ca_file = self.ca_file.or(roots.filter(|roots| roots != "system").map(Text));
        let server = DatabaseUrl::parse(&url).map_err(|cause| at.then("url").invalid(cause))?;
        let postgres = server.dialect() == Dialect::Postgres;
        let tls = match mode.as_deref() {
            Some("require" | "required" | "verify-ca" | "verify-full" | "verify-identity" | "true") => {
                Ok(Tls::Verified)
            }
            Some("disable" | "disabled" | "false") if verifies => {
                Err("turns TLS off, although certificates to trust are given")
            }
            Some("disable" | "disabled" | "false") => Ok(Tls::Off),
            None | Some("prefer" | "allow") if verifies => Ok(Tls::Verified),
            None if !server.is_local() => Err("names another host, so it must choose: add ?sslmode=verify-full, \
                 or ?sslmode=disable on a network that you trust with the password and the rows"),
            None | Some("prefer" | "allow") if postgres => Ok(Tls::Opportunistic),
            None => Ok(Tls::Off),
            Some(_) => Err("sslmode is disable, verify-full or, for PostgreSQL, prefer"),
        };
        let timeout = self.timeout.map_or(Duration::from_secs(5), |timeout| timeout.0);
        at.then("timeout").require(
            (Duration::from_millis(1)..=Duration::from_secs(3600)).contains(&timeout),
            "must be from 1ms to 1h",
        )?;
        let pool = self.pool.map_or(4, |pool| pool.0 as usize);
        at.then("pool").require(pool <= 1000, "is at most 1000")?;
        let listen = self.listen.map(|channel| channel.0);
        if let Some(channel) = &listen {
            at.then("listen").require(postgres, "needs PostgreSQL: MySQL has no notifications")?;
            at.then("listen").require(
                is_plain_name(channel, 63),
                "a channel has 1 to 63 letters, digits, dots, dashes or underscores",
            )?;
        }
        at.then("after_gap").require(self.after_gap.is_none() || listen.is_some(), "needs listen")?;
        let gap_purges_everything = self.after_gap == Some(AfterGap::Everything);
        let tls = tls.map_err(|cause| at.then("url").invalid(cause))?;
        let ca_file = readable_file(folder, ca_file, at.then("ca_file"))?;
        Ok(DatabaseConfig { name, server, tls, ca_file, pool, timeout, listen, gap_purges_everything })
    }
}

pub fn validate(listed: BTreeMap<String, DatabaseSettings>, folder: &Path) -> Result<Vec<DatabaseConfig>, Invalid> {
    listed.into_iter().map(|(name, settings)| settings.validate(name, folder)).collect()
}
