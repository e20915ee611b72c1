//! Runs a query on one PostgreSQL connection, as one transaction in one round trip.
//!
//! A pooler may give each transaction to another server connection, where a statement's name means nothing or
//! something else. So every statement is unnamed. The driver makes named statements of its own to look up a result
//! column's type that is not built in, so no result may have such a column.

use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use futures_util::TryStreamExt;
use futures_util::future::try_join4;
use tokio_postgres::error::DbError;
use tokio_postgres::types::Type;
use tokio_postgres::{Client, Row};

use super::bound_query::BoundQuery;
use super::fault::Fault;
use super::postgres_errors::{fault, is_lost};
use super::postgres_inspection::Inspection;
use super::postgres_json::{BadEncoding, Format, PostgresRowWriter};
use super::postgres_params::{Literal, TYPINGS, Typing};
use super::rows::{QueryResult, Rows};
use crate::origin::Error;
use crate::policy::sql::Returns;

/// What worked the last time that a route's query ran. It is tried first, which saves round trips.
#[derive(Default)]
pub struct Hints {
    /// A position in `TYPINGS`.
    typing: AtomicUsize,
    /// The result has a column that only the server can write as JSON.
    needs_json: AtomicBool,
}

/// How one attempt ended, with the connection ready for the next.
enum AttemptResult {
    Done(Result<QueryResult, Fault>),
    /// The server did not accept the statement or its values.
    Refused(tokio_postgres::Error),
    /// The result cannot be sent in `Format::Columns`.
    NeedsJson,
}

enum Fetched {
    Rows(Rows),
    Refused(tokio_postgres::Error),
    Failed(Fault),
}

pub struct Transaction<'a> {
    client: &'a Client,
    begin: &'a str,
    bound: BoundQuery<'a>,
    hints: &'a Hints,
    /// The statement, with `$1`, `$2` and so on for its parameters.
    text: String,
    /// The parameter that each of those stands for.
    numbered: Vec<usize>,
}

/// The number of the parameter that the server could not read. Its context has that as `$1` in any language.
fn unreadable(error: &DbError) -> Option<usize> {
    let context = error.where_().filter(|_| matches!(error.code().code().get(..2), Some("22" | "23")))?;
    context.lines().last()?.split_once('$')?.1.split(|letter: char| !letter.is_ascii_digit()).next()?.parse().ok()
}

/// Whether the server might accept the statement with its parameters typed in another way.
fn may_be_mistyped(error: &tokio_postgres::Error) -> bool {
    error.code().is_some_and(|code| code.code().starts_with("42"))
}

impl<'a> Transaction<'a> {
    pub fn new(client: &'a Client, begin: &'a str, bound: BoundQuery<'a>, hints: &'a Hints) -> Transaction<'a> {
        let mut numbered = Vec::new();
        let text = bound.query.statement.render(|placeholder| {
            if !numbered.contains(&placeholder.param) {
                numbered.push(placeholder.param);
            }
            format!("${}", 1 + numbered.iter().take_while(|param| **param != placeholder.param).count())
        });
        Transaction { client, begin, bound, hints, text, numbered }
    }

    /// An outer error leaves the connection in an unknown state.
    pub async fn run(&self) -> Result<Result<QueryResult, Fault>, Fault> {
        let hints = self.hints;
        let is_list = self.bound.query.returns == Returns::Many;
        let mut format = if is_list && !hints.needs_json.load(Relaxed) { Format::Columns } else { Format::Json };
        let hinted = hints.typing.load(Relaxed);
        let mut others = (0..TYPINGS.len()).filter(|typing| *typing != hinted && !self.numbered.is_empty());
        let (mut typing, mut first_refusal) = (hinted, None);
        loop {
            match self.attempt(TYPINGS[typing], format).await? {
                AttemptResult::NeedsJson => format = Format::Json,
                AttemptResult::Refused(error) if may_be_mistyped(&error) => {
                    let error = first_refusal.take().unwrap_or(error);
                    let Some(next) = others.next() else { return Ok(Err(fault(error))) };
                    (typing, first_refusal) = (next, Some(error));
                }
                AttemptResult::Refused(error) => return Ok(Err(self.blame(error))),
                AttemptResult::Done(result) => {
                    if result.is_ok() {
                        hints.typing.store(typing, Relaxed);
                        hints.needs_json.store(format == Format::Json, Relaxed);
                    }
                    return Ok(result);
                }
            }
        }
    }

    fn blame(&self, refusal: tokio_postgres::Error) -> Fault {
        let number = refusal.as_db_error().and_then(unreadable);
        let param = number.and_then(|number| self.numbered.get(number.checked_sub(1)?));
        param.map_or_else(|| fault(refusal), |param| Fault::Value(*param))
    }

    async fn attempt(&self, typing: Typing, format: Format) -> Result<AttemptResult, Fault> {
        let (params, bindings) = (&self.bound.query.params, self.bound.bindings);
        let literals: Vec<_> =
            self.numbered.iter().map(|param| Literal::new(&params[*param], &bindings[*param])).collect();
        let types = self.numbered.iter().map(|param| typing.of(&params[*param]));
        let values: Vec<_> = literals.iter().zip(types).collect();
        let inspection = Inspection::new(self.bound, &self.numbered, format);
        let command = async |text| self.client.batch_execute(text).await.map_err(fault);
        // Each is sent when it is first polled, so the four share one round trip.
        let ((), inspected, fetched, ()) = try_join4(
            command(self.begin),
            self.inspect(&inspection, &values),
            self.fetch(format, &values),
            command("ROLLBACK"),
        )
        .await?;
        Ok(match (inspected, fetched) {
            (Err(error), _) if inspection.refused_columns(&error) => AttemptResult::NeedsJson,
            (Err(error), _) | (_, Fetched::Refused(error)) => AttemptResult::Refused(error),
            (_, Fetched::Failed(fault)) => AttemptResult::Done(Err(fault)),
            (Ok(row), Fetched::Rows(rows)) => {
                AttemptResult::Done(Ok(QueryResult::new(rows, inspection.folds_alike(row.as_ref()))))
            }
        })
    }

    /// An inner error has aborted the transaction, so the server refuses the query that follows.
    async fn inspect(
        &self,
        inspection: &Inspection<'_>,
        values: &[(&Literal, Type)],
    ) -> Result<Result<Option<Row>, tokio_postgres::Error>, Fault> {
        let Some(text) = inspection.statement(&self.text) else { return Ok(Ok(None)) };
        let rows = async { self.client.query_typed_raw(&text, values.to_vec()).await?.try_collect::<Vec<_>>().await };
        match rows.await {
            Err(error) if is_lost(&error) => Err(fault(error)),
            rows => Ok(rows.map(|mut rows| rows.pop())),
        }
    }

    async fn fetch(&self, format: Format, values: &[(&Literal, Type)]) -> Result<Fetched, Fault> {
        let returns_one = self.bound.query.returns == Returns::One;
        let text = match format {
            Format::Columns => &self.text,
            // Cutting the JSON at the size limit keeps the driver from buffering a huge row.
            Format::Json => &format!(
                "SELECT substr(json_send(row_to_json(herdgate_row.*)), 1, {}) FROM ({}) AS herdgate_row{}",
                self.bound.entry_size + 1,
                self.text,
                if returns_one { " LIMIT 2" } else { "" },
            ),
        };
        let mut stream = pin!(match self.client.query_typed_raw(text, values.to_vec()).await {
            Ok(stream) => stream,
            Err(error) if is_lost(&error) => return Err(fault(error)),
            Err(refusal) => return Ok(Fetched::Refused(refusal)),
        });
        let (mut rows, mut writer) = (self.bound.rows(), None);
        loop {
            let row = match stream.try_next().await {
                Ok(Some(row)) => row,
                Ok(None) => return Ok(Fetched::Rows(rows)),
                Err(error) => return Ok(Fetched::Failed(fault(error))),
            };
            let pushed = rows.push(|json| {
                let written = match format {
                    Format::Columns => {
                        let writer = writer.get_or_insert_with(|| PostgresRowWriter::new(row.columns()));
                        writer.as_ref().ok_or(BadEncoding).and_then(|writer| writer.write(&row, json))
                    }
                    Format::Json => row.try_get(0).map(|object| json.extend_from_slice(object)).or(Err(BadEncoding)),
                };
                written.map_err(|BadEncoding| Error::Broken("the database sent a malformed value".into()))
            });
            match pushed {
                // The `LIMIT 2` ends the query, so the connection can be kept.
                Err(error) if returns_one => return Ok(Fetched::Failed(error.into())),
                pushed => pushed?,
            }
        }
    }
}
