//! Keeps one master connected, and keeps callers from waiting on it when it is not: deadlines and a breaker.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

use arc_swap::ArcSwapOption;
use tokio::sync::broadcast::error::RecvError;
use tokio::sync::{Notify, OnceCell, Semaphore};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::call::{Call, Pace, Reply};
use super::checks::{self, Mark};
use super::connection::{Connection, Fault, PATIENCE, Settings};
use super::keys::Keys;
use super::notice::Notice;
use crate::config::{self, Deployment, RedisServer};
use crate::metrics::METRICS;
use crate::policy::Id;

const MOST_IN_FLIGHT: usize = 8192;
/// A bulk transfer is given time for this speed.
const SLOWEST_BYTES_PER_MS: usize = 4096;
const MARK_READ_EVERY: Duration = Duration::from_secs(1);
/// Errors that are about the server or the login, not the call. The checks of a new session then name the cause.
const UNFIT: [&str; 8] = [
    "READONLY",
    "LOADING",
    "MASTERDOWN",
    "NOAUTH",
    "BUSY",
    "NOPERM",
    "ERR The user executing the script",
    "ERR ACL failure",
];

/// What all masters of a deployment have in common.
pub struct Shared {
    pub settings: Settings,
    pub keys: Keys,
    pub timeout: Duration,
    pub clustered: bool,
    pub came_up: Notify,
    /// Told when the layout may be out of date.
    pub astray: Notify,
    /// Set when a Cluster may have lost keys.
    pub lost: AtomicBool,
    /// Cleared when no master at all is up.
    pub in_touch: AtomicBool,
    masters_up: AtomicUsize,
    /// Leases that have ended, by a few bits of their id. A waiter that is woken for another id only looks again.
    endings: [Notify; 256],
}

impl Shared {
    pub fn new(config: &config::Redis, settings: Settings, keys: Keys) -> Shared {
        Shared {
            settings,
            keys,
            timeout: config.timeout,
            clustered: config.url.deployment == Deployment::Cluster,
            came_up: Notify::new(),
            astray: Notify::new(),
            lost: false.into(),
            in_touch: false.into(),
            masters_up: 0.into(),
            endings: std::array::from_fn(|_| Notify::new()),
        }
    }

    pub fn ending(&self, id: Id) -> &Notify {
        &self.endings[usize::from(id.as_bytes()[0])]
    }

    pub fn patience(&self) -> Duration {
        PATIENCE.max(self.timeout)
    }
}

/// Why a call has no reply.
pub enum Missed {
    Unavailable,
    Moved(RedisServer),
    /// Its slot is partly here and partly on another master.
    Moving,
}

impl Missed {
    pub fn redirection(error: &str) -> Option<Missed> {
        match error.split(' ').collect::<Vec<_>>()[..] {
            ["MOVED", _, server] => {
                let (host, port) = server.rsplit_once(':')?;
                Some(Missed::Moved(RedisServer { host: host.into(), port: port.parse().ok()? }))
            }
            ["ASK" | "TRYAGAIN", ..] => Some(Missed::Moving),
            _ => None,
        }
    }
}

pub struct Master {
    pub server: RedisServer,
    pub tag: AtomicU32,
    shared: Arc<Shared>,
    session: ArcSwapOption<Session>,
    /// False while the breaker is open.
    up: AtomicBool,
    suspected: Notify,
    notice: Notice,
    in_flight: Semaphore,
    mark: Mark,
}

/// Connections that end together. All but the first are opened when a call needs them.
struct Session {
    quick: Connection,
    bulk: OnceCell<Connection>,
    /// With the task that hears of ended leases. A Cluster passes each message to all its servers, so one will do.
    blocking: OnceCell<(Connection, AbortOnDropHandle<()>)>,
    replies: AtomicU64,
    broken: CancellationToken,
}

/// Ends a master's session, also when its supervisor is aborted.
struct SessionGuard<'a>(&'a Master);

impl Drop for SessionGuard<'_> {
    fn drop(&mut self) {
        self.0.set_up(false);
        self.0.session.swap(None).inspect(|session| session.broken.cancel());
    }
}

impl Master {
    pub fn new(server: RedisServer, tag: u32, shared: Arc<Shared>) -> Master {
        Master {
            server,
            tag: tag.into(),
            shared,
            session: ArcSwapOption::empty(),
            up: false.into(),
            suspected: Notify::new(),
            notice: Notice::default(),
            in_flight: Semaphore::new(MOST_IN_FLIGHT),
            mark: Mark::default(),
        }
    }

    pub fn is_up(&self) -> bool {
        self.up.load(Relaxed)
    }

    pub fn error(&self) -> Option<String> {
        self.notice.current()
    }

    pub fn in_doubt(&self) -> bool {
        !self.is_up() || self.mark.in_doubt()
    }

    /// `urgent_limit` is how long an urgent call may take.
    pub async fn send(&self, call: &Call, urgent_limit: Duration) -> Result<Reply, Missed> {
        let session = self.session.load_full().filter(|_| self.is_up()).ok_or(Missed::Unavailable)?;
        let _in_flight = self.in_flight.try_acquire().map_err(|_| Missed::Unavailable)?;
        let patience = self.shared.patience();
        let limit = match call.pace {
            Pace::Urgent => urgent_limit,
            Pace::Patient => patience,
            Pace::Bulk(size) => patience + Duration::from_millis((size / SLOWEST_BYTES_PER_MS) as u64),
            Pace::Blocking(blocks) => patience + blocks,
        };
        let quick = matches!(call.pace, Pace::Urgent | Pace::Patient);
        let (started, replies) = (Instant::now(), session.replies.load(Relaxed));
        let reply = async {
            let connection = if quick { &session.quick } else { Box::pin(self.slow(&session, call.pace)).await? };
            connection.send(call).await
        };
        let deadline = async {
            sleep(limit).await;
            // If this process was kept off the CPU, the reply may be waiting in the socket.
            sleep(Duration::from_millis(2)).await;
        };
        tokio::select! {
            biased;
            reply = reply => {
                if quick {
                    session.replies.fetch_add(1, Relaxed);
                    METRICS.redis_seconds.observe(started.elapsed().as_secs_f64());
                }
                return reply.map_err(|fault| self.fail(&session, fault));
            }
            () = deadline => {
                METRICS.redis_errors.inc();
                if !quick {
                    session.broken.cancel();
                // Replies to others show a server that is busy, not gone.
                } else if session.replies.load(Relaxed) == replies && !session.broken.is_cancelled() {
                    self.trip(Fault::Silent);
                    self.suspected.notify_one();
                }
            }
            () = session.broken.cancelled() => {}
        }
        Err(Missed::Unavailable)
    }

    fn fail(&self, session: &Session, fault: Fault) -> Missed {
        if let Fault::Refused(error) = &fault
            && let Some(missed) = Missed::redirection(error)
        {
            if matches!(missed, Missed::Moved(_)) {
                self.shared.astray.notify_one();
            }
            return missed;
        }
        METRICS.redis_errors.inc();
        match &fault {
            Fault::Refused(error) if !UNFIT.iter().any(|code| error.starts_with(code)) => {
                self.notice.report(&self.server, error);
            }
            // A late fault of an earlier session says nothing of the present one.
            _ if session.broken.is_cancelled() => {}
            _ => {
                self.trip(fault);
                session.broken.cancel();
            }
        }
        Missed::Unavailable
    }

    async fn open(&self, broken: &CancellationToken) -> Result<Connection, Fault> {
        Connection::open(&self.shared.settings, &self.server, broken.clone()).await
    }

    async fn slow<'a>(&self, session: &'a Session, pace: Pace) -> Result<&'a Connection, Fault> {
        let open = || self.open(&session.broken);
        if matches!(pace, Pace::Bulk(_)) {
            return session.bulk.get_or_try_init(open).await;
        }
        let open_both = || async {
            let (blocking, listener) = tokio::try_join!(open(), open())?;
            Ok::<_, Fault>((blocking, listen(listener, self.shared.clone()).await?))
        };
        Ok(&session.blocking.get_or_try_init(open_both).await?.0)
    }

    fn set_up(&self, up: bool) {
        let shared = &self.shared;
        match (self.up.swap(up, Relaxed), up) {
            (false, true) => drop(shared.masters_up.fetch_add(1, Relaxed)),
            (true, false) if shared.masters_up.fetch_sub(1, Relaxed) == 1 => shared.in_touch.store(false, Relaxed),
            _ => {}
        }
    }

    fn trip(&self, fault: Fault) {
        self.notice.report(&self.server, fault);
        self.set_up(false);
        self.shared.astray.notify_one();
    }

    fn restore(&self) {
        self.set_up(true);
        self.notice.clear();
        self.shared.came_up.notify_waiters();
    }

    pub async fn supervise(self: Arc<Master>) {
        loop {
            let guard = SessionGuard(&self);
            let Err(fault) = self.run_session().await;
            // A call that broke the session has given the better reason.
            if self.is_up() || self.session.load().is_none() {
                self.trip(fault);
            }
            drop(guard);
            sleep(Duration::from_millis(rand::random_range(100..400))).await;
        }
    }

    async fn run_session(&self) -> Result<Infallible, Fault> {
        let (shared, broken) = (&self.shared, CancellationToken::new());
        let mark = || shared.keys.mark(self.tag.load(Relaxed));
        let quick = self.open(&broken).await.map_err(Fault::at_first)?;
        let fit = broken.run_until_cancelled(checks::admit(&quick, shared, mark())).await;
        fit.unwrap_or(Err(Fault::Closed)).map_err(Fault::at_first)?;
        if shared.clustered {
            self.mark.read(&quick, shared, mark()).await?;
        }
        let (bulk, blocking) = Default::default();
        let session = Arc::new(Session { quick, bulk, blocking, replies: 0.into(), broken: broken.clone() });
        self.session.store(Some(session.clone()));
        self.restore();
        loop {
            tokio::select! {
                biased;
                () = broken.cancelled() => return Err(Fault::Closed),
                () = self.suspected.notified() => {
                    session.quick.ask(&Call::command("PING", ""), shared.patience()).await?;
                    self.restore();
                }
                () = sleep(MARK_READ_EVERY), if shared.clustered => self.mark.read(&session.quick, shared, mark()).await?,
            }
        }
    }
}

async fn listen(connection: Connection, shared: Arc<Shared>) -> Result<AbortOnDropHandle<()>, Fault> {
    let mut messages = connection.subscribe(&shared.keys.channel()).await?;
    Ok(AbortOnDropHandle::new(tokio::spawn(async move {
        let _connection = connection;
        loop {
            match messages.recv().await {
                Ok(message) => {
                    let id = message.value.as_str().and_then(|id| id.parse().ok());
                    id.inspect(|id| shared.ending(*id).notify_waiters());
                }
                Err(RecvError::Lagged(_)) => shared.endings.iter().for_each(Notify::notify_waiters),
                Err(RecvError::Closed) => return,
            }
        }
    })))
}
