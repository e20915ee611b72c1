//! One connection to one server. It is never mended: when it breaks, the link opens another.

use std::time::Duration;

use anyhow::anyhow;
use fred::clients::Client;
use fred::interfaces::{ClientLike, EventInterface, PubsubInterface};
use fred::types::config::{Config, ConnectionConfig, PerformanceConfig, TcpConfig};
use fred::types::{ClusterHash, CustomCommand, Message, Resp3Frame};
use futures_util::FutureExt;
use tokio::sync::broadcast;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::call::{Call, Reply};
use crate::config;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Settings(Config);

impl Settings {
    pub fn new(config: &config::Redis) -> anyhow::Result<Settings> {
        Config::from_url(config.url.expose()).map(Settings).map_err(|error| anyhow!("redis.url: {}", error.details()))
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// The server answered with this error.
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    Broken(String),
}

impl From<fred::error::Error> for Failure {
    fn from(error: fred::error::Error) -> Failure {
        Failure::Broken(error.details().into())
    }
}

pub struct Connection {
    client: Client,
    _router: AbortOnDropHandle<()>,
}

impl Connection {
    /// `broken` is cancelled when the connection ends.
    pub async fn open(settings: &Settings, broken: CancellationToken) -> Result<Connection, Failure> {
        let connection = ConnectionConfig {
            tcp: TcpConfig { nodelay: Some(true), ..Default::default() },
            connection_timeout: CONNECT_TIMEOUT,
            internal_command_timeout: CONNECT_TIMEOUT,
            ..Default::default()
        };
        let performance = PerformanceConfig { broadcast_channel_capacity: 256, ..Default::default() };
        let client = Client::new(settings.0.clone(), Some(performance), Some(connection), None);
        let mut errors = client.error_rx();
        // The wait must be polled first, or it can miss a quick failure.
        let connected = tokio::time::timeout(CONNECT_TIMEOUT * 2, client.wait_for_connect());
        let (connected, router) =
            tokio::join!(biased; connected, std::future::ready(()).map(|()| AbortOnDropHandle::new(client.connect())));
        connected.map_err(|_| Failure::Broken("timed out while connecting".into()))??;
        let router = tokio::spawn(async move {
            let _cancel = broken.drop_guard();
            tokio::select! {
                _ = router => {}
                _ = errors.recv() => {}
            }
        });
        Ok(Connection { client, _router: AbortOnDropHandle::new(router) })
    }

    pub async fn send(&self, call: &Call) -> Result<Reply, Failure> {
        match self.command(call, false).await {
            Err(Failure::Refused(error)) if error.starts_with("NOSCRIPT") => self.command(call, true).await,
            reply => reply,
        }
    }

    async fn command(&self, call: &Call, with_source: bool) -> Result<Reply, Failure> {
        let (name, args) = call.words(with_source);
        match self.client.custom_raw(CustomCommand::new_static(name, ClusterHash::Random, false), args).await? {
            Resp3Frame::SimpleError { data, .. } => Err(Failure::Refused(data.to_string())),
            frame => Ok(Reply(frame)),
        }
    }

    pub async fn subscribe(&self, channel: &str) -> Result<broadcast::Receiver<Message>, Failure> {
        let messages = self.client.message_rx();
        self.client.subscribe(channel).await?;
        Ok(messages)
    }
}
