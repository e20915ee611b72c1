//! Which parts of a request say who is asking.

use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use schemars::JsonSchema;
use serde::Deserialize;

use super::fields;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema, strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum CredentialMode {
    /// A request with credentials uses or fills the cache only where the response says `public` or `s-maxage`.
    #[default]
    Guard,
    /// Credentials are removed from reads, and `Set-Cookie` from their responses.
    Strip,
    /// Each credential has its own entry.
    Key,
    /// Credentials are forwarded and the answer is shared: for use behind a gateway that authenticates.
    Share,
}

impl CredentialMode {
    /// Whether an entry can hold nothing of one user that another could be given.
    pub fn separates_users(self) -> bool {
        matches!(self, CredentialMode::Strip | CredentialMode::Key)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Credentials {
    pub mode: CredentialMode,
    /// Beside the built-in ones.
    pub headers: Vec<HeaderName>,
    /// `None` makes every cookie a credential.
    pub session_cookies: Option<Vec<String>>,
}

fn is_built_in(name: &str) -> bool {
    const PREFIXES: [&str; 4] = ["x-auth-request-", "x-amzn-oidc-", "x-goog-authenticated-user-", "cf-access-"];
    matches!(
        name,
        "authorization"
            | "proxy-authorization"
            | "cookie"
            | "x-api-key"
            | "api-key"
            | "x-auth-token"
            | "x-access-token"
            | "x-user-id"
            | "remote-user"
            | "x-remote-user"
            | "x-forwarded-user"
            | "x-forwarded-email"
            | "x-forwarded-access-token"
            | "x-forwarded-client-cert"
    ) || PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}

fn cookies(headers: &HeaderMap) -> impl Iterator<Item = &[u8]> {
    let pairs =
        headers.get_all(header::COOKIE).into_iter().flat_map(|line| line.as_bytes().split(|&byte| byte == b';'));
    pairs.map(<[u8]>::trim_ascii)
}

/// The value of the first cookie of this name.
pub fn cookie<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a [u8]> {
    cookies(headers).map(fields::pair).find(|(found, _)| *found == name.as_bytes())?.1
}

impl Credentials {
    pub fn includes(&self, name: &HeaderName) -> bool {
        let listed = |name: &str| is_built_in(name) || self.headers.iter().any(|added| added == name);
        // CGI and its heirs read X_Api_Key as X-API-Key.
        listed(name.as_str()) || (name.as_str().contains('_') && listed(&name.as_str().replace('_', "-")))
    }

    /// Removes what the origin must not see on a cached read, and says whether credentials remain.
    pub(super) fn prepare(&self, headers: &mut HeaderMap) -> bool {
        if self.mode == CredentialMode::Strip {
            fields::remove_where(headers, |name| self.includes(name));
            return false;
        }
        let Some(sessions) = &self.session_cookies else {
            return true;
        };
        let is_session =
            |cookie: &&[u8]| sessions.iter().any(|name| name.as_bytes() == fields::pair(cookie).0.trim_ascii());
        let kept = cookies(headers).filter(is_session).collect::<Vec<_>>().join(&b"; "[..]);
        let signed_in = !kept.is_empty() || headers.keys().any(|name| name != header::COOKIE && self.includes(name));
        // A guarded request is most likely passed on, and the application needs its other cookies then.
        if !(signed_in && self.mode == CredentialMode::Guard) {
            match HeaderValue::from_bytes(&kept) {
                Ok(value) if !kept.is_empty() => headers.insert(header::COOKIE, value),
                _ => headers.remove(header::COOKIE),
            };
        }
        signed_in
    }
}
