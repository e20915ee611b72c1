//! A statement that goes ahead of a query in its transaction, and asks about the query's types without running it.
//!
//! It takes the same locks as the query, so no table can change between the two.

use std::sync::LazyLock;

use serde_json::Value;
use tokio_postgres::Row;
use tokio_postgres::error::SqlState;

use super::bound_query::BoundQuery;
use super::postgres_json::{Format, PostgresRowWriter};
use crate::policy::sql::fold;

/// Divides by zero unless each column has a type that `PostgresRowWriter` can write. An error is the only way to stop a
/// query that has already been sent. In binary, a row of NULLs is its length and then each column's type and a -1.
static COLUMN_GUARD: LazyLock<String> = LazyLock::new(|| {
    let types: Vec<_> = PostgresRowWriter::type_ids().map(|oid| format!("{oid:08x}")).collect();
    format!(
        "1 / (encode(record_send(ROW(herdgate_row.*)), 'hex') ~ '^.{{8}}(?:(?:{})ffffffff)*$')::int",
        types.join("|")
    )
});

pub struct Inspection<'a> {
    bound: BoundQuery<'a>,
    /// Each text parameter that has a value: its number in the statement, and its position among the parameters.
    texts: Vec<(usize, usize)>,
    format: Format,
}

impl<'a> Inspection<'a> {
    pub fn new(bound: BoundQuery<'a>, numbered: &[usize], format: Format) -> Inspection<'a> {
        let is_given_text = |param: usize| bound.query.params[param].is_text() && !bound.bindings[param].is_empty();
        let texts = (1..).zip(numbered.iter().copied()).filter(|(_, param)| is_given_text(*param)).collect();
        Inspection { bound, texts, format }
    }

    /// `None` if there is nothing to ask about `query`.
    pub fn statement(&self, query: &str) -> Option<String> {
        let mut columns: Vec<_> = self.texts.iter().map(|(number, _)| format!("to_json(${number})::text")).collect();
        columns.extend((self.format == Format::Columns).then(|| COLUMN_GUARD.clone()));
        (!columns.is_empty()).then(|| {
            format!(
                "SELECT {} FROM (SELECT) AS herdgate_one \
                 LEFT JOIN (SELECT * FROM ({query}) AS herdgate_query WHERE false) AS herdgate_row ON true",
                columns.join(", ")
            )
        })
    }

    /// Whether the statement failed because the query's rows cannot be sent in `Format::Columns`.
    pub fn refused_columns(&self, error: &tokio_postgres::Error) -> bool {
        self.format == Format::Columns && error.code() == Some(&SqlState::DIVISION_BY_ZERO)
    }

    /// Whether each text folds like the value that the server read from it, which the statement's row holds as JSON.
    /// `2024-1-5` folds like the date `2024-01-05`, but `Jan 5 2024` does not.
    pub fn folds_alike(&self, row: Option<&Row>) -> bool {
        self.texts.iter().enumerate().all(|(column, (_, param))| {
            let Some(json) = row.and_then(|row| row.try_get::<_, &str>(column).ok()) else { return false };
            let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
            let read = match serde_json::from_str(json) {
                Ok(Value::Array(elements)) if self.bound.query.params[*param].is_list() => {
                    elements.iter().map(text).collect()
                }
                Ok(Value::String(text)) => vec![text],
                _ => vec![json.into()],
            };
            read.iter().map(|value| fold(value)).eq(self.bound.bindings[*param].iter().map(|value| fold(value)))
        })
    }
}
