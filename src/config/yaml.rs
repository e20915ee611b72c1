//! Parses the text of a config file.

use std::path::Path;

use super::bounds;
use super::error::ConfigError;

/// Removes a leading byte order mark, which the YAML parser does not handle.
pub fn without_bom(text: &str) -> &str {
    text.trim_start_matches('\u{feff}')
}

/// Returns `None` for an empty file. `path` is only used in errors.
pub fn from_yaml<T: serde::de::DeserializeOwned>(path: Option<&Path>, text: &str) -> Result<Option<T>, ConfigError> {
    bounds::check(text).map_err(|cause| ConfigError::at(path, None, cause))?;
    serde_yaml::from_str(without_bom(text)).map_err(|error| ConfigError::from_yaml(path, without_bom(text), &error))
}
