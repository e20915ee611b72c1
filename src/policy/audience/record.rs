//! What an entry records about the requests that may be given it.

use serde::{Deserialize, Serialize};

use crate::policy::Id;

/// Part of stored format 2: the order and types of the fields are fixed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Audience {
    /// It is a public asset, so under `guard` a request with credentials may have it.
    pub asset: bool,
    pub scope: Scope,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Scope {
    /// The origin stated the lifetime, and its Vary decides.
    #[default]
    Everyone,
    /// The route supplied the lifetime.
    Alike(Likeness),
    /// A 5xx, which something in one client's request may have provoked. This is that client's hash.
    OneClient(Id),
    /// An entry of format 1, until [`super::audience_of_format_1`] has worked out its scope.
    Unrecorded,
}

/// What is kept of the request that fetched an entry.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Likeness {
    /// The hash of its unknown headers, if it had any.
    pub unknown: Option<Id>,
    /// The hash of its Accept and Accept-Language.
    pub(super) preferences: u64,
    /// The answer's type may have been chosen by its Accept.
    pub(super) by_type: bool,
    /// Its Accept named a type.
    pub(super) named_type: bool,
    /// Its Accept may have chosen the answer in a way that the answer's type does not show.
    pub(super) by_exact_accept: bool,
    /// The answer has a Content-Language.
    pub(super) by_language: bool,
    pub(super) named_language: bool,
}

impl Audience {
    /// Whether it is for requests with certain headers only.
    pub fn is_narrow(&self) -> bool {
        matches!(self.scope, Scope::Alike(Likeness { unknown: Some(_), .. }) | Scope::OneClient(_))
    }
}
