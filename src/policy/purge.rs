//! What a purge names, and where it stands in the fleet's log.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::fmt;
use std::str::FromStr;

use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};

use super::{Descriptor, Id, Time, host};

/// Hosts and targets are held as [`host::normalized`] and [`Selector::plain_target`] spell them.
/// An empty host is every host.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Selector {
    /// One URL, with its parameters in any order.
    Url {
        host: String,
        target: String,
    },
    /// One URL and all that add parameters to it.
    UrlAndQueries {
        host: String,
        target: String,
    },
    /// One URL that is too long for the log. `start` is the beginning of its target.
    LongUrl {
        host: String,
        start: String,
        digest: Id,
    },
    Prefix {
        host: String,
        target: String,
    },
    Tag(String),
    AllTags(Vec<String>),
    Everything,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Purge {
    pub selector: Selector,
    pub soft: bool,
}

/// What the purges since its fetch began mean for an entry, the mildest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Valid,
    /// A soft purge ended its freshness at this time. An earlier time is the harsher verdict.
    Softened(Reverse<Time>),
    Purged,
}

/// A plain target, split so that the order of its parameters does not count.
#[derive(Debug, PartialEq, Hash)]
pub struct SortedTarget<'a> {
    pub path: &'a str,
    /// Each `name=value`, sorted.
    pub parameters: Vec<&'a str>,
}

impl<'a> SortedTarget<'a> {
    pub fn new(plain_target: &'a str) -> SortedTarget<'a> {
        let (path, query) = plain_target.split_once('?').unwrap_or((plain_target, ""));
        // An escaped `?` in the path has been decoded, so the real query may begin at a later one.
        let mut parameters: Vec<_> = query.split(['&', '?']).filter(|pair| !pair.is_empty()).collect();
        parameters.sort_unstable();
        SortedTarget { path, parameters }
    }

    pub fn digest(&self) -> Id {
        let parts: Vec<_> = [&self.path].into_iter().chain(&self.parameters).map(|part| part.as_bytes()).collect();
        Id::of(&parts)
    }

    fn adds_to(&self, other: &SortedTarget) -> bool {
        self.path == other.path && other.parameters.iter().all(|pair| self.parameters.binary_search(pair).is_ok())
    }
}

impl Selector {
    /// The longest target that a write's record holds. Any client can write to any URL, and the log is bounded
    /// in the number of its records only.
    pub const LONGEST_WRITTEN: usize = 1024;
    const MOST_WRITTEN_PARAMETERS: usize = 16;

    pub fn url(host: &str, target: &str) -> Selector {
        Selector::Url { host: host::normalized(host).into(), target: Selector::plain_target(target).into() }
    }

    pub fn prefix(host: &str, target: &str) -> Selector {
        Selector::Prefix { host: host::normalized(host).into(), target: Selector::plain_target(target).into() }
    }

    /// What a write to this URL purges. It never selects every host, whatever the client sent as its own.
    pub fn written(host: &str, target: &str) -> Selector {
        let (host, target) = (Selector::client_host(host), Selector::plain_target(target));
        let compared = Selector::compared_target(&*target);
        let sorted = SortedTarget::new(&compared);
        if target.len() > Selector::LONGEST_WRITTEN {
            let start = target[..target.floor_char_boundary(Selector::LONGEST_WRITTEN)].into();
            Selector::LongUrl { host, start, digest: sorted.digest() }
        } else if sorted.parameters.len() > Selector::MOST_WRITTEN_PARAMETERS {
            Selector::Url { host, target: target.to_string() }
        } else {
            Selector::UrlAndQueries { host, target: target.to_string() }
        }
    }

    /// No Host header can hold a space, so a client that names no host reaches only the entries that have none.
    fn client_host(host: &str) -> String {
        if host.is_empty() { "no host".into() } else { host::normalized(host).into() }
    }

    pub fn plain_target(target: &str) -> Cow<'_, str> {
        percent_decode_str(target).decode_utf8_lossy()
    }

    /// A plain target as purges compare it: in its query, a space and a `+` are the same.
    /// Keys and records in Redis keep the two apart, because nodes of format 1 must find and read them.
    pub fn compared_target<'a>(plain_target: impl Into<Cow<'a, str>>) -> Cow<'a, str> {
        let target = plain_target.into();
        match target.split_once('?') {
            Some((path, query)) if query.contains(' ') => format!("{path}?{}", query.replace(' ', "+")).into(),
            _ => target,
        }
    }

    /// Whether a URL that matches this one may lie under other keys in Redis, because its query has several
    /// parameters or a space.
    pub fn has_other_spellings(plain_target: &str) -> bool {
        plain_target.split_once('?').is_some_and(|(_, query)| query.contains(['&', '+', ' ']))
    }

    /// Shared by all entries of a target, whatever their host or variant.
    pub fn place(plain_target: &str) -> u64 {
        Id::of(&[plain_target.as_bytes()]).bits()
    }

    pub fn matches(&self, descriptor: &Descriptor) -> bool {
        let on = |host: &str| {
            host.is_empty()
                || descriptor.host.is_empty()
                || [descriptor.host, descriptor.forwarded_host].iter().any(|own| host::normalized(own) == host)
        };
        let own = || Selector::compared_target(Selector::plain_target(descriptor.target));
        match self {
            Selector::Url { host, target } => {
                on(host) && SortedTarget::new(&own()) == SortedTarget::new(&Selector::compared_target(target))
            }
            Selector::UrlAndQueries { host, target } => {
                on(host) && SortedTarget::new(&own()).adds_to(&SortedTarget::new(&Selector::compared_target(target)))
            }
            Selector::LongUrl { host, digest, .. } => on(host) && SortedTarget::new(&own()).digest() == *digest,
            Selector::Prefix { host, target } => on(host) && own().starts_with(&*Selector::compared_target(target)),
            Selector::Tag(tag) => descriptor.tags.contains(&&**tag),
            Selector::AllTags(tags) => tags.iter().all(|tag| descriptor.tags.contains(&&**tag)),
            Selector::Everything => true,
        }
    }
}

/// For events and logs, so without a query, which may hold a secret.
impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Selector::Url { host, target }
            | Selector::UrlAndQueries { host, target }
            | Selector::LongUrl { host, start: target, .. } => {
                write!(f, "url {host}{}", SortedTarget::new(target).path)
            }
            Selector::Prefix { host, target } => write!(f, "prefix {host}{}", SortedTarget::new(target).path),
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
