//! What a route does with requests that carry credentials.

use schemars::JsonSchema;
use serde::Deserialize;

use super::NameList;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema, strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum CredentialMode {
    /// Nothing fetched with a credential is stored, and a request with one is served only public assets.
    #[default]
    Guard,
    /// A request with credentials uses and fills the cache where the response says `public` or `s-maxage`.
    Public,
    /// Credentials are removed from reads, and `Set-Cookie` from their responses.
    Strip,
    /// Each credential has its own entry.
    Key,
    /// Credentials are forwarded and the answer is shared: for use behind a gateway that authenticates.
    Share,
}

impl CredentialMode {
    /// Whether this mode ensures that an answer fetched with one user's credentials is never given to another user.
    pub fn separates_users(self) -> bool {
        matches!(self, CredentialMode::Strip | CredentialMode::Key)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Credentials {
    pub mode: CredentialMode,
    /// The headers that count as credentials, in addition to the built-in ones.
    pub headers: NameList,
    /// With `None`, every cookie is a credential unless it is harmless or keyed.
    pub session_cookies: Option<NameList>,
}
