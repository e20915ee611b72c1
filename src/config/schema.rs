//! The JSON Schema of the config file, and the shapes of its single values.

use schemars::generate::SchemaSettings;
use schemars::{Schema, json_schema};

use super::Config;
use super::file::File;

impl Config {
    /// In draft 7, the newest that every editor reads.
    pub fn schema() -> Schema {
        SchemaSettings::draft07().into_generator().into_root_schema_for::<File>()
    }
}

/// Any value may come from the environment.
pub fn or_variable(schema: Schema) -> Schema {
    json_schema!({"anyOf": [schema, {"type": "string", "pattern": r"\$\{.+\}"}]})
}

pub fn one_of(names: &[&str]) -> Schema {
    or_variable(json_schema!({"enum": names}))
}

/// Text of a form, with examples that an editor offers as completions.
pub fn like(pattern: &str, examples: &[&str]) -> Schema {
    json_schema!({"type": "string", "pattern": format!(r"^({pattern})$|\$\{{.+\}}"), "examples": examples})
}

/// The same, for an amount whose zero needs no unit.
pub fn amount(pattern: &str, examples: &[&str]) -> Schema {
    json_schema!({"anyOf": [like(&format!("0|{pattern}"), examples), {"const": 0}]})
}

pub fn whole_number(least: u32, most: u32) -> Schema {
    or_variable(json_schema!({"type": "integer", "minimum": least, "maximum": most}))
}
