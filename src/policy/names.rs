//! Lists of header or cookie names from the config, in which `*` stands for any text.

use std::borrow::Cow;

use wildmatch::WildMatch;

/// Replaces `_` with `-`. CGI and many frameworks read `X_Api_Key` as `X-API-Key`, so header names are compared in this
/// spelling.
pub fn dashed(name: &str) -> Cow<'_, str> {
    if name.as_bytes().contains(&b'_') { name.replace('_', "-").into() } else { name.into() }
}

#[derive(Clone, Debug)]
pub struct NamePattern {
    /// As the config has it.
    text: String,
    /// What names are compared with.
    name: String,
    wildcard: Option<WildMatch>,
}

impl NamePattern {
    /// It matches lower-case names that have been through [`dashed`].
    pub fn header(text: &str) -> NamePattern {
        let text = text.to_ascii_lowercase();
        NamePattern::new(&text, &dashed(&text))
    }

    pub fn cookie(text: &str) -> NamePattern {
        NamePattern::new(text, text)
    }

    fn new(text: &str, name: &str) -> NamePattern {
        NamePattern { text: text.into(), name: name.into(), wildcard: name.contains('*').then(|| WildMatch::new(name)) }
    }

    pub fn matches(&self, name: &str) -> bool {
        self.wildcard.as_ref().map_or_else(|| self.name == name, |wildcard| wildcard.matches(name))
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }
}

#[derive(Clone, Debug, Default)]
pub struct NameList(pub Vec<NamePattern>);

impl NameList {
    #[inline]
    pub fn matches(&self, name: &str) -> bool {
        self.0.iter().any(|pattern| pattern.matches(name))
    }

    /// Whether the name is written out in the list, as opposed to matched by a `*`.
    pub fn has_in_full(&self, name: &str) -> bool {
        self.0.iter().any(|pattern| pattern.name == name)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn texts(&self) -> impl Iterator<Item = &[u8]> {
        self.0.iter().map(|pattern| pattern.text.as_bytes())
    }
}
