//! What a client of the admin API takes from a config.
//!
//! Each value is read alone: the rest of the file may name variables and files that only the node has.

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::file::{self, flag};
use super::values::Text;
use super::{Address, ConfigError, Secret, Source, from_yaml};

#[derive(Deserialize)]
#[serde(expecting = "a mapping of settings")]
struct File<L, T> {
    admin: Option<Admin<L, T>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a mapping with listen and token")]
struct Admin<L, T> {
    listen: Option<L>,
    token: Option<T>,
}

impl Source {
    pub fn admin_listen(&self) -> Result<Address, ConfigError> {
        let listen = match flag("admin-listen", &self.admin_listen)? {
            None => self.admin::<Text<Address>, IgnoredAny>()?.and_then(|admin| admin.listen),
            given => given,
        };
        Ok(listen.unwrap_or(file::Admin::default().listen).0)
    }

    pub fn admin_token(&self) -> Result<Option<Secret>, ConfigError> {
        let token = match flag("token", &self.token)? {
            None => self.admin::<IgnoredAny, Text<Secret>>()?.and_then(|admin| admin.token),
            given => given,
        };
        Ok(token.map(|token| token.0))
    }

    fn admin<L: DeserializeOwned, T: DeserializeOwned>(&self) -> Result<Option<Admin<L, T>>, ConfigError> {
        Ok(from_yaml::<File<L, T>>(self.config.as_deref(), &self.read()?)?.and_then(|file| file.admin))
    }
}
