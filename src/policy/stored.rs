//! How an entry is encoded in Redis.
//!
//! ```text
//! format (1 byte) | version (8 bytes) | postcard(EntryRecord) | body | postcard(Audience) | CRC-32 (4 bytes)
//! ```
//!
//! Scripts read the version at its fixed place. Times are relative, so that nodes need not agree on a clock.
//!
//! A segmented entry has an empty body, and its manifest after the audience.
//!
//! Format 2 added the audience and the manifest. A node that knows only format 1 stops reading after the body. So the
//! first byte is still 1 if it is safe for such a node to give the record to any request with its key.

use std::time::Duration;

use bytes::Bytes;
use http::StatusCode;
use serde::{Deserialize, Serialize};

use super::descriptor::CacheMeta;
use super::encoding::append;
use super::entry::{Lifetimes, encode_head};
use super::{Audience, Descriptor, Entry, EntryBody, Id, Position, Scope, Time};

const FORMAT_1: u8 = 1;
const FORMAT_2: u8 = 2;

#[derive(Serialize, Deserialize)]
struct EntryRecord<'a> {
    id: Id,
    stamp: Position,
    meta: CacheMeta,
    /// From when its Age was zero until its key expires.
    life_ms: u64,
    /// From the end of its freshness until its key expires.
    kept_ms: u64,
    stale_ms: u64,
    stale_if_error_ms: u64,
    lead_ms: u64,
    fields_at: u32,
    #[serde(with = "serde_bytes")]
    head: &'a [u8],
    /// The body follows the record.
    body_length: usize,
}

/// What a listing shows of an entry. The tag index holds one for each, with times in Unix milliseconds.
#[derive(Debug, Serialize, Deserialize)]
pub struct Summary {
    pub id: Id,
    pub stamp: Position,
    pub meta: CacheMeta,
    pub size: u64,
    pub born: i64,
    pub fresh_until: i64,
    #[serde(with = "serde_bytes")]
    descriptor: Vec<u8>,
}

impl Summary {
    /// `unix_ms` is the wall clock's reading at `now`.
    pub fn of(entry: &Entry, stamp: Position, now: Time, unix_ms: i64) -> Summary {
        let Lifetimes { born, fresh_until, .. } = entry.lifetimes();
        Summary {
            id: entry.id,
            stamp,
            meta: entry.meta,
            size: entry.body.length().unwrap_or_default() as u64,
            born: unix_ms.saturating_add(born.0.saturating_sub(now.0)),
            fresh_until: unix_ms.saturating_add(fresh_until.0.saturating_sub(now.0)),
            descriptor: entry.encoded_descriptor().into(),
        }
    }

    pub fn descriptor(&self) -> Descriptor<'_> {
        Descriptor::decode(&self.descriptor).unwrap_or_default()
    }

    pub fn encode(&self) -> Vec<u8> {
        let (start, end) = seal(FORMAT_1, self.meta.version, self, &[], Vec::new());
        [start, end].concat()
    }

    pub fn decode(value: &[u8]) -> Option<Summary> {
        postcard::from_bytes(unseal(value)?).ok()
    }
}

/// Returns what comes before `body` and what comes after it. The latter is `end` and the checksum of everything.
fn seal(format: u8, version: u64, record: &impl Serialize, body: &[u8], mut end: Vec<u8>) -> (Vec<u8>, Vec<u8>) {
    let mut start = Vec::with_capacity(512);
    start.push(format);
    start.extend(version.to_be_bytes());
    start = append(start, record);
    let mut checksum = crc32fast::Hasher::new();
    [&start, body, &end].into_iter().for_each(|part| checksum.update(part));
    end.extend(checksum.finalize().to_be_bytes());
    (start, end)
}

fn unseal(value: &[u8]) -> Option<&[u8]> {
    let (sealed, checksum) = value.split_last_chunk()?;
    let ([format, ..], content) = sealed.split_first_chunk::<9>()?;
    (matches!(*format, FORMAT_1 | FORMAT_2) && crc32fast::hash(sealed) == u32::from_be_bytes(*checksum))
        .then_some(content)
}

/// `stamp` is how far the purge log had been applied before the fetch began.
pub fn encode(entry: &Entry, stamp: Position) -> Vec<u8> {
    let (start, end) = encode_around_body(entry, stamp);
    [&start, entry.body.inline(), &end].concat()
}

/// The parts of [`encode`] that come before the body and after it.
pub fn encode_around_body(entry: &Entry, stamp: Position) -> (Vec<u8>, Vec<u8>) {
    let (lifetimes, (descriptor, fields)) = (entry.lifetimes(), entry.head());
    let ms = |span: Duration| span.as_millis() as u64;
    let record = EntryRecord {
        id: entry.id,
        stamp,
        meta: entry.meta,
        life_ms: ms(lifetimes.expires.since(lifetimes.born)),
        kept_ms: ms(lifetimes.expires.since(lifetimes.fresh_until)),
        stale_ms: ms(lifetimes.stale),
        stale_if_error_ms: ms(lifetimes.stale_if_error),
        lead_ms: ms(lifetimes.lead),
        fields_at: descriptor.len() as u32,
        head: &[descriptor, fields].concat(),
        body_length: entry.body.inline().len(),
    };
    let audience = entry.audience();
    let (format, end) = match (audience.scope, entry.body.manifest()) {
        (_, Some(manifest)) => (FORMAT_2, append(Vec::new(), &(audience, manifest))),
        (Scope::Unrecorded, None) => (FORMAT_1, Vec::new()),
        _ => (if audience.is_narrow() { FORMAT_2 } else { FORMAT_1 }, append(Vec::new(), &audience)),
    };
    seal(format, entry.meta.version, &record, entry.body.inline(), end)
}

/// Reads the value of a key that expires at `expires`. Anything unknown, damaged or stored under another id is `None`.
pub fn decode(value: &[u8], id: Id, expires: Time) -> Option<(Entry, Position)> {
    decode_with(value, id, expires, Bytes::copy_from_slice)
}

/// [`decode`], where `keep` makes the entry's body from its part of the value.
pub fn decode_with(
    value: &[u8],
    id: Id,
    expires: Time,
    keep: impl FnOnce(&[u8]) -> Bytes,
) -> Option<(Entry, Position)> {
    let (record, rest) = postcard::take_from_bytes::<EntryRecord>(unseal(value)?).ok()?;
    let (body, rest) = rest.split_at_checked(record.body_length)?;
    let (audience, rest) = match rest {
        [] => (Audience { asset: false, scope: Scope::Unrecorded }, rest),
        _ => postcard::take_from_bytes(rest).ok()?,
    };
    let body = match rest {
        [] => keep(body).into(),
        _ => EntryBody::Segmented(postcard::from_bytes(rest).ok()?),
    };
    let head = record.head.split_at_checked(record.fields_at as usize)?;
    Descriptor::decode(head.0)?;
    let status = StatusCode::from_u16(record.meta.status).ok()?;
    if record.id != id || status.is_informational() {
        return None;
    }
    let ms = Duration::from_millis;
    let lifetimes = Lifetimes {
        born: expires - ms(record.life_ms),
        fresh_until: expires - ms(record.kept_ms),
        expires,
        stale: ms(record.stale_ms.min(record.kept_ms)),
        stale_if_error: ms(record.stale_if_error_ms.min(record.kept_ms)),
        lead: ms(record.lead_ms),
    };
    let entry = Entry::from_parts(id, record.meta, &lifetimes, encode_head(audience, head), body);
    Some((entry, record.stamp))
}

#[cfg(test)]
mod tests;
