//! What a purge names, and where it stands in the fleet's log.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};

use super::{About, Id};

/// Hosts and targets are held as [`Selector::plain_host`] and [`Selector::plain_target`] spell them.
/// An empty host is every host. The JSON form is part of stored format 1.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Selector {
    Url { host: String, target: String },
    Prefix { host: String, target: String },
    Tag(String),
    AllTags(Vec<String>),
    Everything,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Purge {
    pub selector: Selector,
    pub soft: bool,
}

/// What the purges since its fetch began mean for an entry, the mildest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Valid,
    Softened,
    Purged,
}

impl Selector {
    pub fn url(host: &str, target: &str) -> Selector {
        Selector::Url { host: Selector::plain_host(host).into(), target: Selector::plain_target(target).into() }
    }

    pub fn prefix(host: &str, target: &str) -> Selector {
        Selector::Prefix { host: Selector::plain_host(host).into(), target: Selector::plain_target(target).into() }
    }

    /// A URL that is long becomes a prefix that covers it. Any client can write to any URL, and the records of
    /// writes are bounded in number only.
    pub fn abridged(self) -> Selector {
        const LONGEST: usize = 1024;
        match self {
            Selector::Url { host, target } if host.len().max(target.len()) > LONGEST => Selector::Prefix {
                host: if host.len() > LONGEST { String::new() } else { host },
                target: target[..target.floor_char_boundary(LONGEST)].into(),
            },
            short => short,
        }
    }

    /// Keys hold a host as it was sent. A purge reaches all its spellings.
    pub fn plain_host(host: &str) -> Cow<'_, str> {
        let host = host.strip_suffix(":80").or(host.strip_suffix(":443")).unwrap_or(host);
        if host.bytes().any(|byte| byte.is_ascii_uppercase()) { host.to_ascii_lowercase().into() } else { host.into() }
    }

    pub fn plain_target(target: &str) -> Cow<'_, str> {
        percent_decode_str(target).decode_utf8_lossy()
    }

    /// Shared by all entries of a target, whatever their host or variant.
    pub fn place(plain_target: &str) -> u64 {
        Id::of(&[plain_target.as_bytes()]).bits()
    }

    pub fn matches(&self, about: &About) -> bool {
        let on = |host: &str| {
            host.is_empty()
                || about.host.is_empty()
                || [about.host, about.forwarded_host].iter().any(|own| Selector::plain_host(own) == host)
        };
        match self {
            Selector::Url { host, target } => on(host) && Selector::plain_target(about.target) == **target,
            Selector::Prefix { host, target } => on(host) && Selector::plain_target(about.target).starts_with(target),
            Selector::Tag(tag) => about.tags.contains(&&**tag),
            Selector::AllTags(tags) => tags.iter().all(|tag| about.tags.contains(&&**tag)),
            Selector::Everything => true,
        }
    }
}

/// For events and logs, so without a query, which may hold a secret.
impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let path = |target: &'_ str| target.split('?').next().unwrap_or_default().to_owned();
        match self {
            Selector::Url { host, target } => write!(f, "url {host}{}", path(target)),
            Selector::Prefix { host, target } => write!(f, "prefix {host}{}", path(target)),
            Selector::Tag(tag) => write!(f, "tag {tag}"),
            Selector::AllTags(tags) => write!(f, "all of {}", tags.join(", ")),
            Selector::Everything => write!(f, "everything"),
        }
    }
}

/// A place in the purge log. Numbers are consecutive within an epoch, and a later epoch is a larger one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position {
    pub epoch: u64,
    pub number: u64,
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}-{}", self.epoch, self.number)
    }
}

impl FromStr for Position {
    type Err = std::num::ParseIntError;
    fn from_str(text: &str) -> Result<Position, Self::Err> {
        let (epoch, number) = text.split_once('-').unwrap_or_default();
        Ok(Position { epoch: epoch.parse()?, number: number.parse()? })
    }
}
