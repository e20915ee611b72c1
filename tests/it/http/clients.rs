//! curl, in each of its dialects.

use std::fs;

use tempfile::TempDir;

use super::codings::{negotiate, text};
use crate::real_programs::curl;
use crate::support::*;

#[test]
fn curl_reads_one_entry_in_every_version_and_coding_and_resumes_it() {
    let origin = Origin::start(|call| negotiate(call, "max-age=60"));
    let node = Node::start(&origin, "");
    let (dir, text) = (TempDir::new().unwrap(), text());
    let file = dir.path().join("page");
    node.get_with("/page", &[("Host", &node.addr().to_string()), ("Accept-Encoding", "gzip")]);

    // --http2 offers an upgrade, which is declined.
    for (flag, version) in
        [("--http1.1", "1.1"), ("--http1.0", "1"), ("--http2", "1.1"), ("--http2-prior-knowledge", "2")]
    {
        for coding in ["--compressed", "--no-compressed"] {
            let output = curl(&node, "/page", &[flag, coding, "--write-out", "%{http_version}"]);
            assert!(output == format!("{text}{version}").as_bytes(), "{flag} {coding}");
        }
        fs::write(&file, &text[..1000]).unwrap();
        curl(&node, "/page", &[flag, "--continue-at", "-", "--output", file.to_str().unwrap()]);
        assert!(fs::read_to_string(&file).unwrap() == text, "{flag}");
    }
    assert_eq!(origin.total_calls(), 1);
}
