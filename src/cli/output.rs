//! Writing to the terminal. URLs and tags come from clients and origins, and must not be able to steer it.

use std::io::{self, Write};

use comfy_table::{CellAlignment, ContentArrangement, Table, presets};
use serde_json::Value;

/// Control characters, and those that change the direction of text or break a line.
fn steers(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// The escapes are JSON's, so a JSON string keeps its value.
pub fn escaped(text: &str) -> String {
    text.chars().map(|c| if steers(c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() }).collect()
}

/// Writes text that is already safe, and a newline. A reader that has had enough, such as `head`, is no error.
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

/// One line for each row however long it is, so that it can be searched and a URL can be copied.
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
