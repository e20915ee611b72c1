//! Knows every finished large body by its address, since a slice of it is all that most code has.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::RwLock;

use super::budget::Reservation;
use super::memory_file::MemoryFile;

/// A smaller body is within what each connection is allowed, and is cheaper to copy than to send from a file.
pub const SMALLEST_COUNTED: usize = 32 * 1024;

static BODIES: RwLock<BTreeMap<usize, Registered>> = RwLock::new(BTreeMap::new());

struct Registered {
    length: usize,
    file: Option<Arc<MemoryFile>>,
    /// How many entries or segments in memory have it.
    times_stored: usize,
    /// Empty while it is stored.
    reservation: Reservation,
}

struct Owner<T: AsRef<[u8]>>(T);

impl<T: AsRef<[u8]>> AsRef<[u8]> for Owner<T> {
    fn as_ref(&self) -> &[u8] {
        self.0.as_ref()
    }
}

impl<T: AsRef<[u8]>> Drop for Owner<T> {
    fn drop(&mut self) {
        // The file is closed after the lock has been released.
        let _removed = BODIES.write().remove(&self.as_ref().as_ptr().addr());
    }
}

pub(super) fn register(content: impl AsRef<[u8]> + Send + 'static, file: Option<MemoryFile>) -> Bytes {
    let body = Bytes::from_owner(Owner(content));
    let (length, file) = (body.len(), file.map(Arc::new));
    let registered = Registered { length, file, times_stored: 0, reservation: Reservation::of_used(length) };
    BODIES.write().insert(body.as_ptr().addr(), registered);
    body
}

/// Counts bytes that stay where they are, without a copy. Nothing else may hold them.
pub fn hold(bytes: Bytes) -> Bytes {
    if bytes.len() < SMALLEST_COUNTED { bytes } else { register(bytes, None) }
}

/// Calls `read` with the address and the record of the body that has this address in it.
fn find<T>(address: usize, read: impl FnOnce(usize, &Registered) -> Option<T>) -> Option<T> {
    let bodies = BODIES.read();
    let (start, body) = bodies.range(..=address).next_back()?;
    (address < start + body.length).then(|| read(*start, body))?
}

pub(super) fn is_registered(bytes: &[u8]) -> bool {
    find(bytes.as_ptr().addr(), |_, _| Some(())).is_some()
}

/// If these bytes lie in a memory file, returns the file and their offset in it.
pub fn file_of(bytes: &[u8]) -> Option<(Arc<MemoryFile>, usize)> {
    let address = bytes.as_ptr().addr();
    find(address, |start, body| Some((body.file.clone()?, address - start)))
}

/// The address and the length of the body that has this address in it, if memory does not store that body.
pub(super) fn unstored(address: usize) -> Option<(usize, usize)> {
    find(address, |start, body| (body.times_stored == 0).then_some((start, body.length)))
}

/// Memory has taken the body, and counts it from now on.
pub fn mark_stored(body: &[u8]) {
    change_times_stored(body, |times| times + 1);
}

/// Undoes one [`mark_stored`].
pub fn mark_dropped(body: &[u8]) {
    change_times_stored(body, |times| times.saturating_sub(1));
}

fn change_times_stored(bytes: &[u8], change: impl FnOnce(usize) -> usize) {
    if bytes.len() < SMALLEST_COUNTED {
        return;
    }
    let (address, mut bodies) = (bytes.as_ptr().addr(), BODIES.write());
    if let Some((_, body)) = bodies.range_mut(..=address).next_back().filter(|(start, it)| address < *start + it.length)
    {
        body.times_stored = change(body.times_stored);
        body.reservation.set_used(if body.times_stored == 0 { body.length } else { 0 });
    }
}
