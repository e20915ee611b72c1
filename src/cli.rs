//! The command line.

mod serve;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::config::Source;

/// A caching sidecar proxy: the fleet shares Redis and asks the origin once
#[derive(Parser)]
#[command(version, args_conflicts_with_subcommands = true)]
struct Cli {
    #[command(flatten)]
    serve: serve::Serve,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Validate a config: exits 0, or 2 with the file, line, key and cause
    Check(Source),
}

/// Why the program stops early.
enum Failed {
    /// Exit 2: the config or the arguments are wrong.
    Usage(anyhow::Error),
    /// Exit 1.
    Runtime(anyhow::Error),
}

impl<E: Into<anyhow::Error>> From<E> for Failed {
    fn from(error: E) -> Failed {
        Failed::Runtime(error.into())
    }
}

pub fn main() -> ExitCode {
    let cli = Cli::parse();
    let result = serve::runtime().map_err(Failed::from).and_then(|runtime| {
        let result = runtime.block_on(run(cli));
        runtime.shutdown_background();
        result
    });
    let (code, error) = match result {
        Ok(()) => return ExitCode::SUCCESS,
        Err(Failed::Usage(error)) => (2, error),
        Err(Failed::Runtime(error)) => (1, error),
    };
    eprintln!("herdgate: {error:#}");
    ExitCode::from(code)
}

async fn run(cli: Cli) -> Result<(), Failed> {
    match cli.command {
        None => cli.serve.run().await,
        Some(Command::Check(source)) => serve::check(&source),
    }
}
