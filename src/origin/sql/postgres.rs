//! The pool of connections to PostgreSQL, and what the server's errors mean.

use std::error::Error as _;

use deadpool_postgres::{Manager, Object, Pool, PoolError};
use tokio::time::timeout;
use tokio_postgres::Config;
use tokio_postgres::config::SslMode;
use tokio_postgres::error::{DbError, Severity, SqlState};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::postgres_transaction::Transaction;
use super::{Call, Fault, GRACE, KEEPALIVE, Query, QueryResult, postgres_tls, unquoted};
use crate::config::{self, Tls};
use crate::origin::Error;

/// Makes the server stop a query whose connection has been closed. A cancel request would do that too, but it can
/// crash PgBouncer 1.18. A server that lacks the setting stops the query at its next write or at its timeout.
const WATCH_CLIENT: &str = "SELECT set_config('client_connection_check_interval', '250', true) \
     WHERE current_setting('client_connection_check_interval', true) IS NOT NULL AND strpos(version(), 'linux') > 0";

pub struct Postgres {
    pub config: Config,
    pub tls: MakeRustlsConnect,
    pool: Pool,
    /// Settings last for one transaction, so that neither a query nor a pooler in between can carry them elsewhere.
    begin: String,
}

/// The server's message without its detail and context, which quote rows and SQL.
pub fn describe(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(error), _) => {
            let (message, code) = (error.message(), error.code().code());
            // A syntax error at no place in the query is one in a value, such as a tsquery.
            let of_value = code.starts_with("22") || (code.starts_with("42") && error.position().is_none());
            format!("{} (SQLSTATE {code})", if of_value { unquoted(message, '"') } else { message.into() })
        }
        (None, Some(source)) => format!("{error}: {source}"),
        (None, None) => error.to_string(),
    }
}

/// Whether the connection has ended. A pooler reports the loss of its own connection to the server as a fatal error.
pub fn is_lost(error: &tokio_postgres::Error) -> bool {
    let is_fatal = |error: &DbError| error.parsed_severity() == Some(Severity::Fatal) || error.severity() == "FATAL";
    error.as_db_error().is_none_or(|error| is_fatal(error) || error.code().code().starts_with("57P"))
}

pub fn fault(error: tokio_postgres::Error) -> Fault {
    match error.code() {
        Some(&SqlState::QUERY_CANCELED) => Error::Timeout.into(),
        _ if is_lost(&error) => Fault::Outdated(Error::Broken(describe(&error))),
        _ => Error::Broken(describe(&error)).into(),
    }
}

/// A connection that goes back to the pool only if its query has ended, and is closed otherwise.
struct Busy(Option<Object>);

impl Drop for Busy {
    fn drop(&mut self) {
        drop(self.0.take().map(Object::take));
    }
}

impl Postgres {
    pub fn new(server: &Config, settings: &config::DatabaseConfig) -> anyhow::Result<Postgres> {
        let mut config = server.clone();
        config.keepalives_idle(server.get_keepalives_idle().min(KEEPALIVE));
        config.application_name(server.get_application_name().unwrap_or("herdgate"));
        config.ssl_mode(match settings.tls {
            Tls::Off => SslMode::Disable,
            Tls::Opportunistic => SslMode::Prefer,
            Tls::Verified => SslMode::Require,
        });
        let tls = postgres_tls::connector(settings)?;
        let pool = Pool::builder(Manager::new(config.clone(), tls.clone())).max_size(settings.pool).build()?;
        let begin = format!(
            "BEGIN READ ONLY; SET LOCAL timezone = 'UTC'; SET LOCAL extra_float_digits = 3; \
             SET LOCAL bytea_output = hex; SET LOCAL statement_timeout = {}; {WATCH_CLIENT}",
            settings.timeout.as_millis()
        );
        Ok(Postgres { config, tls, pool, begin })
    }

    pub(super) async fn run(&self, query: &Query, call: Call<'_>) -> Result<QueryResult, Fault> {
        let client = timeout(query.timeout(), self.pool.get()).await.map_err(|_| Error::Timeout)?;
        let client = client.map_err(|error| match error {
            PoolError::Backend(error) => Error::Unreachable(describe(&error)),
            other => Error::Unreachable(other.to_string()),
        })?;
        let mut busy = Busy(None);
        let transaction = Transaction::new(busy.0.insert(client), &self.begin, query, call);
        let ended = timeout(query.timeout() + GRACE, transaction.run()).await;
        let result = ended.unwrap_or(Err(Error::Timeout.into())).inspect_err(|fault| {
            // What broke one connection has most likely broken the idle ones too.
            if matches!(fault, Fault::Outdated(_)) {
                self.pool.retain(|_, _| false);
            }
        })?;
        busy.0 = None;
        result
    }
}
