//! Every link in the docs has a target, and the README lists every page.

use std::fs;
use std::path::{Path, PathBuf};

use regex_lite::Regex;

use crate::support::{repository, walk};

fn pages(top: &str) -> impl Iterator<Item = PathBuf> + use<> {
    walk(repository().join(top)).into_iter().filter(|path| path.extension() == Some("md".as_ref()))
}

/// A page without its code blocks, where `#` starts no heading.
fn prose(page: &Path) -> String {
    fs::read_to_string(page).unwrap().split("```").step_by(2).collect()
}

/// The anchors that GitHub gives a page's headings.
fn anchors(page: &Path) -> Vec<String> {
    let kept = |c: &char| c.is_alphanumeric() || matches!(c, ' ' | '-' | '_');
    let anchor =
        |heading: &str| heading.chars().filter(kept).collect::<String>().trim().replace(' ', "-").to_lowercase();
    prose(page).lines().filter(|line| line.starts_with('#')).map(anchor).collect()
}

#[test]
fn every_relative_link_leads_to_a_file_and_its_heading() {
    let link = Regex::new(r"\]\(([^):#]*)(?:#([^)]*))?\)").unwrap();
    let (mut seen, mut broken) = (0, Vec::new());
    for page in ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "docs", "deploy"].into_iter().flat_map(pages) {
        for found in link.captures_iter(&prose(&page)) {
            let target = if found[1].is_empty() { page.clone() } else { page.with_file_name(&found[1]) };
            let has_anchor = || found.get(2).is_none_or(|anchor| anchors(&target).contains(&anchor.as_str().into()));
            if !(target.exists() && has_anchor()) {
                broken.push(format!("{}: {}", page.display(), &found[0]));
            }
            seen += 1;
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
    assert!(seen > 50, "only {seen} links were found");
}

#[test]
fn the_readme_lists_every_page() {
    let readme = prose(&repository().join("README.md"));
    let (_, table) = readme.split_once("## Documentation").unwrap();
    for page in pages("docs") {
        let link = format!("({})", page.strip_prefix(repository()).unwrap().display());
        assert!(table.contains(&link), "the README's table lacks {link}");
    }
}
