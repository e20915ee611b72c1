//! The connections to one master, which all end when the session does.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use tokio::sync::OnceCell;
use tokio::sync::broadcast::error::RecvError;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::bulk::BulkConnection;
use super::connection::RedisConnection;
use super::context::LinkContext;
use super::error::RedisError;
use crate::config::RedisServer;

/// Only `quick` is open from the start. The other connections are opened when a call first needs them.
pub struct MasterSession {
    /// Carries urgent and normal calls.
    pub quick: RedisConnection,
    pub bulk: BulkConnection,
    /// Carries the blocking reads of the purge log, and comes with the task that listens for ended leases. So only
    /// the log's master has a listener. That is enough, because a Cluster passes each message to all its servers.
    blocking: OnceCell<(RedisConnection, AbortOnDropHandle<()>)>,
    /// How many replies `quick` has delivered. It tells a busy server from one that has stopped answering.
    pub replies: AtomicU64,
    /// Cancelled when any of the connections but `bulk` ends. Cancelling it ends the session.
    pub broken: CancellationToken,
}

impl MasterSession {
    pub fn new(quick: RedisConnection, broken: CancellationToken) -> MasterSession {
        MasterSession { quick, bulk: BulkConnection::default(), blocking: OnceCell::new(), replies: 0.into(), broken }
    }

    /// Returns the connection for blocking calls, and opens it if necessary.
    pub async fn blocking_connection(
        &self,
        server: &RedisServer,
        context: &Arc<LinkContext>,
    ) -> Result<&RedisConnection, RedisError> {
        let open = || RedisConnection::open(&context.settings, server, self.broken.clone());
        let open_both = || async {
            let (blocking, listener) = tokio::try_join!(open(), open())?;
            Ok::<_, RedisError>((blocking, listen(listener, context.clone()).await?))
        };
        Ok(&self.blocking.get_or_try_init(open_both).await?.0)
    }
}

/// Subscribes to the messages about ended leases, and starts a task that wakes the fills that wait for them.
async fn listen(connection: RedisConnection, context: Arc<LinkContext>) -> Result<AbortOnDropHandle<()>, RedisError> {
    let mut messages = connection.subscribe(&context.keys.channel()).await?;
    Ok(AbortOnDropHandle::new(tokio::spawn(async move {
        let _connection = connection;
        loop {
            match messages.recv().await {
                Ok(message) => {
                    let id = message.value.as_str().and_then(|id| id.parse().ok());
                    id.inspect(|id| context.ending(*id).notify_waiters());
                }
                Err(RecvError::Lagged(_)) => context.wake_all_waiters(),
                Err(RecvError::Closed) => return,
            }
        }
    })))
}
