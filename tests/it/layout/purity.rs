//! `policy` and `machine` only make decisions. Their callers do the I/O, and pass in the time and random numbers.

use quote::ToTokens;
use regex_lite::Regex;

use super::names::imports;
use super::source::{assert_none, bare_code, product_files};

const IO: &str = r"\btokio(_\w+)?::|\basync\b|\.await\b|\bstd::(fs|env|thread)\b";
const CLOCK: &str = r"::now\(|\.elapsed\(|\bclock::";
const RANDOMNESS: &str = r"\brand::(random\w*|rng)\b";
const LOCKS: &str = r"Mutex|RwLock";

fn assert_free_of(module: &str, forbidden: &[&str]) {
    let forbidden = Regex::new(&forbidden.join("|")).unwrap();
    let mut files = product_files();
    files.retain(|name, _| name.split(['/', '.']).next() == Some(module));
    assert!(!files.is_empty(), "there is no module {module}");
    let uses = files.into_iter().filter_map(|(name, file)| {
        let mut code = bare_code(file.to_token_stream());
        // An import such as `use std::{env, fs}` is also checked as one whole path for each name.
        for item in &file.items {
            if let syn::Item::Use(item) = item {
                code.extend(imports(item).into_iter().map(|(_, path)| format!(" {}", path.join("::"))));
            }
        }
        Some(format!("{name} has {}", forbidden.find(&code)?.as_str()))
    });
    assert_none("these files are not pure", uses);
}

#[test]
fn the_policy_has_no_io_clock_lock_or_chance() {
    assert_free_of("policy", &[IO, CLOCK, RANDOMNESS, LOCKS]);
}

#[test]
fn the_machines_have_no_io_clock_or_chance() {
    assert_free_of("machine", &[IO, CLOCK, RANDOMNESS]);
}
