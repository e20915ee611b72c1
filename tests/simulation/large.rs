//! The large bodies of the origin. Their bytes are never written or read: a segment is a slice of one blank buffer, and
//! the place where it starts says what it holds.

use std::ops::{Range, RangeInclusive};
use std::sync::LazyLock;

use bytes::Bytes;
use herdgate::policy::{LARGEST_WHOLE, SEGMENT_SIZE, Segment};

pub const SEGMENT: u64 = SEGMENT_SIZE as u64;
/// What clients ask for with `Range`: the start, whole segments, the middle of some, and the end.
pub const PARTS: [Range<u64>; 4] =
    [0..1000, 4 * SEGMENT..9 * SEGMENT, 17 * SEGMENT + 5..23 * SEGMENT + 9, 30 * SEGMENT..32 * SEGMENT + 1000];
/// Versions 0 and 1 have this many segments in common, as have 2 and 3, and so on.
const COMMON_START: u64 = 20;
const MOST_SEGMENTS: u64 = 64;
const MOST_RESOURCES: u64 = 32;

static BLANK: LazyLock<&'static [u8]> = LazyLock::new(|| vec![0; 64 << 20].leak());

/// How much help the origin gives a cache.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Serving {
    /// A length, a strong ETag and ranges.
    Ranges,
    /// A length and a strong ETag.
    Tagged,
    /// A length and a weak ETag.
    WeaklyTagged,
    /// Only a length.
    Sized,
    Chunked,
}

impl Serving {
    pub fn is_resumable(self) -> bool {
        matches!(self, Serving::Ranges | Serving::Tagged)
    }

    pub fn has_validator(self) -> bool {
        self.is_resumable() || self == Serving::WeaklyTagged
    }

    /// Every other chunked body ends where a segment does.
    pub fn length(self, version: u32) -> u64 {
        LARGEST_WHOLE as u64 + if self == Serving::Chunked && version % 2 == 1 { SEGMENT } else { 1000 }
    }
}

/// Where in the buffer the byte at this offset of a body lies.
fn place(resource: usize, version: u32, offset: u64) -> u64 {
    let index = offset / SEGMENT;
    let version = if index < COMMON_START { version & !1 } else { version };
    (u64::from(version) * MOST_RESOURCES + resource as u64) * MOST_SEGMENTS + index + offset % SEGMENT
}

/// These bytes of a body. Like a CRC, the checksum depends on them and on `before`.
pub fn segment(resource: usize, version: u32, bytes: Range<u64>, before: u32) -> Segment {
    let start = place(resource, version, bytes.start) as usize;
    let data = Bytes::from_static(&BLANK[start..][..(bytes.end - bytes.start) as usize]);
    Segment { data, before, after: (before ^ start as u32).wrapping_mul(0x9e37_79b1).rotate_left(15) }
}

/// The versions of the resource that have these bytes at this offset.
pub fn versions_with(data: &[u8], resource: usize, offset: u64) -> Option<RangeInclusive<u32>> {
    let start = data.as_ptr().addr().checked_sub(BLANK.as_ptr().addr())? as u64;
    let version = (start.checked_sub(offset % SEGMENT)? / MOST_SEGMENTS / MOST_RESOURCES) as u32;
    let last = version + u32::from(offset / SEGMENT < COMMON_START);
    (place(resource, version, offset) == start).then_some(version..=last)
}
