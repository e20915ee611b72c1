//! Runs a query on PostgreSQL. The server reads the parameters from text and writes the JSON, so every type stays exact.

use std::error::Error as _;
use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;

use bytes::BytesMut;
use deadpool_postgres::{Manager, Object, Pool, PoolError};
use futures_util::TryStreamExt;
use futures_util::future::try_join3;
use tokio::time::timeout;
use tokio_postgres::config::SslMode;
use tokio_postgres::error::{DbError, SqlState};
use tokio_postgres::types::{Format, IsNull, ToSql, Type, to_sql_checked};
use tokio_postgres::{Config, Statement};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{Fault, GRACE, KEEPALIVE, Query, Rows, postgres_tls};
use crate::body::BoxError;
use crate::config::{self, Tls};
use crate::origin::Error;
use crate::policy::ParamKind;
use crate::policy::sql::{Param, Returns};

pub struct Postgres {
    pub config: Config,
    pub tls: MakeRustlsConnect,
    pool: Pool,
    /// Settings last for one transaction, so that neither a query nor a pooler in between can carry them elsewhere.
    begin: String,
}

/// What the server is told of the parameters' types. No one way suits every query, so they are tried in turn.
#[derive(Clone, Copy, PartialEq)]
enum Typing {
    /// Text takes the type of what it is compared with, such as a date or an enum.
    AllButText,
    /// For `integer[] @> :ids`, or a function that takes no bigint.
    Inferred,
    /// For `:name IS NULL OR …`, which gives the server nothing to infer from.
    All,
}

const TYPINGS: [Typing; 3] = [Typing::AllButText, Typing::Inferred, Typing::All];

impl Typing {
    fn of(self, param: &Param) -> Type {
        let (single, list) = match param.kind {
            _ if self == Typing::Inferred => return Type::UNKNOWN,
            ParamKind::Int => (Type::INT8, Type::INT8_ARRAY),
            ParamKind::Decimal => (Type::NUMERIC, Type::NUMERIC_ARRAY),
            ParamKind::Bool => (Type::BOOL, Type::BOOL_ARRAY),
            ParamKind::Uuid => (Type::UUID, Type::UUID_ARRAY),
            ParamKind::Text | ParamKind::Pattern(_) if self == Typing::All => (Type::TEXT, Type::TEXT_ARRAY),
            ParamKind::Text | ParamKind::Pattern(_) => return Type::UNKNOWN,
        };
        if param.is_list() { list } else { single }
    }
}

/// A value in PostgreSQL's text format.
#[derive(Debug)]
struct Literal(Option<String>);

impl Literal {
    fn new(param: &Param, values: &[String]) -> Literal {
        if !param.is_list() || values.is_empty() {
            return Literal(values.first().cloned());
        }
        let quoted = values.iter().map(|value| format!("\"{}\"", value.replace('\\', "\\\\").replace('"', "\\\"")));
        Literal(Some(format!("{{{}}}", quoted.collect::<Vec<_>>().join(","))))
    }
}

impl ToSql for Literal {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, BoxError> {
        out.extend_from_slice(self.0.as_deref().unwrap_or_default().as_bytes());
        Ok(if self.0.is_some() { IsNull::No } else { IsNull::Yes })
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        Format::Text
    }

    to_sql_checked!();
}

/// The server's message without its detail and context, which quote rows and SQL.
pub fn describe(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(error), _) => format!("{} (SQLSTATE {})", error.message(), error.code().code()),
        (None, Some(source)) => format!("{error}: {source}"),
        (None, None) => error.to_string(),
    }
}

fn is_lost(error: &tokio_postgres::Error) -> bool {
    error.as_db_error().is_none_or(|error| error.code().code().starts_with("57P"))
}

fn fault(error: tokio_postgres::Error) -> Fault {
    match error.code() {
        Some(&SqlState::QUERY_CANCELED) => Error::Timeout.into(),
        _ if is_lost(&error) => Fault::Outdated(Error::Broken(describe(&error))),
        _ => Error::Broken(describe(&error)).into(),
    }
}

/// The number of the parameter that the server could not read. Its context has that as `$1` in any language.
fn unreadable(error: &DbError) -> Option<usize> {
    let context = error.where_().filter(|_| matches!(error.code().code().get(..2), Some("22" | "23")))?;
    context.lines().last()?.split_once('$')?.1.split(|letter: char| !letter.is_ascii_digit()).next()?.parse().ok()
}

/// A connection that goes back to the pool only if its query has ended. Dropping a future would not stop the server.
struct Busy<'a> {
    client: Option<Object>,
    tls: &'a MakeRustlsConnect,
}

impl Drop for Busy<'_> {
    fn drop(&mut self) {
        if let (Some(client), Ok(runtime)) = (self.client.take(), tokio::runtime::Handle::try_current()) {
            let (token, tls) = (Object::take(client).cancel_token(), self.tls.clone());
            runtime.spawn(async move { timeout(KEEPALIVE, token.cancel_query(tls)).await });
        }
    }
}

/// One run of a query on one connection.
struct Run<'a> {
    query: &'a Query,
    client: &'a Object,
    text: String,
    /// The parameter that each of `$1`, `$2` and so on stands for.
    numbered: Vec<usize>,
}

impl Postgres {
    pub fn new(server: &Config, settings: &config::Database) -> anyhow::Result<Postgres> {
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
        let begin = format!("BEGIN READ ONLY; SET LOCAL statement_timeout = {}", settings.timeout.as_millis());
        Ok(Postgres { config, tls, pool, begin })
    }

    pub(super) async fn run(&self, query: &Query, bindings: &[Vec<String>]) -> Result<Rows, Fault> {
        let client = timeout(query.timeout(), self.pool.get()).await.map_err(|_| Error::Timeout)?;
        let client = client.map_err(|error| match error {
            PoolError::Backend(error) => Error::Unreachable(describe(&error)),
            other => Error::Unreachable(other.to_string()),
        })?;
        let mut busy = Busy { client: None, tls: &self.tls };
        let run = Run::new(query, busy.client.insert(client));
        let ended = timeout(query.timeout() + GRACE, run.transact(&self.begin, bindings)).await;
        let result = ended.unwrap_or(Err(Error::Timeout.into())).inspect_err(|fault| {
            // What broke one connection has most likely broken the idle ones too.
            if matches!(fault, Fault::Outdated(_)) {
                self.pool.retain(|_, _| false);
            }
        })?;
        busy.client = None;
        result
    }
}

impl<'a> Run<'a> {
    fn new(query: &'a Query, client: &'a Object) -> Run<'a> {
        let mut numbered = Vec::new();
        let inner = query.sql.query.statement.render(|slot| {
            if !numbered.contains(&slot.param) {
                numbered.push(slot.param);
            }
            format!("${}", 1 + numbered.iter().take_while(|param| **param != slot.param).count())
        });
        // The result's type never changes with the schema, and the driver never has to buffer a huge row.
        let text = format!(
            "SELECT substr(json_send(row_to_json(herdgate_row.*)), 1, {}) FROM ({inner}) AS herdgate_row{}",
            query.entry_size + 1,
            if query.sql.query.returns == Returns::One { " LIMIT 2" } else { "" },
        );
        Run { query, client, text, numbered }
    }

    /// The statement, and the types under which the connection has cached it.
    async fn prepare(&self) -> Result<(Statement, Vec<Type>), tokio_postgres::Error> {
        let (params, last) = (&self.query.sql.query.params, self.query.typing.load(Relaxed));
        let attempt = async |typing: usize| {
            let types: Vec<_> = self.numbered.iter().map(|param| TYPINGS[typing].of(&params[*param])).collect();
            let statement = self.client.prepare_typed_cached(&self.text, &types).await?;
            self.query.typing.store(typing, Relaxed);
            Ok::<_, tokio_postgres::Error>((statement, types))
        };
        let first = attempt(last).await;
        if first.as_ref().is_err_and(|error| error.code().is_some_and(|code| code.code().starts_with("42"))) {
            for typing in (0..TYPINGS.len()).filter(|typing| *typing != last) {
                if let Ok(prepared) = attempt(typing).await {
                    return Ok(prepared);
                }
            }
        }
        first
    }

    /// An outer error leaves the connection in an unknown state.
    async fn transact(&self, begin: &str, bindings: &[Vec<String>]) -> Result<Result<Rows, Fault>, Fault> {
        let params = &self.query.sql.query.params;
        let values: Vec<_> =
            self.numbered.iter().map(|param| Literal::new(&params[*param], &bindings[*param])).collect();
        loop {
            let known = self.client.statement_cache.size();
            let (statement, types) = match self.prepare().await {
                Ok(prepared) => prepared,
                Err(error) if is_lost(&error) => return Err(fault(error)),
                Err(error) => return Ok(Err(fault(error))),
            };
            let fresh = self.client.statement_cache.size() > known;
            let command = async |text| self.client.batch_execute(text).await.map_err(fault);
            // Each is sent when it is first polled, so the three share one round trip.
            let ((), bound, ()) =
                try_join3(command(begin), self.read(&statement, &values), command("ROLLBACK")).await?;
            let refusal = match bound {
                Ok(result) => return Ok(result),
                Err(refusal) => refusal,
            };
            // A statement keeps the parameter types of the schema that it was prepared against.
            if !fresh && refusal.code() != Some(&SqlState::QUERY_CANCELED) {
                self.client.statement_cache.remove(&self.text, &types);
                continue;
            }
            let number = refusal.as_db_error().and_then(unreadable);
            let param = number.and_then(|number| self.numbered.get(number.checked_sub(1)?));
            return Ok(Err(param.map_or_else(|| fault(refusal), |param| Fault::Value(*param))));
        }
    }

    /// The middle error is the server's refusal to bind the values; the innermost arose while the query ran.
    async fn read(
        &self,
        statement: &Statement,
        values: &[Literal],
    ) -> Result<Result<Result<Rows, Fault>, tokio_postgres::Error>, Fault> {
        let mut stream = pin!(match self.client.query_raw(statement, values).await {
            Ok(stream) => stream,
            Err(error) if is_lost(&error) => return Err(fault(error)),
            Err(refusal) => return Ok(Err(refusal)),
        });
        let mut rows = self.query.rows();
        loop {
            match stream.try_next().await {
                Ok(Some(row)) => {
                    let object: &[u8] = row.try_get(0).map_err(|error| Error::Broken(describe(&error)))?;
                    rows.push(|json| {
                        json.extend_from_slice(object);
                        Ok(())
                    })?;
                }
                Ok(None) => return Ok(Ok(Ok(rows))),
                Err(error) => return Ok(Ok(Err(fault(error)))),
            }
        }
    }
}
