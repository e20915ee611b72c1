//! Tags: from a route's templates and from the origin's headers.

use std::borrow::Cow;

use http::header::HeaderMap;
use percent_encoding::percent_decode;

use super::{Refusal, fields};

pub const LONGEST: usize = 1024;
pub const MOST: usize = 512;

/// The members of `Cache-Groups` or `Cache-Group-Invalidation` (RFC 9875). Raw UTF-8 and unquoted names
/// are taken too, since a tag that was skipped would be a purge that misses.
pub fn groups<'a>(headers: &'a HeaderMap, name: &'a str) -> impl Iterator<Item = Cow<'a, [u8]>> {
    fields::list(headers, name).filter_map(|member| fields::split(member, b';').next()).map(|item| match item {
        [b'%', b'"', escaped @ .., b'"'] => percent_decode(escaped).into(),
        _ => fields::unquote(item),
    })
}

/// All tags of a response, sorted. If any tag cannot be stored, the response is not stored either.
pub(super) fn collect<'a>(route_tags: &'a [String], headers: &'a HeaderMap) -> Result<Vec<Cow<'a, str>>, Refusal> {
    let split = |name, separators: &'static [u8]| {
        let lines = headers.get_all(name).into_iter();
        lines
            .flat_map(move |line| line.as_bytes().split(move |byte| separators.contains(byte)))
            .map(|tag| Cow::from(tag.trim_ascii()))
    };
    let from_origin =
        groups(headers, "cache-groups").chain(split("surrogate-key", b" \t")).chain(split("cache-tag", b","));
    let from_origin = from_origin.filter(|tag| !tag.is_empty()).map(|tag| match tag {
        Cow::Borrowed(tag) => str::from_utf8(tag).ok().map(Cow::from),
        Cow::Owned(tag) => String::from_utf8(tag).ok().map(Cow::from),
    });
    let mut tags = from_origin
        .chain(route_tags.iter().map(|tag| Some(tag.into())))
        .collect::<Option<Vec<_>>>()
        .ok_or(Refusal::Tags)?;
    tags.sort_unstable();
    tags.dedup();
    if tags.len() > MOST || tags.iter().any(|tag| tag.len() > LONGEST) {
        return Err(Refusal::Tags);
    }
    Ok(tags)
}

/// A tag such as `product:{id}`. Doubled braces stand for themselves.
#[derive(Clone, Debug, PartialEq)]
pub struct Template {
    source: String,
    /// Text, each followed by the parameter that comes after it.
    pieces: Vec<(String, Option<String>)>,
}

impl std::str::FromStr for Template {
    type Err = &'static str;

    fn from_str(source: &str) -> Result<Template, Self::Err> {
        if source.is_empty() || source.len() > LONGEST {
            return Err("a tag has 1 to 1024 bytes");
        }
        let (mut pieces, mut rest) = (Vec::new(), source);
        while let Some(at) = rest.find(['{', '}']) {
            let (text, from_brace) = rest.split_at(at);
            if from_brace.starts_with("{{") || from_brace.starts_with("}}") {
                pieces.push((rest[..=at].into(), None));
                rest = &from_brace[2..];
            } else {
                let name;
                (name, rest) = from_brace
                    .strip_prefix('{')
                    .and_then(|open| open.split_once('}'))
                    .ok_or("a brace has no partner; write {{ or }} for a plain one")?;
                pieces.push((text.into(), Some(name.trim_start_matches('*').into())));
            }
        }
        pieces.push((rest.into(), None));
        Ok(Template { source: source.into(), pieces })
    }
}

impl Template {
    pub fn as_str(&self) -> &str {
        &self.source
    }

    pub fn parameters(&self) -> impl Iterator<Item = &str> {
        self.pieces.iter().filter_map(|(_, name)| name.as_deref())
    }

    pub fn render<'a>(&self, value: impl Fn(&str) -> Option<Cow<'a, str>>) -> String {
        self.pieces
            .iter()
            .flat_map(|(text, name)| [Cow::from(text), name.as_deref().and_then(&value).unwrap_or_default()])
            .collect()
    }
}

#[cfg(test)]
mod tests;
