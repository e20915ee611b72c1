//! One segment of a large body, and a reader's place among the segments.

use std::ops::Range;

use bytes::Bytes;

use super::entry_body::Manifest;

/// Every segment but the last has this size. The last of a body of undeclared length is shorter, and may be empty.
pub const SEGMENT_SIZE: usize = 256 * 1024;
/// A larger body is kept in segments, where that is possible.
pub const LARGEST_WHOLE: usize = 32 * SEGMENT_SIZE;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SegmentId {
    /// The id in the body's [`Manifest`].
    pub body: u64,
    pub index: u32,
}

/// A body that is not resumable may differ when it is fetched again, and nothing in its head would show that. So the
/// checksums of its segments form a chain: each continues the one before it. In a resumable body each starts from zero.
#[derive(Clone, Debug, PartialEq)]
pub struct Segment {
    pub data: Bytes,
    /// The CRC-32 before and after `data`.
    pub before: u32,
    pub after: u32,
}

impl Segment {
    pub fn new(data: Bytes, before: u32) -> Segment {
        let mut checksum = crc32fast::Hasher::new_with_initial(before);
        checksum.update(&data);
        Segment { after: checksum.finalize(), data, before }
    }

    /// Part of stored format 2: the data, the body's id, the index, and both checksums.
    pub fn encode(&self, id: SegmentId) -> Vec<u8> {
        let (body, index) = (id.body.to_be_bytes(), id.index.to_be_bytes());
        [&self.data[..], &body, &index, &self.before.to_be_bytes(), &self.after.to_be_bytes()].concat()
    }

    /// `None` if the value is damaged, or belongs to another id.
    pub fn decode(value: &[u8], id: SegmentId) -> Option<Segment> {
        let (value, after) = value.split_last_chunk()?;
        let (value, before) = value.split_last_chunk()?;
        let data = value.strip_suffix(&id.index.to_be_bytes())?.strip_suffix(&id.body.to_be_bytes())?;
        let segment = Segment::new(Bytes::copy_from_slice(data), u32::from_be_bytes(*before));
        (segment.after == u32::from_be_bytes(*after)).then_some(segment)
    }
}

/// The indexes of the segments that hold any of these bytes.
pub fn indexes_of(bytes: &Range<u64>) -> Range<u32> {
    let index = |index: u64| u32::try_from(index).unwrap_or(u32::MAX);
    index(bytes.start / SEGMENT_SIZE as u64)..index(bytes.end.div_ceil(SEGMENT_SIZE as u64))
}

/// Where the segment with this index starts, or the end of the body if that comes first.
pub fn offset_of(index: u32, manifest: Manifest) -> u64 {
    (u64::from(index) * SEGMENT_SIZE as u64).min(manifest.length.map_or(u64::MAX, u64::from))
}

/// The bytes of these segments, in a body of this length or of an unknown one.
pub fn bytes_of(indexes: &Range<u32>, manifest: Manifest) -> Range<u64> {
    offset_of(indexes.start, manifest)..offset_of(indexes.end, manifest)
}

/// The bytes of one segment.
pub fn place_of(index: u32, manifest: Manifest) -> Range<u64> {
    bytes_of(&(index..index.saturating_add(1)), manifest)
}

/// The whole body. One of undeclared length is taken to be as long as segments allow.
pub fn all_bytes(manifest: Manifest) -> Range<u64> {
    bytes_of(&(0..u32::MAX), manifest)
}

/// Follows one reader through a body, and makes sure that what it is given fits what it has had.
#[derive(Clone, Debug)]
pub struct SegmentCursor {
    manifest: Manifest,
    /// The bytes that it has yet to read.
    rest: Range<u64>,
    checksum: Option<u32>,
}

impl SegmentCursor {
    /// Reads `part`, or else the whole body.
    pub fn new(manifest: Manifest, part: Option<Range<u64>>) -> SegmentCursor {
        SegmentCursor { manifest, rest: part.unwrap_or(all_bytes(manifest)), checksum: None }
    }

    /// For a reader that has had `start`, which ends where a segment does.
    pub fn after(manifest: Manifest, start: &[u8]) -> SegmentCursor {
        let rest = start.len() as u64..all_bytes(manifest).end;
        SegmentCursor { manifest, rest, checksum: Some(crc32fast::hash(start)) }
    }

    pub fn manifest(&self) -> Manifest {
        self.manifest
    }

    /// The indexes of the segments that it still needs.
    pub fn needed(&self) -> Range<u32> {
        if self.rest.is_empty() { 0..0 } else { indexes_of(&self.rest) }
    }

    /// Moves on to the segment with this index, or to its end if that comes first. Returns how many bytes it passed.
    pub fn skip_to(&mut self, index: u32) -> u64 {
        let (from, offset) = (self.rest.start, offset_of(index, self.manifest));
        self.rest.start = offset.max(from).min(self.rest.end);
        self.rest.start - from
    }

    /// The checksum that the next segment must continue, if the body is not resumable and some of it has been read.
    pub fn checksum(&self) -> Option<u32> {
        self.checksum
    }

    /// Takes the first of the [needed](SegmentCursor::needed) segments, and returns the bytes to send.
    /// `None` if it is a segment of another fetch, which gave other bytes.
    pub fn take(&mut self, segment: &Segment) -> Option<Bytes> {
        let place = place_of(self.needed().start, self.manifest);
        let end = place.start + segment.data.len() as u64;
        let is_last = self.manifest.length.is_none() && end < place.end;
        if (end != place.end && !is_last) || self.checksum.is_some_and(|checksum| checksum != segment.before) {
            return None;
        }
        let until = end.min(self.rest.end);
        let wanted = self.rest.start.checked_sub(place.start)? as usize..until.checked_sub(place.start)? as usize;
        self.rest = until..if is_last { until } else { self.rest.end };
        self.checksum = (!self.manifest.is_resumable).then_some(segment.after);
        segment.data.get(wanted).map(|data| segment.data.slice_ref(data))
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;
    use crate::policy::testing::cases;

    fn chained(body: &Bytes) -> Vec<Segment> {
        let mut before = 0;
        let cut = |start| {
            let segment = Segment::new(body.slice(start..body.len().min(start + SEGMENT_SIZE)), before);
            before = segment.after;
            segment
        };
        (0..=body.len()).step_by(SEGMENT_SIZE).map(cut).collect()
    }

    fn read(mut cursor: SegmentCursor, segments: &[Segment]) -> Option<Vec<u8>> {
        let mut read = Vec::new();
        while let Some(index) = cursor.needed().next() {
            read.extend_from_slice(&cursor.take(&segments[index as usize])?);
        }
        Some(read)
    }

    fn manifest(length: usize) -> Manifest {
        Manifest { id: 1, length: (length as u64).try_into().ok(), is_resumable: false }
    }

    #[test]
    fn any_part_of_any_body_reads_back() {
        let bytes: Bytes = (0..3 * SEGMENT_SIZE + 2).map(|at| (at % 251) as u8).collect();
        cases(60, |random| {
            let near_edge =
                |random: &mut StdRng| random.random_range(1..=3) * SEGMENT_SIZE - 1 + random.random_range(0..3);
            let body = bytes.slice(..near_edge(random));
            let (segments, end) = (chained(&body), near_edge(random).min(body.len()));
            let start = random.random_range(0..end);
            let part = SegmentCursor::new(manifest(body.len()), Some(start as u64..end as u64));
            assert!(read(part, &segments).unwrap() == body[start..end]);
            for declared in [0, body.len()] {
                assert!(read(SegmentCursor::new(manifest(declared), None), &segments).unwrap() == body);
            }
        });
    }

    #[test]
    fn segments_of_two_bodies_never_join() {
        let [old, new] = [1, 2].map(|byte| chained(&vec![byte; SEGMENT_SIZE + 5].into()));
        let mixed = [old[0].clone(), new[1].clone()];
        assert_eq!(read(SegmentCursor::new(manifest(0), None), &mixed), None);
        assert_eq!(read(SegmentCursor::after(manifest(0), &old[0].data), &mixed), None);
        assert_eq!(read(SegmentCursor::after(manifest(0), &old[0].data), &old), Some(vec![1; 5]));
        assert_eq!(read(SegmentCursor::new(manifest(SEGMENT_SIZE + 6), None), &old), None);
    }

    #[test]
    fn damaged_or_misplaced_value_is_no_segment() {
        let (segment, id) = (Segment::new("data".into(), 7), SegmentId { body: 1, index: 2 });
        let value = segment.encode(id);
        assert_eq!(Segment::decode(&value, id), Some(segment));
        assert_eq!(Segment::decode(&value, SegmentId { index: 3, ..id }), None);
        for at in 0..value.len() {
            let mut damaged = value.clone();
            damaged[at] ^= 1;
            assert_eq!((Segment::decode(&damaged, id), Segment::decode(&value[..at], id)), (None, None));
        }
    }
}
