//! URLs as operators write them: for purges, refreshers and listings.

use std::fmt;
use std::str::FromStr;

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

/// The longest target that is taken, from a client or an operator.
pub const LONGEST_TARGET: usize = 16 * 1024;
const MOST_EXPANDED: usize = 10_000;
const LARGEST_LIST: usize = 8 << 20;
/// What a browser escapes wherever it stands in a URL.
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>');

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum UrlError {
    #[error("expected a URL such as https://shop.example/page, or a path that starts with /")]
    Form,
    #[error("a URL must not hold a user name or password")]
    Credentials,
    #[error("a URL has at most {LONGEST_TARGET} bytes")]
    TooLong,
    #[error("a range is written {{1..10}} or {{0..90..10}}, rising, with a step above 0")]
    Range,
    #[error("the ranges give more than {MOST_EXPANDED} URLs")]
    TooMany,
    #[error("the URLs have more than {} MiB together", LARGEST_LIST >> 20)]
    TooLarge,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Url {
    pub https: bool,
    /// Empty for a bare path. Lower case, and without the scheme's own port.
    pub host: String,
    pub target: String,
}

impl Url {
    pub const LONGEST_TARGET: usize = LONGEST_TARGET;
    /// The bytes that the URLs of one list may have together.
    pub const LARGEST_LIST: usize = LARGEST_LIST;

    pub fn path(&self) -> &str {
        self.target.split('?').next().unwrap_or_default()
    }
}

impl FromStr for Url {
    type Err = UrlError;

    fn from_str(text: &str) -> Result<Url, UrlError> {
        let text = text.trim().split('#').next().unwrap_or_default();
        // The target is cut out by hand: a URL parser would resolve and re-escape it, and keys hold it as sent.
        let from = if text.starts_with('/') { 0 } else { text.find("://").ok_or(UrlError::Form)? + 3 };
        let (site, target) = text.split_at(text[from..].find(['/', '?']).map_or(text.len(), |at| from + at));
        let slash = if target.starts_with('/') { "" } else { "/" };
        let target = format!("{slash}{}", utf8_percent_encode(target, ESCAPED));
        if target.len() > LONGEST_TARGET {
            return Err(UrlError::TooLong);
        }
        if site.is_empty() {
            return Ok(Url { https: false, host: String::new(), target });
        }
        let site = url::Url::parse(site)
            .ok()
            .filter(|site| matches!(site.scheme(), "http" | "https"))
            .ok_or(UrlError::Form)?;
        if site.authority().contains('@') {
            return Err(UrlError::Credentials);
        }
        Ok(Url { https: site.scheme() == "https", host: site.authority().into(), target })
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let scheme = match self.https {
            _ if self.host.is_empty() => "",
            true => "https://",
            false => "http://",
        };
        write!(f, "{scheme}{}{}", self.host, self.target)
    }
}

/// Every text that the ranges in `pattern` stand for. `{01..12}` keeps its width; other braces are plain text.
pub fn expand_ranges(pattern: &str) -> Result<Vec<String>, UrlError> {
    if pattern.len() > LONGEST_TARGET {
        return Err(UrlError::TooLong);
    }
    let mut texts = vec![String::new()];
    for piece in pattern.split_inclusive('}') {
        let range =
            piece.strip_suffix('}').and_then(|open| open.rsplit_once('{')).filter(|(_, range)| range.contains(".."));
        let Some((before, range)) = range else {
            texts.iter_mut().for_each(|text| text.push_str(piece));
            continue;
        };
        let (first, last, step) = match range.split("..").map(str::parse).collect::<Result<Vec<u64>, _>>().as_deref() {
            Ok(&[first, last]) if first <= last => (first, last, 1),
            Ok(&[first, last, step]) if first <= last && step > 0 => (first, last, step),
            _ => return Err(UrlError::Range),
        };
        let steps = (last - first) / step;
        if steps >= (MOST_EXPANDED / texts.len()) as u64 {
            return Err(UrlError::TooMany);
        }
        let copies = steps as usize + 1;
        if texts.len() * copies * pattern.len() > LARGEST_LIST {
            return Err(UrlError::TooLarge);
        }
        let width = range.find('.').filter(|_| range.starts_with('0')).unwrap_or(0);
        let endings: Vec<_> = (0..=steps).map(|n| format!("{before}{:0width$}", first + n * step)).collect();
        // The last copy is the text itself, so a range of one number copies nothing.
        let grown = |text| std::iter::repeat_n(text, copies).zip(&endings).map(|(text, end): (String, _)| text + end);
        texts = texts.into_iter().flat_map(grown).collect();
    }
    Ok(texts)
}

#[cfg(test)]
mod tests;
