//! Writes to the terminal. URLs and tags come from clients and origins, so control characters in them are escaped.

use std::io::{self, Write};

use comfy_table::{CellAlignment, ContentArrangement, Table, presets};
use serde_json::Value;

/// Control characters, and those that change the direction of text or break a line.
fn needs_escape(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Uses the escapes of JSON, so that escaping a JSON string does not change its value.
pub fn escaped(text: &str) -> String {
    text.chars().map(|c| if needs_escape(c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() }).collect()
}

/// Writes text that needs no escaping, and a newline. It is not an error if the reader, such as `head`, has closed the
/// pipe.
pub fn print(text: &str) -> io::Result<()> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written,
    }
}

/// One line on standard error.
pub fn note(text: &str) {
    let _ = writeln!(io::stderr(), "{}", escaped(text));
}

pub fn json(value: &Value) -> io::Result<()> {
    print(&format!("{value:#}").lines().map(escaped).collect::<Vec<_>>().join("\n"))
}

pub enum Column {
    Text(&'static str),
    Number(&'static str),
}

/// Prints each row on one line, however long, so that the output can be searched and a URL can be copied.
pub fn table<const N: usize>(columns: [Column; N], rows: impl IntoIterator<Item = [String; N]>) -> io::Result<()> {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_content_arrangement(ContentArrangement::Disabled);
    table.set_header(columns.iter().map(|(Column::Text(title) | Column::Number(title))| title));
    table.add_rows(rows.into_iter().map(|row| row.map(|cell| escaped(&cell))));
    for (column, kind) in table.column_iter_mut().zip(&columns) {
        column.set_padding((0, 2));
        if let Column::Number(_) = kind {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    print(&table.trim_fmt())
}

/// Such as `1 entry` or `2 entries`.
pub fn counted(count: u64, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}
