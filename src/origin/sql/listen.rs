//! A connection that hears PostgreSQL's notifications.

use std::future::poll_fn;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_postgres::{AsyncMessage, Client, Notification};
use tokio_util::task::AbortOnDropHandle;

use super::postgres::Postgres;
use super::postgres_errors::describe;
use crate::origin::Error;

/// Beyond this, notifications wait on the server.
const MOST_BUFFERED: usize = 1024;
/// A connection that has been silent for this long must show that it is alive.
const QUIET: Duration = Duration::from_secs(5);
/// No configured channel can have this name, since it has a space.
const PROBE_CHANNEL: &str = "herdgate probe";
const UNHEARD: &str = "a test notification did not arrive; `listen` needs a direct connection to the primary, \
                       or a pooler in session mode, and not one in transaction mode";

pub struct Listener {
    client: Client,
    notifications: mpsc::Receiver<Notification>,
    timeout: Duration,
    /// The task that reads the connection. It returns the reason why the connection ended.
    connection: AbortOnDropHandle<String>,
}

async fn within<T>(limit: Duration, step: impl Future<Output = Result<T, tokio_postgres::Error>>) -> Result<T, Error> {
    timeout(limit, step).await.map_err(|_| Error::Timeout)?.map_err(|error| Error::Unreachable(describe(&error)))
}

impl Listener {
    pub(super) async fn open(postgres: &Postgres, channel: &str, limit: Duration) -> Result<Listener, Error> {
        let mut listener = Listener::connect(postgres, limit).await?;
        listener.probe(postgres).await?;
        listener.execute(&format!("LISTEN \"{channel}\"")).await?;
        Ok(listener)
    }

    async fn connect(postgres: &Postgres, limit: Duration) -> Result<Listener, Error> {
        let (client, mut connection) = within(limit, postgres.config.connect(postgres.tls.clone())).await?;
        let (sender, notifications) = mpsc::channel(MOST_BUFFERED);
        let connection = AbortOnDropHandle::new(tokio::spawn(async move {
            loop {
                match poll_fn(|context| connection.poll_message(context)).await {
                    Some(Ok(AsyncMessage::Notification(heard))) => drop(sender.send(heard).await),
                    Some(Ok(_)) => {}
                    Some(Err(error)) => return describe(&error),
                    None => return "the connection was closed".into(),
                }
            }
        }));
        Ok(Listener { client, notifications, timeout: limit, connection })
    }

    async fn execute(&self, command: &str) -> Result<(), Error> {
        within(self.timeout, self.client.batch_execute(command)).await
    }

    /// Ends the session cleanly, so that the server logs no lost connection.
    async fn close(self) {
        drop(self.client);
        let _ = timeout(self.timeout, self.connection).await;
    }

    /// Checks that notifications reach this connection while it is idle. A transaction pooler accepts `LISTEN`, and
    /// then drops them. The probe comes from a second connection, because such a pooler may deliver a client's own.
    async fn probe(&mut self, postgres: &Postgres) -> Result<(), Error> {
        let payload = format!("{:x}", rand::random::<u128>());
        self.execute(&format!("LISTEN \"{PROBE_CHANNEL}\"")).await?;
        let notifier = Listener::connect(postgres, self.timeout).await?;
        notifier.execute(&format!("NOTIFY \"{PROBE_CHANNEL}\", '{payload}'")).await?;
        notifier.close().await;
        let arrival = async {
            while let Some(notification) = self.notifications.recv().await {
                if notification.payload() == payload {
                    return Ok(());
                }
            }
            Err(Error::Broken((&mut self.connection).await.unwrap_or_default()))
        };
        let heard = timeout(self.timeout, arrival).await.unwrap_or_else(|_| Err(Error::Broken(UNHEARD.into())));
        let unlistened = self.execute(&format!("UNLISTEN \"{PROBE_CHANNEL}\"")).await;
        heard.and(unlistened)
    }

    /// Waits for at least one payload, and returns all that have arrived. After an error the listener cannot be used.
    pub async fn next(&mut self) -> Result<Vec<String>, Error> {
        let mut heard = Vec::new();
        loop {
            match timeout(QUIET, self.notifications.recv_many(&mut heard, MOST_BUFFERED)).await {
                Ok(0) => return Err(Error::Broken((&mut self.connection).await.unwrap_or_default())),
                Ok(_) => {
                    // Another node's probe may have come in while this one was waiting for its own.
                    heard.retain(|notification| notification.channel() != PROBE_CHANNEL);
                    if !heard.is_empty() {
                        return Ok(heard.iter().map(|notification| notification.payload().into()).collect());
                    }
                }
                Err(_) => {
                    let answered = timeout(self.timeout, self.client.check_connection()).await.is_ok();
                    if !answered && self.notifications.is_empty() {
                        return Err(Error::Timeout);
                    }
                }
            }
        }
    }
}
