//! Values that are written as text, with `${NAME}` read from the environment.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use http::header::{HeaderName, HeaderValue};
use ipnet::IpNet;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{self, Deserialize, Deserializer, MapAccess, Visitor};

use super::schema;
use crate::policy::tags::Template;
use crate::policy::{NameList, NamePattern, RateLimitBy, Replicas};

pub trait FromText: Sized {
    /// The error names the cause, and quotes the text only if it cannot be a secret.
    fn from_text(text: &str) -> Result<Self, String>;

    /// What an editor accepts and offers. YAML gives plain text for a number or a boolean too.
    fn schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": ["string", "number", "boolean"]})
    }
}

/// A `T` parsed from a YAML scalar.
#[derive(Clone, Debug, Default)]
pub struct Text<T>(pub T);

/// Replaces `${NAME}` and `${NAME:-fallback}`. `$${` stands for a plain `${`.
fn expand(text: &str) -> Result<String, String> {
    let (mut expanded, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once("${") {
        expanded.push_str(before);
        rest = after;
        if before.ends_with('$') {
            expanded.push('{');
            continue;
        }
        let reference;
        (reference, rest) = after.split_once('}').ok_or("${ has no closing }")?;
        let (name, fallback) =
            reference.split_once(":-").map_or((reference, None), |(name, fallback)| (name, Some(fallback)));
        let value = std::env::var(name).ok().filter(|value| fallback.is_none() || !value.is_empty());
        expanded.push_str(
            value.as_deref().or(fallback).ok_or_else(|| format!("the environment variable {name} is not set"))?,
        );
    }
    Ok(expanded + rest)
}

struct TextVisitor<T>(PhantomData<T>);

impl<T: FromText> Visitor<'_> for TextVisitor<T> {
    type Value = Text<T>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a single value")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Text<T>, E> {
        expand(text).and_then(|text| T::from_text(&text)).map(Text).map_err(E::custom)
    }
}

impl<'de, T: FromText> Deserialize<'de> for Text<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_str(TextVisitor(PhantomData))
    }
}

impl<T: FromText> JsonSchema for Text<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "Text".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        T::schema(generator)
    }
}

/// A setting with a short form that is one value and a long form that is a mapping.
/// An untagged enum would lose the line and the cause of an error inside either.
#[derive(Clone, Debug, JsonSchema)]
#[serde(untagged)]
#[schemars(inline, description = "", bound = "S: FromText, L: JsonSchema")]
pub enum ShortOrLong<S, L> {
    Short(Text<S>),
    Long(L),
}

impl<'de, S: FromText, L: Deserialize<'de>> Deserialize<'de> for ShortOrLong<S, L> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Either<S, L>(PhantomData<(S, L)>);
        impl<'de, S: FromText, L: Deserialize<'de>> Visitor<'de> for Either<S, L> {
            type Value = ShortOrLong<S, L>;
            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("text or a mapping")
            }
            fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
                TextVisitor(PhantomData).visit_str(text).map(ShortOrLong::Short)
            }
            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
                L::deserialize(de::value::MapAccessDeserializer::new(map)).map(ShortOrLong::Long)
            }
        }
        deserializer.deserialize_any(Either(PhantomData))
    }
}

/// Text that `Debug` does not show.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("<secret>")
    }
}

impl Secret {
    /// Whether these headers hold it as a bearer token.
    pub fn is_borne_by(&self, headers: &http::HeaderMap) -> bool {
        let given =
            headers.get(http::header::AUTHORIZATION).and_then(|it| it.as_bytes().split_at_checked("Bearer ".len()));
        // BLAKE3's hashes compare in constant time, and hide the token's length too.
        given.is_some_and(|(scheme, given)| {
            scheme.eq_ignore_ascii_case(b"Bearer ")
                && blake3::hash(given.trim_ascii()) == blake3::hash(self.0.as_bytes())
        })
    }
}

impl FromText for Secret {
    /// Trims, since a secret made with `echo` ends in a newline.
    fn from_text(text: &str) -> Result<Self, String> {
        Some(Secret(text.trim().into())).filter(|secret| !secret.0.is_empty()).ok_or("is empty".into())
    }
}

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

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Address::Tcp(address) => address.fmt(f),
            Address::Unix(path) => write!(f, "unix:{}", path.display()),
        }
    }
}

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

/// A percentage, as a share.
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

/// Names in an enum that derives `Deserialize`.
pub fn variant<T: de::DeserializeOwned>(text: &str) -> Result<T, String> {
    T::deserialize(de::value::StrDeserializer::<de::value::Error>::new(text)).map_err(|error| error.to_string())
}
