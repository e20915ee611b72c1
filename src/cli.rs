//! The command line.

mod change;
mod client;
mod demo;
mod error;
mod inspect;
mod logging;
mod output;
mod process;
mod serve;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::config::{Config, Source};
use error::CommandError;

const EXAMPLES: &str = "\
Examples:
  herdgate demo                                  watch a herd collapse, with nothing to set up
  herdgate --origin http://127.0.0.1:3000        cache what your service says may be cached
  herdgate --origin http://127.0.0.1:3000 --redis redis://127.0.0.1:6379 --namespace shop
                                                 the same, as one node of a fleet
  herdgate --config config.yaml                  with routes, lifetimes and limits
  herdgate explain http://127.0.0.1:8080/page    ask a running node why a page is not cached
  herdgate purge --tag product:42                purge a tag on every node

Exit codes: 0 done, 1 failed, 2 bad arguments or config, 3 a purge that some nodes have not confirmed";

/// A caching sidecar proxy: the fleet shares Redis and asks the origin once
#[derive(Parser)]
#[command(version, args_conflicts_with_subcommands = true, after_help = EXAMPLES)]
struct Cli {
    #[command(flatten)]
    serve: serve::ServeCommand,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Send a herd at a slow built-in origin, without and with the proxy, then keep serving
    Demo(demo::DemoCommand),
    /// Validate a config: exits 0, or 2 with the file, line, key and cause
    Check(Source),
    /// Say why a URL is or is not cached
    Explain(inspect::ExplainCommand),
    /// Purge entries on every node, by URL, prefix or tag
    Purge(change::PurgeCommand),
    /// Queue URLs to be fetched again
    Refresh(change::RefreshCommand),
    /// List what is cached
    Entries(inspect::EntriesCommand),
    /// List the most requested entries
    Top(inspect::TopCommand),
    /// Print the JSON Schema of the config file, for editors
    Schema,
    /// Print a shell's completion script
    #[command(after_help = "Example:\n  source <(herdgate completions bash)")]
    Completions { shell: clap_complete::Shell },
}

pub fn main() -> ExitCode {
    let cli = Cli::parse();
    let result = process::runtime().map_err(CommandError::from).and_then(|runtime| {
        let result = runtime.block_on(run(cli));
        runtime.shutdown_background();
        result
    });
    let (code, cause) = match result {
        Ok(()) => return ExitCode::SUCCESS,
        Err(CommandError::Runtime(error)) => (1, format!("{error:#}")),
        Err(CommandError::Usage(error)) => (2, format!("{error:#}")),
        Err(CommandError::Unconfirmed(nodes)) => {
            (3, format!("not confirmed by {}; the purge is logged, and applied there on return", nodes.join(", ")))
        }
    };
    output::note(&format!("herdgate: {cause}"));
    ExitCode::from(code)
}

async fn run(cli: Cli) -> Result<(), CommandError> {
    match cli.command {
        None => cli.serve.run().await,
        Some(Command::Demo(demo)) => demo.run().await,
        Some(Command::Check(source)) => serve::check(&source),
        Some(Command::Explain(explain)) => explain.run().await,
        Some(Command::Purge(purge)) => purge.run().await,
        Some(Command::Refresh(refresh)) => refresh.run().await,
        Some(Command::Entries(entries)) => entries.run().await,
        Some(Command::Top(top)) => top.run().await,
        Some(Command::Schema) => Ok(output::json(Config::schema().as_value())?),
        Some(Command::Completions { shell }) => {
            // The generator panics when it cannot write, so it gets a buffer.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "herdgate", &mut script);
            Ok(output::print(String::from_utf8(script)?.trim_end())?)
        }
    }
}
