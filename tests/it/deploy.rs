//! What deploy/ ships, run by the real programs with only its addresses changed.

mod monitoring;
mod nginx;
mod snippets;

use std::fs;
use std::path::PathBuf;

use crate::support::repository;

fn shipped_path(name: &str) -> PathBuf {
    repository().join("deploy").join(name)
}

/// A file under deploy/, with each `(shipped, local)` text replaced.
#[track_caller]
fn shipped(name: &str, changes: &[(&str, String)]) -> String {
    changes.iter().fold(fs::read_to_string(shipped_path(name)).unwrap(), |text, (shipped, local)| {
        assert!(text.contains(shipped), "{name} no longer holds `{shipped}`");
        text.replace(shipped, local)
    })
}
