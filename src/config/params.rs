//! What a parameter of a path or a query must look like.

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Deserialize;

use super::schema;
use super::text::{FromText, ShortOrLong, Text};
use crate::policy::ParamKind;

pub type PathParam = ShortOrLong<NamedKind, Pattern>;

pub fn kind_of(param: &PathParam) -> ParamKind {
    match param {
        ShortOrLong::Short(Text(NamedKind(kind))) => kind.clone(),
        ShortOrLong::Long(Pattern { pattern }) => ParamKind::Pattern(pattern.0.clone()),
    }
}

pub struct NamedKind(pub ParamKind);

impl FromText for NamedKind {
    fn from_text(text: &str) -> Result<Self, String> {
        match text {
            "int" => Ok(NamedKind(ParamKind::Int)),
            "decimal" => Ok(NamedKind(ParamKind::Decimal)),
            "bool" => Ok(NamedKind(ParamKind::Bool)),
            "uuid" => Ok(NamedKind(ParamKind::Uuid)),
            "text" => Ok(NamedKind(ParamKind::Text)),
            _ => Err(format!("expected int, decimal, bool, uuid, text or {{pattern: REGEX}}, not `{text}`")),
        }
    }

    fn schema(_: &mut SchemaGenerator) -> Schema {
        schema::one_of(&["int", "decimal", "bool", "uuid", "text"])
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Pattern {
    /// A regular expression that the whole value must match.
    pattern: Text<regex_lite::Regex>,
}

impl FromText for regex_lite::Regex {
    fn from_text(text: &str) -> Result<Self, String> {
        Self::new(text)
            .and_then(|_| Self::new(&format!("^(?:{text})$")))
            .map_err(|error| format!("is not a regular expression: {error}"))
    }
}
