//! How each kind of single value is parsed, and what its JSON Schema is.

use std::net::IpAddr;
use std::time::Duration;

use bytesize::ByteSize;
use http::header::{HeaderName, HeaderValue};
use ipnet::IpNet;
use schemars::{Schema, SchemaGenerator, json_schema};
use serde::de;

use super::schema;
use super::text::{FromText, Text};
use crate::policy::tags::Template;
use crate::policy::{NameList, NamePattern, RateLimitBy, Replicas};

impl FromText for String {
    fn from_text(text: &str) -> Result<Self, String> {
        Ok(text.into())
    }
}

impl FromText for bool {
    fn from_text(text: &str) -> Result<Self, String> {
        text.to_lowercase().parse().map_err(|_| format!("expected true or false, not `{text}`"))
    }

    fn schema(_: &mut SchemaGenerator) -> Schema {
        schema::or_variable(json_schema!({"type": "boolean"}))
    }
}

/// A count of at least one.
impl FromText for u32 {
    fn from_text(text: &str) -> Result<Self, String> {
        let count = text.parse().ok().filter(|count| (1..=1_000_000).contains(count));
        count.ok_or_else(|| format!("expected a whole number from 1 to 1000000, not `{text}`"))
    }

    fn schema(_: &mut SchemaGenerator) -> Schema {
        schema::whole_number(1, 1_000_000)
    }
}

impl FromText for Duration {
    fn from_text(text: &str) -> Result<Self, String> {
        match humantime::parse_duration(text) {
            Ok(duration) if duration <= Duration::from_secs(366 * 24 * 3600) => Ok(duration),
            Ok(_) => Err(format!("`{text}` is longer than a year")),
            Err(_) => Err(format!("expected a duration with a unit, such as 500ms, 30s or 10m, not `{text}`")),
        }
    }

    fn schema(_: &mut SchemaGenerator) -> Schema {
        schema::amount("([0-9.]+ *[a-zA-Zµ]+ *)+", &["500ms", "30s", "10m", "1h"])
    }
}

impl FromText for ByteSize {
    fn from_text(text: &str) -> Result<Self, String> {
        let has_unit = text == "0" || text.ends_with(char::is_alphabetic);
        text.parse()
            .ok()
            .filter(|_| has_unit)
            .ok_or_else(|| format!("expected a size with a unit, such as 512KiB or 128MiB, not `{text}`"))
    }

    fn schema(_: &mut SchemaGenerator) -> Schema {
        schema::amount("[0-9.]+ *[a-zA-Z]+", &["512KiB", "8MiB", "128MiB", "1GiB"])
    }
}

/// A percentage, such as `10%`, which is read as a fraction from 0 to 1.
impl FromText for f64 {
    fn from_text(text: &str) -> Result<Self, String> {
        let percent = text
            .strip_suffix('%')
            .or(Some(text).filter(|text| *text == "0"))
            .and_then(|number| number.trim().parse::<f64>().ok());
        let percent = percent.filter(|percent| (0.0..100.0).contains(percent));
        percent
            .map(|percent| percent / 100.0)
            .ok_or_else(|| format!("expected a percentage below 100%, such as 10%, not `{text}`"))
    }

    fn schema(_: &mut SchemaGenerator) -> Schema {
        schema::amount("[0-9.]+ *%", &["10%"])
    }
}

impl FromText for IpNet {
    fn from_text(text: &str) -> Result<Self, String> {
        let network = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
        network.map_err(|_| format!("expected an address or a network such as 10.0.0.0/8, not `{text}`"))
    }
}

impl FromText for HeaderName {
    fn from_text(text: &str) -> Result<Self, String> {
        text.parse().map_err(|_| format!("`{text}` is not a header name"))
    }
}

/// A header's name, in which `*` stands for any text.
#[derive(Clone)]
pub struct HeaderPattern(pub NamePattern);

impl FromText for HeaderPattern {
    fn from_text(text: &str) -> Result<Self, String> {
        HeaderName::from_text(text).map(|name| HeaderPattern(NamePattern::header(name.as_str())))
    }
}

/// A cookie's name, in which `*` stands for any text.
#[derive(Clone)]
pub struct CookiePattern(pub NamePattern);

impl FromText for CookiePattern {
    fn from_text(text: &str) -> Result<Self, String> {
        let is_name = !text.is_empty() && !text.contains(['=', ';']) && text.trim() == text;
        is_name
            .then(|| CookiePattern(NamePattern::cookie(text)))
            .ok_or("expected a cookie's name, without = or ;".into())
    }
}

pub fn header_list(names: &[Text<HeaderPattern>]) -> NameList {
    NameList(names.iter().map(|name| name.0.0.clone()).collect())
}

pub fn cookie_list(names: &[Text<CookiePattern>]) -> NameList {
    NameList(names.iter().map(|name| name.0.0.clone()).collect())
}

impl FromText for HeaderValue {
    fn from_text(text: &str) -> Result<Self, String> {
        let mut value =
            HeaderValue::from_str(text.trim()).map_err(|_| "a header value cannot hold control characters")?;
        value.set_sensitive(true);
        Ok(value)
    }
}

impl FromText for http::StatusCode {
    fn from_text(text: &str) -> Result<Self, String> {
        let status = text.parse().ok().filter(|status: &Self| matches!(status.as_u16(), 200..=204 | 400..=499));
        status.ok_or_else(|| format!("expected a status from 200 to 204 or 400 to 499, not `{text}`"))
    }

    fn schema(_: &mut SchemaGenerator) -> Schema {
        schema::whole_number(200, 499)
    }
}

impl FromText for Template {
    fn from_text(text: &str) -> Result<Self, String> {
        Ok(text.parse()?)
    }
}

impl FromText for Replicas {
    fn from_text(text: &str) -> Result<Self, String> {
        match text.parse() {
            Ok(count @ 0..=16) => Ok(Replicas::Fixed(count)),
            _ if text == "auto" => Ok(Replicas::Auto),
            _ => Err(format!("expected auto or a number from 0 to 16, not `{text}`")),
        }
    }

    fn schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"anyOf": [{"const": "auto"}, schema::whole_number(0, 16)]})
    }
}

impl FromText for RateLimitBy {
    fn from_text(text: &str) -> Result<Self, String> {
        match text.split_once(':') {
            None if text == "ip" => Ok(RateLimitBy::Ip),
            Some(("header", name)) => HeaderName::from_text(name.trim()).map(RateLimitBy::Header),
            Some(("cookie", name)) if !name.trim().is_empty() => Ok(RateLimitBy::Cookie(name.trim().into())),
            _ => Err(format!("expected ip, header:NAME or cookie:NAME, not `{text}`")),
        }
    }

    fn schema(_: &mut SchemaGenerator) -> Schema {
        schema::like("ip|header:.+|cookie:.+", &["ip", "header:X-API-Key", "cookie:sessionid"])
    }
}

/// Whether the text has 1 to `longest` letters, digits, dots, dashes or underscores.
pub fn is_plain_name(text: &str, longest: usize) -> bool {
    (1..=longest).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}

/// Parses the name of a variant of an enum that derives `Deserialize`.
pub fn variant<T: de::DeserializeOwned>(text: &str) -> Result<T, String> {
    T::deserialize(de::value::StrDeserializer::<de::value::Error>::new(text)).map_err(|error| error.to_string())
}
