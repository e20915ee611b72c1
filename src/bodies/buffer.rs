//! Collects a body piece by piece in the place where it will stay, so that it is never copied as a whole.

use std::io::{self, Write};
use std::os::unix::fs::FileExt;

use bytes::Bytes;

use super::budget::Reservation;
use super::memory_file::MemoryFile;
use super::registry::{SMALLEST_COUNTED, hold, is_registered, register};
use crate::blocking;
use crate::policy::SEGMENT_SIZE;

#[derive(Default)]
pub struct BodyBuffer {
    /// The content, until it is large enough for a file, or if there is no file to be had.
    heap: Vec<u8>,
    file: Option<MemoryFile>,
    length: usize,
    reservation: Reservation,
}

impl BodyBuffer {
    /// For a body of which at least `expected` bytes will come. `None` if the budget has no room for those.
    pub async fn expecting(expected: usize) -> Option<BodyBuffer> {
        let reservation = Reservation::take(expected).await?;
        let file = (expected >= SMALLEST_COUNTED).then(MemoryFile::create).flatten();
        let heap = Vec::with_capacity(if file.is_some() { 0 } else { expected });
        Some(BodyBuffer { heap, file, length: 0, reservation })
    }

    pub fn len(&self) -> usize {
        self.length
    }

    /// False, with nothing added, if the budget or the system has no room.
    pub fn push(&mut self, data: &[u8]) -> bool {
        let length = self.length + data.len();
        let is_added = self.reservation.try_grow_to(length) && self.write(data).is_ok();
        self.length = if is_added { length } else { self.length };
        is_added
    }

    fn write(&mut self, data: &[u8]) -> io::Result<()> {
        let has_become_large = self.length < SMALLEST_COUNTED && self.length + data.len() >= SMALLEST_COUNTED;
        if let Some(mut file) = (self.file.is_none() && has_become_large).then(MemoryFile::create).flatten() {
            file.0.write_all(&self.heap)?;
            (self.file, self.heap) = (Some(file), Vec::new());
        }
        match &self.file {
            Some(file) => file.0.write_all_at(data, self.length as u64),
            None => self.heap.write_all(data),
        }
    }

    /// A copy of up to `most` bytes from this offset on.
    pub fn read(&self, offset: usize, most: usize) -> io::Result<Bytes> {
        let range = offset.min(self.length)..self.length.min(offset + most);
        let Some(file) = &self.file else { return Ok(Bytes::copy_from_slice(&self.heap[range])) };
        let mut copy = vec![0; range.len()];
        file.0.read_exact_at(&mut copy, range.start as u64).map(|()| copy.into())
    }

    pub fn finish(self) -> io::Result<Bytes> {
        // The finished body has a reservation of its own.
        drop(self.reservation);
        match self.file {
            Some(file) if self.length > 0 => {
                let mut body = register(file.seal()?, Some(file));
                // A write that failed may have left a part of its data.
                body.truncate(self.length);
                Ok(body)
            }
            _ => Ok(hold(self.heap.into_boxed_slice().into())),
        }
    }
}

/// Copies a large body that has come in one piece to where it is cheapest to send from, and counts it. A body that is
/// small or is already counted stays as it is.
pub fn keep(body: Bytes) -> Bytes {
    if body.len() < SMALLEST_COUNTED || is_registered(&body) {
        return body;
    }
    let in_file = || {
        let mut file = MemoryFile::create()?;
        file.0.write_all(&body).ok()?;
        Some(register(file.seal().ok()?, Some(file)))
    };
    in_file().unwrap_or_else(|| hold(Bytes::copy_from_slice(&body)))
}

/// [`keep`], on another thread if it would take long.
pub async fn keep_without_blocking(body: Bytes) -> Bytes {
    if body.len() <= SEGMENT_SIZE || is_registered(&body) {
        return keep(body);
    }
    let moved = body.clone();
    blocking::spawn(move || keep(moved)).await.unwrap_or(body)
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;
    use crate::bodies::registry::{file_of, mark_dropped, mark_stored, unstored};

    #[test]
    fn large_body_lies_in_a_file_and_is_counted_while_it_is_not_stored() {
        let original: Vec<u8> = (0..SMALLEST_COUNTED * 2).map(|at| (at % 251) as u8).collect();
        let mut buffer = BodyBuffer::default();
        assert!(original.chunks(5000).all(|piece| buffer.push(piece)));
        assert_eq!(buffer.read(4990, 16).unwrap(), original[4990..5006]);
        let body = buffer.finish().unwrap();
        assert_eq!(body, original);

        let ((file, offset), mut read) = (file_of(&body[1000..]).unwrap(), [0; 16]);
        file.0.read_exact_at(&mut read, offset as u64).unwrap();
        assert!(read == original[1000..1016] && file_of(&original).is_none());

        let address = body.as_ptr().addr();
        mark_stored(&body);
        assert_eq!(unstored(address + 7), None);
        mark_dropped(&body);
        assert_eq!(unstored(address + 7), Some((address, original.len())));
    }
}
