//! The ways in which an origin can serve a large body.

/// How much help the origin gives a cache.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Serving {
    /// A length, a strong ETag and ranges, as a file server has.
    Ranges,
    /// A length and a strong ETag.
    Tagged,
    /// Only a length.
    Sized,
    Chunked,
}

impl Serving {
    /// In the order in which they are declared.
    pub const ALL: [Serving; 4] = [Serving::Ranges, Serving::Tagged, Serving::Sized, Serving::Chunked];

    pub fn is_resumable(self) -> bool {
        matches!(self, Serving::Ranges | Serving::Tagged)
    }
}
