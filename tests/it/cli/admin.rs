//! The commands that call the admin API.

use serde_json::{Value, json};

use super::{Ran, run};
use crate::support::{Fleet, Node, Origin, Port, Process, Reply, Signal, eventually, herdgate};

const ROUTES: &str = "
routes:
  - {name: product, path: '/products/{id}', tags: ['product:{id}', catalog]}
  - {name: search, path: /search, cache_methods: [GET, POST]}";

fn ask(node: &Node, args: &[&str]) -> Ran {
    Ran::of(herdgate().args(args).env("HERDGATE_ADMIN", node.admin_addr().to_string()))
}

fn ask_json(node: &Node, args: &[&str]) -> Value {
    serde_json::from_str(&ask(node, &[args, &["--json"]].concat()).succeeds()).unwrap()
}

/// One column of a table, without its title.
fn column(table: &str, index: usize) -> Vec<&str> {
    table.lines().skip(1).map(|row| row.split_whitespace().nth(index).unwrap()).collect()
}

fn shop() -> (Origin, Node) {
    let origin = Origin::caching("max-age=600, stale-while-revalidate=600");
    let node = Node::start(&origin, ROUTES);
    for target in ["/products/1", "/products/2", "/about"] {
        node.get(target);
    }
    (origin, node)
}

#[test]
fn purge_counts_each_kind_of_selector_and_removes_only_what_it_names() {
    let (_origin, node) = shop();
    for (selector, count) in [
        (&["/about", "http://shop.test/products/2"][..], "2 entries"),
        (&["--prefix", "/products/"], "2 entries"),
        (&["--tag", "catalog", "--tag", "product:1"], "2 entries"),
        (&["--all-tag", "catalog", "--all-tag", "product:1"], "1 entry"),
        (&["--everything"], "3 entries"),
    ] {
        let counted = ask(&node, &[&["purge", "--dry-run"], selector].concat()).succeeds();
        assert_eq!(counted, format!("{count} would be purged\n"), "{selector:?}");
    }
    ask(&node, &["purge"]).fails(2, "required");
    ask(&node, &["purge", "/products/2", "about"]).fails(2, "urls[1]: expected a URL");
    assert_eq!(ask(&node, &["purge", "--tag", "product:1"]).succeeds(), "purged on 1 node\n");
    assert_eq!(["/products/1", "/products/2", "/about"].map(|target| node.get(target).text()), ["v2", "v1", "v1"]);
}

#[test]
fn purge_can_be_soft_and_can_refresh() {
    let (origin, node) = shop();
    assert_eq!(ask(&node, &["purge", "/about", "--soft"]).succeeds(), "marked stale on 1 node\n");
    assert_eq!(node.get("/about").text(), "v1");
    origin.await_calls("/about", 2);
    assert_eq!(ask(&node, &["purge", "/products/1", "--refresh"]).succeeds(), "purged on 1 node; 1 refresh queued\n");
    origin.await_calls("/products/1", 2);
}

#[test]
fn purge_that_is_unconfirmed_or_unlogged_is_no_success() {
    let origin = Origin::caching("max-age=600");
    let mut fleet = Fleet::start(2, &origin, "");
    assert_eq!(ask(&fleet[0], &["purge", "/a"]).succeeds(), "purged on 2 nodes\n");
    let frozen = fleet[1].status()["node"].as_str().unwrap().to_owned();
    fleet[1].process.signal(Signal::SIGSTOP);
    assert_eq!(ask(&fleet[0], &["purge", "/a"]).fails(3, &frozen).out, "purged on 1 of 2 nodes\n");
    let answer = ask(&fleet[0], &["purge", "/a", "--json"]).fails(3, &frozen).out;
    assert_eq!(serde_json::from_str::<Value>(&answer).unwrap()["unconfirmed"], json!([frozen]));
    fleet.redis.kill();
    ask(&fleet[0], &["purge", "/a"]).fails(1, "Redis was not reached");
}

#[test]
fn refresh_warms_a_range_of_urls() {
    let (origin, node) = shop();
    let queued = ask(&node, &["refresh", "http://shop.test/products/{7..9}", "--priority", "high"]).succeeds();
    assert_eq!(queued, "3 refreshes queued\n");
    origin.await_calls("/products/9", 1);
    assert_eq!(node.get("/products/9").text(), "v1");
    ask(&node, &["refresh", "/products/1"]).fails(2, "needs the host");
}

#[test]
fn entries_are_filtered_and_paged() {
    let (_origin, node) = shop();
    let tagged = ask(&node, &["entries", "--tag", "catalog"]).succeeds();
    assert_eq!(column(&tagged, 0), ["shop.test/products/1", "shop.test/products/2"]);
    assert_eq!(column(&tagged, 3), ["fresh"; 2]);
    assert_eq!(ask_json(&node, &["entries", "--url", "/about"])["entries"][0]["url"], "shop.test/about");
    assert_eq!(ask_json(&node, &["entries", "--all-tag", "catalog", "--all-tag", "product:2"])["total"], 1);
    assert_eq!(ask(&node, &["entries", "--tag", "a&b=c d"]).err, "no entry matches\n");

    let first = ask(&node, &["entries", "--limit", "2"]);
    let cursor = first.err.strip_prefix("2 of 3; for more, add --cursor ").unwrap().trim();
    let second = ask(&node, &["entries", "--cursor", cursor]).succeeds();
    let mut urls = [column(&first.out, 0), column(&second, 0)].concat();
    urls.sort();
    assert_eq!(urls, ["shop.test/about", "shop.test/products/1", "shop.test/products/2"]);
    ask(&node, &["entries", "--limit", "0"]).fails(2, "limit");
}

#[test]
fn top_ranks_by_hits() {
    let (_origin, node) = shop();
    for (target, hits) in [("/about", 5), ("/products/2", 3), ("/products/1", 1)] {
        (0..hits).for_each(|_| assert!(node.get(target).is_hit()));
    }
    let top = |args: &[&str]| ask(&node, &[&["top"], args].concat()).succeeds();
    eventually("the hits are counted", || {
        column(&top(&["--limit", "2"]), 1) == ["shop.test/about", "shop.test/products/2"]
    });
    assert_eq!(column(&top(&["--route", "product"]), 1)[0], "shop.test/products/2");
    assert_eq!(column(&top(&["--tag", "product:2", "--window", "1h"]), 2), ["product"]);
    ask(&node, &["top", "--window", "2h"]).fails(2, "window");
}

#[test]
fn explain_takes_headers_a_method_and_a_body() {
    let (_origin, node) = shop();
    let cached = ask(&node, &["explain", "http://shop.test/products/1"]).succeeds();
    assert!(cached.starts_with("route      product\n") && cached.contains("fresh, in memory"), "{cached}");
    let private = ask(&node, &["explain", "http://shop.test/products/1", "-H", "Cookie: a=b:c"]).succeeds();
    assert!(private.contains("cacheable  no") && private.contains("credentials"), "{private}");
    assert_eq!(ask_json(&node, &["explain", "http://shop.test/about", "-X", "DELETE"])["state"], "bypass");
    let search = |body| ask_json(&node, &["explain", "http://shop.test/search", "-d", body])["key"].clone();
    assert_ne!(search("a"), search("b"));
    ask(&node, &["explain", "http://shop.test/", "-H", "Cookie"]).fails(2, "Name: value");
}

#[test]
fn control_characters_never_reach_the_terminal() {
    const TAG: &str = "a\u{9b}2J\u{202e}b";
    let origin = Origin::start(|_| Reply::ok().cache("max-age=600").header("Cache-Tag", TAG));
    let node = Node::start(&origin, r#"routes: [{name: "\e[2J\r\nx", path: /a}]"#);
    node.get("/a");
    eventually("the hit is counted", || node.get("/a").is_hit() && node.admin_get("/top").text().contains("/a"));
    for args in [&["entries"][..], &["top"], &["explain", "http://shop.test/a"]] {
        for format in [&[][..], &["--json"]] {
            let out = ask(&node, &[args, format].concat()).succeeds();
            assert!(out.contains(r"a\u009b2J\u202eb") && out.contains(r"\u001b[2J"), "{out:?}");
            assert!(out.chars().all(|c| c == '\n' || c == ' ' || c.is_ascii_graphic()), "{out:?}");
        }
    }
    assert_eq!(ask_json(&node, &["entries"])["entries"][0]["tags"], json!([TAG]));
    let liar = Origin::start(|_| Reply::status(500).body(r#"{"error": "\u001b[2J"}"#));
    run(&["top", "--admin", &liar.url()]).fails(1, r"\u001b[2J");
}

#[test]
fn finds_the_node_and_its_token_as_a_sidecar_would() {
    let origin = Origin::caching("max-age=600");
    let node = Node::builder()
        .origin(&origin)
        .config("{admin: {token: sesame}, defaults: {key: {version: '${ONLY_THE_NODE_HAS}'}}}")
        .env("ONLY_THE_NODE_HAS", "1")
        .start();
    let (config, closed) = (node.config_path.to_str().unwrap(), Port::free());
    ask(&node, &["top"]).fails(1, "HERDGATE_TOKEN");
    ask(&node, &["top", "--token", "wrong"]).fails(1, "refused the token");
    ask(&node, &["top", "--token", "sesame"]).succeeds();
    run(&["top", "--config", config]).succeeds();
    run(&["top", "--config", config, "--token", "wrong"]).fails(1, "refused the token");
    run(&["top", "--config", config, "--admin", &closed.url()]).fails(1, &format!("{}: cannot connect", closed.url()));

    let port = node.admin_addr().port();
    let sidecar = [("HERDGATE_ADMIN_LISTEN", &*format!("0.0.0.0:{port}")), ("HERDGATE_TOKEN", "sesame\n")];
    Ran::of(herdgate().arg("top").envs(sidecar)).succeeds();
    Ran::of(herdgate().arg("top").envs(sidecar).env("HERDGATE_ADMIN", closed.url())).fails(1, "cannot connect");
}

#[test]
fn reaches_a_unix_socket() {
    let (origin, dir) = (Origin::caching("max-age=600"), tempfile::tempdir().unwrap());
    let socket = format!("unix:{}/admin.sock", dir.path().display());
    let _node = Process::spawn(herdgate().args([
        "--origin",
        &origin.url(),
        "--listen",
        "127.0.0.1:0",
        "--admin-listen",
        &socket,
    ]));
    eventually("the purge goes through", || run(&["purge", "/a", "--admin", &socket]).out == "purged on 1 node\n");
}

#[test]
fn an_answer_from_something_else_is_no_success() {
    for body in ["<html>", "{}"] {
        let other = Origin::start(move |_| Reply::ok().body(body));
        run(&["purge", "/a", "--json", "--admin", &other.url()]).fails(1, "is it the admin port?");
    }
    run(&["top", "--admin", "no such:address"]).fails(2, "--admin");
}
