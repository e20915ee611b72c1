//! The JSON Schemas of the single values in the config file.

use schemars::{Schema, json_schema};

/// Also allows `${NAME}`, because any value may come from the environment.
pub fn or_variable(schema: Schema) -> Schema {
    json_schema!({"anyOf": [schema, {"type": "string", "pattern": r"\$\{.+\}"}]})
}

pub fn one_of(names: &[&str]) -> Schema {
    or_variable(json_schema!({"enum": names}))
}

/// Text that matches `pattern`. An editor offers the examples as completions.
pub fn like(pattern: &str, examples: &[&str]) -> Schema {
    json_schema!({"type": "string", "pattern": format!(r"^({pattern})$|\$\{{.+\}}"), "examples": examples})
}

/// A number with a unit, such as a duration or a size. Zero needs no unit.
pub fn amount(pattern: &str, examples: &[&str]) -> Schema {
    json_schema!({"anyOf": [like(&format!("0|{pattern}"), examples), {"const": 0}]})
}

pub fn whole_number(least: u32, most: u32) -> Schema {
    or_variable(json_schema!({"type": "integer", "minimum": least, "maximum": most}))
}
