//! Keeps one master connected, and keeps callers from waiting for a master that does not answer.
//!
//! Every call has a deadline. A master that fails is marked as down, and calls to it then fail at once, as
//! with a circuit breaker. A background task, [`Master::supervise`], reconnects and marks it as up again.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::{Duration, Instant};

use arc_swap::ArcSwapOption;
use tokio::sync::{Notify, Semaphore};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::call::{CallClass, RedisCall};
use super::checks::check_server;
use super::connection::RedisConnection;
use super::context::LinkContext;
use super::error::{CallError, RedisError};
use super::last_error::LastError;
use super::loss::LossDetector;
use super::reply::RedisReply;
use super::session::MasterSession;
use crate::config::RedisServer;
use crate::events::{self, Kind};
use crate::metrics::METRICS;

const MOST_IN_FLIGHT: usize = 8192;
const LOSS_CHECKED_EVERY: Duration = Duration::from_secs(1);
/// These errors are about the server or the login, not about one call. They end the session, and the checks at the
/// start of the next session report the cause.
const SERVER_ERRORS: [&str; 8] = [
    "READONLY",
    "LOADING",
    "MASTERDOWN",
    "NOAUTH",
    "BUSY",
    "NOPERM",
    "ERR The user executing the script",
    "ERR ACL failure",
];

pub struct Master {
    pub server: RedisServer,
    /// The number of a hash tag that maps to this master. It changes when slots move.
    pub tag: AtomicU32,
    context: Arc<LinkContext>,
    session: ArcSwapOption<MasterSession>,
    /// While this is false, calls fail at once.
    up: AtomicBool,
    /// Tells the supervisor that a call has timed out, so that it tests the connection.
    needs_ping: Notify,
    last_error: LastError,
    in_flight: Semaphore,
    loss: LossDetector,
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
    pub fn new(server: RedisServer, tag: u32, context: Arc<LinkContext>) -> Master {
        Master {
            server,
            tag: tag.into(),
            context,
            session: ArcSwapOption::empty(),
            up: false.into(),
            needs_ping: Notify::new(),
            last_error: LastError::default(),
            in_flight: Semaphore::new(MOST_IN_FLIGHT),
            loss: LossDetector::default(),
        }
    }

    pub fn is_up(&self) -> bool {
        self.up.load(Relaxed)
    }

    pub fn error(&self) -> Option<String> {
        self.last_error.current()
    }

    /// Whether keys that were written to this master may be missing or out of reach.
    pub fn in_doubt(&self) -> bool {
        !self.is_up() || self.loss.in_doubt()
    }

    /// `urgent_limit` is how long an urgent call may take.
    pub async fn send(&self, call: &RedisCall, urgent_limit: Duration) -> Result<RedisReply, CallError> {
        let session = self.session.load_full().filter(|_| self.is_up()).ok_or(CallError::Unavailable)?;
        let _in_flight = self.in_flight.try_acquire().map_err(|_| CallError::Unavailable)?;
        let background_timeout = self.context.background_timeout();
        let limit = match call.class {
            CallClass::Urgent => urgent_limit,
            CallClass::Normal => background_timeout,
            CallClass::Bulk(size) => return Box::pin(self.send_bulk(&session, call, size)).await,
            CallClass::Blocking(blocks) => background_timeout + blocks,
        };
        let quick = matches!(call.class, CallClass::Urgent | CallClass::Normal);
        let (started, replies) = (Instant::now(), session.replies.load(Relaxed));
        let reply = async {
            let connection = if quick {
                &session.quick
            } else {
                Box::pin(session.blocking_connection(&self.server, &self.context)).await?
            };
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
                return reply.map_err(|error| self.handle_error(&session, error));
            }
            () = deadline => {
                METRICS.redis_errors.inc();
                if !quick {
                    session.broken.cancel();
                } else if session.replies.load(Relaxed) == replies && !session.broken.is_cancelled() {
                    // No other call got a reply in this time either, so the server is more than just busy.
                    self.mark_down(RedisError::TimedOut);
                    self.needs_ping.notify_one();
                }
            }
            () = session.broken.cancelled() => {}
        }
        Err(CallError::Unavailable)
    }

    async fn send_bulk(&self, session: &MasterSession, call: &RedisCall, size: usize) -> Result<RedisReply, CallError> {
        let reply = session.broken.run_until_cancelled(session.bulk.send(call, size, &self.server, &self.context));
        reply.await.ok_or(CallError::Unavailable)?.map_err(|error| {
            if matches!(error, RedisError::Refused(_)) {
                return self.handle_error(session, error);
            }
            METRICS.redis_errors.inc();
            events::warn(Kind::Redis, self.server.to_string(), format!("a scan or a large transfer failed: {error}"));
            CallError::Unavailable
        })
    }

    /// Decides what a failed call means: a redirection, an error of that call alone, or the end of the session.
    fn handle_error(&self, session: &MasterSession, error: RedisError) -> CallError {
        if let RedisError::Refused(message) = &error
            && let Some(redirection) = CallError::redirection(message)
        {
            if matches!(redirection, CallError::Moved(_)) {
                self.context.layout_outdated.notify_one();
            }
            return redirection;
        }
        METRICS.redis_errors.inc();
        match &error {
            RedisError::Refused(message) if !SERVER_ERRORS.iter().any(|code| message.starts_with(code)) => {
                self.last_error.report(&self.server, message);
            }
            // The session has already ended, so its error says nothing about the current session.
            _ if session.broken.is_cancelled() => {}
            _ => {
                self.mark_down(error);
                session.broken.cancel();
            }
        }
        CallError::Unavailable
    }

    fn set_up(&self, up: bool) {
        if self.up.swap(up, Relaxed) != up {
            self.context.count_master(up);
        }
    }

    fn mark_down(&self, error: RedisError) {
        self.last_error.report(&self.server, error);
        self.set_up(false);
        self.context.layout_outdated.notify_one();
    }

    fn mark_up(&self) {
        self.set_up(true);
        self.last_error.clear();
        self.context.came_up.notify_waiters();
    }

    /// Runs one session after another, until the task is aborted.
    pub async fn supervise(self: Arc<Master>) {
        loop {
            let guard = SessionGuard(&self);
            let Err(error) = self.run_session().await;
            // If a call ended the session, it has already reported a more exact reason.
            if self.is_up() || self.session.load().is_none() {
                self.mark_down(error);
            }
            drop(guard);
            sleep(Duration::from_millis(rand::random_range(100..400))).await;
        }
    }

    /// Connects, checks the server, marks it as up, and then watches it until the session breaks.
    async fn run_session(&self) -> Result<Infallible, RedisError> {
        let (context, broken) = (&self.context, CancellationToken::new());
        let marker_key = || context.keys.marker(self.tag.load(Relaxed));
        let quick = RedisConnection::open(&context.settings, &self.server, broken.clone())
            .await
            .map_err(RedisError::during_handshake)?;
        let checked = broken.run_until_cancelled(check_server(&quick, context, marker_key())).await;
        checked.unwrap_or(Err(RedisError::Closed)).map_err(RedisError::during_handshake)?;
        if context.clustered {
            self.loss.check(&quick, context, marker_key()).await?;
        }
        let session = Arc::new(MasterSession::new(quick, broken.clone()));
        self.session.store(Some(session.clone()));
        self.mark_up();
        loop {
            tokio::select! {
                biased;
                () = broken.cancelled() => return Err(RedisError::Closed),
                () = self.needs_ping.notified() => {
                    session.quick.send_within(&RedisCall::command("PING", ""), context.background_timeout()).await?;
                    self.mark_up();
                }
                () = sleep(LOSS_CHECKED_EVERY), if context.clustered => {
                    self.loss.check(&session.quick, context, marker_key()).await?;
                }
            }
        }
    }
}
