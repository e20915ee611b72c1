//! A database as an origin: it runs a route's query, and makes an ordinary response of the rows.

mod listen;
mod mysql;
mod mysql_json;
mod postgres;
mod postgres_inspection;
mod postgres_json;
mod postgres_params;
mod postgres_tls;
mod postgres_transaction;
mod rows;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{self, HeaderValue};
use http::{Response, StatusCode};

use super::{Empty, Error};
use crate::body::Body;
use crate::config::{self, DatabaseUrl};
use crate::policy::sql::{BadValue, Param, Returns, Sql, Statement};
use postgres_transaction::Hints;
use rows::Rows;

pub use listen::Listener;

/// The server's own timeout gets this long to end a query first, which keeps the connection.
const GRACE: Duration = Duration::from_millis(250);
/// Finds connections whose server has vanished without a word.
const KEEPALIVE: Duration = Duration::from_secs(30);
const PLAIN_TEXT: HeaderValue = HeaderValue::from_static("text/plain; charset=utf-8");

/// A pool. It connects when it is first asked.
pub struct Database {
    pub settings: config::DatabaseConfig,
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
    hints: Hints,
}

/// A statement with the values to run it with.
#[derive(Clone, Copy)]
struct Call<'a> {
    statement: &'a Statement,
    params: &'a [Param],
    /// The values of each of `params`. No value stands for NULL.
    bindings: &'a [Vec<String>],
}

struct QueryResult {
    json: Vec<u8>,
    is_empty: bool,
    /// False if the server read a text as a value that folds otherwise, so that a purge of that value would miss it.
    is_purgeable: bool,
}

impl QueryResult {
    fn new(rows: Rows, is_purgeable: bool) -> QueryResult {
        QueryResult { is_empty: rows.is_empty(), json: rows.finish(), is_purgeable }
    }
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
    pub fn new(settings: config::DatabaseConfig) -> anyhow::Result<Database> {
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
        Query { sql, database, entry_size, hints: Hints::default() }
    }

    pub fn timeout(&self) -> Duration {
        self.database.settings.timeout
    }

    /// Takes the target alone, so that no header can bear on an answer that every client will get.
    pub async fn answer(&self, target: &str) -> Result<Response<Body>, Error> {
        let Ok(bindings) = self.sql.bindings(target) else { return Ok(not_found()) };
        let query = &self.sql.query;
        let call = Call { statement: &query.statement, params: &query.params, bindings: &bindings };
        match self.run(call).await {
            Ok(result) if result.is_purgeable => Ok(self.response(result)),
            Ok(result) => Ok(self.unstored_response(result)),
            Err(Fault::Value(param)) if query.params[param].in_path => Ok(not_found()),
            Err(Fault::Value(param)) => {
                let name = query.params[param].name.clone();
                let bad = BadValue { name, cause: "is not a valid value of its type".into() };
                Ok(nothing(StatusCode::BAD_REQUEST, PLAIN_TEXT, format!("{bad}\n").into()))
            }
            Err(Fault::Outdated(error) | Fault::Final(error)) => Err(error),
        }
    }

    async fn run(&self, call: Call<'_>) -> Result<QueryResult, Fault> {
        let attempt = async || match &self.database.driver {
            Driver::Postgres(postgres) => postgres.run(self, call).await,
            Driver::MySql(mysql) => Ok(QueryResult::new(mysql.run(self, call).await?, true)),
        };
        match attempt().await {
            Err(Fault::Outdated(_)) => attempt().await,
            result => result,
        }
    }

    fn response(&self, result: QueryResult) -> Response<Body> {
        if result.is_empty && self.sql.query.returns == Returns::One { not_found() } else { json(result) }
    }

    fn unstored_response(&self, result: QueryResult) -> Response<Body> {
        // The cache puts the route's `null_response` only into what it stores.
        let mut response = match self.sql.null_response.as_ref().filter(|_| result.is_empty) {
            Some(null) => nothing(null.status, null.content_type.clone(), null.body.clone()),
            None => self.response(result),
        };
        response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
        response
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

fn json(QueryResult { json: body, is_empty, .. }: QueryResult) -> Response<Body> {
    let (length, hash) = (body.len(), blake3::hash(&body).to_hex());
    let mut response = Response::new(Body::from(body));
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    headers.insert(header::CONTENT_LENGTH, length.into());
    headers.extend(HeaderValue::try_from(format!("\"{}\"", &hash[..32])).map(|tag| (header::ETAG, tag)));
    if is_empty {
        response.extensions_mut().insert(Empty);
    }
    response
}

fn not_found() -> Response<Body> {
    nothing(StatusCode::NOT_FOUND, PLAIN_TEXT, "not found\n".into())
}

/// If it is stored it becomes a null entry, so that asking again costs no query.
fn nothing(status: StatusCode, content_type: HeaderValue, body: Bytes) -> Response<Body> {
    let mut response = Response::new(Body::from(body));
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, content_type);
    response.extensions_mut().insert(Empty);
    response
}
