//! The `admin` setting.

use schemars::JsonSchema;
use serde::Deserialize;

use super::address::Address;
use super::secret::Secret;
use super::text::Text;

#[derive(Clone, Debug, PartialEq)]
pub struct AdminConfig {
    pub listen: Address,
    pub token: Option<Secret>,
}

/// The listener for health, metrics, the admin API and the dashboard.
#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a mapping with listen and token")]
pub struct AdminSettings {
    /// IP:PORT or unix:PATH. Default 127.0.0.1:9280.
    pub listen: Text<Address>,
    /// The bearer token. Without one, the admin API is served on loopback only.
    pub token: Option<Text<Secret>>,
}

impl Default for AdminSettings {
    fn default() -> AdminSettings {
        AdminSettings { listen: Text(Address::Tcp(([127, 0, 0, 1], 9280).into())), token: None }
    }
}
