//! Files can be read in some order, because none of them import each other in a circle.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::names::Names;
use super::source::{Files, assert_none, example, product_files};

/// For each file, the files that it uses, and the names that it takes from each of them.
type Graph = BTreeMap<String, BTreeMap<String, Vec<String>>>;

fn graph(files: &Files) -> Graph {
    let (names, mut graph) = (Names::new(files), Graph::new());
    for file in files.keys() {
        let edges = graph.entry(file.clone()).or_default();
        for used in names.used_by(file) {
            edges.entry(used.file).or_default().push(used.name);
        }
    }
    graph
}

fn shortest_path<'a>(graph: &'a Graph, from: &'a str, to: &str) -> Option<Vec<&'a str>> {
    let (mut paths, mut seen) = (VecDeque::from([vec![from]]), BTreeSet::from([from]));
    while let Some(path) = paths.pop_front() {
        let last = path[path.len() - 1];
        if last == to {
            return Some(path);
        }
        for next in graph[last].keys().filter(|next| seen.insert(next)) {
            paths.push_back([&path[..], &[next]].concat());
        }
    }
    None
}

/// Describes the shortest circle through each import that is part of one.
fn circles(graph: &Graph) -> BTreeSet<String> {
    let edges = graph.iter().flat_map(|(file, used)| used.keys().map(move |used| (file, used)));
    let describe = |mut circle: Vec<&str>| {
        let first = (0..circle.len()).min_by_key(|&index| circle[index]).unwrap();
        circle.rotate_left(first);
        circle.push(circle[0]);
        let steps = circle.windows(2).map(|pair| format!(" -> {} ({})", pair[1], graph[pair[0]][pair[1]].join(", ")));
        format!("{}{}", circle[0], String::from_iter(steps))
    };
    edges.filter_map(|(file, used)| shortest_path(graph, used, file)).map(describe).collect()
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let graph = graph(&product_files());
    let edges: usize = graph.values().map(BTreeMap::len).sum();
    assert!(edges > 500, "only {edges} imports were found");
    assert_none("these files import each other in a circle", circles(&graph));
}

#[test]
fn a_circle_is_found_through_re_exports_globs_and_macros() {
    let files = example(&[
        ("lib.rs", "mod a; mod b;"),
        ("a.rs", "mod inner; pub use inner::*;"),
        ("a/inner.rs", "use crate::b; pub struct A; fn f() { println!(\"{}\", b::g()); }"),
        ("b.rs", "use crate::a::A as Renamed; pub fn g() {}"),
    ]);
    assert_eq!(Vec::from_iter(circles(&graph(&files))), ["a/inner.rs -> b.rs (g) -> a/inner.rs (A)"]);
}

#[test]
fn a_parent_may_re_export_its_child_but_not_use_it_in_a_circle() {
    let count = |parent| {
        let child = "use super::Parent; pub struct Child;";
        circles(&graph(&example(&[("lib.rs", "mod a;"), ("a.rs", parent), ("a/child.rs", child)]))).len()
    };
    assert_eq!(count("mod child; pub use child::Child; struct Parent;"), 0);
    assert_eq!(count("mod child; struct Parent; #[cfg(test)] fn f(_: child::Child) {}"), 0);
    assert_eq!(count("mod child; pub use child::Child; struct Parent(Child);"), 1);
}
