//! An address to listen on.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use schemars::{Schema, SchemaGenerator};

use super::schema;
use super::text::FromText;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

impl FromText for Address {
    fn from_text(text: &str) -> Result<Self, String> {
        match text.strip_prefix("unix:") {
            Some(path) if !path.is_empty() => Ok(Address::Unix(path.into())),
            _ => text.replacen("localhost:", "127.0.0.1:", 1).parse().map(Address::Tcp).map_err(|_| {
                format!("expected IP:PORT, such as 127.0.0.1:8080 or 0.0.0.0:8080, or unix:PATH, not `{text}`")
            }),
        }
    }

    fn schema(_: &mut SchemaGenerator) -> Schema {
        schema::like(".+:[0-9]+|unix:.+", &["127.0.0.1:8080", "0.0.0.0:8080", "unix:/run/herdgate.sock"])
    }
}

/// Whether a host name or an IP address, with or without brackets, stands for this machine.
pub fn is_loopback_host(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost")
        || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Address::Tcp(address) => address.fmt(f),
            Address::Unix(path) => write!(f, "unix:{}", path.display()),
        }
    }
}
