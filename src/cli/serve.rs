//! Running a node, and checking its config.

use std::fmt;
use std::io::{self, IsTerminal};

use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{SignalKind, signal};
use tracing::Level;
use tracing::field::Field;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::{Writer, debug_fn};
use tracing_subscriber::prelude::*;

use super::{Failed, output};
use crate::config::Source;
use crate::fill::LiveConfig;
use crate::server::{self, Server};

#[derive(clap::Args)]
pub struct Serve {
    #[command(flatten)]
    source: Source,
    /// How log lines are written to standard error
    #[arg(long, env = "HERDGATE_LOG_FORMAT", value_enum, default_value = "text", value_name = "FORMAT")]
    log_format: LogFormat,
    /// The least that is logged: error, warn or info
    #[arg(long, env = "HERDGATE_LOG_LEVEL", default_value = "info", value_name = "LEVEL")]
    log_level: Level,
    /// Log a line for each request
    #[arg(long, env = "HERDGATE_ACCESS_LOG", value_parser = clap::builder::BoolishValueParser::new())]
    access_log: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

/// One worker for each CPU that the process may use. The standard library counts a container's limit.
pub fn runtime() -> io::Result<Runtime> {
    let mut builder = match std::thread::available_parallelism()?.get() {
        1 => Builder::new_current_thread(),
        _ => Builder::new_multi_thread(),
    };
    builder.enable_all().max_blocking_threads(16).build()
}

/// Completes on SIGTERM or SIGINT. A SIGINT after that ends the process at once.
pub fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        tokio::spawn(async move {
            interrupt.recv().await;
            std::process::exit(130);
        });
    })
}

/// The soft limit on open files is often 1,024, which one herd would use up.
pub fn allow_many_sockets() {
    if let Err(error) = rlimit::increase_nofile_limit(1 << 20) {
        tracing::warn!("cannot raise the limit on open files: {error}");
    }
}

/// The site, and the text that it came from.
fn load(source: &Source) -> Result<(LiveConfig, String), Failed> {
    let load = || -> anyhow::Result<_> {
        let text = source.read()?;
        let site = server::prepare(source.parse(&text)?).map_err(|error| match &source.config {
            Some(path) => error.context(path.display().to_string()),
            None => error,
        })?;
        Ok((site, text))
    };
    load().map_err(Failed::Usage)
}

pub fn check(source: &Source) -> Result<(), Failed> {
    let config = load(source)?.0.config;
    let fleet = config.redis.map_or("a single node".into(), |redis| format!("the fleet {}", redis.namespace));
    Ok(output::print(&format!(
        "ok: {fleet}, routes: {}, refreshers: {}",
        config.routes.len() - 1,
        config.refreshers.len()
    ))?)
}

impl Serve {
    pub async fn run(self) -> Result<(), Failed> {
        let (site, text) = load(&self.source)?;
        self.start_logging();
        allow_many_sockets();
        let stop = stop_signal()?;
        let mut server = Server::bind(site)?;
        server.access_log = self.access_log;
        server.reloads = Some((self.source, text));
        Ok(server.run(stop).await?)
    }

    /// Libraries are left out: their debug lines can hold headers and passwords.
    fn start_logging(&self) {
        let own = Targets::new().with_target("herdgate", self.log_level).with_target("access", Level::INFO);
        let lines = tracing_subscriber::fmt::layer().with_writer(io::stderr).with_target(false);
        let lines = match self.log_format {
            LogFormat::Text => {
                lines.with_ansi(io::stderr().is_terminal()).fmt_fields(debug_fn(on_one_line).delimited(" ")).boxed()
            }
            LogFormat::Json => lines.json().flatten_event(true).boxed(),
        };
        tracing_subscriber::registry().with(lines).with(own).init();
    }
}

/// A message may quote a config file, Redis or a database, whose line breaks must not start a line of their own.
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
