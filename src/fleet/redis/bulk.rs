//! The connection to one master that carries scans and large values.
//!
//! Its calls wait for each other, and it is often idle. So when it is slow or closed, that says nothing of the
//! server. Only its own calls fail, and the next call opens a new connection.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, Semaphore};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::call::RedisCall;
use super::connection::RedisConnection;
use super::context::LinkContext;
use super::error::RedisError;
use super::reply::RedisReply;
use crate::config::RedisServer;

/// Calls wait here once this much is under way. Redis would otherwise buffer all the replies, and count them against
/// its `maxmemory`.
const MOST_BYTES_IN_FLIGHT: usize = 8 << 20;
/// The longest time that a call waits for those before it.
const LONGEST_WAIT: Duration = Duration::from_secs(30);
/// The deadline of a call allows for a speed as low as this.
const SLOWEST_BYTES_PER_MS: usize = 4096;

#[derive(Default)]
pub struct BulkConnection(Mutex<Option<Arc<OpenConnection>>>);

struct OpenConnection {
    connection: RedisConnection,
    /// One permit for each byte.
    room: Semaphore,
    /// Cancelled when the connection ends. Cancelling it fails all its calls.
    broken: CancellationToken,
}

impl BulkConnection {
    /// `size` is about how many bytes the call and its reply have.
    pub async fn send(
        &self,
        call: &RedisCall,
        size: usize,
        server: &RedisServer,
        context: &LinkContext,
    ) -> Result<RedisReply, RedisError> {
        let opened = timeout(context.background_timeout(), self.open(server, context)).await;
        let open = opened.map_err(|_| RedisError::TimedOut)??;
        let reply = open.broken.run_until_cancelled(open.send(call, size, context.background_timeout())).await;
        reply.unwrap_or(Err(RedisError::Closed))
    }

    async fn open(&self, server: &RedisServer, context: &LinkContext) -> Result<Arc<OpenConnection>, RedisError> {
        let mut current = self.0.lock().await;
        current.take_if(|open| open.broken.is_cancelled());
        if let Some(open) = &*current {
            return Ok(open.clone());
        }
        let (room, broken) = (Semaphore::new(MOST_BYTES_IN_FLIGHT), CancellationToken::new());
        let connection = RedisConnection::open(&context.settings, server, broken.clone()).await?;
        Ok(current.insert(Arc::new(OpenConnection { connection, room, broken })).clone())
    }
}

impl OpenConnection {
    /// `latency` is the time that even a small call may take.
    async fn send(&self, call: &RedisCall, size: usize, latency: Duration) -> Result<RedisReply, RedisError> {
        let room = timeout(LONGEST_WAIT, self.room.acquire_many(size.min(MOST_BYTES_IN_FLIGHT) as u32)).await;
        let Ok(Ok(_room)) = room else { return Err(RedisError::TimedOut) };
        // The reply comes after those of all calls that are under way.
        let bytes = size.max(MOST_BYTES_IN_FLIGHT - self.room.available_permits());
        let limit = latency + Duration::from_millis((bytes / SLOWEST_BYTES_PER_MS) as u64);
        let reply = self.connection.send_within(call, limit).await;
        if !matches!(reply, Ok(_) | Err(RedisError::Refused(_))) {
            self.broken.cancel();
        }
        reply
    }
}
