//! Chooses what is logged, and writes it to standard error.

use std::fmt;
use std::io::{self, IsTerminal};

use tracing::field::Field;
use tracing::{Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::MakeWriter;
use tracing_subscriber::fmt::format::{Writer, debug_fn};
use tracing_subscriber::prelude::*;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

pub fn start(format: LogFormat, level: Level) {
    subscriber(format, level, io::stderr, io::stderr().is_terminal()).init();
}

/// `level` applies to this crate only. Libraries are never logged, because their lines can hold headers and passwords.
/// The access log has a flag of its own, so it ignores `level`.
///
/// The filter is global and fixed. `tracing` therefore skips a disabled event or span after comparing one number,
/// without evaluating its fields.
fn subscriber<W>(format: LogFormat, level: Level, writer: W, colors: bool) -> impl Subscriber + Send + Sync
where
    W: for<'a> MakeWriter<'a> + Send + Sync + 'static,
{
    let filter = Targets::new().with_target("herdgate", level).with_target("access", Level::INFO);
    let lines = tracing_subscriber::fmt::layer().with_writer(writer).with_target(false);
    let lines = match format {
        LogFormat::Text => lines.with_ansi(colors).fmt_fields(debug_fn(on_one_line).delimited(" ")).boxed(),
        // The list under `spans` already ends with the current span.
        LogFormat::Json => lines.json().flatten_event(true).with_current_span(false).boxed(),
    };
    tracing_subscriber::registry().with(lines).with(filter)
}

/// Writes a field of an event or a span, and escapes its control characters. A field may quote a client, a config file,
/// Redis or a database, and that text must not be able to start a new line in the log.
fn on_one_line(line: &mut Writer<'_>, field: &Field, value: &dyn fmt::Debug) -> fmt::Result {
    if field.name() != "message" {
        write!(line, "{field}=")?;
    }
    format!("{value:?}").chars().try_for_each(|letter| {
        if letter.is_control() || matches!(letter, '\u{2028}' | '\u{2029}') {
            write!(line, "{}", letter.escape_default())
        } else {
            line.write_char(letter)
        }
    })
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Seek};
    use std::sync::Arc;

    use serde_json::{Value, json};
    use tracing::level_filters::LevelFilter;

    use super::*;

    fn logged(format: LogFormat, level: Level) -> String {
        let mut file = Arc::new(tempfile::tempfile().unwrap());
        tracing::subscriber::with_default(subscriber(format, level, file.clone(), false), || {
            let _library = tracing::debug_span!(target: "hyper", "library").entered();
            let span = tracing::debug_span!("request", path = %"/a\n\u{1b}", key = tracing::field::Empty).entered();
            span.record("key", tracing::field::display("k\r"));
            tracing::debug!(step = %"b\n", "own");
            tracing::error!(target: "hyper", "library");
        });
        let mut text = String::new();
        file.rewind().and_then(|()| file.read_to_string(&mut text)).unwrap();
        text
    }

    #[test]
    fn debug_shows_own_events_and_span_fields_on_one_line() {
        let text = logged(LogFormat::Text, Level::DEBUG);
        assert_eq!(text.lines().count(), 1, "{text}");
        assert!(text.trim_end().ends_with(r"DEBUG request{path=/a\n\u{1b} key=k\r}: own step=b\n"), "{text}");

        let line: Value = serde_json::from_str(&logged(LogFormat::Json, Level::DEBUG)).unwrap();
        assert_eq!(line["spans"], json!([{"name": "request", "path": "/a\n\u{1b}", "key": "k\r"}]));
        assert_eq!([&line["message"], &line["step"]], ["own", "b\n"]);
    }

    #[test]
    fn the_default_level_turns_debug_off_before_any_filter_is_asked() {
        for format in [LogFormat::Text, LogFormat::Json] {
            assert_eq!(subscriber(format, Level::INFO, io::sink, false).max_level_hint(), Some(LevelFilter::INFO));
        }
    }
}
