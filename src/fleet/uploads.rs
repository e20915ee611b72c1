//! Bounds the large entries on their way to Redis. No client waits for them, so nothing else slows them down.

use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

use super::{Result, Unavailable};

const MOST_BYTES: usize = 32 << 20;
/// Rides out a burst, and ends well inside the lease.
const WAITS: Duration = Duration::from_millis(500);

pub(super) struct Uploads(Semaphore);

impl Uploads {
    pub const fn new() -> Uploads {
        Uploads(Semaphore::const_new(MOST_BYTES))
    }

    /// An entry that is larger than the bound travels alone.
    pub async fn room_for(&self, size: usize) -> Result<SemaphorePermit<'_>> {
        let room = timeout(WAITS, self.0.acquire_many(size.min(MOST_BYTES) as u32)).await;
        room.ok().and_then(|room| room.ok()).ok_or(Unavailable)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn upload_waits_for_room_and_then_gives_up() {
        let uploads = Uploads::new();
        let largest = uploads.room_for(8 * MOST_BYTES).await;
        assert!(largest.is_ok());
        assert!(uploads.room_for(1).await.is_err());

        let (waited, ()) = tokio::join!(uploads.room_for(1), async { drop(largest) });
        assert!(waited.is_ok());
    }
}
