//! Changing the config of a running node.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use crate::support::*;

const RELOADS: &str = "config_reloads_total{result=ok}";

/// Edits the file, and waits for the node to notice by itself.
#[track_caller]
fn change(node: &Node, yaml: &str) {
    let before = node.metric(RELOADS);
    node.edit_config(yaml);
    node.await_metric(RELOADS, before + 1.0);
}

#[track_caller]
fn await_log(process: &Process, text: &str) {
    eventually(&format!("the log says `{text}`"), || process.output().contains(text));
}

#[test]
fn reloads_under_load_fail_no_request_and_keep_the_cache_warm() {
    let origin = Origin::caching("max-age=600");
    let node = Node::start(&origin, "");
    let load = Steady::start(node.addr(), 3);

    for round in 1..=5 {
        load.await_more();
        let before = node.metric(RELOADS);
        node.edit_config(&format!(
            "{{routes: [{{name: r{round}, path: /other}}], limits: {{node_fills: {round}0}}, origin: {{timeout: {round}1s}}}}"
        ));
        node.process.signal(Signal::SIGHUP);
        eventually("it has reloaded", || node.metric(RELOADS) > before);
    }
    load.await_more();

    let writes = load.finish();
    assert_eq!((origin.calls("/read"), origin.calls("/write")), (1, writes));
    node.get("/other");
    assert_eq!(node.metric("requests_total{route=r5}"), 1.0);
}

#[test]
fn sighup_reloads_an_unchanged_file_and_a_fill_in_flight_goes_on() {
    let gate = Gate::closed();
    let origin = Origin::start(move |_| Reply::ok().cache("max-age=60").after(gate));
    let node = Node::start(&origin, "");
    let first = node.begin("/a");
    origin.await_calls("/a", 1);

    node.process.signal(Signal::SIGHUP);
    node.await_metric(RELOADS, 1.0);
    let second = node.begin("/a");
    node.await_waiters(2);
    gate.open();

    assert_eq!(texts([first, second]), ["v1"; 2]);
}

#[test]
fn changed_key_rule_retires_only_that_routes_entries() {
    let origin = Origin::caching("max-age=600");
    let node = Node::start(&origin, "routes: [{path: /a}, {path: /b}]");
    assert!(node.get("/a").is_stored() && node.get("/b").is_stored());

    change(&node, "routes: [{path: /new}, {path: /b}, {path: /a, key: {headers: [X-Tenant]}}]");

    assert_eq!([node.get("/a").text(), node.get("/b").text()], ["v2", "v1"]);
}

#[test]
fn changed_origin_serves_the_next_miss() {
    let (old, new) = (Origin::caching("no-store"), Origin::caching("no-store"));
    let node = Node::start(&old, "");
    node.get("/a");

    change(&node, &format!("origin: {{url: '{}', headers: {{X-Key: two}}}}", new.url()));
    node.get("/a");

    assert_eq!((old.total_calls(), new.last_request().header("x-key")), (1, Some("two")));
}

/// The kubelet's layout: the file links through `..data`, and that link is replaced.
#[test]
fn configmap_swap_is_noticed() {
    let origin = Origin::start(|_| Reply::ok());
    let node = Node::start(&origin, "");
    let (volume, base) = (node.config_path.parent().unwrap(), fs::read_to_string(&node.config_path).unwrap());
    let link = |target: &str, name: &str| {
        symlink(target, volume.join("..tmp")).unwrap();
        fs::rename(volume.join("..tmp"), volume.join(name)).unwrap();
    };
    let publish = |version: &str, text: &str| {
        fs::create_dir(volume.join(version)).unwrap();
        fs::write(volume.join(version).join("config.yaml"), text).unwrap();
        link(version, "..data");
    };
    publish("..1", &base);
    link("..data/config.yaml", "config.yaml");
    assert!(!node.get("/a").is_stored());

    publish("..2", &format!("{base}defaults: {{ttl: 1m}}"));
    fs::remove_dir_all(volume.join("..1")).unwrap();

    node.await_metric(RELOADS, 1.0);
    assert!(node.get("/b").is_stored());
}

#[test]
fn bad_or_missing_file_leaves_the_old_config_running() {
    let origin = Origin::start(|_| Reply::ok());
    let node = Node::start(&origin, "defaults: {ttl: 10m}");
    let good = fs::read_to_string(&node.config_path).unwrap();
    node.get("/a");

    node.edit_config("defaults: {ttl: soon}");
    node.await_metric("config_reloads_total{result=error}", 1.0);
    await_log(&node.process, "defaults.ttl: expected a duration");
    fs::remove_file(&node.config_path).unwrap();
    node.await_metric("config_reloads_total{result=error}", 2.0);

    assert_eq!(node.metric("config_ok"), 0.0);
    assert!(node.get("/a").is_hit() && node.get("/b").is_stored());
    assert_eq!(node.admin_get("/readyz").status, 200);
    assert!(node.admin_get("/events").text().contains("the previous config keeps running"));
    fs::write(&node.config_path, good).unwrap();
    node.await_metric("config_ok", 1.0);
}

#[test]
fn settings_that_need_a_restart_are_named_and_the_rest_applies() {
    let (origin, redis) = (Origin::start(|_| Reply::ok()), Redis::absent());
    let (node, proxy, admin) = (Node::start(&origin, ""), Port::free(), Port::free());

    let addresses = format!("listen: '{}'\nadmin: {{listen: '{}'}}\n{}", proxy.addr(), admin.addr(), redis.config());
    change(&node, &format!("{addresses}\nmemory: {{max_size: 1MiB}}\ndefaults: {{ttl: 1m}}"));

    await_log(&node.process, "a change to listen, admin.listen, redis, memory.max_size needs a restart");
    assert!(node.get("/a").is_stored());
    assert!(node.status()["redis"].is_null());
    assert_eq!(node.metric("memory_max_bytes"), f64::from(128 << 20));
}

#[test]
fn changed_token_replaces_the_old_one() {
    let origin = Origin::start(|_| Reply::ok());
    let node = Node::start(&origin, "admin: {token: the-first-token}");

    change(&node, "admin: {token: the-second-token}");

    let status = Request::new(node.admin_addr(), "GET", "/status");
    assert_eq!(status.header("Authorization", "Bearer the-second-token").send().status, 200);
    assert_eq!(node.admin_get("/status").status, 401);
}

#[test]
fn added_refresher_starts_removed_one_stops_and_unchanged_one_keeps_its_time() {
    let origin = Origin::caching("max-age=600");
    let refreshers = |path: &str| {
        let kept = "{urls: ['http://shop.test/kept'], every: 1h}";
        format!("refreshers: [{kept}, {{urls: ['http://shop.test{path}'], every: 1s}}]")
    };
    let node = Node::start(&origin, &refreshers("/removed"));
    origin.await_calls("/removed", 1);

    change(&node, &refreshers("/added"));
    origin.await_calls("/added", 2);
    let removed = origin.calls("/removed");
    origin.await_calls("/added", 4);

    assert_eq!((origin.calls("/removed"), origin.calls("/kept")), (removed, 1));
}

/// A second read of a pipe yields nothing, which with `--origin` is a valid config with no token.
#[test]
fn config_from_a_pipe_is_kept() {
    let (origin, proxy, admin) = (Origin::start(|_| Reply::ok()), Port::free(), Port::free());
    let script =
        r#"exec "$0" --config <(echo 'admin: {token: piped-token}') --origin $1 --listen $2 --admin-listen $3"#;
    let mut command = Command::new("bash");
    command.args(["-c", script]).arg(herdgate().get_program());
    let mut process = Process::spawn(command.args([origin.url(), proxy.addr().to_string(), admin.addr().to_string()]));
    process.await_listening(admin.addr());
    let status = Request::new(admin.addr(), "GET", "/status").header("Host", admin.addr());
    assert_eq!(status.send().status, 401);

    process.signal(Signal::SIGHUP);

    await_log(&process, "cannot be read again");
    assert_eq!(status.send().status, 401);
}
