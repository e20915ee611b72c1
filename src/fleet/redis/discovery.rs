//! Finds the masters of a Sentinel or Cluster deployment, and notices when they change.

use std::sync::Arc;
use std::time::Duration;

use rand::seq::SliceRandom;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::call::RedisCall;
use super::connection::{BACKGROUND_TIMEOUT, ConnectSettings, RedisConnection};
use super::error::{RedisError, Result};
use super::layout::SlotRange;
use super::link::Link;
use super::reply::RedisReply;
use crate::config::{Deployment, RedisServer, RedisUrl};
use crate::machine::Unavailable;

/// Sentinel is asked often, because a master that it has replaced still accepts writes for some seconds and gives no
/// sign of the change.
const SENTINEL_ASKED_EVERY: Duration = Duration::from_secs(1);
/// A Cluster is asked seldom, because it answers `MOVED` as soon as a slot has a new master.
const CLUSTER_ASKED_EVERY: Duration = Duration::from_secs(10);
const SHORTEST_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// New masters get this long to connect before calls are sent their way.
const CONNECTS_WITHIN: Duration = Duration::from_millis(250);

struct Discovery {
    link: Arc<Link>,
    settings: ConnectSettings,
    url: RedisUrl,
    /// Every server in the Cluster's last answer. The servers in the URL are always candidates too.
    known: Vec<RedisServer>,
    /// The server that answered last time. It is asked first.
    source: Option<(RedisServer, RedisConnection)>,
}

/// Keeps the link's layout up to date, for as long as the runtime lives.
pub async fn run(link: Arc<Link>, url: RedisUrl) {
    let (mut settings, mut period) = (link.context.settings.clone(), CLUSTER_ASKED_EVERY);
    if let Deployment::Sentinel(_, login) = &url.deployment {
        (settings.login, period) = (login.clone(), SENTINEL_ASKED_EVERY);
    }
    let mut discovery = Discovery { link: link.clone(), settings, url, known: Vec::new(), source: None };
    let (mut pause, mut prompted) = (SHORTEST_PAUSE, false);
    loop {
        let slots = discovery.find().await;
        let found = slots.is_some();
        match slots.filter(|slots| *slots != link.layout.load().slots) {
            Some(slots) => {
                discovery.install(slots).await;
                pause = SHORTEST_PAUSE;
            }
            // Something is wrong, but this source reports no change. The next round asks another server.
            None if prompted || !found => (discovery.source, pause) = (None, (pause * 2).min(LONGEST_PAUSE)),
            None => pause = SHORTEST_PAUSE,
        }
        sleep(pause.mul_f64(rand::random_range(0.5..1.0))).await;
        prompted = !found || timeout(period, link.context.layout_outdated.notified()).await.is_ok();
    }
}

impl Discovery {
    /// Gives new masters a moment to connect, and then makes the link use the new layout.
    async fn install(&self, slots: Vec<SlotRange>) {
        let (link, context) = (&self.link, &self.link.context);
        let layout = link.layout.load().next(slots, context);
        let tried = async {
            while layout.masters().any(|master| !master.is_up() && master.error().is_none()) {
                sleep(Duration::from_millis(2)).await;
            }
        };
        let _ = timeout(CONNECTS_WITHIN, tried).await;
        link.layout.store(layout.into());
        context.came_up.notify_waiters();
    }

    /// Asks one server after another for the slots. If none answers, it reports an error and returns `None`.
    async fn find(&mut self) -> Option<Vec<SlotRange>> {
        if let Some((server, connection)) = self.source.take()
            && let Ok(slots) = self.ask(server, connection).await
        {
            return Some(slots);
        }
        let mut errors = Vec::new();
        for server in self.candidates() {
            let asked = match RedisConnection::open(&self.settings, &server, CancellationToken::new()).await {
                Ok(connection) => self.ask(server.clone(), connection).await,
                Err(error) => Err(error),
            };
            match asked {
                Ok(slots) => return Some(slots),
                Err(error) => errors.push((server, error.during_handshake())),
            }
        }
        // Report the same error each time, so that it is logged once. Prefer one that a server itself has sent.
        errors.sort_by_key(|(server, error)| (!matches!(error, RedisError::Refused(_)), server.clone()));
        errors.first().inspect(|(server, error)| self.link.last_error.report(server, error));
        None
    }

    /// The servers to ask. The order is random, to spread the nodes over them, but masters that are down come last.
    fn candidates(&self) -> Vec<RedisServer> {
        let mut servers = [&self.url.seeds[..], &self.known].concat();
        servers.sort();
        servers.dedup();
        servers.shuffle(&mut rand::rng());
        let layout = self.link.layout.load();
        servers.sort_by_key(|server| layout.masters().any(|master| master.server == *server && !master.is_up()));
        servers
    }

    async fn ask(&mut self, server: RedisServer, connection: RedisConnection) -> Result<Vec<SlotRange>, RedisError> {
        let not_a = |kind: &str, error| match error {
            RedisError::Refused(message) if message.starts_with("ERR") => {
                RedisError::Refused(format!("this is not a {kind}, as the URL says it is: {message}"))
            }
            error => error,
        };
        let slots = if let Deployment::Sentinel(name, _) = &self.url.deployment {
            let call = RedisCall::command("SENTINEL", "").text("GET-MASTER-ADDR-BY-NAME").text(name);
            let reply =
                connection.send_within(&call, BACKGROUND_TIMEOUT).await.map_err(|error| not_a("Sentinel", error))?;
            named_master(reply)
                .map_err(|_| RedisError::Refused(format!("this Sentinel knows no master named {name}")))?
        } else {
            let call = RedisCall::command("CLUSTER", "").text("SLOTS");
            let reply = connection
                .send_within(&call, BACKGROUND_TIMEOUT)
                .await
                .map_err(|error| not_a("Cluster node", error))?;
            let slots;
            (slots, self.known) =
                cluster_slots(reply, &server).map_err(|_| RedisError::Refused("the Cluster serves no slots".into()))?;
            slots
        };
        self.source = Some((server, connection));
        self.link.last_error.clear();
        Ok(slots)
    }
}

fn named_master(reply: RedisReply) -> Result<Vec<SlotRange>> {
    let [host, port] = reply.array()?;
    Ok(SlotRange::all_on(RedisServer { host: host.parse()?, port: port.parse()? }))
}

/// Parses the reply to `CLUSTER SLOTS` into the sorted slots and a list of all servers.
fn cluster_slots(reply: RedisReply, asked: &RedisServer) -> Result<(Vec<SlotRange>, Vec<RedisServer>)> {
    let number = |reply: Option<&RedisReply>| u16::try_from(reply.ok_or(Unavailable)?.int()?).map_err(|_| Unavailable);
    let (mut slots, mut known) = (Vec::new(), Vec::new());
    for row in reply.list()? {
        let row = row.list()?;
        let range = number(row.first())?..=number(row.get(1))?;
        let master = known.len();
        for node in row.into_iter().skip(2) {
            let node = node.list()?;
            // A server that does not know its own address is assumed to be on the host that was asked.
            let host = node.first().and_then(|host| host.text().ok()).filter(|host| !matches!(*host, "" | "?"));
            known.push(RedisServer { host: host.unwrap_or(&asked.host).into(), port: number(node.get(1))? });
        }
        slots.push(SlotRange { range, server: known.get(master).ok_or(Unavailable)?.clone() });
    }
    slots.sort_by_key(|slots| *slots.range.start());
    if slots.is_empty() { Err(Unavailable) } else { Ok((slots, known)) }
}
