//! Answers the requests of one SQL route with HTTP responses.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{self, HeaderValue};
use http::{Response, StatusCode};

use super::bound_query::BoundQuery;
use super::database::Database;
use super::fault::Fault;
use super::postgres_transaction::Hints;
use super::rows::QueryResult;
use crate::body::Body;
use crate::origin::{Empty, Error};
use crate::policy::sql::{BadValue, Returns, Sql};

const PLAIN_TEXT: HeaderValue = HeaderValue::from_static("text/plain; charset=utf-8");

/// One route's query on its database.
pub struct SqlOrigin {
    sql: Arc<Sql>,
    database: Arc<Database>,
    entry_size: usize,
    hints: Hints,
}

impl SqlOrigin {
    pub fn new(sql: Arc<Sql>, database: Arc<Database>, entry_size: usize) -> SqlOrigin {
        SqlOrigin { sql, database, entry_size, hints: Hints::default() }
    }

    pub fn timeout(&self) -> Duration {
        self.database.settings.timeout
    }

    /// Takes only the target, so that no request header can affect an answer that every client will get.
    pub async fn answer(&self, target: &str) -> Result<Response<Body>, Error> {
        let Ok(bindings) = self.sql.bindings(target) else { return Ok(not_found()) };
        let query = &self.sql.query;
        let bound = BoundQuery { query, bindings: &bindings, entry_size: self.entry_size, timeout: self.timeout() };
        match self.database.run(bound, &self.hints).await {
            Ok(result) if result.is_purgeable => Ok(self.response(result)),
            Ok(result) => Ok(self.unstored_response(result)),
            Err(Fault::Value(param)) if query.params[param].in_path => Ok(not_found()),
            Err(Fault::Value(param)) => {
                let name = query.params[param].name.clone();
                let bad = BadValue { name, cause: "is not a valid value of its type".into() };
                Ok(null_answer(StatusCode::BAD_REQUEST, PLAIN_TEXT, format!("{bad}\n").into()))
            }
            Err(Fault::Outdated(error) | Fault::Final(error)) => Err(error),
        }
    }

    fn response(&self, result: QueryResult) -> Response<Body> {
        if result.is_empty && self.sql.query.returns == Returns::One { not_found() } else { json(result) }
    }

    fn unstored_response(&self, result: QueryResult) -> Response<Body> {
        // The cache puts the route's `null_response` only into what it stores.
        let mut response = match self.sql.null_response.as_ref().filter(|_| result.is_empty) {
            Some(null) => null_answer(null.status, null.content_type.clone(), null.body.clone()),
            None => self.response(result),
        };
        response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
        response
    }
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
    null_answer(StatusCode::NOT_FOUND, PLAIN_TEXT, "not found\n".into())
}

/// A response that says that there is nothing at the URL. It is stored as a null entry, so asking again runs no query.
fn null_answer(status: StatusCode, content_type: HeaderValue, body: Bytes) -> Response<Body> {
    let mut response = Response::new(Body::from(body));
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, content_type);
    response.extensions_mut().insert(Empty);
    response
}
