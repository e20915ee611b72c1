//! Top-level modules import in one direction only.

use std::path::PathBuf;

use regex_lite::Regex;

use crate::support::{repository, walk};

/// Each source file's top-level module, its path and its text.
fn modules() -> Vec<(String, PathBuf, String)> {
    let root = repository().join("src");
    let describe = |path: PathBuf| {
        let top = path.strip_prefix(&root).unwrap().iter().next().unwrap().to_str().unwrap().replace(".rs", "");
        (top, path.clone(), std::fs::read_to_string(path).unwrap())
    };
    let sources = walk(root.clone()).into_iter().filter(|path| path.extension() == Some("rs".as_ref()));
    sources.map(describe).filter(|(top, ..)| top != "lib" && top != "main").collect()
}

#[test]
fn each_module_imports_only_those_below_it() {
    let link = Regex::new(r"\[`(\w+)`\]").unwrap();
    let rows = include_str!("../../../src/lib.rs").lines().filter(|line| line.starts_with("//! | ["));
    let rows: Vec<Vec<&str>> =
        rows.map(|row| link.captures_iter(row).map(|name| name.get(1).unwrap().as_str()).collect()).collect();
    let row_of = |module: &str| {
        rows.iter().position(|row| row.contains(&module)).unwrap_or_else(|| panic!("src/lib.rs does not list {module}"))
    };

    let import = Regex::new(r"\bcrate::(\w+|\{[^;]*)").unwrap();
    let nested = Regex::new(r"::(\{[^}]*\}|\w+)").unwrap();
    let mut seen = 0;
    for (module, path, text) in modules() {
        for found in import.captures_iter(&text) {
            let names = nested.replace_all(&found[1], "");
            for name in names.split(|c: char| !c.is_alphanumeric()).filter(|name| !name.is_empty() && **name != module)
            {
                assert!(row_of(name) > row_of(&module), "{} imports {name}", path.display());
                seen += 1;
            }
        }
    }
    assert!(seen > 100, "only {seen} imports were found");
}

#[test]
fn only_the_fleet_knows_the_redis_client() {
    let users: Vec<_> = modules().into_iter().filter(|(_, _, text)| text.contains("fred::")).collect();
    assert!(!users.is_empty());
    for (module, path, _) in users {
        assert_eq!(module, "fleet", "{} uses fred", path.display());
    }
}
