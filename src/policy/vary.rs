//! The request fields that choose among the variants of a URL (RFC 9111 §4.1).

use http::header::{self, HeaderMap, HeaderName};

use super::header_table::{self, Known};
use super::id::Parts;
use super::{Entry, Id, Read, Refusal, coding, fields, negotiation};

const MOST_NAMES: usize = 32;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Vary {
    /// Sorted, lower case and joined by commas: the form that is stored.
    text: String,
    names: Vec<HeaderName>,
}

impl Vary {
    /// Reads the Vary of a response. Accept-Encoding is normally left out, because one entry serves both codings.
    /// `by_coding` adds it, for a response that cannot be converted to the other coding.
    pub(super) fn of(headers: &HeaderMap, by_coding: bool) -> Result<Vary, Refusal> {
        let names = fields::list(headers, header::VARY).map(HeaderName::from_bytes);
        let mut names = names.collect::<Result<Vec<_>, _>>().map_err(|_| Refusal::Vary)?;
        names.retain(|name| name != header::ACCEPT_ENCODING);
        names.extend(by_coding.then_some(header::ACCEPT_ENCODING));
        names.sort_unstable_by(|a, b| a.as_str().cmp(b.as_str()));
        names.dedup();
        // The origin receives X-Forwarded-For with the client's address added, so its value at lookup is not the one
        // that the origin saw.
        if names.len() > MOST_NAMES || names.iter().any(|name| name == "*" || name == "x-forwarded-for") {
            return Err(Refusal::Vary);
        }
        Ok(Vary { text: names.join(","), names })
    }

    pub fn parse(text: &str) -> Vary {
        Vary { text: text.into(), names: text.split(',').filter_map(|name| name.parse().ok()).collect() }
    }

    /// The fields that an entry varies on, if it is not the variant that answers `read`.
    pub fn mismatch(entry: &Entry, read: &Read) -> Option<Vary> {
        (entry.id != read.key).then(|| Vary::parse(entry.descriptor().vary)).filter(|vary| vary.id(read) != entry.id)
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub fn names(&self) -> &[HeaderName] {
        &self.names
    }

    /// The id of the variant that answers `read`.
    pub fn id(&self, read: &Read) -> Id {
        self.id_with_languages(read, || fields::list(&read.request.headers, header::ACCEPT_LANGUAGE).collect())
    }

    /// The id that `read` would have if its Accept-Language were this one language.
    pub fn id_in_language(&self, read: &Read, language: &[u8]) -> Id {
        self.id_with_languages(read, || vec![language])
    }

    fn id_with_languages<'a>(&self, read: &Read, languages: impl Fn() -> Vec<&'a [u8]>) -> Id {
        if self.text.is_empty() {
            return read.key;
        }
        let headers = &read.request.headers;
        let mut parts = Parts::default();
        parts.push(read.key.as_bytes()).push(self.text.as_bytes());
        for name in &self.names {
            parts.push(&[headers.contains_key(name).into()][..(name != header::ACCEPT_ENCODING).into()]);
            match *name {
                header::ACCEPT_ENCODING => parts.push(&[coding::accepts_gzip(headers).into()]),
                header::ACCEPT_LANGUAGE => parts.push(&languages().join(&b',').to_ascii_lowercase()),
                _ => parts.push(&combined(headers, name)),
            };
        }
        parts.id()
    }

    /// The one language that the client wants most, if the responses vary by language.
    pub fn sole_first_language<'a>(&self, read: &'a Read) -> Option<&'a [u8]> {
        self.names.iter().find(|name| *name == header::ACCEPT_LANGUAGE)?;
        let [language] = negotiation::first_choices(&read.request.headers, header::ACCEPT_LANGUAGE)[..] else {
            return None;
        };
        Some(language)
    }

    /// The entry's Content-Language, if it varies by language and `read` asked for that one before any of its
    /// regional forms. Every client that wants just this language most would get the same answer.
    pub fn chosen_language<'a>(&self, entry: &'a Entry, read: &Read) -> Option<&'a [u8]> {
        self.names.iter().find(|name| *name == header::ACCEPT_LANGUAGE)?;
        let language = entry.field(&header::CONTENT_LANGUAGE)?;
        let choices = negotiation::first_choices(&read.request.headers, header::ACCEPT_LANGUAGE);
        let primary = |tag: &[u8]| fields::split(tag, b'-').next().map(<[u8]>::to_ascii_lowercase);
        let first_related = choices.into_iter().find(|choice| primary(choice) == primary(language))?;
        first_related.eq_ignore_ascii_case(language).then_some(language)
    }
}

/// A field's lines as one value. Proxies join lines with a comma, and may or may not add a space (RFC 9110 §5.3). So
/// the spaces around commas are normalised in an unknown field. Known fields stay as they are, because their ids must
/// not differ from those of stored format 1.
fn combined(headers: &HeaderMap, name: &HeaderName) -> Vec<u8> {
    let separator: &[u8] = if name == header::COOKIE { b"; " } else { b", " };
    let value = headers.get_all(name).iter().map(|line| line.as_bytes()).collect::<Vec<_>>().join(separator);
    let is_plain_list = value.contains(&b',') && !value.contains(&b'"');
    if is_plain_list && header_table::look_up(name.as_str()) == Known::Unknown {
        return value.split(|&byte| byte == b',').map(<[u8]>::trim_ascii).collect::<Vec<_>>().join(separator);
    }
    value
}
