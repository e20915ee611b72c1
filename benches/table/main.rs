//! Measures the real binary, and compares it with its peers: those of nginx, Varnish and HAProxy that are installed.
//! docs/benchmarks.md gives the method.

mod chart;
mod connection;
mod download;
mod figure;
mod files;
mod footprint;
mod herd;
mod load;
mod machine;
mod origin;
mod page;
mod pattern;
mod peers;
mod proxy;
mod rows;

#[allow(dead_code, unused_imports, reason = "the tests use more of their harness")]
#[path = "../../tests/it"]
mod it {
    pub mod support;
    pub mod sql {
        pub mod database;
    }
}

use std::process::ExitCode;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use anyhow::anyhow;
use clap::Parser;

use figure::{Figure, number, peer_number};
use it::support;
use machine::Cores;
use rows::{ROWS, Row};

/// Runs the benchmarks. HERDGATE_BIN names another binary to measure.
#[derive(Parser)]
#[command(bin_name = "cargo bench --")]
struct Options {
    /// Rows or groups to run, by any part of their names; all by default
    filters: Vec<String>,
    /// List the rows and run nothing
    #[arg(long)]
    list: bool,
    /// Put the results into docs/benchmarks.md and its chart
    #[arg(long)]
    write: bool,
    /// Leave out the peers
    #[arg(long)]
    alone: bool,
    /// How long each proxy's turn is
    #[arg(long, default_value = "200ms", value_parser = humantime::parse_duration)]
    round: Duration,
    /// How many turns each proxy gets
    #[arg(long, default_value_t = 7, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Given by `cargo bench`, and not by `cargo test --all-targets`
    #[arg(long, hide = true)]
    bench: bool,
}

static OPTIONS: LazyLock<Options> = LazyLock::new(Options::parse);

fn main() -> ExitCode {
    if !std::env::args().any(|argument| argument == "--bench") {
        return ExitCode::SUCCESS;
    }
    let wanted = |row: &&Row| OPTIONS.filters.is_empty() || OPTIONS.filters.iter().any(|it| row.name.contains(it));
    let rows: Vec<_> = ROWS.iter().filter(wanted).collect();
    if rows.is_empty() {
        eprintln!("no row matches {}; --list shows them", OPTIONS.filters.join(" or "));
        return ExitCode::from(2);
    }
    if OPTIONS.list {
        rows.iter().for_each(|row| println!("{:22}{}", row.name, row.what));
        return ExitCode::SUCCESS;
    }
    rlimit::increase_nofile_limit(1 << 16).expect("cannot raise the limit on open files");
    println!("{}", page::conditions());
    let (start, mut short, mut failed) = (Instant::now(), Vec::new(), Vec::new());
    for row in rows {
        println!("\n{}: {}", row.name, row.what);
        Cores::Others.enter();
        let began = Instant::now();
        let result = std::panic::catch_unwind(row.run).unwrap_or_else(|_| Err(anyhow!("see above")));
        match &result {
            Ok(figures) => {
                figures.iter().for_each(print);
                short.extend(figures.iter().any(Figure::is_short).then_some(row.name));
            }
            Err(error) => {
                println!("  FAILED: {error:#}");
                failed.push(row.name);
            }
        }
        println!("  ({:.0?})", began.elapsed());
        if OPTIONS.write {
            page::write(row, result.ok().filter(|figures| !figures.is_empty())).expect("cannot write the results");
        }
    }
    println!("\nTook {:.0?}. Short: {short:?}. Failed: {failed:?}.", start.elapsed());
    ExitCode::from(u8::from(!failed.is_empty()))
}

fn print(figure: &Figure) {
    let peers = figure.peers.iter().map(|(name, value)| format!(", {name} {}", peer_number(*value)));
    println!("  {}: herdgate {}{}", figure.measure, number(figure.own), peers.collect::<String>());
    if !figure.verdict().is_empty() {
        println!("    {}: {}", figure.verdict(), figure.targets());
    }
}
