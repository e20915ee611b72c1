//! One connection to one server. It never reconnects: when it breaks, its owner opens a new one.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::Context;
use fred::clients::Client;
use fred::interfaces::{ClientLike, EventInterface, KeysInterface, PubsubInterface};
use fred::types::config::{Config, ConnectionConfig, PerformanceConfig, Server, ServerConfig, TcpConfig, TlsConfig};
use fred::types::{ClusterHash, CustomCommand, Message, Resp3Frame};
use futures_util::FutureExt;
use tokio::sync::broadcast;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::call::RedisCall;
use super::error::RedisError;
use super::reply::RedisReply;
use crate::config::{self, Login, RedisServer};
use crate::names::NameLookup;
use crate::tls;

/// How long a server may take over anything that no client is waiting for.
pub const BACKGROUND_TIMEOUT: Duration = Duration::from_secs(1);

/// How to connect to any server of the deployment.
#[derive(Clone)]
pub struct ConnectSettings {
    tls: Option<TlsConfig>,
    pub login: Login,
}

impl ConnectSettings {
    pub fn new(config: &config::Redis) -> anyhow::Result<ConnectSettings> {
        let tls = config.url.tls.then(|| tls::client(tls::roots(config.ca_file.as_deref())?));
        let tls = tls.transpose().context("redis.ca_file")?.map(TlsConfig::from);
        Ok(ConnectSettings { tls, login: config.url.login.clone() })
    }

    /// fred is always given a single server, also in a Cluster or behind Sentinel. In its own Cluster mode one task
    /// serves all masters, so one slow master would stall the calls to all of them.
    /// It is given an address, because it would start a new lookup of a name for each attempt, even while one hangs.
    fn for_server(&self, server: &RedisServer, address: IpAddr) -> Config {
        let server = Server::new_with_tls(address.to_string(), server.port, Some(server.host.clone()));
        Config {
            server: ServerConfig::Centralized { server },
            username: self.login.user.clone(),
            password: self.login.password.as_ref().map(|password| password.expose().into()),
            database: self.login.database,
            tls: self.tls.clone(),
            ..Default::default()
        }
    }
}

pub struct RedisConnection {
    client: Client,
    _router: AbortOnDropHandle<()>,
}

impl RedisConnection {
    /// `broken` is cancelled when the connection ends.
    pub async fn open(
        settings: &ConnectSettings,
        server: &RedisServer,
        broken: CancellationToken,
    ) -> Result<RedisConnection, RedisError> {
        let addresses = timeout(BACKGROUND_TIMEOUT, NameLookup::of(&server.host).addresses())
            .await
            .map_err(|_| RedisError::Broken("the lookup of its name takes too long".into()))?
            .map_err(|error| RedisError::Broken(error.to_string()))?;
        let mut opened = Err(RedisError::Broken("its name has no address".into()));
        for &address in addresses.iter() {
            opened = RedisConnection::open_at(settings, server, address, broken.clone()).await;
            if !matches!(opened, Err(RedisError::Network(_))) {
                break;
            }
        }
        opened
    }

    async fn open_at(
        settings: &ConnectSettings,
        server: &RedisServer,
        address: IpAddr,
        broken: CancellationToken,
    ) -> Result<RedisConnection, RedisError> {
        let connection = ConnectionConfig {
            tcp: TcpConfig { nodelay: Some(true), ..Default::default() },
            connection_timeout: BACKGROUND_TIMEOUT,
            internal_command_timeout: BACKGROUND_TIMEOUT,
            ..Default::default()
        };
        let performance = PerformanceConfig { broadcast_channel_capacity: 32, ..Default::default() };
        let client = Client::new(settings.for_server(server, address), Some(performance), Some(connection), None);
        let mut errors = client.error_rx();
        // The wait must be polled first, or it can miss a quick failure.
        let connected = timeout(BACKGROUND_TIMEOUT * 2, client.wait_for_connect());
        let (connected, router) =
            tokio::join!(biased; connected, std::future::ready(()).map(|()| AbortOnDropHandle::new(client.connect())));
        connected.map_or(Err(RedisError::TimedOut), |connected| Ok(connected?)).map_err(|error| match error {
            RedisError::TimedOut | RedisError::Closed if settings.tls.is_some() => {
                RedisError::Broken("no TLS session came about: the server is away, or this is not its TLS port".into())
            }
            error => error,
        })?;
        let router = tokio::spawn(async move {
            let _cancel = broken.drop_guard();
            tokio::select! {
                _ = router => {}
                _ = errors.recv() => {}
            }
        });
        Ok(RedisConnection { client, _router: AbortOnDropHandle::new(router) })
    }

    /// Sends the call, and sends it again with the script's source if the server does not have the script. It has no
    /// deadline, and may never return once the connection has ended.
    pub async fn send(&self, call: &RedisCall) -> Result<RedisReply, RedisError> {
        match self.command(call, false).await {
            Err(RedisError::Refused(error)) if error.starts_with("NOSCRIPT") => self.command(call, true).await,
            reply => reply,
        }
    }

    /// [`RedisConnection::send`] with a deadline.
    pub async fn send_within(&self, call: &RedisCall, limit: Duration) -> Result<RedisReply, RedisError> {
        timeout(limit, self.send(call)).await.map_err(|_| RedisError::TimedOut)?
    }

    async fn command(&self, call: &RedisCall, with_source: bool) -> Result<RedisReply, RedisError> {
        // fred's futures take 7 KiB, which would be copied with every future that holds one.
        let Some((name, args)) = call.to_command(with_source) else {
            let data = Box::pin(self.client.exists(call.key())).await?;
            return Ok(RedisReply(Resp3Frame::Number { data, attributes: None }));
        };
        match Box::pin(self.client.custom_raw(CustomCommand::new_static(name, ClusterHash::Random, false), args))
            .await?
        {
            Resp3Frame::SimpleError { data, .. } => Err(RedisError::refused(&data)),
            frame => Ok(RedisReply(frame)),
        }
    }

    pub async fn subscribe(&self, channel: &str) -> Result<broadcast::Receiver<Message>, RedisError> {
        let messages = self.client.message_rx();
        self.client.subscribe(channel).await?;
        Ok(messages)
    }
}
