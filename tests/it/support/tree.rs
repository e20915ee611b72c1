//! The repository's own files.

use std::fs;
use std::path::{Path, PathBuf};

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// The files with this path or below it, in every subfolder.
pub fn walk(path: PathBuf) -> Vec<PathBuf> {
    match fs::read_dir(&path) {
        Ok(entries) => entries.flat_map(|entry| walk(entry.unwrap().path())).collect(),
        Err(_) => vec![path],
    }
}
