//! Files in memory, from which the kernel can send a body without copying it.

use std::fs::File;
use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use memmap2::Mmap;

/// The greatest number of memory files. Each needs a file descriptor.
const MOST: u64 = 4096;

static OPEN: AtomicU64 = AtomicU64::new(0);

pub struct MemoryFile(pub File);

impl MemoryFile {
    /// `None` if there are too many, or the system has none.
    pub fn create() -> Option<MemoryFile> {
        // Most file descriptors are left for connections.
        let most = MOST.min(rlimit::Resource::NOFILE.get_soft().ok()? / 8);
        let file = (OPEN.load(Relaxed) < most).then(create)?.ok()?;
        OPEN.fetch_add(1, Relaxed);
        Some(MemoryFile(file))
    }

    /// Forbids any further change, and maps the content.
    #[cfg(target_os = "linux")]
    #[expect(unsafe_code, reason = "sending from a mapped file spares each large hit a copy of its body")]
    pub fn seal(&self) -> io::Result<Mmap> {
        use rustix::fs::{SealFlags, fcntl_add_seals};
        fcntl_add_seals(&self.0, SealFlags::WRITE | SealFlags::SHRINK | SealFlags::GROW)?;
        // SAFETY: the seals stop every process from changing the file, so the mapped bytes are immutable.
        // Populating makes the pages count towards this process's resident size, as the heap's would.
        unsafe { memmap2::MmapOptions::new().populate().map_copy_read_only(&self.0) }
    }

    #[cfg(not(target_os = "linux"))]
    pub fn seal(&self) -> io::Result<Mmap> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

impl Drop for MemoryFile {
    fn drop(&mut self) {
        OPEN.fetch_sub(1, Relaxed);
    }
}

#[cfg(target_os = "linux")]
fn create() -> io::Result<File> {
    use rustix::fs::{MemfdFlags, memfd_create};
    Ok(memfd_create("herdgate", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?.into())
}

#[cfg(not(target_os = "linux"))]
fn create() -> io::Result<File> {
    Err(io::ErrorKind::Unsupported.into())
}
