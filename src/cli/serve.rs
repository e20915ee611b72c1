//! Running a node, and checking its config.

use tracing::Level;

use super::error::CommandError;
use super::logging::{self, LogFormat};
use super::output;
use super::process::{allow_many_sockets, stop_signal};
use crate::config::Source;
use crate::fill::LiveConfig;
use crate::server::{self, Server};

#[derive(clap::Args)]
pub struct ServeCommand {
    #[command(flatten)]
    source: Source,
    /// How log lines are written to standard error
    #[arg(long, env = "HERDGATE_LOG_FORMAT", value_enum, default_value = "text", value_name = "FORMAT")]
    log_format: LogFormat,
    /// The least that is logged: error, warn, info or debug
    #[arg(long, env = "HERDGATE_LOG_LEVEL", default_value = "info", value_name = "LEVEL")]
    log_level: Level,
    /// Log a line for each request
    #[arg(long, env = "HERDGATE_ACCESS_LOG", value_parser = clap::builder::BoolishValueParser::new())]
    access_log: bool,
}

/// Returns the config, and the text that it was parsed from.
fn load(source: &Source) -> Result<(LiveConfig, String), CommandError> {
    let load = || -> anyhow::Result<_> {
        let text = source.read()?;
        let live = server::prepare(source.parse(&text)?).map_err(|error| match &source.config {
            Some(path) => error.context(path.display().to_string()),
            None => error,
        })?;
        Ok((live, text))
    };
    load().map_err(CommandError::Usage)
}

pub fn check(source: &Source) -> Result<(), CommandError> {
    let config = load(source)?.0.config;
    let fleet = config.redis.map_or("a single node".into(), |redis| format!("the fleet {}", redis.namespace));
    Ok(output::print(&format!(
        "ok: {fleet}, routes: {}, refreshers: {}",
        config.routes.len() - 1,
        config.refreshers.len()
    ))?)
}

impl ServeCommand {
    pub async fn run(self) -> Result<(), CommandError> {
        let (live, text) = load(&self.source)?;
        logging::start(self.log_format, self.log_level);
        allow_many_sockets();
        let stop = stop_signal()?;
        let mut server = Server::bind(live)?;
        server.access_log = self.access_log;
        server.reloads = Some((self.source, text));
        Ok(server.run(stop).await?)
    }
}
