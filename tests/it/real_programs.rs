//! In front of a server that we did not write, with a client that we did not write.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

use crate::support::*;

pub fn curl(node: &Node, path: &str, args: &[&str]) -> Vec<u8> {
    let mut command = Command::new("curl");
    command.args(["--disable", "--silent", "--show-error", "--noproxy", "*", "--max-time", "20"]);
    let output = command.args(args).arg(format!("http://{}{path}", node.addr())).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    output.stdout
}

#[test]
fn curl_reads_pythons_file_server_through_the_cache() {
    let (site, port) = (TempDir::new().unwrap(), Port::free());
    let photo: Vec<u8> = (0..500_000).map(|_| rand::random()).collect();
    fs::write(site.path().join("my photo.bin"), &photo).unwrap();
    fs::create_dir(site.path().join("folder")).unwrap();
    let mut python = Command::new("python3");
    python.args(["-u", "-m", "http.server", "--bind", "127.0.0.1", &port.number.to_string()]);
    let mut python = Process::spawn(python.current_dir(&site));
    python.await_listening(port.addr());
    let yaml = format!("{{origin: '{}', defaults: {{ttl: 60s}}}}", port.url());
    let node = Node::builder().config(&yaml).start();
    let text = |path, args| String::from_utf8(curl(&node, path, args)).unwrap().to_lowercase();
    let path = "/my%20photo.bin";

    assert!(curl(&node, path, &[]) == photo);
    assert!(curl(&node, path, &[]) == photo);
    let head = text(path, &["--head"]);
    assert!(head.contains("herdgate; hit") && head.contains("content-length: 500000"), "{head}");
    let modified = node.get("/my%20photo.bin?again").header("last-modified").unwrap().to_owned();
    let condition = ["--include", "--header", &format!("If-Modified-Since: {modified}")];
    assert!(text(path, &condition).starts_with("http/1.1 304"));
    assert_eq!(python.output().matches(&format!("{path} HTTP")).count(), 1);

    assert!(text("/folder", &["--include"]).contains("location: /folder/"));
    assert!(text("/missing", &["--include"]).starts_with("http/1.1 404"));
    assert!(text("/", &["--include", "--request", "DELETE"]).starts_with("http/1.1 501"));
}
