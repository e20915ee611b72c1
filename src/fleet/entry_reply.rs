//! Decodes the reply of a script that has found an entry. It has the same form for an original and a replica.

use bytes::Bytes;

use super::redis::{CallClass, Link, RedisCall, RedisReply, Result};
use crate::machine::{StoredEntry, Unavailable};
use crate::policy::{Id, Time, stored};

/// A script returns values up to this size in its reply. Larger values travel on the bulk connection.
pub const LARGEST_INLINE: usize = 128 * 1024;

/// `large` makes the call that fetches a value which was too large for the reply. The entry's lifetimes count from
/// `asked`, the time at which the script was called.
pub async fn read_entry(
    link: &Link,
    large: impl FnOnce() -> RedisCall,
    id: Id,
    found: &[RedisReply],
    asked: Time,
) -> Result<StoredEntry> {
    let [version, fresh, kept, size, value] = found else {
        return Err(Unavailable);
    };
    let (version, size) = (Bytes::copy_from_slice(version.bytes()?), size.int()? as usize);
    let large = if size > LARGEST_INLINE { Some(link.send(large().class(CallClass::Bulk(size))).await?) } else { None };
    let value = large.as_ref().unwrap_or(value).bytes().map_or(&[][..], |value| value);
    let entry = stored::decode(value, id, asked + kept.duration()?)
        .filter(|(entry, _)| entry.meta.version.to_be_bytes() == *version);
    if let Some((entry, _)) = &entry {
        entry.shorten(asked + fresh.duration()?);
    }
    Ok(StoredEntry { version, entry: entry.map(|(entry, stamp)| (Box::new(entry), stamp)) })
}
