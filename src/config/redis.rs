//! The `redis` setting. No error here quotes the URL, since any part of a malformed one may be a password.

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytesize::ByteSize;
use percent_encoding::percent_decode_str;
use schemars::JsonSchema;
use serde::Deserialize;
use url::{Host, Url};

use super::error::{At, Invalid};
use super::origin::readable_file;
use super::secret::Secret;
use super::text::{FromText, Text};
use super::values::is_plain_name;

#[derive(Clone, Debug, PartialEq)]
pub struct Redis {
    pub url: RedisUrl,
    pub namespace: String,
    pub timeout: Duration,
    pub ca_file: Option<PathBuf>,
    pub large_size: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct RedisUrl {
    pub deployment: Deployment,
    /// The standalone server, or the servers that are asked where the masters are. Never empty.
    pub seeds: Vec<RedisServer>,
    pub tls: bool,
    pub login: Login,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Deployment {
    Standalone,
    /// Holds the name by which the sentinels know the master, and the login for the sentinels themselves.
    Sentinel(String, Login),
    Cluster,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Login {
    pub user: Option<String>,
    pub password: Option<Secret>,
    pub database: Option<u8>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RedisServer {
    /// A name, or an IP address without brackets.
    pub host: String,
    pub port: u16,
}

impl fmt::Display for RedisServer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let RedisServer { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

impl RedisServer {
    fn of(url: &Url, default_port: u16) -> Option<RedisServer> {
        let host = match url.host()? {
            Host::Ipv6(address) => address.to_string(),
            Host::Domain(name) if name.contains(',') => return None,
            host => host.to_string(),
        };
        Some(RedisServer { host, port: url.port().unwrap_or(default_port) })
    }
}

impl Login {
    fn new(user: &str, password: &str, database: Option<u8>) -> Result<Login, String> {
        let (user, password) = ((!user.is_empty()).then(|| user.into()), Secret::from_text(password).ok());
        if user.is_some() && password.is_none() {
            return Err("has a user but no password: write USER:PASSWORD@HOST, or :PASSWORD@HOST".into());
        }
        Ok(Login { user, password, database })
    }
}

impl FromText for RedisUrl {
    fn from_text(text: &str) -> Result<Self, String> {
        const FORM: &str = "expected redis://HOST, redis-sentinel://HOST or redis-cluster://HOST, or rediss in place \
                            of redis for TLS; give further hosts as ?node=HOST:PORT";
        const ENCODE: &str = "percent-encode any /, ? or # in a password";
        let url = Url::parse(text).map_err(|error| format!("{FORM} ({error}; {ENCODE})"))?;
        let (family, kind) = url.scheme().split_once('-').unwrap_or((url.scheme(), "standalone"));
        if !matches!((family, kind), ("redis" | "rediss", "standalone" | "cluster" | "sentinel")) {
            return Err(FORM.into());
        }
        if url.fragment().is_some() {
            return Err(ENCODE.into());
        }
        let port = if kind == "sentinel" { 26379 } else { 6379 };
        let mut seeds = vec![RedisServer::of(&url, port).ok_or(FORM)?];
        let [mut name, mut user, mut password] = [const { String::new() }; 3];
        // A plus sign in a password is not a space.
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        for pair in url.query().unwrap_or_default().split('&').filter(|pair| !pair.is_empty()) {
            match (kind, pair.split_once('=').map(|(key, value)| (key, decode(value)))) {
                ("cluster" | "sentinel", Some(("node", node))) => {
                    let node = Url::parse(&format!("redis://{node}")).ok().and_then(|url| RedisServer::of(&url, port));
                    seeds.push(node.ok_or("expected node=HOST:PORT")?);
                }
                ("sentinel", Some(("sentinelServiceName", value))) => name = value,
                ("sentinel", Some(("sentinelUsername", value))) => user = value,
                ("sentinel", Some(("sentinelPassword", value))) => password = value,
                _ => {
                    return Err("has an unknown parameter: redis-cluster takes node, and redis-sentinel takes node, \
                                sentinelServiceName, sentinelUsername and sentinelPassword"
                        .into());
                }
            }
        }
        let database = match url.path().trim_start_matches('/') {
            "" | "0" => None,
            _ if kind == "cluster" => return Err("a Cluster has no database numbers".into()),
            number => Some(number.parse().map_err(|_| format!("the path is a database number, up to 255; {ENCODE}"))?),
        };
        let deployment = match kind {
            "cluster" => Deployment::Cluster,
            "sentinel" if name.is_empty() => return Err("needs ?sentinelServiceName=NAME, the master's name".into()),
            "sentinel" => Deployment::Sentinel(name, Login::new(&user, &password, None)?),
            _ => Deployment::Standalone,
        };
        let login = Login::new(&decode(url.username()), &decode(url.password().unwrap_or_default()), database)?;
        Ok(RedisUrl { deployment, seeds, tls: family == "rediss", login })
    }
}

pub struct Namespace(String);

impl FromText for Namespace {
    fn from_text(text: &str) -> Result<Self, String> {
        // Braces would choose the Cluster slot, and a colon could make one namespace a part of another.
        is_plain_name(text, 64)
            .then(|| Namespace(text.into()))
            .ok_or("expected 1 to 64 letters, digits, dots, dashes or underscores".into())
    }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a mapping with url and namespace")]
pub struct RedisSettings {
    /// redis://, redis-sentinel:// or redis-cluster://, with rediss in place of redis for TLS.
    pub url: Option<Text<RedisUrl>>,
    /// This service's name. Nodes with the same one share entries, purges and jobs.
    pub namespace: Option<Text<Namespace>>,
    /// The longest that a request waits for Redis. Default 100ms.
    timeout: Option<Text<Duration>>,
    /// PEM certificates to trust in place of the system's.
    ca_file: Option<Text<String>>,
    /// What bodies above 8MiB may take in Redis, for the whole fleet. Default 64MiB.
    large_size: Option<Text<ByteSize>>,
}

impl RedisSettings {
    pub fn validate(self, folder: &Path) -> Result<Redis, Invalid> {
        let at = At::key("redis");
        let unnamed =
            "is required with a Redis URL (--namespace NAME), so that two services never share entries by accident";
        let timeout = self.timeout.map_or(Duration::from_millis(100), |timeout| timeout.0);
        at.then("timeout").require(!timeout.is_zero(), "must be above zero")?;
        let url = self.url.ok_or_else(|| at.then("url").invalid("is required"))?.0;
        at.then("ca_file").require(url.tls || self.ca_file.is_none(), "needs a URL that starts with rediss")?;
        Ok(Redis {
            url,
            namespace: self.namespace.ok_or_else(|| at.then("namespace").invalid(unnamed))?.0.0,
            timeout,
            large_size: self.large_size.map_or(ByteSize::mib(64), |size| size.0).as_u64(),
            ca_file: readable_file(folder, self.ca_file, at.then("ca_file"))?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sentinel_url_keeps_both_logins_and_all_seeds() {
        let text = "rediss-sentinel://app:p%2Fw@one/3?sentinelServiceName=main&node=[::1]:7&sentinelPassword=a+b";
        let url = RedisUrl::from_text(text).unwrap();
        assert_eq!(Vec::from_iter(url.seeds.iter().map(RedisServer::to_string)), ["one:26379", "[::1]:7"]);
        assert_eq!(url.login, Login::new("app", "p/w", Some(3)).unwrap());
        assert_eq!(url.deployment, Deployment::Sentinel("main".into(), Login::new("", "a+b", None).unwrap()));
        assert!(url.tls);
    }

    #[test]
    fn bad_urls_name_the_cause_and_never_the_password() {
        for (text, cause) in [
            ("http://:hunter2@host", "expected redis://"),
            ("redis://hunter2@host", "no password"),
            ("redis://app:1/hunter2@host", "percent-encode"),
            ("redis://app:1#hunter2@host", "percent-encode"),
            ("redis://host?password=hunter2", "unknown parameter"),
            ("redis-cluster://:hunter2@a,b", "?node="),
            ("redis-cluster://:hunter2@host/1", "no database"),
            ("redis-sentinel://:hunter2@host", "sentinelServiceName"),
        ] {
            let error = RedisUrl::from_text(text).unwrap_err();
            assert!(error.contains(cause) && !error.contains("hunter2"), "{text}: {error}");
        }
    }
}
