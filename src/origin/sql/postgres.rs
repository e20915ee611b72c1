//! Runs a query on PostgreSQL.

use std::error::Error as _;
use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;

use deadpool_postgres::{Manager, Object, Pool, PoolError};
use futures_util::TryStreamExt;
use futures_util::future::try_join3;
use tokio::time::timeout;
use tokio_postgres::config::SslMode;
use tokio_postgres::error::{DbError, SqlState};
use tokio_postgres::types::Type;
use tokio_postgres::{Config, Statement};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::postgres_json::Columns;
use super::postgres_params::{Literal, TYPINGS, has_alias};
use super::{Fault, GRACE, KEEPALIVE, Query, Rows, postgres_tls, unquoted};
use crate::config::{self, Tls};
use crate::origin::Error;
use crate::policy::sql::Returns;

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
    plain: String,
    /// The same query, with the server writing each row as JSON.
    wrapped: String,
    /// The parameter that each of `$1`, `$2` and so on stands for.
    numbered: Vec<usize>,
}

struct Prepared<'a> {
    statement: Statement,
    /// With `types`, its key in the connection's cache.
    text: &'a str,
    types: Vec<Type>,
    /// `None` if its rows come as JSON.
    columns: Option<Columns>,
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
        let begin = format!(
            "BEGIN READ ONLY; SET LOCAL timezone = 'UTC'; SET LOCAL extra_float_digits = 3; \
             SET LOCAL bytea_output = hex; SET LOCAL statement_timeout = {}",
            settings.timeout.as_millis()
        );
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
        let plain = query.sql.query.statement.render(|slot| {
            if !numbered.contains(&slot.param) {
                numbered.push(slot.param);
            }
            format!("${}", 1 + numbered.iter().take_while(|param| **param != slot.param).count())
        });
        // The cut keeps the driver from buffering a huge row.
        let wrapped = format!(
            "SELECT substr(json_send(row_to_json(herdgate_row.*)), 1, {}) FROM ({plain}) AS herdgate_row{}",
            query.entry_size + 1,
            if query.sql.query.returns == Returns::One { " LIMIT 2" } else { "" },
        );
        Run { query, client, plain, wrapped, numbered }
    }

    async fn prepare(&self) -> Result<Prepared<'_>, tokio_postgres::Error> {
        if self.query.sql.query.returns == Returns::Many {
            let plain = self.prepare_text(&self.plain).await?;
            if let columns @ Some(_) = Columns::new(plain.statement.columns()) {
                return Ok(Prepared { columns, ..plain });
            }
        }
        self.prepare_text(&self.wrapped).await
    }

    async fn prepare_text<'t>(&self, text: &'t str) -> Result<Prepared<'t>, tokio_postgres::Error> {
        let (params, last) = (&self.query.sql.query.params, self.query.typing.load(Relaxed));
        let attempt = async |typing: usize| {
            let types: Vec<_> = self.numbered.iter().map(|param| TYPINGS[typing].of(&params[*param])).collect();
            let statement = self.client.prepare_typed_cached(text, &types).await?;
            self.query.typing.store(typing, Relaxed);
            Ok::<_, tokio_postgres::Error>(Prepared { statement, text, types, columns: None })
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
            let prepared = match self.prepare().await {
                Ok(prepared) => prepared,
                Err(error) if is_lost(&error) => return Err(fault(error)),
                Err(error) => return Ok(Err(fault(error))),
            };
            let fresh = self.client.statement_cache.size() > known;
            let mut typed = self.numbered.iter().zip(prepared.statement.params());
            if let Some((param, _)) = typed.find(|(param, kind)| has_alias(&params[**param], &bindings[**param], kind))
            {
                if fresh {
                    return Ok(Err(Fault::Value(*param)));
                }
                // The column may have become text since the statement was prepared.
                self.client.statement_cache.remove(prepared.text, &prepared.types);
                continue;
            }
            let command = async |text| self.client.batch_execute(text).await.map_err(fault);
            // Each is sent when it is first polled, so the three share one round trip.
            let ((), bound, ()) = try_join3(command(begin), self.read(&prepared, &values), command("ROLLBACK")).await?;
            let refusal = match bound {
                Ok(result) => return Ok(result),
                Err(refusal) => refusal,
            };
            // A statement keeps the parameter and result types of the schema that it was prepared against.
            if !fresh && refusal.code() != Some(&SqlState::QUERY_CANCELED) {
                self.client.statement_cache.remove(prepared.text, &prepared.types);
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
        prepared: &Prepared<'_>,
        values: &[Literal],
    ) -> Result<Result<Result<Rows, Fault>, tokio_postgres::Error>, Fault> {
        let mut stream = pin!(match self.client.query_raw(&prepared.statement, values).await {
            Ok(stream) => stream,
            Err(error) if is_lost(&error) => return Err(fault(error)),
            Err(refusal) => return Ok(Err(refusal)),
        });
        let mut rows = self.query.rows();
        loop {
            match stream.try_next().await {
                Ok(Some(row)) => {
                    let pushed = rows.push(|json| {
                        let written = match &prepared.columns {
                            Some(columns) => columns.write(&row, json),
                            None => row.try_get(0).ok().map(|object| json.extend_from_slice(object)),
                        };
                        written.ok_or_else(|| Error::Broken("the database sent a malformed value".into()))
                    });
                    match pushed {
                        // Its limit ends the query by itself, so the connection can be kept.
                        Err(error) if self.query.sql.query.returns == Returns::One => return Ok(Ok(Err(error.into()))),
                        pushed => pushed?,
                    }
                }
                Ok(None) => return Ok(Ok(Ok(rows))),
                Err(error) => return Ok(Ok(Err(fault(error)))),
            }
        }
    }
}
