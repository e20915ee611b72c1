//! A library that is preloaded into a node, and lets the test move its clock and make its lookups hang.

use std::fs::{self, File};
use std::io::Write;
use std::process::Command;

use tempfile::TempDir;

use super::{Node, NodeBuilder, repository};

pub struct Shim {
    dir: TempDir,
}

impl Shim {
    /// The name whose lookups can hang. It and every other name stand for 127.0.0.1.
    pub const SLOW_NAME: &str = "slow.test";

    pub fn compile() -> Self {
        let dir = TempDir::new().unwrap();
        let mut compiler = Command::new("cc");
        compiler
            .args(["-shared", "-fPIC", &format!("-DFOLDER={:?}", dir.path()), "-o"])
            .arg(dir.path().join("shim.so"));
        let output = compiler.arg(repository().join("tests/it/support/shim.c")).arg("-ldl").output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Self { dir }
    }

    pub fn node(&self) -> NodeBuilder {
        Node::builder().env("LD_PRELOAD", self.dir.path().join("shim.so").to_str().unwrap())
    }

    /// Makes the node's monotonic clock jump ahead. A timer that repeats fires only once for each jump.
    pub fn advance(&self, seconds: usize) {
        let mut clock = File::options().create(true).append(true).open(self.dir.path().join("clock")).unwrap();
        clock.write_all(&vec![0; seconds]).unwrap();
    }

    pub fn hang_lookups(&self) {
        File::create(self.dir.path().join("hung")).unwrap();
    }

    pub fn hung_lookups(&self) -> u64 {
        fs::metadata(self.dir.path().join("hung")).unwrap().len()
    }

    pub fn release_lookups(&self) {
        fs::remove_file(self.dir.path().join("hung")).unwrap();
    }
}
