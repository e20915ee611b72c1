//! Writes values in postcard, the binary encoding of entries and jobs.

use serde::Serialize;

pub(super) fn append(buffer: Vec<u8>, value: &impl Serialize) -> Vec<u8> {
    postcard::to_extend(value, buffer).expect("plain data of known length always serializes")
}
