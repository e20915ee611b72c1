//! Decodes the reply of a script that has found an entry. It has the same form for an original and a replica.

use bytes::Bytes;

use super::large_values::LARGEST_INLINE;
use super::redis::{RedisReply, Result};
use crate::machine::{StoredEntry, Unavailable};
use crate::policy::{Id, Time, stored};
use crate::{blocking, bodies};

/// `read_large` gets a value of the given size that was too large for the reply. The entry's lifetimes count from
/// `asked`, the time at which the script was called.
pub async fn read_entry<F: Future<Output = Result<Bytes>>>(
    read_large: impl FnOnce(usize) -> F,
    id: Id,
    found: &[RedisReply],
    asked: Time,
) -> Result<StoredEntry> {
    let [version, fresh, kept, size, value] = found else {
        return Err(Unavailable);
    };
    let (version, size) = (Bytes::copy_from_slice(version.bytes()?), size.int()? as usize);
    let expires = asked + kept.duration()?;
    let entry = if size > LARGEST_INLINE {
        let value = Box::pin(read_large(size)).await?;
        let decode = move || stored::decode_with(&value, id, expires, |body| keep_part(&value, body));
        blocking::spawn(decode).await.map_err(|_| Unavailable)?
    } else {
        // A copy, because the value is a slice of a connection's read buffer.
        let keep = |body: &[u8]| bodies::keep(Bytes::copy_from_slice(body));
        stored::decode_with(value.bytes().map_or(&[][..], |value| value), id, expires, keep)
    };
    let entry = entry.filter(|(entry, _)| entry.meta.version.to_be_bytes() == *version);
    if let Some((entry, _)) = &entry {
        entry.shorten(asked + fresh.duration()?);
    }
    Ok(StoredEntry { version, entry: entry.map(|(entry, stamp)| (Box::new(entry), stamp)) })
}

/// A small body is copied, since it would not be counted as holding the whole value.
fn keep_part(value: &Bytes, body: &[u8]) -> Bytes {
    if body.len() < bodies::SMALLEST_COUNTED {
        Bytes::copy_from_slice(body)
    } else {
        bodies::keep(value.slice_ref(body))
    }
}
