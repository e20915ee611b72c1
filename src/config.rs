//! Reads the config file and the flags, and validates them.
//!
//! [`Source`] reads the YAML into types that mirror the file, starting at [`file::ConfigFile`]. Their doc comments
//! become the descriptions in the JSON Schema. Validation turns them into a [`Config`], which the other modules use.

mod address;
mod admin;
mod bounds;
mod client;
mod databases;
mod error;
mod file;
mod limits;
mod origin;
mod params;
mod rate_limits;
mod redis;
mod refreshers;
mod routes;
mod schema;
mod secret;
mod source;
mod sql;
mod text;
mod validated;
mod values;
mod variables;
mod yaml;

pub use address::{Address, is_loopback_host};
pub use admin::AdminConfig;
pub use databases::{DatabaseConfig, DatabaseUrl, Tls};
pub use error::ConfigError;
pub use limits::Limits;
pub use origin::{Endpoint, HttpOrigin};
pub use redis::{Deployment, Login, Redis, RedisServer, RedisUrl};
pub use refreshers::{Refresher, jobs_for};
pub use secret::Secret;
pub use source::Source;
pub use text::FromText;
pub use validated::Config;
