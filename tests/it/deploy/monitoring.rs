//! The metrics against Prometheus, the alerts, the Grafana dashboard and their page in the docs.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::process::Command;

use regex_lite::Regex;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{shipped, shipped_path};
use crate::sql::database::{Database, Engine};
use crate::support::*;

/// Two nodes, of which the first has done one of everything that makes a series appear.
fn exercised_fleet() -> (Fleet, Origin, Database) {
    let origin = Origin::start(|call| Reply::ok().cache(if call.target == "/mine" { "private" } else { "max-age=60" }));
    let database = Database::start(Engine::Postgres, "");
    let yaml = format!(
        "databases: {{main: {{url: '{}', listen: herdgate}}}}
routes: [{{name: item, path: '/items/{{id}}', params: {{id: int}}}}]",
        database.url()
    );
    let fleet = Fleet::start(2, &origin, &yaml);
    eventually("a node listens", || fleet.metric("database_listening") == 1.0);
    for target in ["/items/1", "/items/1", "/items/x", "/mine"] {
        fleet[0].get(target);
    }
    for tenant in 0..20 {
        fleet[0].get_with("/shared", &[("X-Tenant-ID", &tenant.to_string())]);
    }
    fleet[0].admin_post("/purge", json!({"tags": ["none"]}));
    fleet[0].admin_post("/refresh", json!({"urls": ["http://shop.test/items/2"]}));
    eventually("a node has refreshed", || fleet.metric("refreshes_total") > 0.0);
    (fleet, origin, database)
}

#[track_caller]
fn assert_succeeds(command: &mut Command) {
    let output = command.output().expect("tests/run installs promtool");
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{said}");
}

/// Every string under this key, at any depth.
fn strings_at(value: &Value, key: &str) -> Vec<String> {
    let own = value[key].as_str().map(str::to_owned);
    let members = value.as_object().into_iter().flat_map(|object| object.values());
    let children = members.chain(value.as_array().into_iter().flatten());
    own.into_iter().chain(children.flat_map(|child| strings_at(child, key))).collect()
}

fn shipped_value(name: &str) -> Value {
    serde_yaml::from_str(&shipped(name, &[])).unwrap()
}

struct Prometheus {
    _process: Process,
    port: Port,
    _dir: TempDir,
}

impl Prometheus {
    fn scraping(fleet: &Fleet) -> Prometheus {
        let (port, dir) = (Port::free(), TempDir::new().unwrap());
        let changes = [
            ("herdgate-1:9280", fleet[0].admin_addr().to_string()),
            ("herdgate-2:9280", fleet[1].admin_addr().to_string()),
            ("15s", "500ms".into()),
        ];
        fs::write(dir.path().join("prometheus.yml"), shipped("prometheus/prometheus.yml", &changes)).unwrap();
        fs::copy(shipped_path("prometheus/alerts.yml"), dir.path().join("alerts.yml")).unwrap();
        let mut command = Command::new("prometheus");
        command.current_dir(&dir).args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]);
        let mut process = Process::spawn(command.arg(format!("--web.listen-address={}", port.addr())));
        process.await_listening(port.addr());
        eventually("Prometheus is ready", || Request::new(port.addr(), "GET", "/-/ready").send().status == 200);
        Prometheus { _process: process, port, _dir: dir }
    }

    /// The series that a query yields. It must parse.
    #[track_caller]
    fn query(&self, query: &str) -> Vec<Value> {
        let query: String = url::form_urlencoded::byte_serialize(query.as_bytes()).collect();
        let answer = Request::new(self.port.addr(), "GET", &format!("/api/v1/query?query={query}")).send().json();
        answer["data"]["result"].as_array().unwrap_or_else(|| panic!("{query}: {answer}")).clone()
    }
}

#[test]
fn every_alert_and_panel_reads_series_that_prometheus_scraped() {
    let (fleet, _origin, _database) = exercised_fleet();
    let prometheus = Prometheus::scraping(&fleet);
    eventually("both nodes have a rate", || prometheus.query("rate(herdgate_redis_up[1m])").len() == 2);
    let fill_in =
        |query: String| query.replace("$job", "herdgate").replace("$route", ".*").replace("$__rate_interval", "1m");
    let dashboard = shipped_value("grafana/herdgate.json");
    let panels: Vec<_> = strings_at(&dashboard, "expr").into_iter().map(fill_in).collect();
    let alerts = strings_at(&shipped_value("prometheus/alerts.yml"), "expr");
    assert!(!panels.is_empty() && !alerts.is_empty());

    let selector = Regex::new(r"\b(up|(herdgate|process)_\w+)(\{[^}]*\})?").unwrap();
    let grouping = Regex::new(r"by \(([^)]*)\)").unwrap();
    for query in panels.iter().chain(&alerts) {
        assert_eq!(prometheus.query(query).is_empty(), alerts.contains(query), "on a healthy fleet: {query}");
        assert!(selector.is_match(query), "{query}");
        let labels = grouping.captures_iter(query).flat_map(|found| found.extract::<1>().1[0].split(", "));
        let labels: Vec<_> = labels.collect();
        for selector in selector.find_iter(query).map(|found| found.as_str()) {
            let series = prometheus.query(selector);
            let labelled = |series: &Value| labels.iter().all(|&label| series["metric"][label].is_string());
            assert!(series.iter().any(labelled), "no {selector} with {labels:?}");
        }
    }
    for variable in strings_at(&dashboard["templating"], "query").into_iter().map(fill_in) {
        let Some(arguments) = variable.strip_prefix("label_values(") else { continue };
        let (selector, label) = arguments.trim_end_matches(')').rsplit_once(", ").unwrap();
        assert!(prometheus.query(selector).iter().any(|series| series["metric"][label].is_string()), "{variable}");
    }

    fleet.redis.freeze();
    let pending = r#"ALERTS{alertname="HerdgateRedisDown"}"#;
    eventually("the loaded rules notice that Redis is gone", || prometheus.query(pending).len() == 2);
}

#[test]
fn every_alert_passes_its_rule_test() {
    assert_succeeds(Command::new("promtool").args(["test", "rules"]).arg(shipped_path("prometheus/alerts.test.yml")));

    let names = |file, key| BTreeSet::from_iter(strings_at(&shipped_value(file), key));
    assert_eq!(names("prometheus/alerts.test.yml", "alertname"), names("prometheus/alerts.yml", "alert"));
}

#[test]
fn metrics_pass_promtool_and_are_exactly_the_documented_ones() {
    let ((fleet, _origin, _database), dir) = (exercised_fleet(), TempDir::new().unwrap());
    let mut exported = BTreeMap::<String, (String, BTreeSet<String>)>::new();
    let label = Regex::new(r#"(\w+)=""#).unwrap();
    for node in &fleet.nodes {
        let (text, file) = (node.admin_get("/metrics").text(), dir.path().join("metrics"));
        fs::write(&file, &text).unwrap();
        assert_succeeds(Command::new("promtool").args(["check", "metrics"]).stdin(File::open(file).unwrap()));
        for family in text.split("# TYPE ").skip(1).filter(|family| !family.starts_with("process_")) {
            let (name, kind) = family.lines().next().unwrap().split_once(' ').unwrap();
            let labels = label.captures_iter(family).map(|found| found[1].to_owned()).filter(|label| label != "le");
            exported.insert(name.into(), (kind.into(), labels.collect()));
        }
    }

    let page = fs::read_to_string(repository().join("docs/metrics.md")).unwrap();
    let quoted = |cell: &str| cell.split('`').skip(1).step_by(2).map(str::to_owned).collect::<BTreeSet<_>>();
    let mut documented = BTreeMap::new();
    for row in page.lines().map(|line| line.split('|').map(str::trim).collect::<Vec<_>>()) {
        if let ["", names, kind @ ("counter" | "gauge" | "histogram"), labels, ..] = row[..] {
            let entry = |name| (format!("herdgate_{name}"), (kind.to_owned(), quoted(labels)));
            documented.extend(quoted(names).into_iter().map(entry));
        }
    }
    for name in exported.keys().chain(documented.keys()) {
        assert_eq!(exported.get(name), documented.get(name), "{name}, as exported and as documented");
    }
}
