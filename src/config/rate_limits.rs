//! A route's `rate_limit`.

use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::{self, MapAccess, SeqAccess, Visitor, value};

use super::error::{At, Invalid};
use super::limits::WindowSettings;
use super::text::Text;
use crate::policy::{self, Counted, RateLimitBy};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a mapping such as {windows: [{max: 20, per: 1m}]}")]
pub struct RateLimitSettings {
    /// ip, header:NAME or cookie:NAME. Default ip.
    #[serde(default)]
    by: Text<RateLimitBy>,
    #[serde(default)]
    count: Counted,
    windows: Vec<WindowSettings>,
}

#[derive(JsonSchema)]
#[serde(untagged)]
pub enum RateLimits {
    One(RateLimitSettings),
    Many(Vec<RateLimitSettings>),
}

impl<'de> Deserialize<'de> for RateLimits {
    fn deserialize<D: de::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct OneOrMany;
        impl<'de> Visitor<'de> for OneOrMany {
            type Value = RateLimits;
            fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                f.write_str("a mapping with windows, or a list of them")
            }
            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<RateLimits, A::Error> {
                Deserialize::deserialize(value::MapAccessDeserializer::new(map)).map(RateLimits::One)
            }
            fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<RateLimits, A::Error> {
                Deserialize::deserialize(value::SeqAccessDeserializer::new(list)).map(RateLimits::Many)
            }
        }
        deserializer.deserialize_any(OneOrMany)
    }
}

impl RateLimits {
    pub fn validate(&self, at: &At) -> Result<Vec<policy::RateLimit>, Invalid> {
        match self {
            RateLimits::One(limit) => Ok(vec![limit.validate(at)?]),
            RateLimits::Many(limits) => {
                limits.iter().enumerate().map(|(index, limit)| limit.validate(&at.index(index))).collect()
            }
        }
    }
}

impl RateLimitSettings {
    fn validate(&self, at: &At) -> Result<policy::RateLimit, Invalid> {
        let at = at.then("windows");
        at.clone()
            .require((1..=8).contains(&self.windows.len()), "needs 1 to 8 windows, such as [{max: 20, per: 1m}]")?;
        let windows = self.windows.iter().enumerate().map(|(index, window)| window.validate(&at.index(index)));
        Ok(policy::RateLimit { by: self.by.0.clone(), count: self.count, windows: windows.collect::<Result<_, _>>()? })
    }
}
