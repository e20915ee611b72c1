//! The body of an entry: the bytes themselves, or what is needed to find its segments.

use std::num::NonZeroU64;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq)]
pub enum EntryBody {
    Whole(Bytes),
    /// It is kept in [segments](super::segments), any of which may be missing.
    Segmented(Manifest),
}

/// Part of stored format 2: the order and types of the fields are fixed.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    /// Names the segments. It is the version of the entry that fetched them, and outlives a revalidation.
    pub id: u64,
    /// `None` if the origin did not declare it.
    pub length: Option<NonZeroU64>,
    /// The origin declared the length and a strong validator, so any part can be fetched by itself.
    pub is_resumable: bool,
}

impl EntryBody {
    pub fn length(&self) -> Option<usize> {
        match self {
            EntryBody::Whole(bytes) => Some(bytes.len()),
            EntryBody::Segmented(manifest) => manifest.length?.get().try_into().ok(),
        }
    }

    /// The bytes that the entry itself holds, which are none if it is segmented.
    pub fn inline(&self) -> &[u8] {
        match self {
            EntryBody::Whole(bytes) => bytes,
            EntryBody::Segmented(_) => &[],
        }
    }

    pub fn manifest(&self) -> Option<Manifest> {
        match self {
            EntryBody::Whole(_) => None,
            EntryBody::Segmented(manifest) => Some(*manifest),
        }
    }
}

impl<T: Into<Bytes>> From<T> for EntryBody {
    fn from(bytes: T) -> EntryBody {
        EntryBody::Whole(bytes.into())
    }
}
