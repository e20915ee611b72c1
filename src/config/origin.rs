//! The `origin` setting.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::uri::{Authority, Scheme};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Deserialize;

use super::error::{At, Invalid};
use super::schema;
use super::text::{FromText, ShortOrLong, Text};
use crate::policy::{Url, UrlError};

#[derive(Clone, Debug, PartialEq)]
pub struct HttpOrigin {
    pub endpoint: Endpoint,
    /// Replaces the client's Host.
    pub host: Option<HeaderValue>,
    pub headers: HeaderMap,
    pub ca_file: Option<PathBuf>,
    pub connect_timeout: Duration,
    pub timeout: Duration,
}

impl HttpOrigin {
    /// Whether both reach the same service as the same account, as far as the address and the headers show.
    pub fn answers_like(&self, other: &HttpOrigin) -> bool {
        self.endpoint == other.endpoint && self.headers == other.headers
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Endpoint {
    Tcp(Scheme, Authority),
    Unix(PathBuf),
}

impl FromText for Endpoint {
    fn from_text(text: &str) -> Result<Self, String> {
        const FORM: &str = "expected http://HOST:PORT, https://HOST or unix:PATH";
        if let Some(path) = text.strip_prefix("unix:").filter(|path| !path.is_empty()) {
            return Ok(Endpoint::Unix(path.into()));
        }
        match text.parse::<Url>() {
            Ok(url) if url.host.is_empty() => Err(FORM.into()),
            Ok(url) if url.target != "/" => Err("must have no path or query: requests keep their own".into()),
            Ok(url) => Ok(Endpoint::Tcp(
                if url.https { Scheme::HTTPS } else { Scheme::HTTP },
                url.host.parse().map_err(|_| FORM)?,
            )),
            Err(UrlError::Credentials) => Err("must not hold a user name or password: use origin.headers".into()),
            Err(_) => Err(FORM.into()),
        }
    }

    fn schema(_: &mut SchemaGenerator) -> Schema {
        schema::like("https?://.+|unix:.+", &["http://127.0.0.1:3000", "unix:/run/app.sock"])
    }
}

impl std::fmt::Display for Endpoint {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Endpoint::Tcp(scheme, authority) => write!(f, "{scheme}://{authority}"),
            Endpoint::Unix(path) => write!(f, "unix:{}", path.display()),
        }
    }
}

pub type UrlOrOriginSettings = ShortOrLong<Endpoint, OriginSettings>;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct OriginSettings {
    /// http://HOST:PORT, https://HOST or unix:PATH.
    url: Option<Text<Endpoint>>,
    /// Replaces the client's Host, towards the origin and in the key. An https origin defaults to its own.
    host: Option<Text<String>>,
    /// Added to every request after keying, and never shown or stored.
    headers: BTreeMap<String, Text<HeaderValue>>,
    /// PEM certificates to trust in place of the system's.
    ca_file: Option<Text<String>>,
    /// Default 2s.
    connect_timeout: Option<Text<Duration>>,
    /// The longest wait for headers once the request is sent, and for each piece of a cached body. Default 30s.
    timeout: Option<Text<Duration>>,
}

pub fn header_map(headers: BTreeMap<String, Text<HeaderValue>>, at: &At) -> Result<HeaderMap, Invalid> {
    let field = |(name, value): (String, Text<HeaderValue>)| {
        // The text after the colon is the header's value. It may be a secret, so the error leaves it out.
        if let Some((name, _)) = name.split_once(':') {
            return Err(at.clone().invalid(format!("`{name}:` needs a space after the colon")));
        }
        let parsed = HeaderName::from_text(&name).map_err(|cause| at.then(&name).invalid(cause))?;
        let framing =
            [header::HOST, header::CONTENT_LENGTH, header::TRANSFER_ENCODING, header::CONNECTION, header::UPGRADE];
        at.then(&name).require(!framing.contains(&parsed), "is set by herdgate and cannot be given here")?;
        Ok((parsed, value.0))
    };
    at.clone().require(headers.len() <= 100, "has at most 100 headers")?;
    headers.into_iter().map(field).collect()
}

/// Resolves the path of a file that the config names, and checks that it can be read now.
pub fn readable_file(folder: &Path, file: Option<Text<String>>, at: At) -> Result<Option<PathBuf>, Invalid> {
    let path = file.map(|file| folder.join(file.0));
    if let Some(path) = &path {
        std::fs::File::open(path).map_err(|error| at.invalid(format!("cannot read {}: {error}", path.display())))?;
    }
    Ok(path)
}

/// Replaces the URL, and keeps the other settings.
pub fn with_url(origin: Option<UrlOrOriginSettings>, url: Text<Endpoint>) -> UrlOrOriginSettings {
    match origin {
        Some(ShortOrLong::Long(settings)) => ShortOrLong::Long(OriginSettings { url: Some(url), ..settings }),
        _ => ShortOrLong::Short(url),
    }
}

pub fn validate(origin: UrlOrOriginSettings, folder: &Path) -> Result<HttpOrigin, Invalid> {
    let at = At::key("origin");
    let settings = match origin {
        ShortOrLong::Short(url) => OriginSettings { url: Some(url), ..Default::default() },
        ShortOrLong::Long(settings) => settings,
    };
    let endpoint = settings.url.ok_or_else(|| at.then("url").invalid("is required"))?.0;
    let host = match (&settings.host, &endpoint) {
        (Some(host), _) => Some(&*host.0),
        (None, Endpoint::Tcp(scheme, authority)) if *scheme == Scheme::HTTPS => Some(authority.as_str()),
        (None, _) => None,
    };
    let host = host.map(|host| {
        let value = host.parse::<Authority>().ok().filter(|_| !host.contains('@')).and_then(|_| host.parse().ok());
        value.ok_or_else(|| at.then("host").invalid("expected a host name, with an optional port"))
    });
    let positive = |key, value: Option<Text<Duration>>, default| {
        let value = value.map_or(Duration::from_secs(default), |value| value.0);
        at.then(key).require(!value.is_zero(), "must be above zero").map(|()| value)
    };
    Ok(HttpOrigin {
        host: host.transpose()?,
        endpoint,
        headers: header_map(settings.headers, &at.then("headers"))?,
        ca_file: readable_file(folder, settings.ca_file, at.then("ca_file"))?,
        connect_timeout: positive("connect_timeout", settings.connect_timeout, 2)?,
        timeout: positive("timeout", settings.timeout, 30)?,
    })
}
