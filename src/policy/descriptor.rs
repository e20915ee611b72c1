//! What is recorded of an entry beside its headers, body and deadlines.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

/// Part of stored format 1: the order and types of the fields are fixed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[repr(Rust, packed(4))]
pub struct CacheMeta {
    /// Tells one fetch of a key from another.
    pub version: u64,
    pub status: u16,
    pub null: bool,
    /// Requests with credentials may be given it.
    pub public: bool,
    /// It arrived fresh or inside its stale window. Otherwise it must be revalidated before each use.
    pub shareable: bool,
    /// Its status and body are the route's `null_response`.
    pub replaced: bool,
    pub validator: bool,
    /// The body is gzip because the fill asked for that.
    pub gzip: bool,
    /// A copy in the other coding may be made from it.
    pub recodable: bool,
    /// What the origin's `Herdgate-Replicas` asked for.
    pub replicas: Option<u8>,
}

/// The facts by which purges select an entry, and which listings show. Part of stored format 1.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Descriptor<'a> {
    /// Empty when the entry serves every host.
    pub host: &'a str,
    /// X-Forwarded-Host, where it differs from the host.
    pub forwarded_host: &'a str,
    pub target: &'a str,
    pub route: &'a str,
    pub vary: &'a str,
    #[serde(borrow)]
    pub tags: Vec<&'a str>,
    /// Absent when fetching it again would take a credential.
    #[serde(borrow)]
    pub recipe: Option<Recipe<'a>>,
}

impl<'a> Descriptor<'a> {
    pub fn decode(encoded: &'a [u8]) -> Option<Descriptor<'a>> {
        postcard::from_bytes(encoded).ok()
    }

    pub fn url(&self) -> String {
        let host = if self.forwarded_host.is_empty() { self.host } else { self.forwarded_host };
        format!("{host}{}", self.target)
    }
}

pub(super) type RecipeHeaders<'a> = Vec<(Cow<'a, str>, Cow<'a, [u8]>)>;

/// What is needed, beside the URL, to repeat the request that fetched an entry. Part of stored format 1.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Recipe<'a> {
    pub post: bool,
    pub headers: RecipeHeaders<'a>,
    #[serde(borrow, with = "serde_bytes")]
    pub body: Cow<'a, [u8]>,
}
