//! The public `http-cache-tests` suite, against default settings.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use serde::Deserialize;

use crate::support::*;

#[derive(Debug, Deserialize)]
struct Outcome {
    id: String,
    kind: String,
    failure: Option<String>,
}

fn stdout(command: &mut Command) -> Vec<u8> {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?} (tests/run installs it): {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

/// Copies the runner to `dir`, and fetches the suite unless this very version is there.
fn install(source: &Path, dir: &Path) {
    fs::create_dir_all(dir).unwrap();
    for file in ["package.json", "origin.mjs", "run.mjs"] {
        fs::copy(source.join(file), dir.join(file)).unwrap();
    }
    let (wanted, installed) = (dir.join("package.json"), dir.join("installed.json"));
    if fs::read(&installed).ok() != fs::read(&wanted).ok() {
        let flags = ["--ignore-scripts", "--no-audit", "--no-fund", "--no-package-lock"];
        stdout(Command::new("npm").arg("install").args(flags).current_dir(dir));
        fs::copy(wanted, installed).unwrap();
    }
}

#[test]
fn http_cache_tests_fail_only_where_listed() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/conformance");
    let dir = Path::new(env!("CARGO_TARGET_TMPDIR")).join("conformance");
    install(&source, &dir);
    let port = Port::free();
    let settings = [("protocol", "http"), ("port", &port.number.to_string()), ("pidfile", "origin.pid")];
    let settings = settings.map(|(name, value)| (format!("npm_config_{name}"), value));
    let mut origin = Process::spawn(Command::new("node").arg("origin.mjs").envs(settings).current_dir(&dir));
    origin.await_listening(port.addr());
    let node = Node::builder().config(&format!("origin: {}", port.url())).start();

    let run = || -> Vec<Outcome> {
        let url = format!("http://{}", node.addr());
        serde_json::from_slice(&stdout(Command::new("node").arg("run.mjs").arg(url).current_dir(&dir))).unwrap()
    };
    let listed = fs::read_to_string(source.join("expected-failures.txt")).unwrap();
    let listed: BTreeSet<_> = listed.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).collect();
    // The suite works with lifetimes of a second or two. Where a busy machine lets one end early, the suite
    // says that it could not set the test up, which is no verdict. Only such a run is made again.
    let is_void = |outcomes: &Vec<Outcome>| {
        let mut unlisted = outcomes.iter().filter(|test| !listed.contains(&*test.id));
        unlisted.any(|test| test.failure.as_ref().is_some_and(|failure| failure.starts_with("Setup")))
    };
    let outcomes = std::iter::repeat_with(run).take(2).find(|outcomes| !is_void(outcomes)).unwrap_or_else(run);
    let surprises: Vec<_> =
        outcomes.iter().filter(|test| test.failure.is_some() != listed.contains(&*test.id)).collect();
    assert!(surprises.is_empty(), "these differ from expected-failures.txt: {surprises:#?}");
    for (kind, least, of) in [("required", 149, 165), ("optimal", 72, 95)] {
        let tests = || outcomes.iter().filter(|test| test.kind == kind);
        let passed = tests().filter(|test| test.failure.is_none()).count();
        println!("{kind}: {passed} of {}", tests().count());
        assert!(passed >= least && tests().count() == of);
    }
}
