//! Logins, TLS, and servers that herdgate cannot use.

use std::process::Command;

use serde_json::json;
use tempfile::TempDir;

use super::*;

const PASSWORD: &str = "hunter2";

/// The node serves, and gives the cause in `/status` and once in its log, without the password.
#[track_caller]
fn assert_refused(config: &str, cause: &str) {
    let origin = Origin::caching("max-age=600");
    let node = Node::start(&origin, config);
    let error = eventually_some(cause, || {
        node.status()["redis"]["error"].as_str().filter(|error| error.contains(cause)).map(str::to_owned)
    });
    assert_eq!([node.get("/a").text(), node.get("/a").text()], ["v1"; 2]);
    assert_eq!((node.metric("redis_up"), &node.status()["redis"]["up"]), (0.0, &json!(false)));
    let events = node.admin_get("/events").json();
    assert_eq!(events["events"].as_array().unwrap().iter().filter(|event| event["detail"] == error).count(), 1);
    assert!(!format!("{}{}{events}", node.process.output(), node.status()).contains(PASSWORD));
}

/// The rules that the manual gives.
fn add_user(server: &Redis, changes: &[&str]) {
    let manual = include_str!("../../../docs/redis.md");
    let rules = manual.split_once("ACL SETUSER").unwrap().1.split_once("```").unwrap().0.replace("PASSWORD", PASSWORD);
    server.ok(&[&["ACL", "SETUSER"], &Vec::from_iter(rules.split_whitespace())[..], changes].concat());
}

#[test]
fn documented_acl_rules_are_enough_for_every_feature() {
    let (cluster, shop) = (Cluster::start(2, &[]), Versioned::start(3));
    cluster.servers.iter().for_each(|server| add_user(server, &[]));
    let yaml = "limits: {fleet_fills: 4, origin_rate: {max: 100000, per: 1s}}\ndefaults: {replicas: 2}\n\
                refreshers: [{urls: ['http://a/rows/9/1'], every: 1s}]";
    let url = cluster.url().replace("//", &format!("//herdgate:{PASSWORD}@"));
    let fleet = fleet_at(&url, 2, &shop.origin, &format!("{}\n{yaml}", Versioned::CONFIG));
    let load = shop.load(&fleet.nodes);
    load.await_purges(20);
    shop.origin.await_calls("/rows/9/1", 2);
    for target in ["/entries", "/entries?all_tag=row:0&all_tag=column:1", "/entries?url=/rows/0/1", "/tags", "/top"] {
        assert_eq!(fleet[0].admin_get(target).status, 200);
    }
    load.finish();
    for server in &cluster.servers {
        assert_eq!(server.run(&["ACL", "LOG"]).text(), "");
    }
}

/// A load does not reach every line of every script.
#[test]
fn every_command_of_the_scripts_is_documented_and_checked_on_connecting() {
    let (manual, checked) =
        (include_str!("../../../docs/redis.md"), include_str!("../../../src/fleet/lua/permitted.lua"));
    for file in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src/fleet/lua")).unwrap() {
        let script = std::fs::read_to_string(file.unwrap().path()).unwrap();
        for command in script.split("call('").skip(1).filter_map(|rest| rest.split('\'').next()) {
            assert!(words(manual).contains(&&*format!("+{}", command.to_lowercase())), "{command} is not documented");
            // A node has sent INFO before it checks the rest.
            let is_checked = command == "INFO" || checked.split([' ', ',', '\n']).any(|word| word == command);
            assert!(is_checked, "{command} is not checked");
        }
    }
}

#[test]
fn password_and_database_number_are_used_also_behind_a_sentinel_with_its_own_password() {
    let (redis, origin) = (Redis::start(), Origin::caching("max-age=600"));
    add_user(&redis, &[]);
    let (sentinel, _dir) = Sentinels::watch(&redis, &["--requirepass", "a+b/c"]);
    let login = format!("herdgate:{PASSWORD}");
    let by_sentinel = format!("redis-sentinel://{login}@{}/3?sentinelServiceName=main", sentinel.addr());
    let mut fleet = fleet_at(&format!("{by_sentinel}&sentinelPassword=a+b%2Fc"), 1, &origin, "");
    fleet.add(&redis_config(&format!("redis://{login}@{}/3", redis.addr())));
    assert_one_cache(&fleet, &origin, aside);
    assert_eq!(redis.run(&["DBSIZE"]).int(), 0);
    assert_eq!(redis.run(&["ACL", "LOG"]).text(), "");
    assert_refused(&redis_config(&by_sentinel), "NOAUTH");
}

#[test]
fn wrong_or_missing_password_is_named() {
    let redis = Redis::start_with(&["--requirepass", "another"]);
    assert_refused(&redis_config(&format!("redis://:{PASSWORD}@{}", redis.addr())), "WRONGPASS");
    assert_refused(&redis_config(&format!("redis-cluster://:{PASSWORD}@{}", redis.addr())), "WRONGPASS");
    assert_refused(&redis.config(), "NOAUTH");
    // This server quotes the command's arguments in its error.
    let redis = Redis::start_with(&["--rename-command", "AUTH", "LOGIN"]);
    assert_refused(&redis_config(&format!("redis://:{PASSWORD}@{}", redis.addr())), "unknown command");
}

#[test]
fn missing_permission_is_named() {
    let redis = Redis::start();
    let config = redis_config(&format!("redis://herdgate:{PASSWORD}@{}", redis.addr()));
    for (change, cause) in
        [("-xadd", ": XADD"), ("resetchannels", ": PUBLISH SUBSCRIBE"), ("resetkeys", "NOPERM"), ("-info", "'info'")]
    {
        add_user(&redis, &[change]);
        assert_refused(&config, cause);
    }
}

#[test]
fn permission_that_is_taken_away_is_named_and_its_return_is_noticed() {
    let (redis, origin) = (Redis::start(), Origin::caching("max-age=600"));
    add_user(&redis, &[]);
    let fleet = fleet_at(&format!("redis://herdgate:{PASSWORD}@{}", redis.addr()), 1, &origin, "");
    add_user(&redis, &["-hset"]);
    eventually("the command is named", || fleet[0].status()["redis"]["error"].to_string().contains(": HSET"));
    add_user(&redis, &[]);
    await_whole(&fleet);
}

#[test]
fn url_of_the_wrong_kind_is_named() {
    let (redis, bus) = (Redis::start(), Port::free());
    let node = Redis::start_with(&["--cluster-enabled", "yes", "--cluster-port", &bus.number.to_string()]);
    let (sentinel, _dir) = Sentinels::watch(&redis, &[]);
    for (url, cause) in [
        (node.url(), "this is a Cluster node"),
        (sentinel.url(), "this is a Sentinel"),
        (format!("redis-cluster://{}", redis.addr()), "not a Cluster node"),
        (format!("redis-cluster://{}", node.addr()), "serves no slots"),
        (format!("redis-sentinel://{}?sentinelServiceName=main", redis.addr()), "not a Sentinel"),
        (format!("redis-sentinel://{}?sentinelServiceName=other", sentinel.addr()), "no master named other"),
    ] {
        assert_refused(&redis_config(&url), cause);
    }
}

#[test]
fn twemproxy_is_named() {
    let (redis, port, stats, dir) = (Redis::start(), Port::free(), Port::free(), TempDir::new().unwrap());
    let config = dir.path().join("pool.yml");
    let pool = format!("pool:\n  listen: {}\n  redis: true\n  servers:\n   - {}:1\n", port.addr(), redis.addr());
    std::fs::write(&config, pool).unwrap();
    let mut command = Command::new("nutcracker");
    command.arg("-c").arg(config).args(["-a", "127.0.0.1", "-s", &stats.number.to_string()]);
    let mut proxy = Process::spawn(&mut command);
    proxy.await_listening(port.addr());
    assert_refused(&redis_config(&format!("redis://{}", port.addr())), "Twemproxy");
}

/// A self-signed certificate for 127.0.0.1, and the arguments that make a server offer it on a second port.
struct Tls {
    dir: TempDir,
}

impl Tls {
    fn new() -> Self {
        let (dir, made) = (TempDir::new().unwrap(), rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap());
        std::fs::write(dir.path().join("cert"), made.cert.pem()).unwrap();
        std::fs::write(dir.path().join("key"), made.signing_key.serialize_pem()).unwrap();
        Self { dir }
    }

    fn args(&self, port: &Port, more: &str) -> String {
        let (dir, port) = (self.dir.path().display(), port.number);
        format!(
            "--tls-port {port} --tls-cert-file {dir}/cert --tls-key-file {dir}/key --tls-ca-cert-file {dir}/cert \
             --tls-auth-clients no {more}"
        )
    }

    fn config(&self, url: &str) -> String {
        redis_config(url).replace('}', &format!(", ca_file: '{}/cert'}}", self.dir.path().display()))
    }
}

fn words(text: &str) -> Vec<&str> {
    text.split_whitespace().collect()
}

#[test]
fn tls_works_on_every_deployment() {
    let (tls, [port, sentinel_port, node_port, bus]) = (Tls::new(), std::array::from_fn(|_| Port::free()));
    let _redis = Redis::start_with(&words(&tls.args(&port, "")));
    let _sentinel = Sentinels::watch_port(port.number, &words(&tls.args(&sentinel_port, "--tls-replication yes")));
    let clustered = format!("--cluster-enabled yes --tls-cluster yes --cluster-port {}", bus.number);
    let node = Redis::start_with(&words(&tls.args(&node_port, &clustered)));
    node.ok(&["CLUSTER", "ADDSLOTSRANGE", "0", "16383"]);
    for url in [
        format!("rediss://{}", port.addr()),
        format!("rediss-sentinel://{}/1?sentinelServiceName=main", sentinel_port.addr()),
        format!("rediss-cluster://{}", node_port.addr()),
    ] {
        let origin = Origin::caching("max-age=600");
        assert_one_cache(&Fleet::on(Redis::absent(), 2, &origin, &tls.config(&url)), &origin, aside);
    }
}

#[test]
fn tls_is_verified_and_never_falls_back_to_plain_text() {
    let (tls, port) = (Tls::new(), Port::free());
    let redis = Redis::start_with(&words(&tls.args(&port, "")));
    let url = |host: &str, port: u16| format!("rediss://:{PASSWORD}@{host}:{port}");
    assert_refused(&redis_config(&url("127.0.0.1", port.number)), "TLS failed: InvalidCertificate");
    assert_refused(&Tls::new().config(&url("127.0.0.1", port.number)), "TLS failed: InvalidCertificate");
    assert_refused(&tls.config(&url("localhost", port.number)), "NotValidForName");
    assert_refused(&tls.config(&url("127.0.0.1", redis.addr().port())), "TLS");
    assert_refused(&redis_config(&format!("redis://{}", port.addr())), "a TLS port");
    assert!(!redis.run(&["INFO", "commandstats"]).text().contains("cmdstat_auth"));
}
