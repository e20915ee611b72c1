//! Keeps the latest result of each row in benches/results.json, and writes the page's tables and chart from that.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::figure::{Figure, PeerResult, number};
use crate::peers::{self, Peer};
use crate::rows::{ROWS, Row};
use crate::{OPTIONS, chart, machine};

const BEGIN: &str = "<!-- results: written by `cargo bench -- --write` -->\n";
const END: &str = "<!-- end of results -->";

#[derive(Deserialize, Serialize)]
struct Record {
    conditions: String,
    figures: Vec<Figure>,
}

/// Describes the machine, the programs' versions and the rounds.
pub fn conditions() -> String {
    let peers = Peer::PROGRAMS.iter().map(|peer| (peer.name(), peer.version()));
    let programs = peers.chain([("Redis", peers::version("redis-server", "--version"))]);
    let programs: Vec<_> = programs.filter_map(|(name, version)| Some(format!("{name} {}", version?))).collect();
    format!("{}; {}; {} rounds of {:?}", machine::describe(), programs.join(", "), OPTIONS.rounds, OPTIONS.round)
}

/// Replaces one row's result. A row that failed has none.
pub fn write(row: &Row, figures: Option<Vec<Figure>>) -> Result<()> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let (results, page) = (root.join("benches/results.json"), root.join("docs/benchmarks.md"));
    let mut records: BTreeMap<String, Record> =
        if results.exists() { serde_json::from_slice(&fs::read(&results)?)? } else { BTreeMap::new() };
    records.retain(|name, _| name != row.name && ROWS.iter().any(|row| row.name == name));
    records.extend(figures.map(|figures| (row.name.into(), Record { conditions: conditions(), figures })));
    fs::write(results, serde_json::to_string_pretty(&records)? + "\n")?;

    let rows: Vec<_> = ROWS.iter().filter_map(|row| Some((row, &records.get(row.name)?.figures[..]))).collect();
    fs::write(root.join("docs/benchmarks.svg"), chart::draw(&rows))?;
    let conditions: BTreeSet<_> =
        records.values().map(|record| format!("Measured on {}.\n\n", record.conditions)).collect();
    let tables = rows.chunk_by(|(a, _), (b, _)| a.group() == b.group()).map(table);
    let results: String = conditions.into_iter().chain([summary(&rows)]).chain(tables).collect();

    let text = fs::read_to_string(&page)?;
    let (before, _) = text.split_once(BEGIN).context("the page has lost its first marker")?;
    let (_, after) = text.split_once(END).context("the page has lost its last marker")?;
    Ok(fs::write(page, [before, BEGIN, &results, END, after].concat())?)
}

fn summary(rows: &[(&Row, &[Figure])]) -> String {
    let short = rows.iter().filter(|(_, figures)| figures.iter().any(Figure::is_short)).map(|(row, _)| *row);
    let absent = ROWS.iter().filter(|row| rows.iter().all(|(measured, _)| measured.name != row.name));
    let sentence = |label: &str, rows: Vec<&Row>| {
        let names: Vec<_> = rows.iter().map(|row| format!("`{}`", row.name)).collect();
        if names.is_empty() { String::new() } else { format!("{label}: {}.\n\n", names.join(", ")) }
    };
    sentence("Short of a target", short.collect())
        + &sentence("Not measured", absent.collect())
        + "![Requests per CPU second, beside the peers](benchmarks.svg)\n\n"
}

/// The table of one group of rows, with a column for each peer that ran in it.
fn table(rows: &[(&Row, &[Figure])]) -> String {
    let figures = || rows.iter().flat_map(|(_, figures)| *figures);
    let names = Peer::COLUMNS.iter().map(|peer| peer.name());
    let peers: Vec<_> = names.filter(|name| figures().any(|figure| figure.peer(name) != PeerResult::NotRun)).collect();
    let mut text = format!("### {}\n\n", rows[0].0.heading());
    text += &format!("| row | measure | {} | target | |\n", [&["herdgate"], &peers[..]].concat().join(" | "));
    text += &format!("|---|---|{}---|---|\n", "--:|".repeat(1 + peers.len()));
    for (row, figures) in rows {
        for (index, figure) in figures.iter().enumerate() {
            let label = if index == 0 { format!("`{}`: {}", row.name, row.what) } else { String::new() };
            let theirs = peers.iter().map(|name| figure.peer(name).text());
            let cells = [label, figure.measure.clone(), number(figure.own)].into_iter().chain(theirs);
            let cells: Vec<_> = cells.chain([figure.targets(), figure.verdict().into()]).collect();
            text += &format!("| {} |\n", cells.join(" | "));
        }
    }
    text + "\n"
}
