//! Cuts the body of the origin's response into segments.

use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use tokio::time::{Instant, timeout_at};

use crate::body::Body;
use crate::policy::{Manifest, SEGMENT_SIZE, Segment, place_of};
use crate::{bodies, origin};

pub struct Cutter {
    body: Body,
    manifest: Manifest,
    /// The segments that the body has yet to give.
    pub indexes: Range<u32>,
    /// What has been read past the end of the last segment.
    surplus: Bytes,
    /// What the next segment's checksum continues.
    pub checksum: u32,
    /// The longest time that one segment may take.
    timeout: Duration,
}

impl Cutter {
    /// `body` starts with the first of these segments.
    pub fn new(body: Body, manifest: Manifest, indexes: Range<u32>, timeout: Duration) -> Cutter {
        Cutter { body, manifest, indexes, surplus: Bytes::new(), checksum: 0, timeout }
    }

    /// All that follows the segments that have been read.
    pub fn into_rest(self) -> Body {
        self.body.after([self.surplus])
    }

    /// Reads the first of [`Cutter::indexes`], which must not be empty.
    pub async fn next(&mut self) -> Result<Segment, origin::Error> {
        let place = place_of(self.indexes.start, self.manifest);
        let size = (place.end - place.start) as usize;
        let (mut data, deadline) = (Vec::with_capacity(size), Instant::now() + self.timeout);
        loop {
            data.extend_from_slice(&self.surplus.split_to(self.surplus.len().min(size - data.len())));
            if data.len() == size {
                break;
            }
            match timeout_at(deadline, self.body.frame()).await.map_err(|_| origin::Error::Timeout)? {
                Some(Ok(frame)) => self.surplus = frame.into_data().unwrap_or_default(),
                Some(Err(error)) => return Err(origin::Error::Broken(error.to_string())),
                None if self.manifest.length.is_none() => break,
                None => return Err(origin::Error::Broken("the body is shorter than it was declared".into())),
            }
        }
        self.indexes.start = if data.len() < SEGMENT_SIZE { self.indexes.end } else { self.indexes.start + 1 };
        let segment = Segment::new(bodies::hold(data.into_boxed_slice().into()), self.checksum);
        self.checksum = if self.manifest.is_resumable { 0 } else { segment.after };
        // A body that is already in memory never waits, and would otherwise hold up the thread.
        tokio::task::yield_now().await;
        Ok(segment)
    }
}
