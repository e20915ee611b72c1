//! Each limit of docs/limits.md that is quick to reach: what is just inside works, and what is past it is refused.

use std::io::Write;

use serde_json::json;

use crate::config;
use crate::support::*;

fn numbered(count: usize, each: impl Fn(usize) -> String) -> Vec<String> {
    (0..count).map(each).collect()
}

/// The node may answer and close before it has read everything, which can reset the connection after the answer.
#[track_caller]
fn refusal(addr: std::net::SocketAddr, request: String) -> Response {
    let mut connection = Connection::open(addr);
    let _ = connection.socket().get_mut().write_all(request.as_bytes());
    connection.finish()
}

#[test]
fn request_heads_are_limited_in_size_and_count() {
    let origin = Origin::caching("max-age=60");
    let node = Node::start(&origin, "");
    let status = |target: &str, fields: String| {
        refusal(node.addr(), format!("GET {target} HTTP/1.1\r\nHost: {HOST}\r\n{fields}\r\n")).status
    };
    let many = |count| numbered(count, |n| format!("X-{n}: 1\r\n")).concat();
    let large = |size| format!("Cookie: {}\r\n", "c".repeat(size));
    let long = |length: usize| format!("/{}", "u".repeat(length - 1));

    assert_eq!([status("/count", many(99)), status("/count", many(100))], [200, 431]);
    assert_eq!([status("/size", large(63 * 1024)), status("/size", large(64 * 1024))], [200, 431]);
    assert_eq!([status(&long(16 * 1024), many(0)), status(&long(16 * 1024 + 1), many(0))], [200, 414]);
    assert_eq!(origin.total_calls(), 3);
}

#[test]
fn response_heads_are_limited_in_size_and_count() {
    let origin = Origin::start(|call| {
        let (count, size) = call.target[1..].split_once('x').unwrap();
        let link = "l".repeat(size.parse().unwrap());
        (0..count.parse().unwrap()).fold(Reply::ok().cache("max-age=60"), |reply, _: usize| reply.header("Link", &link))
    });
    let node = Node::start(&origin, "");

    for (target, links) in [("/998x10", 998), ("/4x60000", 4)] {
        let (filled, hit) = (node.get(target), node.get(target));
        assert!(hit.is_hit(), "{target}");
        assert_eq!([filled, hit].map(|response| response.headers.all("link").len()), [links; 2]);
    }
    for target in ["/999x10", "/20x60000"] {
        let response = node.get(target);
        assert_eq!((response.status, response.detail()), (502, Some("origin-broken")), "{target}");
    }
}

#[test]
fn response_with_too_many_tags_or_vary_names_passes_unstored() {
    let origin = Origin::start(|call| {
        let (what, size) = call.target[1..].split_once('/').unwrap();
        let size = size.parse().unwrap();
        let list = numbered(size, |n| format!("x-{n}")).join(",");
        let (name, value) = match what {
            "tags" => ("Cache-Tag", list),
            "tag" => ("Cache-Tag", "t".repeat(size)),
            _ => ("Vary", list),
        };
        Reply::ok().cache("max-age=60").header(name, value)
    });
    let fleet = Fleet::start(1, &origin, "");

    for (what, most, detail) in [("tags", 512, "tags"), ("tag", 1024, "tags"), ("vary", 32, "vary")] {
        assert!(fleet[0].get(&format!("/{what}/{most}")).is_stored(), "{what}");
        let past = fleet[0].get(&format!("/{what}/{}", most + 1));
        assert_eq!((past.status, past.detail()), (200, Some(detail)));
    }
    fleet.redis.await_entries(3);
}

#[test]
fn redis_keeps_a_limited_number_of_variants() {
    let origin = Origin::start(|call| {
        Reply::ok().cache("max-age=600").header("Vary", "X-Theme").body(call.header("x-theme").unwrap().to_owned())
    });
    let fleet = Fleet::start(1, &origin, "");
    for id in numbered(160, |n| n.to_string()) {
        assert_eq!(fleet[0].get_with("/a", &[("X-Theme", &id)]).text(), id);
    }
    eventually("every fill is committed", || fleet.redis.keys("*:lease").is_empty());
    assert_eq!(fleet.redis.keys("*:stale").len(), 128);
}

#[test]
fn admin_requests_are_limited() {
    let origin = Origin::caching("max-age=60");
    let node = Node::start(&origin, "");
    let tags = |count| numbered(count, |n| n.to_string());
    for body in [json!({"tags": tags(10_000)}), json!({"all_tags": tags(32)}), json!({"tags": ["t".repeat(1024)]})] {
        assert_eq!(node.admin_post("/purge", body).status, 200);
    }

    let url = |ranges: &str, length| format!("http://{HOST}/{ranges}{}", "u".repeat(length));
    for (call, body, cause) in [
        ("/purge", json!({"tags": tags(10_001)}), "at most 10000"),
        ("/purge", json!({"all_tags": tags(33)}), "at most 32"),
        ("/purge", json!({"tags": ["t".repeat(1025)]}), "1024 bytes"),
        ("/purge", json!({"urls": [url("", 16 * 1024)]}), "16384 bytes"),
        ("/refresh", json!({"urls": [url("{0..10000}", 0)]}), "more than 10000 URLs"),
        ("/refresh", json!({"urls": [url("{1..10000}", 16_000)]}), "8 MiB"),
        ("/refresh", json!({"urls": vec![url("{1..300}", 16_000); 2]}), "8 MiB"),
    ] {
        let response = node.admin_post(call, body);
        assert!(response.status == 400 && response.text().contains(cause), "{cause}: {response:?}");
    }
    let length = (1 << 20) + 1;
    let head = format!("POST /purge HTTP/1.1\r\nHost: {}\r\nContent-Length: {length}\r\n\r\n", node.admin_addr());
    assert_eq!(refusal(node.admin_addr(), head + &" ".repeat(length)).status, 413);
    assert_eq!(origin.total_calls(), 0);
}

#[test]
fn write_to_a_long_url_logs_a_short_record_and_still_purges() {
    let origin = Origin::caching("max-age=600");
    let fleet = Fleet::start(2, &origin, "");
    let target = format!("/{}", "%C3%A9".repeat(2500));
    assert_eq!(fleet[1].get(&target).text(), "v1");
    fleet.redis.await_entries(1);

    assert_eq!(fleet[0].request("PUT", &target).body("").send().status, 200);
    eventually("the other node has purged it", || fleet[1].get(&target).text() == "v3");
    let log = fleet.redis.run(&["XRANGE", &fleet.redis.keys("*:log")[0], "-", "+"]).text();
    assert!(log.len() < 2000, "the log has {} bytes", log.len());
}

#[test]
fn config_is_limited_in_size_nesting_and_aliases() {
    let check = |rest: String| config::check(format!("origin: http://127.0.0.1:1\n{rest}"));
    let routes = numbered(1000, |n| format!("- {{name: r{n}, path: '/r{n}/{{id}}', tags: *tags}}\n")).concat();
    assert_eq!(check(format!("defaults: {{session_cookies: &tags [a, b]}}\nroutes:\n{routes}")).status.code(), Some(0));

    let repeated = format!("credential_headers: [&a {}, {}b]", "x".repeat(50_000), "*a, ".repeat(20_000));
    for (rest, cause) in [
        (format!("#{}", " ".repeat(4 << 20)), "at most 4 MiB"),
        (format!("routes: {}", "[".repeat(1 << 20)), "at most 1000 deep"),
        (repeated, "at most 32 MiB"),
    ] {
        config::assert_refused(&check(rest), &[cause]);
    }
}

#[test]
fn running_out_of_descriptors_is_survived() {
    let origin = Origin::caching("max-age=600");
    let mut fleet = Fleet::start(0, &origin, "");
    fleet.nodes.push(fleet.builder().under(&["sh", "-c", "ulimit -n 128 && exec \"$0\" \"$@\""]).start());
    fleet.await_joined();
    let (node, mut early) = (&fleet[0], fleet[0].connect());
    assert_eq!(early.get("/a").text(), "v1");

    let crowd: Vec<_> = (0..200).map(|_| node.connect()).collect();
    // Asking keeps the early connection from being shed as idle.
    eventually("the node runs out", || {
        assert_eq!(early.get("/a").text(), "v1");
        node.process.output().contains("cannot accept a connection")
    });
    assert!(early.get("/a").is_hit());
    let mut queued = node.begin("/a");

    drop(crowd);
    assert_eq!(queued.finish().text(), "v1");
    eventually("a miss is filled again", || node.get("/b").status == 200);
    fleet.await_joined();
    assert_eq!(node.metric("config_ok"), 1.0);
}
