//! Limits the bytes of large entries that are on their way to Redis. No client waits for these uploads, so without a
//! limit they could pile up in memory.

use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

use super::redis::Result;
use crate::machine::Unavailable;

const MOST_BYTES: usize = 32 << 20;
/// This is long enough for a burst to pass, and much shorter than a lease.
const LONGEST_WAIT: Duration = Duration::from_millis(500);

pub(super) struct UploadBudget(Semaphore);

impl UploadBudget {
    pub const fn new() -> UploadBudget {
        UploadBudget(Semaphore::const_new(MOST_BYTES))
    }

    /// Waits until `size` bytes fit in the budget. An entry that is larger than the whole budget is sent alone.
    pub async fn room_for(&self, size: usize) -> Result<SemaphorePermit<'_>> {
        let room = timeout(LONGEST_WAIT, self.0.acquire_many(size.min(MOST_BYTES) as u32)).await;
        room.ok().and_then(|room| room.ok()).ok_or(Unavailable)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn upload_waits_for_room_and_then_gives_up() {
        let uploads = UploadBudget::new();
        let largest = uploads.room_for(8 * MOST_BYTES).await;
        assert!(largest.is_ok());
        assert!(uploads.room_for(1).await.is_err());

        let (waited, ()) = tokio::join!(uploads.room_for(1), async { drop(largest) });
        assert!(waited.is_ok());
    }
}
