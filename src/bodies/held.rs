//! Says which body a response keeps in memory until its client has read it.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::registry::unstored;

/// An address inside a body. In a response's extensions it names a body that the response's pieces do not show, because
/// they are copies. It is empty while that body is still arriving.
#[derive(Clone, Default)]
pub struct HeldBody(Arc<AtomicUsize>);

impl HeldBody {
    pub fn of(bytes: &[u8]) -> HeldBody {
        HeldBody(Arc::new(bytes.as_ptr().addr().into()))
    }

    pub fn set(&self, bytes: Option<&[u8]>) {
        self.0.store(bytes.map_or(0, |bytes| bytes.as_ptr().addr()), Relaxed);
    }

    /// The address and the length of the body, if it is large and memory does not store it.
    pub fn unstored(&self) -> Option<(usize, usize)> {
        unstored(self.0.load(Relaxed))
    }
}
