//! `herdgate demo`.

use std::net::{SocketAddr, TcpListener};

use super::run;
use crate::support::{Port, Process, Request, Signal, eventually, herdgate};

#[track_caller]
fn start(args: &[&str]) -> (Process, String) {
    let demo = Process::spawn(herdgate().arg("demo").args(args));
    eventually("the demo has measured", || demo.output().contains("Ctrl-C"));
    let output = demo.output();
    (demo, output)
}

fn after<'a>(output: &'a str, label: &str) -> &'a str {
    output.split_once(label).unwrap().1.split_whitespace().next().unwrap()
}

/// The address and the path of the URL after a label.
fn url(output: &str, label: &str) -> (SocketAddr, String) {
    let (address, path) = after(output, label).strip_prefix("http://").unwrap().split_once('/').unwrap();
    (address.parse().unwrap(), format!("/{path}"))
}

#[test]
fn measures_a_herd_then_serves_what_it_suggests() {
    let (proxy, admin) = (Port::free(), Port::free());
    let (mut demo, output) =
        start(&["--listen", &proxy.addr().to_string(), "--admin-listen", &admin.addr().to_string()]);
    let calls = ["without herdgate", "herdgate, cold", "herdgate, warm"].map(|row| after(&output, row));
    assert_eq!(calls, ["200", "1", "0"], "{output}");

    let (address, path) = url(&output, "curl -i");
    assert_eq!((address, url(&output, "Dashboard").0), (proxy.addr(), admin.addr()));
    let curl = Request::new(address, "GET", &path).header("Host", address);
    assert!(curl.send().is_stored() && curl.send().is_hit());
    let explain: Vec<_> =
        output.lines().find_map(|line| line.strip_prefix("  herdgate ")).unwrap().split(' ').collect();
    assert!(run(&explain).succeeds().contains("private"));

    let get = |target| Request::new(admin.addr(), "GET", target).header("Host", admin.addr()).send();
    assert!(get("/").text().contains("<title>herdgate"));
    eventually("its shoppers have made tags and null entries", || {
        let entries = get("/entries").text();
        entries.contains(r#""null":true"#) && entries.contains("category:") && entries.contains(r#""route":"search""#)
    });
    demo.signal(Signal::SIGINT);
    assert!(demo.await_exit().success());
}

#[test]
fn takes_other_ports_when_the_usual_ones_are_busy() {
    // One that cannot be bound is busy already.
    let _held = [8080, 9280].map(|port| TcpListener::bind(("127.0.0.1", port)));
    let (_demo, output) = start(&[]);
    let ((proxy, path), (admin, _)) = (url(&output, "curl -i"), url(&output, "Dashboard"));
    assert!(proxy.port() != 8080 && admin.port() != 9280, "{output}");
    assert_eq!(Request::new(proxy, "GET", &path).send().status, 200);
}

#[test]
fn refuses_an_address_that_is_busy_or_not_loopback() {
    let held = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = held.local_addr().unwrap();
    run(&["demo", "--listen", &address.to_string(), "--admin-listen", "127.0.0.1:0"]).fails(1, "cannot listen on");
    run(&["demo", "--listen", &format!("0.0.0.0:{}", address.port())]).fails(2, "loopback only");
}
