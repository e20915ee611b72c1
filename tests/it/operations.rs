//! Logs, threads, trace headers, and clients that arrive as a node stops.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Instant;

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;
use serde_json::Value;

use crate::support::*;

fn logging_json(origin: &Origin) -> NodeBuilder {
    Node::builder().origin(origin).args(&["--log-format", "json"])
}

/// The lines whose message starts with this. Every line must be JSON.
fn lines(node: &Node, message: &str) -> Vec<Value> {
    let parse = |line| serde_json::from_str::<Value>(line).unwrap_or_else(|_| panic!("not JSON: {line}"));
    let output = node.process.output();
    output.lines().map(parse).filter(|line| line["message"].as_str().unwrap().starts_with(message)).collect()
}

fn stop(node: &mut Node) {
    node.process.signal(Signal::SIGTERM);
    assert!(node.process.await_exit().success());
}

#[test]
fn healthy_node_logs_only_its_start_and_stop_in_plain_text() {
    let origin = Origin::caching("max-age=60");
    let mut node = Node::start(&origin, "");
    node.get("/a");
    node.request("POST", "/a").send();
    stop(&mut node);

    let log = node.process.output();
    let words: Vec<_> = log.lines().map(|line| line.split_whitespace().skip(1).take(2).collect::<Vec<_>>()).collect();
    assert_eq!(words, [["INFO", "started"], ["INFO", "stopping"]], "{log}");
}

#[test]
fn access_log_has_a_line_for_each_request_at_any_level() {
    let origin = Origin::caching("max-age=60");
    let node = logging_json(&origin).env("HERDGATE_ACCESS_LOG", "1").args(&["--log-level", "warn"]).start();
    node.get("/a?page=1");
    node.get("/a?page=1");

    let [miss, hit] = &lines(&node, "")[..] else { panic!("{}", node.process.output()) };
    for (field, value) in [("level", "INFO"), ("method", "GET"), ("path", "/a"), ("peer", "127.0.0.1")] {
        assert_eq!(miss[field], value);
    }
    assert!(miss["status"] == 200 && miss["ms"].is_number() && miss["timestamp"].is_string(), "{miss}");
    assert!(hit["cache"].as_str().unwrap().contains("hit"), "{hit}");
}

#[test]
fn debug_log_follows_each_request_through_its_steps() {
    let origin = Origin::caching("max-age=60");
    let node = logging_json(&origin).args(&["--log-level", "debug"]).start();
    node.get("/a");
    node.get("/a");
    eventually("both answers are logged", || lines(&node, "answered").len() == 2);

    let steps_of = |received: &Value| {
        let own = lines(&node, "").into_iter().filter(|line| line["spans"][0] == received["spans"][0]);
        let steps = own.map(|line| line["message"].as_str().unwrap().to_owned());
        steps.filter(|step| ["received", "asking the origin", "stored", "answered"].contains(&&**step)).collect()
    };
    let requests: Vec<Vec<_>> = lines(&node, "received").iter().map(steps_of).collect();
    assert_eq!(requests, [&["received", "asking the origin", "stored", "answered"][..], &["received", "answered"]]);
}

#[test]
fn repeated_fault_is_logged_once_a_second_with_a_count() {
    let origin = Origin::start(|_| Reply::status(500));
    let (node, started) = (logging_json(&origin).start(), Instant::now());
    let mut client = node.connect();
    for number in 0..200 {
        client.get(&format!("/{number}"));
    }
    outlive(1);
    client.get("/last");

    let faults = lines(&node, "the origin answered 500");
    assert!(faults.len() as u64 <= started.elapsed().as_secs() + 1, "{faults:?}");
    let counted = faults.iter().map(|line| 1 + line["similar_left_out"].as_u64().unwrap_or(0));
    assert_eq!(counted.sum::<u64>(), 201);
}

#[test]
fn no_secret_reaches_the_log_or_the_events() {
    let mut origin = Origin::start(|call| match &call.target[..4] {
        "/500" => Reply::status(500),
        "/cut" => Reply::ok().cache("max-age=60").chunk("half").cut(),
        _ => Reply::ok().cache("max-age=60"),
    });
    let redis = Redis::start_with(&["--requirepass", "another"]);
    let node = Node::builder()
        .origin(&origin)
        .config(&redis_config(&format!("redis://:SECRET-redis@{}", redis.addr())))
        .config("{admin: {token: SECRET-token}, origin: {headers: {X-Key: SECRET-header}}}")
        .args(&["--access-log", "--log-level", "trace"])
        .start();
    let get = |path: &str| {
        let request = node.request("GET", &format!("{path}?key=SECRET-query"));
        drop(request.clone().begin().try_finish());
        drop(request.header("Cookie", "s=SECRET-cookie").header("Authorization", "SECRET-user").begin().try_finish());
    };

    ["/200", "/500", "/cut"].into_iter().for_each(get);
    node.admin_post("/purge", serde_json::json!({"urls": ["/200?key=SECRET-query"]}));
    origin.stop();
    get("/gone");
    let mistakes = [
        "redis: redis://:SECRET-short@host",
        "redis: {url: 'http://:SECRET-scheme@host'}",
        "admin: {token:SECRET-unspaced}",
        "admin:\n  token:SECRET-unspaced",
        "origin: {headers: {X-Key:SECRET-unspaced}, url: 'http://host'}",
        "origin: {headers: {X-Key: \"SECRET-two\\nlines\"}}",
    ];
    for mistake in mistakes {
        let before = node.metric("config_reloads_total{result=error}");
        fs::write(&node.config_path, mistake).unwrap();
        node.process.signal(Signal::SIGHUP);
        eventually("the file is refused", || node.metric("config_reloads_total{result=error}") > before);
    }
    eventually("the wrong password is reported", || node.process.output().contains("WRONGPASS"));

    for shown in [node.process.output(), node.admin_get("/events").text(), node.status().to_string()] {
        assert!(!shown.to_uppercase().contains("SECRET"), "{shown}");
    }
}

#[test]
fn text_from_outside_stays_on_one_line() {
    let origin = Origin::start(|_| Reply::status(500));
    let node = Node::builder().origin(&origin).args(&["--access-log"]).start();

    node.get("/a%0Aforged\u{85}forged\u{2028}forged");
    node.edit_config(r#"defaults: {ttl: "1\nforged\r\e[31m\u2028forged"}"#);
    node.await_metric("config_reloads_total{result=error}", 1.0);

    let log = node.process.output();
    assert!(log.contains(r"1\nforged\r"), "{log}");
    assert!(!log.contains(['\r', '\u{1b}', '\u{85}', '\u{2028}']) && !log.contains("\nforged"), "{log}");
}

#[test]
fn threads_follow_the_cpus_that_the_node_may_use() {
    let origin = Origin::caching("max-age=60");
    let threads = || {
        let node = logging_json(&origin).start();
        assert!(node.get("/a").is_stored());
        lines(&node, "started")[0]["threads"].clone()
    };
    assert_eq!(threads(), std::thread::available_parallelism().unwrap().get());

    // A child inherits the mask of the thread that starts it.
    let confined = || {
        let (own, mut one) = (Pid::from_raw(0), CpuSet::new());
        let allowed = sched_getaffinity(own).unwrap();
        one.set((0..CpuSet::count()).find(|&cpu| allowed.is_set(cpu).unwrap()).unwrap()).unwrap();
        sched_setaffinity(own, &one).unwrap();
        threads()
    };
    assert_eq!(std::thread::scope(|scope| scope.spawn(confined).join().unwrap()), 1);
}

#[test]
fn trace_headers_reach_the_origin_and_are_no_part_of_the_key() {
    let origin = Origin::caching("max-age=60");
    let node = Node::start(&origin, "");
    let trace = [
        ("traceparent", "00-5b8aa5a2d2c872e8321cf37308d69df2-051581bf3cb55c13-01"),
        ("tracestate", "shop=1,other=2"),
        ("b3", "5b8aa5a2d2c872e8-051581bf3cb55c13-1"),
        ("x-request-id", "first"),
    ];

    for (method, target) in [("GET", "/read"), ("POST", "/write")] {
        node.request(method, target).headers(trace).send();
        let call = origin.last_request();
        assert_eq!(trace.map(|(name, _)| (name, call.header(name).unwrap_or_default())), trace, "{method}");
    }
    assert!(node.get_with("/read", &[("x-request-id", "second")]).is_hit());
}

/// A refused client can go elsewhere. One that was let in has sent its request, and cannot.
#[test]
fn client_that_connects_as_the_node_stops_is_refused_or_answered() {
    let origin = Origin::caching("max-age=60");
    for _ in 0..12 {
        let mut node = Node::start(&origin, "");
        let addr = node.addr();
        let ask_until_refused = move || {
            while let Ok(mut socket) = TcpStream::connect(addr) {
                let mut answer = String::new();
                socket.write_all(b"GET /a HTTP/1.1\r\nHost: shop.test\r\nConnection: close\r\n\r\n").unwrap();
                socket.read_to_string(&mut answer).unwrap();
                assert!(answer.starts_with("HTTP/1.1 200"), "{answer}");
            }
        };
        let clients = [(); 8].map(|()| std::thread::spawn(ask_until_refused));
        eventually("the clients are busy", || node.metric("requests_total") > 20.0);

        stop(&mut node);

        assert!(clients.into_iter().all(|client| client.join().is_ok()));
    }
}
