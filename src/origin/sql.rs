//! A database as an origin: it runs a route's query, and makes an ordinary response of the rows.

mod listen;
mod mysql;
mod mysql_json;
mod postgres;
mod postgres_json;
mod postgres_params;
mod postgres_tls;
mod rows;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use http::header::{self, HeaderValue};
use http::{Response, StatusCode};

use super::{Empty, Error};
use crate::body::Body;
use crate::config::{self, DatabaseUrl};
use crate::policy::sql::{BadValue, Returns, Sql};
use rows::Rows;

pub use listen::Listener;

/// The server's own timeout gets this long to end a query first, which keeps the connection.
const GRACE: Duration = Duration::from_millis(250);
/// Finds connections whose server has vanished without a word.
const KEEPALIVE: Duration = Duration::from_secs(30);

/// A pool. It connects when it is first asked.
pub struct Database {
    pub settings: config::Database,
    driver: Driver,
}

enum Driver {
    Postgres(Box<postgres::Postgres>),
    MySql(mysql::MySql),
}

/// One route's query on its database.
pub struct Query {
    sql: Arc<Sql>,
    database: Arc<Database>,
    entry_size: usize,
    /// Which way of typing the parameters PostgreSQL last accepted.
    typing: AtomicUsize,
}

/// Why a query gave no rows to send.
enum Fault {
    /// The value of the parameter at this position is none of the type that the query compares it with.
    Value(usize),
    /// The connection or its prepared statement has outlived the server or the schema, so another try may work.
    Outdated(Error),
    Final(Error),
}

impl From<Error> for Fault {
    fn from(error: Error) -> Fault {
        Fault::Final(error)
    }
}

impl Database {
    pub fn new(settings: config::Database) -> anyhow::Result<Database> {
        let driver = match &settings.server {
            DatabaseUrl::Postgres(server) => Driver::Postgres(postgres::Postgres::new(server, &settings)?.into()),
            DatabaseUrl::MySql(server) => Driver::MySql(mysql::MySql::new(server, &settings)?),
        };
        Ok(Database { settings, driver })
    }

    /// Opens a connection of its own. Whatever is committed after this returns is heard.
    pub async fn listen(&self) -> Result<Listener, Error> {
        match (&self.driver, &self.settings.listen) {
            (Driver::Postgres(postgres), Some(channel)) => {
                Listener::open(postgres, channel, self.settings.timeout).await
            }
            _ => Err(Error::Unreachable("the database has no channel to listen on".into())),
        }
    }
}

impl Query {
    pub fn new(sql: Arc<Sql>, database: Arc<Database>, entry_size: usize) -> Query {
        Query { sql, database, entry_size, typing: AtomicUsize::new(0) }
    }

    pub fn timeout(&self) -> Duration {
        self.database.settings.timeout
    }

    /// Takes the target alone, so that no header can bear on an answer that every client will get.
    pub async fn answer(&self, target: &str) -> Result<Response<Body>, Error> {
        let Ok(bindings) = self.sql.bindings(target) else { return Ok(not_found()) };
        let mut result = self.run(&bindings).await;
        if matches!(result, Err(Fault::Outdated(_))) {
            result = self.run(&bindings).await;
        }
        let query = &self.sql.query;
        match result {
            Ok(rows) if rows.is_empty() && query.returns == Returns::One => Ok(not_found()),
            Ok(rows) => Ok(json(rows)),
            Err(Fault::Value(param)) if query.params[param].in_path => Ok(not_found()),
            Err(Fault::Value(param)) => {
                let name = query.params[param].name.clone();
                let bad = BadValue { name, cause: "is not a valid value of its type".into() };
                Ok(nothing(StatusCode::BAD_REQUEST, format!("{bad}\n")))
            }
            Err(Fault::Outdated(error) | Fault::Final(error)) => Err(error),
        }
    }

    async fn run(&self, bindings: &[Vec<String>]) -> Result<Rows, Fault> {
        match &self.database.driver {
            Driver::Postgres(postgres) => postgres.run(self, bindings).await,
            Driver::MySql(mysql) => mysql.run(self, bindings).await,
        }
    }

    fn rows(&self) -> Rows {
        Rows::new(self.sql.query.returns, self.entry_size)
    }
}

/// A server's complaint about a value without what it quotes, which may be a client's secret, a row or SQL.
fn unquoted(message: &str, quote: char) -> String {
    let Some((before, rest)) = message.split_once(quote) else { return message.into() };
    format!("{before}…{}", rest.rsplit_once(quote).map_or("", |(_, after)| after))
}

fn json(rows: Rows) -> Response<Body> {
    let (empty, body) = (rows.is_empty(), rows.finish());
    let (length, hash) = (body.len(), blake3::hash(&body).to_hex());
    let mut response = Response::new(Body::from(body));
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    headers.insert(header::CONTENT_LENGTH, length.into());
    headers.extend(HeaderValue::try_from(format!("\"{}\"", &hash[..32])).map(|tag| (header::ETAG, tag)));
    if empty {
        response.extensions_mut().insert(Empty);
    }
    response
}

fn not_found() -> Response<Body> {
    nothing(StatusCode::NOT_FOUND, "not found\n".into())
}

/// Becomes a null entry, so that asking again costs no query.
fn nothing(status: StatusCode, text: String) -> Response<Body> {
    let mut response = Response::new(Body::from(text));
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    response.extensions_mut().insert(Empty);
    response
}
