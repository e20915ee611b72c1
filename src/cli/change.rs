//! The commands that change the cache: `purge` and `refresh`.

use clap::ArgGroup;
use serde::Deserialize;
use serde_json::json;

use super::client::ConnectionArgs;
use super::error::CommandError;
use super::output::{counted, print};
use crate::purge::PurgeRequest;

#[derive(clap::Args)]
#[command(
    group = ArgGroup::new("selector").required(true).multiple(true),
    after_help = "\
An entry goes if any selector matches it. Exits 0 once every node has confirmed, and 3 if some have not.

Examples:
  herdgate purge https://shop.example/products/42 /products/43
  herdgate purge --prefix /images/ --dry-run
  herdgate purge --tag catalog --soft --refresh
  herdgate purge --all-tag catalog --all-tag lang:de"
)]
pub struct PurgeCommand {
    /// URLs, each with all its variants; a bare path means every host
    #[arg(value_name = "URL", group = "selector")]
    urls: Vec<String>,
    /// Every URL that starts with this; repeatable
    #[arg(long, group = "selector")]
    prefix: Vec<String>,
    /// Entries with this tag; repeat for any of several
    #[arg(long, group = "selector")]
    tag: Vec<String>,
    /// Repeat for the entries that have all of these tags
    #[arg(long, value_name = "TAG", group = "selector")]
    all_tag: Vec<String>,
    /// Every entry
    #[arg(long, group = "selector")]
    everything: bool,
    /// Only end freshness: entries may still be served inside their stale windows
    #[arg(long)]
    soft: bool,
    /// Also queue the purged entries to be fetched again
    #[arg(long)]
    refresh: bool,
    /// Count the entries that would go, and purge nothing
    #[arg(short = 'n', long)]
    dry_run: bool,
    #[command(flatten)]
    connection: ConnectionArgs,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum PurgeOutput {
    Done { confirmed: Vec<String>, unconfirmed: Vec<String>, queued: Option<u64> },
    Counted { entries: u64 },
}

impl PurgeCommand {
    pub async fn run(self) -> Result<(), CommandError> {
        let PurgeCommand {
            urls,
            prefix: prefixes,
            tag: tags,
            all_tag: all_tags,
            everything,
            soft,
            refresh,
            dry_run,
            ..
        } = self;
        let request = PurgeRequest { urls, prefixes, tags, all_tags, everything, soft, refresh, dry_run };
        let client = self.connection.open()?;
        let purged = client.show(&client.post("/purge", &request).await?, |purged| match purged {
            PurgeOutput::Counted { entries } => {
                print(&format!("{} would be purged", counted(*entries, "entry", "entries")))
            }
            PurgeOutput::Done { confirmed, unconfirmed, queued } => {
                let verb = if soft { "marked stale" } else { "purged" };
                let nodes = counted((confirmed.len() + unconfirmed.len()) as u64, "node", "nodes");
                let share = if unconfirmed.is_empty() { String::new() } else { format!("{} of ", confirmed.len()) };
                let queued = queued.map(|count| format!("; {} queued", counted(count, "refresh", "refreshes")));
                print(&format!("{verb} on {share}{nodes}{}", queued.unwrap_or_default()))
            }
        })?;
        match purged {
            PurgeOutput::Done { unconfirmed, .. } if !unconfirmed.is_empty() => {
                Err(CommandError::Unconfirmed(unconfirmed))
            }
            _ => Ok(()),
        }
    }
}

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  herdgate refresh https://shop.example/top --priority high
  herdgate refresh 'https://shop.example/search?page={1..10}'")]
pub struct RefreshCommand {
    /// Whole URLs, as a browser asks for them; they may hold ranges such as {1..10}
    #[arg(value_name = "URL", required = true)]
    urls: Vec<String>,
    /// Their place in the queue
    #[arg(long, default_value = "normal", value_parser = ["high", "normal", "low"])]
    priority: String,
    #[command(flatten)]
    connection: ConnectionArgs,
}

#[derive(Deserialize)]
struct RefreshOutput {
    queued: u64,
}

impl RefreshCommand {
    pub async fn run(self) -> Result<(), CommandError> {
        let client = self.connection.open()?;
        let answer = client.post("/refresh", &json!({"urls": self.urls, "priority": self.priority})).await?;
        client.show(&answer, |RefreshOutput { queued }| {
            print(&format!("{} queued", counted(*queued, "refresh", "refreshes")))
        })?;
        Ok(())
    }
}
