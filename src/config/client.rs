//! The part of a config file that a client of the admin API reads.
//!
//! A client reads only the value that it needs. The rest of the file may name variables and files that exist only
//! where the node runs.

use std::path::Path;

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::address::Address;
use super::error::ConfigError;
use super::secret::Secret;
use super::text::Text;
use super::yaml::from_yaml;

#[derive(Deserialize)]
#[serde(expecting = "a mapping of settings")]
struct PartialFile<L, T> {
    admin: Option<PartialAdmin<L, T>>,
}

/// The value that is not wanted gets the type `IgnoredAny`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a mapping with listen and token")]
struct PartialAdmin<L, T> {
    listen: Option<L>,
    token: Option<T>,
}

pub fn admin_listen(path: Option<&Path>, text: &str) -> Result<Option<Text<Address>>, ConfigError> {
    Ok(admin::<_, IgnoredAny>(path, text)?.and_then(|admin| admin.listen))
}

pub fn admin_token(path: Option<&Path>, text: &str) -> Result<Option<Text<Secret>>, ConfigError> {
    Ok(admin::<IgnoredAny, _>(path, text)?.and_then(|admin| admin.token))
}

fn admin<L: DeserializeOwned, T: DeserializeOwned>(
    path: Option<&Path>,
    text: &str,
) -> Result<Option<PartialAdmin<L, T>>, ConfigError> {
    Ok(from_yaml::<PartialFile<L, T>>(path, text)?.and_then(|file| file.admin))
}
