//! A purge as JSON in the log.
//!
//! A node that knows only format 1 treats a selector that it cannot read as a purge of everything, but it skips fields
//! that it does not know. So each newer selector is written as the nearest older one, with one more field.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Id, Purge, Selector};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Format1Selector {
    Url { host: String, target: String },
    Prefix { host: String, target: String },
    Tag(String),
    AllTags(Vec<String>),
    Everything,
}

#[derive(Serialize, Deserialize)]
struct PurgeRecord {
    selector: Format1Selector,
    soft: bool,
    /// Makes a URL a [`Selector::UrlAndQueries`].
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    queries: bool,
    /// Makes a prefix a [`Selector::LongUrl`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    digest: Option<Id>,
}

impl Serialize for Purge {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let queries = matches!(self.selector, Selector::UrlAndQueries { .. });
        let digest = if let Selector::LongUrl { digest, .. } = self.selector { Some(digest) } else { None };
        let selector = match self.selector.clone() {
            Selector::Url { host, target } | Selector::UrlAndQueries { host, target } => {
                Format1Selector::Url { host, target }
            }
            Selector::Prefix { host, target } | Selector::LongUrl { host, start: target, .. } => {
                Format1Selector::Prefix { host, target }
            }
            Selector::Tag(tag) => Format1Selector::Tag(tag),
            Selector::AllTags(tags) => Format1Selector::AllTags(tags),
            Selector::Everything => Format1Selector::Everything,
        };
        PurgeRecord { selector, soft: self.soft, queries, digest }.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Purge {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Purge, D::Error> {
        let PurgeRecord { selector, soft, queries, digest } = PurgeRecord::deserialize(deserializer)?;
        let selector = match (selector, digest) {
            (Format1Selector::Url { host, target }, _) if queries => Selector::UrlAndQueries { host, target },
            (Format1Selector::Url { host, target }, _) => Selector::Url { host, target },
            (Format1Selector::Prefix { host, target }, Some(digest)) => {
                Selector::LongUrl { host, start: target, digest }
            }
            (Format1Selector::Prefix { host, target }, None) => Selector::Prefix { host, target },
            (Format1Selector::Tag(tag), _) => Selector::Tag(tag),
            (Format1Selector::AllTags(tags), _) => Selector::AllTags(tags),
            (Format1Selector::Everything, _) => Selector::Everything,
        };
        Ok(Purge { selector, soft })
    }
}
