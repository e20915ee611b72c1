//! Finds the masters of a Sentinel or Cluster deployment, and notices when they change.

use std::sync::Arc;
use std::time::Duration;

use rand::seq::SliceRandom;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::call::{Call, Reply};
use super::connection::{Connection, Fault, PATIENCE, Settings};
use super::layout::Slots;
use super::link::Link;
use super::{Result, Unavailable};
use crate::config::{Deployment, RedisServer, RedisUrl};

/// A master that Sentinel has replaced goes on taking writes for some seconds, and gives no sign of it.
const SENTINEL_ASKED_EVERY: Duration = Duration::from_secs(1);
/// A Cluster says MOVED when anything that matters has changed.
const CLUSTER_ASKED_EVERY: Duration = Duration::from_secs(10);
const SHORTEST_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// New masters get this long to connect before calls are sent their way.
const CONNECTS_WITHIN: Duration = Duration::from_millis(250);

struct Finder {
    link: Arc<Link>,
    settings: Settings,
    url: RedisUrl,
    /// Every server that the Cluster last named. The seeds are asked too, however long they have been gone.
    known: Vec<RedisServer>,
    informant: Option<(RedisServer, Connection)>,
}

pub async fn run(link: Arc<Link>, url: RedisUrl) {
    let (mut settings, mut period) = (link.shared.settings.clone(), CLUSTER_ASKED_EVERY);
    if let Deployment::Sentinel(_, login) = &url.deployment {
        (settings.login, period) = (login.clone(), SENTINEL_ASKED_EVERY);
    }
    let mut finder = Finder { link: link.clone(), settings, url, known: Vec::new(), informant: None };
    let (mut pause, mut prompted) = (SHORTEST_PAUSE, false);
    loop {
        let slots = finder.find().await;
        let found = slots.is_some();
        match slots.filter(|slots| *slots != link.layout.load().slots) {
            Some(slots) => {
                finder.install(slots).await;
                pause = SHORTEST_PAUSE;
            }
            // Something is amiss that this informant does not know of.
            None if prompted || !found => (finder.informant, pause) = (None, (pause * 2).min(LONGEST_PAUSE)),
            None => pause = SHORTEST_PAUSE,
        }
        sleep(pause.mul_f64(rand::random_range(0.5..1.0))).await;
        prompted = !found || timeout(period, link.shared.astray.notified()).await.is_ok();
    }
}

impl Finder {
    async fn install(&self, slots: Vec<Slots>) {
        let (link, shared) = (&self.link, &self.link.shared);
        let layout = link.layout.load().next(slots, shared);
        let tried = async {
            while layout.masters().any(|master| !master.is_up() && master.error().is_none()) {
                sleep(Duration::from_millis(2)).await;
            }
        };
        let _ = timeout(CONNECTS_WITHIN, tried).await;
        link.layout.store(layout.into());
        shared.came_up.notify_waiters();
    }

    async fn find(&mut self) -> Option<Vec<Slots>> {
        if let Some((server, connection)) = self.informant.take()
            && let Ok(slots) = self.ask(server, connection).await
        {
            return Some(slots);
        }
        let mut faults = Vec::new();
        for server in self.candidates() {
            let asked = match Connection::open(&self.settings, &server, CancellationToken::new()).await {
                Ok(connection) => self.ask(server.clone(), connection).await,
                Err(fault) => Err(fault),
            };
            match asked {
                Ok(slots) => return Some(slots),
                Err(fault) => faults.push((server, fault.at_first())),
            }
        }
        // The same one each time, and one that the server has put into words if there is any.
        faults.sort_by_key(|(server, fault)| (!matches!(fault, Fault::Refused(_)), server.clone()));
        faults.first().inspect(|(server, fault)| self.link.notice.report(server, fault));
        None
    }

    /// In an order that spreads a fleet over them, with masters that are down last.
    fn candidates(&self) -> Vec<RedisServer> {
        let mut servers = [&self.url.seeds[..], &self.known].concat();
        servers.sort();
        servers.dedup();
        servers.shuffle(&mut rand::rng());
        let layout = self.link.layout.load();
        servers.sort_by_key(|server| layout.masters().any(|master| master.server == *server && !master.is_up()));
        servers
    }

    async fn ask(&mut self, server: RedisServer, connection: Connection) -> std::result::Result<Vec<Slots>, Fault> {
        let not_a = |kind: &str, fault| match fault {
            Fault::Refused(error) if error.starts_with("ERR") => {
                Fault::Refused(format!("this is not a {kind}, as the URL says it is: {error}"))
            }
            fault => fault,
        };
        let slots = if let Deployment::Sentinel(name, _) = &self.url.deployment {
            let call = Call::command("SENTINEL", "").text("GET-MASTER-ADDR-BY-NAME").text(name);
            let reply = connection.ask(&call, PATIENCE).await.map_err(|fault| not_a("Sentinel", fault))?;
            named_master(reply).map_err(|_| Fault::Refused(format!("this Sentinel knows no master named {name}")))?
        } else {
            let call = Call::command("CLUSTER", "").text("SLOTS");
            let reply = connection.ask(&call, PATIENCE).await.map_err(|fault| not_a("Cluster node", fault))?;
            let slots;
            (slots, self.known) =
                cluster_slots(reply, &server).map_err(|_| Fault::Refused("the Cluster serves no slots".into()))?;
            slots
        };
        self.informant = Some((server, connection));
        self.link.notice.clear();
        Ok(slots)
    }
}

fn named_master(reply: Reply) -> Result<Vec<Slots>> {
    let [host, port] = reply.array()?;
    Ok(Slots::all_on(RedisServer { host: host.parse()?, port: port.parse()? }))
}

/// The sorted slots, and all servers.
fn cluster_slots(reply: Reply, asked: &RedisServer) -> Result<(Vec<Slots>, Vec<RedisServer>)> {
    let number = |reply: Option<&Reply>| u16::try_from(reply.ok_or(Unavailable)?.int()?).map_err(|_| Unavailable);
    let (mut slots, mut known) = (Vec::new(), Vec::new());
    for row in reply.list()? {
        let row = row.list()?;
        let range = number(row.first())?..=number(row.get(1))?;
        let master = known.len();
        for node in row.into_iter().skip(2) {
            let node = node.list()?;
            // A server that does not know its own address is where it was reached.
            let host = node.first().and_then(|host| host.text().ok()).filter(|host| !matches!(*host, "" | "?"));
            known.push(RedisServer { host: host.unwrap_or(&asked.host).into(), port: number(node.get(1))? });
        }
        slots.push(Slots { range, server: known.get(master).ok_or(Unavailable)?.clone() });
    }
    slots.sort_by_key(|slots| *slots.range.start());
    if slots.is_empty() { Err(Unavailable) } else { Ok((slots, known)) }
}
