//! The config file, flags and variables, and what a mistake in them looks like.

use std::net::TcpListener;
use std::process::{Command, Output};

use tempfile::TempDir;

use crate::support::*;

/// Runs `herdgate check` on a file named `site.yaml`.
pub fn check(contents: impl AsRef<[u8]>) -> Output {
    let dir = TempDir::new().unwrap();
    std::fs::write(dir.path().join("site.yaml"), contents).unwrap();
    herdgate().args(["check", "--config", "site.yaml"]).current_dir(&dir).output().unwrap()
}

#[track_caller]
pub fn assert_refused(output: &Output, words: &[&str]) {
    let error = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(2), "{words:?}: {output:?}");
    assert!(words.iter().all(|word| error.contains(word)), "{words:?} are not all in: {error}");
}

/// Starts a node with no config file but the one that `command` may name.
fn serve(command: &mut Command) -> (Process, Port, Port) {
    let (proxy, admin) = (Port::free(), Port::free());
    command.env("HERDGATE_LISTEN", proxy.addr().to_string()).env("HERDGATE_ADMIN_LISTEN", admin.addr().to_string());
    let mut process = Process::spawn(command);
    process.await_listening(proxy.addr());
    (process, proxy, admin)
}

#[test]
fn check_accepts_files_as_editors_write_them() {
    for contents in [
        "origin: http://127.0.0.1:3000",
        "origin: http://127.0.0.1:3000/\n",
        "\u{feff}origin: http://127.0.0.1:3000\r\ndefaults:\r\n  ttl: 60s\r\n",
        "---\n# caf\u{e9}\norigin: {url: 'http://127.0.0.1:3000'}\nroutes:\ndefaults:\n",
        "origin: ${HERDGATE_UNSET:-http://127.0.0.1:3000}\n",
    ] {
        let output = check(contents);
        assert!(output.status.success(), "{contents:?}: {output:?}");
    }
}

#[test]
fn mistake_is_named_with_its_file_line_key_and_cause() {
    for (rest, line, key, cause) in [
        ("lisen: 127.0.0.1:1", 2, "lisen", "unknown"),
        ("listen: nowhere", 2, "listen", "IP:PORT"),
        ("defaults:\n  stale: 1m\n  ttl: 60", 4, "defaults.ttl", "unit"),
        ("defaults:\n  ttl: -5s", 3, "defaults.ttl", "duration"),
        ("defaults:\n  jitter: 150%", 3, "defaults.jitter", "100%"),
        ("defaults:\n  credentials: open", 3, "defaults.credentials", "guard"),
        ("memory:\n  max_size: 128", 3, "memory.max_size", "unit"),
        ("admin:\n  token: ${HERDGATE_UNSET}", 3, "admin.token", "HERDGATE_UNSET"),
        ("trusted_proxies:\n  - 10.0.0.0/8\n  - ten", 4, "trusted_proxies", "network"),
        ("redis:\n  url: redis://127.0.0.1", 3, "redis.namespace", "required"),
        ("redis:\n  namespace: shop\n  url: http://127.0.0.1", 4, "redis.url", "redis://"),
        ("routes:\n  - path: /a\n  - path: b", 4, "routes[1].path", "start with /"),
        ("routes:\n  - path: /a\n    tll: 5s", 4, "tll", "unknown"),
        ("routes:\n  - path: /a/{x}\n  - path: /a/{y}", 4, "routes[1].path", "same requests"),
        ("routes:\n  - {name: a, path: /a}\n  - {name: a, path: /b}", 4, "routes[1].name", "taken"),
        ("routes:\n  - path: /a\n    tags: ['item:{id}']", 4, "routes[0].tags[0]", "no parameter"),
        ("defaults:\n  null_response: 404", 3, "defaults.null_response", "expected a mapping with status"),
        ("defaults:\n  rate_limit: [20]", 3, "defaults.rate_limit[0]", "expected a mapping such as {windows"),
        ("defaults:\n  key: [Accept]", 3, "defaults.key", "expected a mapping such as {headers"),
        ("defaults:\n  purge_on_write: true", 3, "defaults.purge_on_write", "expected a mapping with tags"),
        ("defaults:\n  rate_limit: {count: [misses]}", 3, "defaults.rate_limit.count", "expected a single word"),
    ] {
        let contents = format!("origin: http://127.0.0.1:3000\n{rest}\n");
        let words = [&format!("site.yaml:{line}:"), key, cause];
        assert_refused(&check(&contents), &words);
        assert_refused(&check(format!("\u{feff}{}", contents.replace('\n', "\r\n"))), &words);
    }
}

#[test]
fn file_that_is_no_config_is_refused() {
    assert_refused(&check(""), &["site.yaml", "origin", "required"]);
    assert_refused(&check("origin: [\n"), &["site.yaml:"]);
    assert_refused(&check("- a list\n"), &["site.yaml:1:", "mapping"]);
    assert_refused(&check("origin: 127.0.0.1:3000\n"), &["site.yaml:1:", "origin", "http://"]);
    assert_refused(&check("origin: http://a\norigin: http://b\n"), &["site.yaml:", "origin", "duplicate"]);
    assert_refused(&check(b"\xff\xfeo\0r\0"), &["site.yaml", "UTF-8"]);
    assert_refused(
        &herdgate().args(["check", "--config", "absent.yaml"]).output().unwrap(),
        &["absent.yaml", "No such file"],
    );
}

#[test]
fn errors_do_not_repeat_passwords() {
    for contents in [
        "origin: http://user:hunter2@127.0.0.1",
        "origin: http://127.0.0.1\nredis: redis://:hunter2@127.0.0.1",
        "origin: http://127.0.0.1\nredis: {namespace: a, url: 'redis://:hunter2@127.0.0.1:port'}",
    ] {
        let output = check(contents);
        assert_refused(&output, &["site.yaml:"]);
        assert!(!String::from_utf8_lossy(&output.stderr).contains("hunter2"), "{output:?}");
    }
}

#[test]
fn bad_flags_are_refused_before_anything_binds() {
    let (taken, admin, dead) = (Port::free(), Port::free(), Port::free());
    let _holder = TcpListener::bind(taken.addr()).unwrap();
    let run = |args: &[&str]| {
        let listen = ["--listen", &taken.addr().to_string(), "--admin-listen", &admin.addr().to_string()];
        herdgate().args(listen).args(args).output().unwrap()
    };

    assert_refused(&run(&[]), &["--origin"]);
    assert_refused(&run(&["--origin", "ftp://127.0.0.1"]), &["--origin", "http://"]);
    assert_refused(&run(&["--origin", &dead.url(), "--redis", &format!("redis://{}", dead.addr())]), &["--namespace"]);

    let clash = run(&["--origin", &dead.url()]);
    let error = String::from_utf8_lossy(&clash.stderr);
    assert!(
        !clash.status.success() && error.contains(&taken.addr().to_string()) && error.contains("in use"),
        "{clash:?}"
    );
}

#[test]
fn origin_flag_is_enough_and_may_end_in_a_slash() {
    let origin = Origin::caching("max-age=60");
    let (_process, proxy, _admin) = serve(herdgate().args(["--origin", &format!("{}/", origin.url())]));

    let request = Request::new(proxy.addr(), "GET", "/a");
    assert_eq!([request.send().text(), request.send().text()], ["v1"; 2]);
    assert_eq!(origin.calls("/a"), 1);
}

#[test]
fn two_flags_make_a_fleet() {
    let origin = Origin::caching("max-age=60");
    let fleet = Fleet::start(1, &origin, "");
    let flags = ["--redis", &fleet.redis.url(), "--namespace", NAMESPACE];
    let node = Node::builder().origin(&origin).config("redis: {timeout: 2s}").args(&flags).start();
    node.await_redis(true);

    assert_eq!([fleet[0].get("/a").text(), node.get("/a").text()], ["v1"; 2]);
}

#[test]
fn flags_win_over_variables_and_variables_over_the_file() {
    let [file, variable, flag] =
        ["file", "variable", "flag"].map(|name| Origin::start(move |_| Reply::ok().body(name)));
    let builder = || Node::builder().origin(&file).config("origin: {headers: {X-From-File: kept}}");
    let with_variable = || builder().env("HERDGATE_ORIGIN", &variable.url());

    assert_eq!(builder().start().get("/").text(), "file");
    assert_eq!(with_variable().start().get("/").text(), "variable");
    assert_eq!(with_variable().args(&["--origin", &flag.url()]).start().get("/").text(), "flag");
    assert_eq!(flag.last_request().header("x-from-file"), Some("kept"));
}

#[test]
fn values_read_the_environment_as_plain_text() {
    let origin = Origin::caching("max-age=60");
    let yaml = "origin: {headers: {X-Set: 'a-${WORD}-b', X-Fallback: '${HERDGATE_UNSET:-none}'}}";
    let node = Node::builder().origin(&origin).config(yaml).env("WORD", "x: {y} #z").start();

    node.get("/a");
    let call = origin.last_request();
    assert_eq!([call.header("x-set"), call.header("x-fallback")], [Some("a-x: {y} #z-b"), Some("none")]);
}

#[test]
fn slips_of_editors_and_pastes_are_named() {
    for (contents, line, cause) in [
        ("origin: http://a\ndefaults:\n\tttl: 5s\n", 3, "indented with a tab"),
        ("origin: http://a\ndefaults:\n  ttl: 5s\n\tstale: 5s\n", 4, "indented with a tab"),
        ("origin:\u{a0}http://a\n", 1, "non-breaking space"),
        ("origin:\u{a0}http://a\n\n# more\ndefaults: {}\n", 1, "non-breaking space"),
        ("origin: http://a\nlisten:\u{a0}127.0.0.1:1\n", 2, "non-breaking space"),
        ("origin: http://a\ndefaults:\n  ttl:\u{a0}5s\n", 3, "non-breaking space"),
        ("```yaml\norigin: http://a\n```\n", 1, "Markdown fence"),
        ("origin: http://a\n```\n", 2, "Markdown fence"),
    ] {
        let words = [&format!("site.yaml:{line}:"), cause];
        assert_refused(&check(contents), &words);
        assert_refused(&check(format!("\u{feff}{}", contents.replace('\n', "\r\n"))), &words);
    }
}
