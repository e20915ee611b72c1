//! Moves a large entry to and from Redis in pieces. No single command or reply then holds up the others, and neither
//! side needs a buffer for all of it.

use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::redis::{CallClass, Link, RedisCall, Result, Script, script};
use crate::bodies::BodyBuffer;
use crate::machine::Unavailable;
use crate::policy::SEGMENT_SIZE;

static UPLOAD: Script = script!("upload");

/// A larger value travels in pieces, on the bulk connection.
pub const LARGEST_INLINE: usize = 128 * 1024;
const PIECE: usize = SEGMENT_SIZE;
const PIECES_AT_ONCE: usize = 4;
/// The longest wait for a turn, and for the commit of what has been uploaded.
const LONGEST_WAIT: Duration = Duration::from_secs(30);

/// A few values at a time finish sooner than many side by side, and take less memory meanwhile.
static READS: Semaphore = Semaphore::const_new(4);
static UPLOADS: Semaphore = Semaphore::const_new(4);

/// Reads a string of this size. If it is replaced meanwhile, the result is a mix, which its checksum shows.
pub async fn read(link: &Link, key: &str, size: usize) -> Result<Bytes> {
    let _turn = timeout(LONGEST_WAIT, READS.acquire()).await.map_err(|_| Unavailable)?;
    let mut value = BodyBuffer::expecting(size).await.ok_or(Unavailable)?;
    let get = |start: usize| {
        let call = RedisCall::command("GETRANGE", key).text(key).text(start).text(size.min(start + PIECE) - 1);
        link.send(call.class(CallClass::Bulk(PIECE)))
    };
    let mut pieces = stream::iter((0..size).step_by(PIECE)).map(get).buffered(PIECES_AT_ONCE);
    while let Some(piece) = pieces.try_next().await? {
        value.push(piece.bytes()?).then_some(()).ok_or(Unavailable)?;
    }
    value.finish().map_err(|_| Unavailable)
}

/// Puts the pieces of a body in a hash, numbered from 1, and returns how many they are.
pub async fn upload(link: &Link, key: &str, body: &Bytes) -> Result<usize> {
    let _turn = timeout(LONGEST_WAIT, UPLOADS.acquire()).await.map_err(|_| Unavailable)?;
    let count = body.len().div_ceil(PIECE);
    let put = |index: usize| {
        let piece = body.slice(index * PIECE..body.len().min((index + 1) * PIECE));
        let call = RedisCall::script(&UPLOAD, [key.into()]).text(index + 1).bytes(piece).ms(LONGEST_WAIT);
        link.send(call.class(CallClass::Bulk(PIECE)))
    };
    stream::iter(0..count).map(put).buffered(PIECES_AT_ONCE).try_for_each(|_| std::future::ready(Ok(()))).await?;
    Ok(count)
}
