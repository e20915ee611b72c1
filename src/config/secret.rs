//! A password or a token.

use std::fmt;

use super::text::FromText;

/// Text that `Debug` does not show.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    pub fn expose(&self) -> &str {
        &self.0
    }

    /// Whether these headers hold this secret as a bearer token.
    pub fn is_borne_by(&self, headers: &http::HeaderMap) -> bool {
        let given =
            headers.get(http::header::AUTHORIZATION).and_then(|it| it.as_bytes().split_at_checked("Bearer ".len()));
        // BLAKE3 hashes are compared in constant time. Comparing hashes also hides the length of the token.
        given.is_some_and(|(scheme, given)| {
            scheme.eq_ignore_ascii_case(b"Bearer ")
                && blake3::hash(given.trim_ascii()) == blake3::hash(self.0.as_bytes())
        })
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("<secret>")
    }
}

impl FromText for Secret {
    /// Removes surrounding whitespace, because a secret that was written with `echo` ends in a newline.
    fn from_text(text: &str) -> Result<Self, String> {
        Some(Secret(text.trim().into())).filter(|secret| !secret.0.is_empty()).ok_or("is empty".into())
    }
}
