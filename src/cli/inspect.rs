//! The commands that look at the cache: `entries`, `top` and `explain`.

use std::io;

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

use super::client::ConnectionArgs;
use super::error::CommandError;
use super::output::Column::{Number, Text};
use super::output::{escaped, note, print, table};

#[derive(clap::Args, Serialize)]
#[command(after_help = "\
Examples:
  herdgate entries --tag catalog
  herdgate entries --url /products/42 --json")]
pub struct EntriesCommand {
    /// Only the variants of this URL; a bare path means every host
    #[arg(long)]
    url: Vec<String>,
    /// Only entries with this tag; repeat for any of several
    #[arg(long)]
    tag: Vec<String>,
    /// Repeat for the entries that have all of these tags
    #[arg(long, value_name = "TAG")]
    all_tag: Vec<String>,
    /// Entries on a page, up to 1000
    #[arg(long, default_value_t = 100, value_name = "N")]
    limit: usize,
    /// Continue where an earlier page ended
    #[arg(long)]
    cursor: Option<String>,
    #[command(flatten)]
    #[serde(skip)]
    connection: ConnectionArgs,
}

#[derive(Deserialize)]
struct EntriesOutput {
    total: u64,
    next: Option<String>,
    entries: Vec<EntryRow>,
}

#[derive(Deserialize)]
struct EntryRow {
    url: String,
    route: String,
    status: u16,
    state: String,
    null: bool,
    size: u64,
    age: i64,
    ttl: i64,
    hits: u64,
    tags: Vec<String>,
}

/// Formats seconds in the largest unit that still gives at least two digits.
fn short_duration(seconds: i64) -> String {
    match seconds.unsigned_abs() {
        0..600 => format!("{seconds}s"),
        600..36_000 => format!("{}m", seconds / 60),
        36_000..864_000 => format!("{}h", seconds / 3600),
        _ => format!("{}d", seconds / 86_400),
    }
}

impl EntriesCommand {
    pub async fn run(self) -> Result<(), CommandError> {
        let client = self.connection.open()?;
        client.show(&client.get("/entries", &self).await?, EntriesOutput::print).map(drop)
    }
}

impl EntriesOutput {
    fn print(&self) -> io::Result<()> {
        let row = |entry: &EntryRow| {
            [
                entry.url.clone(),
                entry.route.clone(),
                entry.status.to_string(),
                format!("{}{}", entry.state, if entry.null { ",null" } else { "" }),
                ByteSize(entry.size).to_string().replace(' ', ""),
                short_duration(entry.age),
                short_duration(entry.ttl),
                entry.hits.to_string(),
                entry.tags.join(", "),
            ]
        };
        let columns = [
            Text("URL"),
            Text("ROUTE"),
            Number("STATUS"),
            Text("STATE"),
            Number("SIZE"),
            Number("AGE"),
            Number("TTL"),
            Number("HITS"),
            Text("TAGS"),
        ];
        let mut rows: Vec<_> = self.entries.iter().map(row).collect();
        rows.sort();
        table(columns, rows)?;
        match &self.next {
            Some(next) => note(&format!("{} of {}; for more, add --cursor {next}", self.entries.len(), self.total)),
            None if self.total == 0 => note("no entry matches"),
            None => {}
        }
        Ok(())
    }
}

#[derive(clap::Args, Serialize)]
#[command(after_help = "\
Examples:
  herdgate top
  herdgate top --route product --window 1h --limit 5")]
pub struct TopCommand {
    /// Only entries of this route
    #[arg(long, value_name = "NAME")]
    route: Option<String>,
    /// Only entries with this tag
    #[arg(long)]
    tag: Option<String>,
    /// How far back hits count, up to 1h
    #[arg(long, default_value = "5m", value_name = "DURATION")]
    window: String,
    /// Entries to list, up to 1000
    #[arg(long, default_value_t = 20, value_name = "N")]
    limit: usize,
    #[command(flatten)]
    #[serde(skip)]
    connection: ConnectionArgs,
}

#[derive(Deserialize)]
struct TopOutput {
    entries: Vec<TopRow>,
}

#[derive(Deserialize)]
struct TopRow {
    url: String,
    route: String,
    tags: Vec<String>,
    hits: u64,
}

impl TopCommand {
    pub async fn run(self) -> Result<(), CommandError> {
        let client = self.connection.open()?;
        let row =
            |entry: &TopRow| [entry.hits.to_string(), entry.url.clone(), entry.route.clone(), entry.tags.join(", ")];
        let describe = |TopOutput { entries }: &TopOutput| {
            table([Number("HITS"), Text("URL"), Text("ROUTE"), Text("TAGS")], entries.iter().map(row))?;
            if entries.is_empty() {
                note(&format!("no hits in the last {}", self.window));
            }
            Ok(())
        };
        client.show(&client.get("/top", &self).await?, describe).map(drop)
    }
}

#[derive(clap::Args, Serialize)]
#[command(after_help = "\
When a GET has no usable entry, the node asks the origin and stores nothing. A write is never sent.

Examples:
  herdgate explain https://shop.example/products/42
  herdgate explain https://shop.example/account -H 'Cookie: session=1'")]
pub struct ExplainCommand {
    /// The whole URL, as a client asks for it
    url: String,
    /// A request header; repeatable
    #[arg(short = 'H', long = "header", value_name = "NAME: VALUE", value_parser = header)]
    headers: Vec<(String, String)>,
    /// The request's method [default: GET, or POST with --data]
    #[arg(short = 'X', long, default_value_if("body", clap::builder::ArgPredicate::IsPresent, "POST"))]
    method: Option<String>,
    /// The request's body, for a route that caches POST
    #[arg(short = 'd', long = "data")]
    #[serde(skip_serializing_if = "Option::is_none")]
    body: Option<String>,
    #[command(flatten)]
    #[serde(skip)]
    connection: ConnectionArgs,
}

fn header(text: &str) -> Result<(String, String), &'static str> {
    text.split_once(':').map(|(name, value)| (name.into(), value.into())).ok_or("expected 'Name: value'")
}

#[derive(Deserialize)]
struct ExplainOutput {
    route: String,
    key: Option<String>,
    state: String,
    tier: Option<String>,
    cacheable: bool,
    reasons: Vec<String>,
}

impl ExplainCommand {
    pub async fn run(self) -> Result<(), CommandError> {
        let client = self.connection.open()?;
        client.show(&client.post("/explain", &self).await?, ExplainOutput::print).map(drop)
    }
}

impl ExplainOutput {
    fn print(&self) -> io::Result<()> {
        let tier = self.tier.as_ref().map(|tier| format!(", in {tier}")).unwrap_or_default();
        let summary = [
            format!("route      {}", self.route),
            format!("key        {}", self.key.as_deref().unwrap_or("none")),
            format!("state      {}{tier}", self.state),
            format!("cacheable  {}", if self.cacheable { "yes" } else { "no" }),
            String::new(),
        ];
        summary.iter().chain(&self.reasons).try_for_each(|line| print(&escaped(line)))
    }
}
