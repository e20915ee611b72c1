//! Keeps large bodies in memory files, which the kernel can send without copying them.

use std::collections::BTreeMap;
use std::fs::File;
use std::sync::Arc;

use bytes::Bytes;
use memmap2::Mmap;
use parking_lot::RwLock;

/// For a smaller body, a copy is cheaper than a second system call.
pub const SMALLEST: usize = 32 * 1024;
/// The greatest number of memory files. Each needs a file descriptor.
const MOST: u64 = 4096;

/// The length and the file of each mapping, by its address.
static MAPPED: RwLock<BTreeMap<usize, (usize, Arc<File>)>> = RwLock::new(BTreeMap::new());

struct Pages(Mmap);

impl AsRef<[u8]> for Pages {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        MAPPED.write().remove(&self.0.as_ptr().addr());
    }
}

/// Moves a large body into a memory file. The body is returned as it is if it is small, or if no file can be made.
pub fn keep(body: Bytes) -> Bytes {
    // Most file descriptors are left for connections.
    let has_room =
        || rlimit::Resource::NOFILE.get_soft().is_ok_and(|limit| (MAPPED.read().len() as u64) < MOST.min(limit / 8));
    if body.len() < SMALLEST || !has_room() || file_of(&body).is_some() {
        return body;
    }
    let Ok((file, mapping)) = map(&body) else { return body };
    MAPPED.write().insert(mapping.as_ptr().addr(), (mapping.len(), file.into()));
    Bytes::from_owner(Pages(mapping))
}

/// If this slice points into a memory file, returns the file and the offset of the slice in it.
pub fn file_of(bytes: &[u8]) -> Option<(Arc<File>, usize)> {
    let (mapped, address) = (MAPPED.read(), bytes.as_ptr().addr());
    let (start, (length, file)) = mapped.range(..=address).next_back()?;
    (address + bytes.len() <= start + length).then(|| (file.clone(), address - start))
}

#[cfg(target_os = "linux")]
#[expect(unsafe_code, reason = "sending from a mapped file spares each large hit a copy of its body")]
fn map(bytes: &[u8]) -> std::io::Result<(File, Mmap)> {
    use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};
    let mut file = File::from(memfd_create("herdgate", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?);
    std::io::Write::write_all(&mut file, bytes)?;
    fcntl_add_seals(&file, SealFlags::WRITE | SealFlags::SHRINK | SealFlags::GROW)?;
    // SAFETY: the seals stop every process from changing the file, so the mapped bytes are immutable.
    // Populating makes the pages count towards this process's resident size, as the heap's would.
    let mapping = unsafe { memmap2::MmapOptions::new().populate().map_copy_read_only(&file) }?;
    Ok((file, mapping))
}

#[cfg(not(target_os = "linux"))]
fn map(_: &[u8]) -> std::io::Result<(File, Mmap)> {
    Err(std::io::ErrorKind::Unsupported.into())
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::os::unix::fs::FileExt;

    use super::*;

    #[test]
    fn a_part_of_a_kept_body_is_found_at_its_offset_and_other_bytes_are_not() {
        let original: Bytes = (0..SMALLEST * 2).map(|at| (at % 251) as u8).collect();
        let kept = keep(original.clone());
        assert_eq!(kept, original);
        let (file, offset) = file_of(&kept[1000..]).unwrap();
        let mut read = [0; 16];
        file.read_exact_at(&mut read, offset as u64).unwrap();
        assert_eq!(read, original[1000..1016]);
        assert!(file_of(&original).is_none());
    }
}
