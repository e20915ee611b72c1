//! Keeps Redis connected, and keeps callers from waiting on it when it is not: deadlines and a breaker.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use arc_swap::ArcSwapOption;
use parking_lot::Mutex;
use tokio::sync::broadcast::error::RecvError;
use tokio::sync::futures::Notified;
use tokio::sync::{Notify, Semaphore};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::call::{Call, Pace, Reply};
use super::connection::{Connection, Failure, Settings};
use super::{Result, Unavailable};
use crate::config;
use crate::events::{self, Kind};
use crate::metrics::METRICS;
use crate::policy::Id;

const PATIENCE: Duration = Duration::from_secs(1);
const MOST_IN_FLIGHT: usize = 8192;
/// A bulk transfer is given time for this speed.
const SLOWEST_BYTES_PER_MS: usize = 4096;

pub struct Link {
    settings: Settings,
    timeout: Duration,
    session: ArcSwapOption<Session>,
    /// False while the breaker is open.
    up: AtomicBool,
    came_up: Notify,
    suspected: Notify,
    error: Mutex<Option<String>>,
    in_flight: Semaphore,
    /// Leases that have ended, by a few bits of their id. A waiter that is woken for another id only looks again.
    endings: [Notify; 256],
}

struct Session {
    quick: Connection,
    bulk: Connection,
    blocking: Connection,
    replies: AtomicU64,
    broken: CancellationToken,
}

impl Link {
    pub fn start(config: &config::Redis, channel: String) -> anyhow::Result<Arc<Link>> {
        let link = Arc::new(Link {
            settings: Settings::new(config)?,
            timeout: config.timeout,
            session: ArcSwapOption::empty(),
            up: false.into(),
            came_up: Notify::new(),
            suspected: Notify::new(),
            error: Mutex::new(None),
            in_flight: Semaphore::new(MOST_IN_FLIGHT),
            endings: std::array::from_fn(|_| Notify::new()),
        });
        tokio::spawn(link.clone().supervise(channel));
        Ok(link)
    }

    pub fn is_up(&self) -> bool {
        self.up.load(Relaxed)
    }

    pub async fn connected(&self) {
        let came_up = self.came_up.notified();
        if !self.is_up() {
            came_up.await;
        }
    }

    pub fn error(&self) -> Option<String> {
        self.error.lock().clone()
    }

    /// Completes when a lease on `id` may have ended since this call. Messages can be lost, so waiters also poll.
    pub fn ending(&self, id: Id) -> Notified<'_> {
        self.endings[usize::from(id.as_bytes()[0])].notified()
    }

    pub async fn send(&self, call: Call) -> Result<Reply> {
        let session = self.session.load_full().filter(|_| self.is_up()).ok_or(Unavailable)?;
        let _in_flight = self.in_flight.try_acquire().map_err(|_| Unavailable)?;
        let patience = PATIENCE.max(self.timeout);
        let (connection, limit) = match call.pace {
            Pace::Urgent => (&session.quick, self.timeout),
            Pace::Patient => (&session.quick, patience),
            Pace::Bulk(size) => (&session.bulk, patience + Duration::from_millis((size / SLOWEST_BYTES_PER_MS) as u64)),
            Pace::Blocking(blocks) => (&session.blocking, patience + blocks),
        };
        let (started, replies) = (Instant::now(), session.replies.load(Relaxed));
        let deadline = async {
            sleep(limit).await;
            // If this process was kept off the CPU, the reply may be waiting in the socket.
            sleep(Duration::from_millis(2)).await;
        };
        let failure = tokio::select! {
            biased;
            reply = connection.send(&call) => match reply {
                Ok(reply) => {
                    if matches!(call.pace, Pace::Urgent | Pace::Patient) {
                        session.replies.fetch_add(1, Relaxed);
                        METRICS.redis_seconds.observe(started.elapsed().as_secs_f64());
                    }
                    return Ok(reply);
                }
                Err(failure) => failure,
            },
            () = deadline => {
                METRICS.redis_errors.inc();
                match call.pace {
                    Pace::Bulk(_) | Pace::Blocking(_) => session.broken.cancel(),
                    // Replies to others show a server that is busy, not gone.
                    _ if session.replies.load(Relaxed) != replies => {}
                    _ => {
                        self.trip(format!("no reply within {}", humantime::format_duration(limit)));
                        self.suspected.notify_one();
                    }
                }
                return Err(Unavailable);
            }
            () = session.broken.cancelled() => return Err(Unavailable),
        };
        METRICS.redis_errors.inc();
        match failure {
            Failure::Refused(error)
                if !["READONLY", "LOADING", "MASTERDOWN", "NOAUTH", "BUSY"]
                    .iter()
                    .any(|code| error.starts_with(code)) =>
            {
                self.report(error);
            }
            failure => {
                self.trip(failure.to_string());
                session.broken.cancel();
            }
        }
        Err(Unavailable)
    }

    fn report(&self, error: String) {
        if self.error.lock().replace(error.clone()).is_none_or(|previous| previous != error) {
            events::warn(Kind::Redis, "Redis".into(), error);
        }
    }

    fn trip(&self, error: String) {
        self.up.store(false, Relaxed);
        self.report(error);
    }

    fn restore(&self) {
        *self.error.lock() = None;
        self.up.store(true, Relaxed);
        self.came_up.notify_waiters();
    }

    async fn supervise(self: Arc<Link>, channel: String) {
        loop {
            let Err(failure) = self.run_session(&channel).await;
            if self.is_up() || self.error.lock().is_none() || self.session.load().is_none() {
                self.trip(failure.to_string());
            }
            if let Some(session) = self.session.swap(None) {
                session.broken.cancel();
            }
            sleep(Duration::from_millis(rand::random_range(100..400))).await;
        }
    }

    async fn run_session(&self, channel: &str) -> std::result::Result<std::convert::Infallible, Failure> {
        let broken = CancellationToken::new();
        let open = || Connection::open(&self.settings, broken.clone());
        let quick = open().await?;
        let (bulk, blocking, listener) = tokio::try_join!(open(), open(), open())?;
        let silent = |_| Failure::Broken("the server does not answer".into());
        let mut endings = timeout(PATIENCE, listener.subscribe(channel)).await.map_err(silent)??;
        let session = Arc::new(Session { quick, bulk, blocking, replies: 0.into(), broken: broken.clone() });
        self.session.store(Some(session.clone()));
        self.restore();
        loop {
            tokio::select! {
                () = broken.cancelled() => return Err(Failure::Broken("the connection was lost".into())),
                () = self.suspected.notified() => {
                    timeout(PATIENCE.max(self.timeout), session.quick.send(&Call::command("PING", ""))).await.map_err(silent)??;
                    self.restore();
                }
                message = endings.recv() => match message {
                    Ok(message) => {
                        if let Some(id) = message.value.as_str().and_then(|id| id.parse::<Id>().ok()) {
                            self.endings[usize::from(id.as_bytes()[0])].notify_waiters();
                        }
                    }
                    Err(RecvError::Lagged(_)) => self.endings.iter().for_each(Notify::notify_waiters),
                    Err(RecvError::Closed) => broken.cancel(),
                },
            }
        }
    }
}
