//! A connection that hears PostgreSQL's notifications.

use std::future::poll_fn;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_postgres::{AsyncMessage, Client};
use tokio_util::task::AbortOnDropHandle;

use super::postgres::{Postgres, describe};
use crate::origin::Error;

/// Beyond this, notifications wait on the server.
const MOST_BUFFERED: usize = 1024;
/// A connection that has been silent for this long must show that it is alive.
const QUIET: Duration = Duration::from_secs(5);

pub struct Listener {
    client: Client,
    payloads: mpsc::Receiver<String>,
    timeout: Duration,
    /// Ends with the reason why the connection did.
    connection: AbortOnDropHandle<String>,
}

impl Listener {
    pub(super) async fn open(postgres: &Postgres, channel: &str, limit: Duration) -> Result<Listener, Error> {
        let open = async {
            let (client, mut connection) = postgres.config.connect(postgres.tls.clone()).await?;
            let (sender, payloads) = mpsc::channel(MOST_BUFFERED);
            let connection = AbortOnDropHandle::new(tokio::spawn(async move {
                loop {
                    match poll_fn(|context| connection.poll_message(context)).await {
                        Some(Ok(AsyncMessage::Notification(heard))) => drop(sender.send(heard.payload().into()).await),
                        Some(Ok(_)) => {}
                        Some(Err(error)) => return describe(&error),
                        None => return "the connection was closed".into(),
                    }
                }
            }));
            client.batch_execute(&format!("LISTEN \"{channel}\"")).await?;
            Ok(Listener { client, payloads, timeout: limit, connection })
        };
        timeout(limit, open).await.map_err(|_| Error::Timeout)?.map_err(|error| Error::Unreachable(describe(&error)))
    }

    /// The payloads that have arrived, at least one. An error is the end of the listener.
    pub async fn next(&mut self) -> Result<Vec<String>, Error> {
        let mut payloads = Vec::new();
        loop {
            match timeout(QUIET, self.payloads.recv_many(&mut payloads, MOST_BUFFERED)).await {
                Ok(0) => return Err(Error::Broken((&mut self.connection).await.unwrap_or_default())),
                Ok(_) => return Ok(payloads),
                Err(_) => {
                    let answered = timeout(self.timeout, self.client.check_connection()).await.is_ok();
                    if !answered && self.payloads.is_empty() {
                        return Err(Error::Timeout);
                    }
                }
            }
        }
    }
}
