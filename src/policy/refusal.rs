//! The reasons not to store a response.

/// Why a response is not stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error, strum::IntoStaticStr, strum::EnumString)]
#[strum(serialize_all = "kebab-case")]
pub enum Refusal {
    #[error("it says no-store")]
    NoStore,
    #[error("it says private")]
    Private,
    #[error("it sets a cookie")]
    SetCookie,
    #[error("the request has credentials")]
    Credentials,
    #[error("its status is about one request and not about the URL")]
    Status,
    #[error("it states no freshness, and no ttl or null_ttl of the route applies to it")]
    NoFreshness,
    #[error("it is stale on arrival, or must be validated before each use")]
    Expired,
    #[error("it varies on something that no two requests share")]
    Vary,
    #[error("it is an event stream, or has trailers")]
    Stream,
    #[error("it is larger than limits.entry_size")]
    TooLarge,
    #[error("its tags are too many, too long or not UTF-8")]
    Tags,
    #[error("it is not the whole response in a coding that every client can be given")]
    Partial,
    #[error("it answers a request with a credential, cookie or parameter that is not in the key")]
    Personal,
    #[error("it has a list of GraphQL errors")]
    Errors,
    #[error("the budget for bodies has no room for it")]
    Busy,
}

impl Refusal {
    /// Whether the answer could have been stored, had the request been made for everyone.
    pub fn invites_fill(self) -> bool {
        matches!(self, Refusal::Partial | Refusal::Personal)
    }
}
