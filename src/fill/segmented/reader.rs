//! Reads a segmented body for one client. It holds one segment at a time.

use std::ops::Range;

use bytes::Bytes;
use futures_util::stream::try_unfold;
use http_body_util::BodyExt;

use super::load::{fetch, load};
use super::source::SegmentSource;
use crate::blocking;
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

/// A reader, and the response that it is passing through because the budget had no room for another segment.
struct Reading {
    reader: SegmentReader,
    passing: Option<Body>,
    /// How much of that response is for this client.
    bytes_to_pass: u64,
}

impl Reading {
    async fn next(&mut self) -> Result<Option<Bytes>, BoxError> {
        let reader = &mut self.reader;
        let Some(passing) = self.passing.as_mut().filter(|_| self.bytes_to_pass > 0) else {
            let piece = reader.next().await;
            if !matches!(piece, Err(SegmentError::NoRoom)) {
                return Ok(piece?);
            }
            let cutter = Box::pin(fetch(&reader.source, &reader.cursor, reader.cursor.needed())).await?;
            self.bytes_to_pass = reader.cursor.skip_to(cutter.indexes.end);
            self.passing = Some(cutter.into_rest());
            return Ok(Some(Bytes::new()));
        };
        let mut piece = match passing.frame().await.transpose()? {
            Some(frame) => frame.into_data().unwrap_or_default(),
            None if reader.source.manifest.length.is_none() => return Ok(None),
            None => return Err(SegmentError::Missing.into()),
        };
        piece.truncate(self.bytes_to_pass.try_into().unwrap_or(usize::MAX));
        self.bytes_to_pass -= piece.len() as u64;
        Ok(Some(piece))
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
    pub async fn after(source: SegmentSource, start: Bytes, download: Subscription) -> Option<SegmentReader> {
        let manifest = source.manifest;
        let cursor = blocking::spawn(move || SegmentCursor::after(manifest, &start)).await.ok()?;
        Some(SegmentReader { cursor, source, download: Some(download) })
    }

    pub fn into_body(self) -> Body {
        let reading = Box::new(Reading { reader: self, passing: None, bytes_to_pass: 0 });
        Body::from_stream(try_unfold(reading, |mut reading| async move {
            Ok::<_, BoxError>(reading.next().await?.map(|piece| (piece, reading)))
        }))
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
            let segment = download.segment(index).await.or_else(|| cache.memory.segments.get(id));
            self.download = Some(download);
            if let Some(segment) = segment {
                return Ok(segment);
            }
        }
        Err(SegmentError::Missing)
    }
}
