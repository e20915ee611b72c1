//! A statement that goes ahead of a query in its transaction, and asks about the query's types without running it.
//!
//! It takes the same locks as the query, so no table can change between the two.

use std::sync::LazyLock;

use serde_json::Value;
use tokio_postgres::Row;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::Type;

use super::postgres::fault;
use super::postgres_json::{Columns, FIRST_USER_OID, Format};
use super::spelling::Spelling;
use super::{Call, Fault};

/// Divides by zero unless each column has a type that `Columns` can write. An error is the only way to stop a query
/// that has already been sent. In binary, a row of NULLs is its length and then each column's type and a -1.
static COLUMN_GUARD: LazyLock<String> = LazyLock::new(|| {
    let types: Vec<_> = Columns::type_ids().map(|oid| format!("{oid:08x}")).collect();
    format!(
        "1 / (encode(record_send(ROW(herdgate_row.*)), 'hex') ~ '^.{{8}}(?:(?:{})ffffffff)*$')::int",
        types.join("|")
    )
});

/// The row has this many columns for each text parameter, and one more that all of them share.
const COLUMNS_PER_PARAM: usize = 3;

pub struct Inspection<'a> {
    call: Call<'a>,
    /// Each text parameter that has a value: its number in the statement, and its position among the parameters.
    texts: Vec<(usize, usize)>,
    format: Format,
}

/// What the server made of one text parameter.
struct Reading {
    /// For a list, that of its elements. `None` if it is not built in.
    kind: Option<Type>,
    is_enum: bool,
    /// Whether the server writes each value as the client did.
    is_unchanged: bool,
}

impl<'a> Inspection<'a> {
    pub fn new(call: Call<'a>, numbered: &[usize], format: Format) -> Inspection<'a> {
        let is_given_text = |param: usize| call.params[param].is_text() && !call.bindings[param].is_empty();
        let texts = (1..).zip(numbered.iter().copied()).filter(|(_, param)| is_given_text(*param)).collect();
        Inspection { call, texts, format }
    }

    /// `None` if there is nothing to ask about `query`.
    pub fn statement(&self, query: &str) -> Option<String> {
        let mut columns = Vec::new();
        for (number, param) in &self.texts {
            let mut kind = format!("pg_typeof(${number})::oid");
            if self.call.params[*param].is_list() {
                kind = format!("(SELECT typelem FROM pg_catalog.pg_type WHERE oid = {kind})");
            }
            let is_enum = format!("EXISTS (SELECT FROM pg_catalog.pg_enum WHERE enumtypid = {kind})");
            let own: [_; COLUMNS_PER_PARAM] = [kind, is_enum, format!("to_json(${number})::text")];
            columns.extend(own);
        }
        if !self.texts.is_empty() {
            columns.push(format!(
                "EXISTS (SELECT FROM pg_catalog.pg_collation WHERE oid >= {FIRST_USER_OID} AND NOT collisdeterministic)"
            ));
        }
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

    /// One for each parameter, from the statement's row. An integer in any but its plain spelling is invalid.
    pub fn spellings(&self, row: Option<&Row>) -> Result<Vec<Spelling>, Fault> {
        let mut spellings = vec![Spelling::Unknown; self.call.params.len()];
        let Some(row) = row.filter(|_| !self.texts.is_empty()) else { return Ok(spellings) };
        // Such a collation can make different texts equal, and nothing tells which columns the query compares with.
        let has_loose_collation: bool = row.try_get(COLUMNS_PER_PARAM * self.texts.len()).map_err(fault)?;
        for (index, (_, param)) in self.texts.iter().enumerate() {
            let reading = Reading::new(row, COLUMNS_PER_PARAM * index, &self.call.bindings[*param]).map_err(fault)?;
            spellings[*param] = match reading.kind {
                Some(Type::INT2 | Type::INT4 | Type::INT8) if !reading.is_unchanged => {
                    return Err(Fault::Value(*param));
                }
                Some(Type::TEXT | Type::VARCHAR) if !has_loose_collation => Spelling::Bytewise,
                _ if !reading.has_one_spelling() => Spelling::Unknown,
                _ if reading.is_unchanged => Spelling::Canonical,
                _ => Spelling::Other,
            };
        }
        Ok(spellings)
    }
}

impl Reading {
    fn new(row: &Row, first: usize, values: &[String]) -> Result<Reading, tokio_postgres::Error> {
        let written = match serde_json::from_str(row.try_get(first + 2)?).unwrap_or_default() {
            Value::Array(elements) => elements,
            single => vec![single],
        };
        let text = |value: Value| if let Value::String(text) = value { text } else { value.to_string() };
        Ok(Reading {
            kind: Type::from_oid(row.try_get(first)?),
            is_enum: row.try_get(first + 1)?,
            is_unchanged: written.into_iter().map(text).eq(values.iter().map(String::as_str)),
        })
    }

    /// Whether the server writes equal values of the type alike. It does not for numerics: `7.5` equals `7.50`.
    fn has_one_spelling(&self) -> bool {
        const TYPES: [Type; 7] = [Type::INT2, Type::INT4, Type::INT8, Type::UUID, Type::BOOL, Type::DATE, Type::INET];
        self.is_enum || self.kind.as_ref().is_some_and(|kind| TYPES.contains(kind))
    }
}
