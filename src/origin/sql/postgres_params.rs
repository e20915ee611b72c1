//! Parameters for PostgreSQL. They are sent as text, so that the server reads each as whatever type it needs.

use bytes::BytesMut;
use tokio_postgres::types::{Format, IsNull, ToSql, Type, to_sql_checked};

use crate::body::BoxError;
use crate::policy::ParamKind;
use crate::policy::sql::Param;

/// What the server is told of the parameters' types. No one way suits every query, so they are tried in turn.
#[derive(Clone, Copy, PartialEq)]
pub enum Typing {
    /// Text takes the type of what it is compared with, such as a date or an enum.
    AllButText,
    /// For `integer[] @> :ids`, or a function that takes no bigint.
    Inferred,
    /// For `:name IS NULL OR …`, which gives the server nothing to infer from.
    All,
}

pub const TYPINGS: [Typing; 3] = [Typing::AllButText, Typing::Inferred, Typing::All];

impl Typing {
    pub fn of(self, param: &Param) -> Type {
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
pub struct Literal(Option<String>);

impl Literal {
    pub fn new(param: &Param, values: &[String]) -> Literal {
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
