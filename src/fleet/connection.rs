//! One connection to one server. It is never mended: when it breaks, its owner opens another.

use std::time::Duration;

use anyhow::Context;
use fred::clients::Client;
use fred::error::ErrorKind;
use fred::interfaces::{ClientLike, EventInterface, KeysInterface, PubsubInterface};
use fred::types::config::{Config, ConnectionConfig, PerformanceConfig, ServerConfig, TcpConfig, TlsConfig};
use fred::types::{ClusterHash, CustomCommand, Message, Resp3Frame};
use futures_util::FutureExt;
use tokio::sync::broadcast;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::call::{Call, Reply};
use crate::config::{self, Login, RedisServer};
use crate::tls;

/// How long a server may take over anything that no client is waiting for.
pub const PATIENCE: Duration = Duration::from_secs(1);

/// How to connect to any server of the deployment.
#[derive(Clone)]
pub struct Settings {
    tls: Option<TlsConfig>,
    pub login: Login,
}

impl Settings {
    pub fn new(config: &config::Redis) -> anyhow::Result<Settings> {
        let tls = config.url.tls.then(|| tls::client(tls::roots(config.ca_file.as_deref())?));
        let tls = tls.transpose().context("redis.ca_file")?.map(TlsConfig::from);
        Ok(Settings { tls, login: config.url.login.clone() })
    }

    /// fred is never told of Cluster or Sentinel: one task would serve all masters, and stall with any of them.
    fn for_server(&self, server: &RedisServer) -> Config {
        Config {
            server: ServerConfig::new_centralized(server.host.as_str(), server.port),
            username: self.login.user.clone(),
            password: self.login.password.as_ref().map(|password| password.expose().into()),
            database: self.login.database,
            tls: self.tls.clone(),
            ..Default::default()
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    /// The server answered with this error, or is of no use for this reason.
    #[error("{0}")]
    Refused(String),
    #[error("the connection was lost")]
    Closed,
    #[error("the server does not answer")]
    Silent,
    #[error("{0}")]
    Broken(String),
}

impl Fault {
    /// An unknown command is quoted with its arguments, which for AUTH are the password.
    fn refused(error: &str) -> Fault {
        Fault::Refused(error.split(", with args").next().unwrap_or_default().into())
    }

    /// The same, for a connection that has not yet carried a command.
    pub fn at_first(self) -> Fault {
        match self {
            Fault::Closed => Fault::Broken(
                "the server hung up on the first commands, as does a TLS port without rediss in the URL, or a \
                 proxy such as Twemproxy that cannot carry them"
                    .into(),
            ),
            fault => fault,
        }
    }
}

impl From<fred::error::Error> for Fault {
    /// fred gives an I/O error only as its `Debug` text.
    fn from(error: fred::error::Error) -> Fault {
        let details = error.details();
        let closed = ["ConnectionReset", "BrokenPipe", "UnexpectedEof", "Connection closed"];
        let after = |label| details.split_once(label).map(|(_, rest): (_, &str)| rest.trim_matches([' ', '"', '}']));
        match error.kind() {
            ErrorKind::Timeout => Fault::Silent,
            ErrorKind::Canceled => Fault::Closed,
            _ if closed.iter().any(|sign| details.contains(sign)) => Fault::Closed,
            ErrorKind::IO | ErrorKind::Tls => Fault::Broken(match after("InvalidData, error:") {
                Some(cause) => format!("TLS failed: {cause}"),
                None => after("message:").or(after("error:")).unwrap_or(details).into(),
            }),
            _ => Fault::refused(details),
        }
    }
}

pub struct Connection {
    client: Client,
    _router: AbortOnDropHandle<()>,
}

impl Connection {
    /// `broken` is cancelled when the connection ends.
    pub async fn open(
        settings: &Settings,
        server: &RedisServer,
        broken: CancellationToken,
    ) -> Result<Connection, Fault> {
        let connection = ConnectionConfig {
            tcp: TcpConfig { nodelay: Some(true), ..Default::default() },
            connection_timeout: PATIENCE,
            internal_command_timeout: PATIENCE,
            ..Default::default()
        };
        let performance = PerformanceConfig { broadcast_channel_capacity: 32, ..Default::default() };
        let client = Client::new(settings.for_server(server), Some(performance), Some(connection), None);
        let mut errors = client.error_rx();
        // The wait must be polled first, or it can miss a quick failure.
        let connected = timeout(PATIENCE * 2, client.wait_for_connect());
        let (connected, router) =
            tokio::join!(biased; connected, std::future::ready(()).map(|()| AbortOnDropHandle::new(client.connect())));
        connected.map_or(Err(Fault::Silent), |connected| Ok(connected?)).map_err(|fault| match fault {
            Fault::Silent | Fault::Closed if settings.tls.is_some() => {
                Fault::Broken("no TLS session came about: the server is away, or this is not its TLS port".into())
            }
            fault => fault,
        })?;
        let router = tokio::spawn(async move {
            let _cancel = broken.drop_guard();
            tokio::select! {
                _ = router => {}
                _ = errors.recv() => {}
            }
        });
        Ok(Connection { client, _router: AbortOnDropHandle::new(router) })
    }

    /// Has no deadline, and may never return once the connection has ended.
    pub async fn send(&self, call: &Call) -> Result<Reply, Fault> {
        match self.command(call, false).await {
            Err(Fault::Refused(error)) if error.starts_with("NOSCRIPT") => self.command(call, true).await,
            reply => reply,
        }
    }

    /// [`Connection::send`] with a deadline.
    pub async fn ask(&self, call: &Call, limit: Duration) -> Result<Reply, Fault> {
        timeout(limit, self.send(call)).await.map_err(|_| Fault::Silent)?
    }

    async fn command(&self, call: &Call, with_source: bool) -> Result<Reply, Fault> {
        // fred's futures take 7 KiB, which would be copied with every future that holds one.
        let Some((name, args)) = call.words(with_source) else {
            let data = Box::pin(self.client.exists(call.key())).await?;
            return Ok(Reply(Resp3Frame::Number { data, attributes: None }));
        };
        match Box::pin(self.client.custom_raw(CustomCommand::new_static(name, ClusterHash::Random, false), args))
            .await?
        {
            Resp3Frame::SimpleError { data, .. } => Err(Fault::refused(&data)),
            frame => Ok(Reply(frame)),
        }
    }

    pub async fn subscribe(&self, channel: &str) -> Result<broadcast::Receiver<Message>, Fault> {
        let messages = self.client.message_rx();
        self.client.subscribe(channel).await?;
        Ok(messages)
    }
}
