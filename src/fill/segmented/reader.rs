//! Reads a segmented body for one client. It holds one segment at a time.

use std::ops::Range;

use bytes::Bytes;
use futures_util::stream::try_unfold;
use http_body_util::BodyExt;

use super::load::{fetch, load};
use super::source::SegmentSource;
use crate::body::{Body, BoxError};
use crate::fill::downloads::{Located, Subscription};
use crate::machine::SegmentError;
use crate::policy::{Segment, SegmentCursor};

/// A reader gives up when this many downloads in a row have ended without its next segment.
const MOST_TRIES: u32 = 3;

#[derive(Clone)]
pub struct SegmentReader {
    source: SegmentSource,
    cursor: SegmentCursor,
    download: Option<Subscription>,
}

enum Reading {
    Segments(Box<SegmentReader>),
    /// The budget had no room for another segment, so the rest passes through. The origin sends whole segments, and
    /// the client may want fewer bytes than that.
    Origin {
        rest: Body,
        bytes_left: u64,
    },
}

impl Reading {
    /// The next piece and what follows it, or `None` at the end.
    async fn advance(self) -> Result<Option<(Bytes, Reading)>, BoxError> {
        match self {
            Reading::Segments(mut reader) => match reader.next().await {
                Err(SegmentError::NoRoom) => {
                    let SegmentReader { source, cursor, .. } = *reader;
                    let rest = Box::pin(fetch(&source, &cursor, cursor.needed())).await?.into_rest();
                    Ok(Some((Bytes::new(), Reading::Origin { rest, bytes_left: cursor.bytes_left() })))
                }
                piece => Ok(piece?.map(|piece| (piece, Reading::Segments(reader)))),
            },
            Reading::Origin { bytes_left: 0, .. } => Ok(None),
            Reading::Origin { mut rest, bytes_left } => {
                let Some(frame) = rest.frame().await.transpose()? else { return Ok(None) };
                let mut piece = frame.into_data().unwrap_or_default();
                piece.truncate(bytes_left.try_into().unwrap_or(usize::MAX));
                let bytes_left = bytes_left - piece.len() as u64;
                Ok(Some((piece, Reading::Origin { rest, bytes_left })))
            }
        }
    }
}

impl SegmentReader {
    /// The body, or this part of it. Its first segment is found now, so that the client can still get another answer.
    pub async fn open(source: SegmentSource, part: Option<Range<u64>>) -> Result<Body, SegmentError> {
        let mut reader = SegmentReader { cursor: SegmentCursor::new(source.manifest, part), source, download: None };
        let first = reader.next().await?.unwrap_or_default();
        Ok(reader.into_body().after([first]))
    }

    /// For a client that has had `start` of what this download brings.
    pub fn after(source: SegmentSource, start: &[u8], download: Option<Subscription>) -> SegmentReader {
        SegmentReader { cursor: SegmentCursor::after(source.manifest, start), source, download }
    }

    pub fn into_body(self) -> Body {
        Body::from_stream(try_unfold(Reading::Segments(self.into()), Reading::advance))
    }

    async fn next(&mut self) -> Result<Option<Bytes>, SegmentError> {
        let Some(index) = self.cursor.needed().next() else { return Ok(None) };
        let segment = self.find(index).await?;
        let Some(data) = self.cursor.take(&segment) else {
            self.source.retire().await;
            return Err(SegmentError::Changed);
        };
        Ok(Some(data))
    }

    async fn find(&mut self, index: u32) -> Result<Segment, SegmentError> {
        let (cache, id) = (self.source.cache.clone(), self.source.id(index));
        for _ in 0..MOST_TRIES {
            // A download that is nearer may have begun, for another reader that had fallen behind.
            if self.download.as_ref().is_none_or(|download| download.has_ended() || download.has_passed(index)) {
                self.download = cache.downloads.nearest(id).or(self.download.take());
            }
            self.download.as_ref().inspect(|download| download.reach(index));
            if let Some(segment) = cache.memory.segments.get(id) {
                return Ok(segment);
            }
            if let Some(download) = &mut self.download
                && let Some(segment) = download.segment(index).await.or_else(|| cache.memory.segments.get(id))
            {
                return Ok(segment);
            }
            let load = || load(self.source.clone(), self.cursor.clone());
            let located = cache.segment_loads.run((id, self.cursor.checksum()), load);
            let mut download = match located.await.unwrap_or(Err(SegmentError::Missing))? {
                Located::Here(segment) => return Ok(segment),
                Located::Coming(download) => download,
            };
            let segment = download.segment(index).await;
            self.download = Some(download);
            if let Some(segment) = segment {
                return Ok(segment);
            }
        }
        Err(SegmentError::Missing)
    }
}
