//! Who may use the admin API.

use serde_json::json;

use crate::support::{Node, Origin, Port, Process, Request, herdgate};

const GUARDED: [(&str, &str); 8] = [
    ("POST", "/purge"),
    ("POST", "/refresh"),
    ("POST", "/explain"),
    ("GET", "/entries"),
    ("GET", "/tags"),
    ("GET", "/top"),
    ("GET", "/events"),
    ("GET", "/status"),
];

/// Every guarded call is refused with this status, and the probes and metrics are open.
#[track_caller]
fn assert_refused(node: &Node, headers: &[(&str, &str)], status: u16) {
    let request = |method, target| Request::new(node.admin_addr(), method, target).headers(headers.iter().copied());
    for (method, target) in GUARDED {
        let response = request(method, target).json(&json!({"everything": true})).send();
        assert_eq!(response.status, status, "{target} with {headers:?}");
        assert_eq!(response.header("www-authenticate").is_some(), status == 401);
    }
    for target in ["/healthz", "/readyz", "/metrics"] {
        assert_eq!(request("GET", target).send().status, 200);
    }
}

#[test]
fn token_guards_everything_but_probes_and_metrics() {
    let origin = Origin::caching("max-age=600");
    let node = Node::start(&origin, "admin: {token: open-sesame}");
    node.get("/a");
    assert_refused(&node, &[("Host", "localhost")], 401);
    for wrong in ["Bearer", "Bearer open-sesam", "Bearer open-sesame2", "Bearer OPEN-SESAME", "Basic open-sesame"] {
        assert_refused(&node, &[("Authorization", wrong)], 401);
    }
    assert!(node.get("/a").is_hit());
    let status = Request::new(node.admin_addr(), "GET", "/status").header("Authorization", "bearer open-sesame").send();
    assert_eq!(status.status, 200);
    let shown = [status.text(), node.admin_get("/events").text(), node.admin_get("/metrics").text()].concat();
    assert!(!shown.contains("open-sesam") && !node.process.output().contains("open-sesam"));
}

#[test]
fn without_a_token_another_sites_page_is_refused() {
    let origin = Origin::caching("max-age=600");
    let node = Node::start(&origin, "");
    node.get("/a");
    let host = ("Host", "localhost:9280");
    assert_refused(&node, &[("Host", "rebound.test:9280")], 403);
    assert_refused(&node, &[("Host", "localhost.rebound.test")], 403);
    assert_refused(&node, &[host, ("Origin", "http://other.test")], 403);
    assert_refused(&node, &[host, ("Origin", "http://localhost:3000")], 403);
    assert_refused(&node, &[host, ("Origin", "null")], 403);
    assert_refused(&node, &[host, ("Sec-Fetch-Site", "cross-site")], 403);
    assert!(node.get("/a").is_hit());
    let own_page = node.admin("POST", "/purge").header("Origin", format!("http://{}", node.admin_addr()));
    assert_eq!(own_page.header("Sec-Fetch-Site", "same-origin").json(&json!({"everything": true})).send().status, 200);
}

#[test]
fn without_a_token_a_listener_beyond_loopback_serves_only_probes_and_metrics() {
    let (origin, port) = (Origin::caching("max-age=600"), Port::free());
    let mut command = herdgate();
    command.args(["--origin", &origin.url(), "--listen", "127.0.0.1:0", "--admin-listen"]);
    let mut process = Process::spawn(command.arg(format!("0.0.0.0:{}", port.number)));
    process.await_listening(port.addr());
    let get = |target| Request::new(port.addr(), "GET", target).header("Host", "localhost").send();
    assert_eq!(["/healthz", "/metrics", "/status"].map(|target| get(target).status), [200, 200, 403]);
    assert!(get("/entries").text().contains("admin.token"));
}

#[test]
fn proxy_port_has_no_admin_function() {
    let origin = Origin::caching("max-age=600");
    let node = Node::start(&origin, "");
    node.get("/a");
    assert_eq!(node.request("POST", "/purge").json(&json!({"everything": true})).send().text(), "v1");
    for path in ["/healthz", "/readyz", "/metrics", "/status"] {
        assert_eq!(node.get(path).text(), "v1", "{path}");
    }
    assert!(node.get("/a").is_hit());
}

#[test]
fn bad_call_names_its_cause() {
    let origin = Origin::caching("max-age=600");
    let node = Node::start(&origin, "");
    let cases = [
        ("/entries?tags=a", "tags"),
        ("/entries?limit=0", "limit"),
        ("/entries?limit=1001", "limit"),
        ("/entries?cursor=x", "cursor"),
        ("/entries?tag=", "tag"),
        ("/entries?url=nonsense", "url"),
        ("/tags?limit=many", "limit"),
        ("/top?window=2h", "window"),
        ("/top?by=tag", "by"),
        ("/events?kind=purge", "kind"),
        ("/status?verbose=1", "verbose"),
    ];
    for (target, cause) in cases {
        let response = node.admin_get(target);
        assert!(response.status == 400 && response.text().contains(cause), "{target}: {response:?}");
    }
    assert_eq!(node.admin_get("/nothing").status, 404);
    for (method, target, allowed) in [("GET", "/purge", "POST"), ("DELETE", "/entries", "GET, HEAD")] {
        let response = node.admin(method, target).send();
        assert_eq!((response.status, response.header("allow")), (405, Some(allowed)));
    }
}
