//! Where a config comes from: flags, environment variables and a file.

use std::path::{Path, PathBuf};

use super::address::Address;
use super::admin::AdminSettings;
use super::error::ConfigError;
use super::file::ConfigFile;
use super::secret::Secret;
use super::text::{FromText, Text};
use super::validated::Config;
use super::yaml::{from_yaml, without_bom};
use super::{client, origin};

const LARGEST_FILE: u64 = 4 << 20;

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
        let mut file: ConfigFile = from_yaml(path, text)?.unwrap_or_default();
        self.apply_flags(&mut file)?;
        let folder = path.and_then(Path::parent).unwrap_or(Path::new(""));
        Config::validate(file, folder).map_err(|invalid| invalid.locate(path, without_bom(text)))
    }

    /// The admin address alone, for a client. It does not validate the rest of the file.
    pub fn admin_listen(&self) -> Result<Address, ConfigError> {
        let listen = match flag("admin-listen", &self.admin_listen)? {
            None => client::admin_listen(self.config.as_deref(), &self.read()?)?,
            given => given,
        };
        Ok(listen.unwrap_or(AdminSettings::default().listen).0)
    }

    /// The admin token alone, for a client.
    pub fn admin_token(&self) -> Result<Option<Secret>, ConfigError> {
        let token = match flag("token", &self.token)? {
            None => client::admin_token(self.config.as_deref(), &self.read()?)?,
            given => given,
        };
        Ok(token.map(|token| token.0))
    }

    fn apply_flags(&self, file: &mut ConfigFile) -> Result<(), ConfigError> {
        if let Some(url) = flag("origin", &self.origin)? {
            file.origin = Some(origin::with_url(file.origin.take(), url));
        }
        if let Some(listen) = flag("listen", &self.listen)? {
            file.listen = listen;
        }
        if let Some(listen) = flag("admin-listen", &self.admin_listen)? {
            file.admin.listen = listen;
        }
        file.admin.token = flag("token", &self.token)?.or(file.admin.token.take());
        if let Some(url) = flag("redis", &self.redis)? {
            file.redis.get_or_insert_default().url = Some(url);
        }
        if let (Some(namespace), Some(redis)) = (flag("namespace", &self.namespace)?, &mut file.redis) {
            redis.namespace = Some(namespace);
        }
        Ok(())
    }
}

/// An empty flag or variable counts as not given.
fn flag<T: FromText>(name: &str, value: &Option<String>) -> Result<Option<Text<T>>, ConfigError> {
    let value = value.as_deref().filter(|value| !value.is_empty());
    value.map(|text| T::from_text(text).map(Text).map_err(|cause| ConfigError::in_flag(name, cause))).transpose()
}
