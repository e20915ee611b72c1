//! The shipped nginx config in front of two nodes.

use std::fs;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener};
use std::process::Command;

use tempfile::TempDir;

use super::{shipped, shipped_path};
use crate::support::*;

struct Nginx {
    _process: Process,
    port: Port,
    _dir: TempDir,
}

impl Nginx {
    fn start(nodes: [SocketAddr; 2], app: SocketAddr) -> Nginx {
        let (port, dir) = (Port::free(), TempDir::new().unwrap());
        let changes = [
            ("herdgate-1:8080", nodes[0].to_string()),
            ("herdgate-2:8080", nodes[1].to_string()),
            ("app:3000", app.to_string()),
            ("listen 80;", format!("listen {};", port.addr())),
        ];
        let site = shipped("nginx/herdgate.conf", &changes);
        let folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|use_| format!("{use_}_temp_path tmp;"));
        let main = "daemon off; pid nginx.pid; error_log stderr; events {}";
        let config = format!("{main} http {{ access_log off; {}\n{site} }}", folders.concat());
        fs::write(dir.path().join("nginx.conf"), config).unwrap();
        let mut command = Command::new("nginx");
        let mut process = Process::spawn(command.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(dir.path()));
        process.await_listening(port.addr());
        Nginx { _process: process, port, _dir: dir }
    }

    fn before(fleet: &Fleet, app: SocketAddr) -> Nginx {
        Nginx::start([fleet[0].addr(), fleet[1].addr()], app)
    }

    fn request(&self, method: &str, target: &str) -> Request {
        Request::new(self.port.addr(), method, target)
    }
}

#[test]
fn herd_through_nginx_costs_one_origin_call() {
    let gate = Gate::closed();
    let origin = Origin::start(move |_| Reply::ok().cache("max-age=60").after(gate));
    let fleet = Fleet::start(2, &origin, "");
    let nginx = Nginx::before(&fleet, origin.addr());

    let herd = nginx.request("GET", "/a").herd(100);
    fleet.nodes.iter().for_each(|node| node.await_waiters(50));
    gate.open();

    assert_eq!(texts(herd), ["v1"; 100]);
    assert_eq!(origin.total_calls(), 1);
}

#[test]
fn example_config_caches_the_example_application() {
    let (app, redis) = (Port::free(), Redis::start());
    let mut command = Command::new("python3");
    let mut process = Process::spawn(command.arg(shipped_path("example/app.py")).arg(app.addr().to_string()));
    process.await_listening(app.addr());
    let node = || {
        let example = Node::builder().config(&shipped("example/herdgate.yaml", &[])).config("redis: {timeout: 2s}");
        example.env("HERDGATE_ORIGIN", &app.url()).env("HERDGATE_REDIS", &redis.url()).start()
    };
    let nodes = [node(), node()];
    nodes.iter().for_each(|node| node.await_redis(true));
    let nginx = Nginx::start(nodes.each_ref().map(Node::addr), app.addr());

    for response in finish_all(nginx.request("GET", "/products/7").herd(40)) {
        assert_eq!(response.json(), serde_json::json!({"path": "/products/7", "call": 1}));
    }
}

#[test]
fn origin_learns_the_real_host_and_scheme_over_kept_connections() {
    let origin = Origin::caching("max-age=60");
    let fleet = Fleet::start(2, &origin, "");
    let nginx = Nginx::before(&fleet, origin.addr());
    let plain = nginx.request("GET", "/a").header("Host", "shop.test:8443");

    let claims = plain.clone().header("X-Forwarded-Host", "other.test").header("X-Forwarded-Proto", "https");
    claims.header("Forwarded", "host=other.test").send();

    let call = origin.last_request();
    let seen = ["host", "x-forwarded-host", "x-forwarded-proto", "x-forwarded-for"].map(|name| call.header(name));
    assert_eq!(seen, ["shop.test:8443", "shop.test:8443", "http", "127.0.0.1, 127.0.0.1"].map(Some));
    assert_eq!(call.header("forwarded"), None);
    assert!((0..10).all(|_| plain.send().text() == "v1"));
    fleet.nodes.iter().for_each(|node| node.await_metric("connections", 1.0));
}

#[test]
fn restarting_the_nodes_in_turn_loses_no_request() {
    let origin = Origin::caching("max-age=600");
    let mut fleet = Fleet::start(2, &origin, "");
    let backup = Origin::caching("no-store");
    let nginx = Nginx::before(&fleet, backup.addr());
    let load = Steady::start(nginx.port.addr(), 4);

    for node in &mut fleet.nodes {
        load.await_more();
        node.process.signal(Signal::SIGTERM);
        assert!(node.process.await_exit().success());
        load.await_more();
        node.process = Process::spawn(herdgate().arg("--config").arg(&node.config_path));
        node.process.await_listening(node.admin_addr());
        eventually("nginx uses the node again", || node.metric("requests_total") > 10.0);
    }

    let writes = load.finish();
    assert_eq!((origin.calls("/read"), origin.calls("/write"), backup.total_calls()), (1, writes, 0));
}

#[test]
fn application_is_the_backup_while_no_node_answers() {
    let origin = Origin::caching("max-age=60");
    let mut fleet = Fleet::start(2, &origin, "");
    let nginx = Nginx::before(&fleet, origin.addr());
    assert!(nginx.request("GET", "/a").send().is_stored());

    fleet.nodes.iter_mut().for_each(|node| node.process.kill());

    let response = nginx.request("GET", "/a").send();
    assert_eq!((response.text().as_str(), response.header("cache-status")), ("v2", None));
    assert_eq!(nginx.request("POST", "/b").body("x").send().status, 200);
}

#[test]
fn failing_origin_is_not_asked_again_through_another_node() {
    let origin = Origin::start(|_| Reply::status(503));
    let fleet = Fleet::start(2, &origin, "");
    let nginx = Nginx::before(&fleet, origin.addr());

    assert_eq!(nginx.request("GET", "/a").send().status, 503);
    assert_eq!(origin.total_calls(), 1);
}

#[test]
fn websocket_passes_through_nginx_and_a_node() {
    let (app, unused) = (Port::free(), Port::free());
    let listener = TcpListener::bind(app.addr()).unwrap();
    let echo = std::thread::spawn(move || {
        let (mut socket, mut head, mut byte) = (listener.accept().unwrap().0, String::new(), [0]);
        while !head.ends_with("\r\n\r\n") {
            socket.read_exact(&mut byte).unwrap();
            head.push(byte[0].to_ascii_lowercase().into());
        }
        socket.write_all(b"HTTP/1.1 101 Switching\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n").unwrap();
        let _ = std::io::copy(&mut &socket, &mut &socket);
        head
    });
    let node = Node::builder().config(&format!("origin: {}", app.url())).start();
    let nginx = Nginx::start([node.addr(); 2], unused.addr());

    let mut client = nginx.request("GET", "/ws").header("Connection", "Upgrade").header("Upgrade", "websocket").begin();
    assert_eq!(client.finish().status, 101);
    client.write("ping");
    let mut echoed = [0; 4];
    client.socket().read_exact(&mut echoed).unwrap();
    drop((client, nginx, node));

    assert_eq!(&echoed, b"ping");
    let head = echo.join().unwrap();
    assert!(head.contains("upgrade: websocket") && head.contains("connection: upgrade"), "{head}");
}
