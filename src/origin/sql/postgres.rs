//! The pool of connections to PostgreSQL.

use deadpool_postgres::{Manager, Object, Pool, PoolError};
use tokio::time::timeout;
use tokio_postgres::Config;
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::bound_query::BoundQuery;
use super::fault::Fault;
use super::postgres_errors::describe;
use super::postgres_tls;
use super::postgres_transaction::{Hints, Transaction};
use super::rows::QueryResult;
use super::timeouts::{GRACE, KEEPALIVE};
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

    pub(super) async fn run(&self, bound: BoundQuery<'_>, hints: &Hints) -> Result<QueryResult, Fault> {
        let client = timeout(bound.timeout, self.pool.get()).await.map_err(|_| Error::Timeout)?;
        let client = client.map_err(|error| match error {
            PoolError::Backend(error) => Error::Unreachable(describe(&error)),
            other => Error::Unreachable(other.to_string()),
        })?;
        let mut busy = Busy(None);
        let transaction = Transaction::new(busy.0.insert(client), &self.begin, bound, hints);
        let ended = timeout(bound.timeout + GRACE, transaction.run()).await;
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
