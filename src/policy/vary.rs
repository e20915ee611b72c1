//! The request fields that choose among the variants of a URL (RFC 9111 §4.1).

use http::header::{self, HeaderMap, HeaderName};

use super::key::Parts;
use super::{Entry, Id, Read, Refusal, coding, fields};

const MOST_NAMES: usize = 32;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Vary {
    /// Sorted, lower case and joined by commas: the form that is stored.
    text: String,
    names: Vec<HeaderName>,
}

impl Vary {
    /// Accept-Encoding is left out, since one entry serves both codings, unless `by_coding` says that this one cannot.
    pub(super) fn of(headers: &HeaderMap, by_coding: bool) -> Result<Vary, Refusal> {
        let names = fields::list(headers, header::VARY).map(HeaderName::from_bytes);
        let mut names = names.collect::<Result<Vec<_>, _>>().map_err(|_| Refusal::Vary)?;
        names.retain(|name| name != header::ACCEPT_ENCODING);
        names.extend(by_coding.then_some(header::ACCEPT_ENCODING));
        names.sort_unstable_by(|a, b| a.as_str().cmp(b.as_str()));
        names.dedup();
        // The origin sees X-Forwarded-For with the client's address added, which no lookup does.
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
        (entry.id != read.key).then(|| Vary::parse(entry.about().vary)).filter(|vary| vary.id(read) != entry.id)
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub fn names(&self) -> &[HeaderName] {
        &self.names
    }

    /// The id of the variant that answers `read`.
    pub fn id(&self, read: &Read) -> Id {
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
                header::ACCEPT_LANGUAGE => {
                    parts.push(&fields::list(headers, name).collect::<Vec<_>>().join(&b',').to_ascii_lowercase())
                }
                _ => {
                    let separator: &[u8] = if name == header::COOKIE { b"; " } else { b", " };
                    parts.push(
                        &headers.get_all(name).iter().map(|line| line.as_bytes()).collect::<Vec<_>>().join(separator),
                    )
                }
            };
        }
        parts.id()
    }
}
