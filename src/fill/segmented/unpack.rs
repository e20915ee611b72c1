//! Unpacks a segmented gzip body for a client that does not accept gzip.

use std::io::Write;

use bytes::{Buf, Bytes};
use flate2::write::MultiGzDecoder;
use futures_util::stream::try_unfold;
use http_body_util::BodyExt;

use crate::bodies::Reservation;
use crate::body::{Body, BoxError};
use crate::machine::SegmentError;

/// It unpacks about this much at a time, however well the body is compressed.
const PIECE: usize = 32 * 1024;
/// The decoder's own tables and buffers, and the pieces that it has made.
const MEMORY: usize = 10 * PIECE;

struct Unpacker {
    packed: Body,
    input: Bytes,
    /// `None` after the end.
    decoder: Option<MultiGzDecoder<Vec<u8>>>,
    _room: Reservation,
}

pub fn unpacked(packed: Body) -> Result<Body, SegmentError> {
    let room = Reservation::try_take(MEMORY).ok_or(SegmentError::NoRoom)?;
    let unpacker =
        Unpacker { packed, input: Bytes::new(), decoder: Some(MultiGzDecoder::new(Vec::new())), _room: room };
    Ok(Body::from_stream(try_unfold(unpacker, |mut unpacker| async move {
        Ok::<_, BoxError>(unpacker.next().await?.map(|piece| (piece.into(), unpacker)))
    })))
}

impl Unpacker {
    async fn next(&mut self) -> Result<Option<Vec<u8>>, BoxError> {
        let Some(decoder) = &mut self.decoder else { return Ok(None) };
        while decoder.get_ref().len() < PIECE {
            if self.input.is_empty() {
                let Some(frame) = self.packed.frame().await else {
                    return Ok(self.decoder.take().map(MultiGzDecoder::finish).transpose()?);
                };
                self.input = frame?.into_data().unwrap_or_default();
                continue;
            }
            match decoder.write(&self.input)? {
                0 => return Err("the origin's gzip is damaged".into()),
                used => self.input.advance(used),
            }
        }
        Ok(Some(std::mem::take(decoder.get_mut())))
    }
}
