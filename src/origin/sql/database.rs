//! One configured database, of either kind.

use super::bound_query::BoundQuery;
use super::fault::Fault;
use super::listen::Listener;
use super::postgres_transaction::Hints;
use super::rows::QueryResult;
use super::{mysql, postgres};
use crate::config::{self, DatabaseUrl};
use crate::origin::Error;

/// A database and its pool of connections. It does not connect until the first query.
pub struct Database {
    pub settings: config::DatabaseConfig,
    pool: ConnectionPool,
}

enum ConnectionPool {
    Postgres(Box<postgres::Postgres>),
    MySql(mysql::MySql),
}

impl Database {
    pub fn new(settings: config::DatabaseConfig) -> anyhow::Result<Database> {
        let pool = match &settings.server {
            DatabaseUrl::Postgres(server) => {
                ConnectionPool::Postgres(postgres::Postgres::new(server, &settings)?.into())
            }
            DatabaseUrl::MySql(server) => ConnectionPool::MySql(mysql::MySql::new(server, &settings)?),
        };
        Ok(Database { settings, pool })
    }

    /// Opens a connection outside the pool, which receives each notification that is committed after this returns.
    pub async fn listen(&self) -> Result<Listener, Error> {
        match (&self.pool, &self.settings.listen) {
            (ConnectionPool::Postgres(postgres), Some(channel)) => {
                Listener::open(postgres, channel, self.settings.timeout).await
            }
            _ => Err(Error::Unreachable("the database has no channel to listen on".into())),
        }
    }

    /// Runs a query. If its connection or its prepared statement turns out to be outdated, it is run once more.
    pub(super) async fn run(&self, bound: BoundQuery<'_>, hints: &Hints) -> Result<QueryResult, Fault> {
        let attempt = async || match &self.pool {
            ConnectionPool::Postgres(postgres) => postgres.run(bound, hints).await,
            ConnectionPool::MySql(mysql) => Ok(QueryResult::new(mysql.run(bound).await?, true)),
        };
        match attempt().await {
            Err(Fault::Outdated(_)) => attempt().await,
            result => result,
        }
    }
}
