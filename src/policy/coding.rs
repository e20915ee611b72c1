//! One fill for every Accept-Encoding: it asks for gzip or for nothing, and a node makes the other form once.

use std::io::{Read, Write};

use flate2::Compression;
use flate2::read::MultiGzDecoder;
use flate2::write::GzEncoder;
use http::header::{self, HeaderMap, HeaderValue};

use super::descriptor::CacheMeta;
use super::{Entry, EntryBody, Manifest, fields};

/// Below this, gzip saves less than a packet.
const WORTH_COMPRESSING: usize = 1024;

/// RFC 9110 §12.5.3. A client that sends no Accept-Encoding gets no coding.
pub fn accepts_gzip(headers: &HeaderMap) -> bool {
    // Browsers and HTTP libraries put it first, so most requests need no parsing.
    match fields::bytes(headers, header::ACCEPT_ENCODING) {
        None => return false,
        Some(line) if line == b"gzip" || line.starts_with(b"gzip,") => return true,
        Some(_) => {}
    }
    let mut by_wildcard = false;
    for member in fields::list(headers, header::ACCEPT_ENCODING) {
        let mut pieces = fields::split(member, b';');
        let coding = pieces.next().unwrap_or_default();
        let weight = pieces.next().and_then(|weight| fields::pair(weight).1);
        let wanted = weight.is_none_or(|weight| weight.iter().any(|digit| matches!(digit, b'1'..=b'9')));
        if coding.eq_ignore_ascii_case(b"gzip") {
            return wanted;
        }
        by_wildcard |= coding == b"*" && wanted;
    }
    by_wildcard
}

/// The codings that the client offers and a fill does not, such as Brotli.
pub fn others_offered(request: &HeaderMap) -> impl Iterator<Item = &[u8]> {
    let codings = fields::list(request, header::ACCEPT_ENCODING).filter_map(|it| fields::split(it, b';').next());
    codings.filter(|coding| !coding.eq_ignore_ascii_case(b"gzip") && !coding.eq_ignore_ascii_case(b"identity"))
}

/// Whether the response is in a coding, other than plain gzip, that it may have because this client offered it.
pub(super) fn is_clients_choice(request: &HeaderMap, response: &HeaderMap) -> bool {
    let is_offered = |used: &[u8]| {
        let is_alias = used.eq_ignore_ascii_case(b"x-gzip") && accepts_gzip(request);
        is_alias || others_offered(request).any(|offered| offered == b"*" || offered.eq_ignore_ascii_case(used))
    };
    !is_gzip(response) && fields::list(response, header::CONTENT_ENCODING).any(is_offered)
}

pub fn is_gzip(headers: &HeaderMap) -> bool {
    let mut codings = fields::list(headers, header::CONTENT_ENCODING);
    codings.next().is_some_and(|coding| coding.eq_ignore_ascii_case(b"gzip")) && codings.next().is_none()
}

pub(super) fn varies(headers: &HeaderMap) -> bool {
    fields::lists(headers, header::VARY, "accept-encoding")
}

/// Whether this client must be given the other form, as opposed to merely preferring it.
pub fn needs_decoding(entry: &Entry, request: &HeaderMap) -> bool {
    entry.meta.gzip && !accepts_gzip(request)
}

pub fn prefers_recoded(entry: &Entry, request: &HeaderMap) -> bool {
    entry.meta.recodable
        && entry.meta.gzip != accepts_gzip(request)
        && (entry.meta.gzip || entry.body.inline().len() >= WORTH_COMPRESSING)
}

/// `None` if the data is damaged, or unpacks to more than `limit`.
pub fn gunzip(packed: &[u8], limit: usize) -> Option<Vec<u8>> {
    let mut body = Vec::new();
    if !packed.is_empty() {
        MultiGzDecoder::new(packed).take(limit as u64 + 1).read_to_end(&mut body).ok()?;
    }
    (body.len() <= limit).then_some(body)
}

/// About how much memory it takes to make a body's other form, and to copy that to where it will stay.
/// A gzip ends with its unpacked length (RFC 1952 §2.3.1).
pub fn room_to_recode(body: &[u8], is_gzip: bool) -> usize {
    let unpacked = body.last_chunk().filter(|_| is_gzip).map_or(0, |length| u32::from_le_bytes(*length));
    body.len().max(unpacked as usize).saturating_mul(2)
}

/// The entry in the other coding.
/// `None` if its gzip is damaged or unpacks to more than `limit`, or if gzip gains nothing.
pub fn recode(entry: &Entry, limit: usize) -> Option<Entry> {
    let mut headers = entry.headers();
    let body = match (&entry.body, entry.meta.gzip) {
        (EntryBody::Whole(packed), true) => gunzip(packed, limit)?.into_boxed_slice().into(),
        (EntryBody::Whole(plain), false) => {
            let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
            encoder.write_all(plain).ok()?;
            encoder.finish().ok().filter(|packed| packed.len() < plain.len())?.into_boxed_slice().into()
        }
        // Each reader unpacks the segments as it goes, so the length is not known.
        (EntryBody::Segmented(manifest), true) => EntryBody::Segmented(Manifest { length: None, ..*manifest }),
        (EntryBody::Segmented(_), false) => return None,
    };
    headers.remove(header::CONTENT_ENCODING);
    headers.extend((!entry.meta.gzip).then(|| (header::CONTENT_ENCODING, HeaderValue::from_static("gzip"))));
    for digest in ["content-md5", "digest", "content-digest", "repr-digest"] {
        headers.remove(digest);
    }
    // RFC 9110 §8.8.3.3: a strong tag names exact bytes, and these are other bytes.
    if let Some(tag) = fields::bytes(&headers, header::ETAG).filter(|tag| !tag.starts_with(b"W/")) {
        headers.insert(header::ETAG, HeaderValue::from_bytes(&[b"W/", tag].concat()).ok()?);
    }
    let meta = CacheMeta { gzip: !entry.meta.gzip, recodable: false, ..entry.meta };
    let fields = headers.iter().map(|(name, value)| (name.as_str(), value.as_bytes()));
    Some(Entry::new(entry.id, meta, &entry.lifetimes(), (entry.audience(), &entry.descriptor()), fields, body))
}
