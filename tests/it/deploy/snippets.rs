//! Every config that a reader could copy passes `herdgate check`.
//!
//! In Markdown, a `yaml` fence is herdgate's config and a `yml` fence is another tool's. Under deploy/,
//! a YAML file is herdgate's unless its top-level keys say otherwise.

use std::fs;
use std::path::Path;

use regex_lite::Regex;
use serde::Deserialize;
use serde_yaml::Value;
use tempfile::TempDir;

use crate::support::*;

/// Keys of Kubernetes, Compose and Prometheus.
const FOREIGN: [&str; 4] = ["apiVersion", "services", "rule_files", "groups"];

fn fenced(page: &str) -> Vec<String> {
    let fence = Regex::new(r"(?ms)^ *```yaml[^\n]*\n(.*?)^ *```").unwrap();
    fence.captures_iter(page).map(|found| found[1].to_owned()).collect()
}

/// The file itself, or the configs inside it if it is another tool's.
fn configs_in(text: &str) -> Vec<String> {
    let documents: Vec<_> =
        serde_yaml::Deserializer::from_str(text).map(|document| Value::deserialize(document).unwrap()).collect();
    if !documents.iter().any(|document| FOREIGN.iter().any(|key| document.get(key).is_some())) {
        return vec![text.to_owned()];
    }
    let data = documents.iter().filter(|document| document["kind"] == "ConfigMap");
    let files = data.filter_map(|map| map["data"].as_mapping()).flatten();
    let yaml = files.filter(|(name, _)| name.as_str().is_some_and(|name| name.ends_with(".yaml")));
    yaml.flat_map(|(_, text)| configs_in(text.as_str().unwrap())).collect()
}

/// What a reader would put in a variable of this name.
fn sample(variable: &str) -> &'static str {
    let samples = [
        ("REDIS_PASSWORD", "sample"),
        ("REDIS", "redis://127.0.0.1:6379"),
        ("MYSQL", "mysql://shop@127.0.0.1/shop"),
        ("DATABASE", "postgres://shop@127.0.0.1/shop"),
        ("ORIGIN_URL", "http://127.0.0.1:3000"),
    ];
    samples.iter().find(|(part, _)| variable.contains(part)).map_or("sample", |(_, value)| value)
}

/// The error, if there is one.
fn check(config: &str) -> Option<String> {
    let dir = TempDir::new().unwrap();
    // A snippet may name a certificate file, which `check` reads.
    let certificate = rcgen::generate_simple_self_signed(["ca.test".into()]).unwrap().cert.pem();
    fs::write(dir.path().join("ca.pem"), certificate).unwrap();
    let config = Regex::new(r"ca_file: *[\w./-]+").unwrap().replace_all(config, "ca_file: ca.pem");
    fs::write(dir.path().join("config.yaml"), &*config).unwrap();

    let mut command = herdgate();
    command.current_dir(&dir).args(["check", "--config", "config.yaml"]);
    if serde_yaml::from_str::<Value>(&config).is_ok_and(|config| config.get("origin").is_none()) {
        command.args(["--origin", "http://127.0.0.1:3000"]);
    }
    for variable in Regex::new(r"\$\{(\w+)\}").unwrap().captures_iter(&config) {
        command.env(&variable[1], sample(&variable[1]));
    }
    let output = command.output().unwrap();
    (!output.status.success()).then(|| format!("{}{config}", String::from_utf8_lossy(&output.stderr)))
}

#[test]
fn every_shipped_config_and_snippet_passes_check() {
    let files = ["README.md", "config.yaml", "docs", "deploy"].into_iter().flat_map(|top| walk(repository().join(top)));
    let (mut checked, mut errors) = (Vec::new(), Vec::new());
    for file in files {
        let configs = match file.extension().and_then(|extension| extension.to_str()) {
            Some("md") => fenced(&fs::read_to_string(&file).unwrap()),
            Some("yaml" | "yml") => configs_in(&fs::read_to_string(&file).unwrap()),
            _ => continue,
        };
        for config in configs {
            errors.extend(check(&config).map(|error| format!("{}: {error}", file.display())));
            checked.push(file.clone());
        }
    }

    assert!(errors.is_empty(), "{}", errors.join("\n"));
    for expected in ["README.md", "config.yaml", "docs/configuration.md", "deploy/example/herdgate.yaml"] {
        assert!(checked.iter().any(|file| file.ends_with(Path::new(expected))), "found nothing in {expected}");
    }
}

#[test]
fn mistake_in_a_page_or_a_manifest_would_be_found() {
    let page = fenced("```yml\nkind: Pod\n```\n\n1. Then:\n   ```yaml\n   defaults: {tll: 1s}\n   ```\n");
    let manifest = configs_in("apiVersion: v1\nkind: ConfigMap\ndata: {herdgate.yaml: 'defaults: {tll: 1s}'}");

    for configs in [page, manifest] {
        assert_eq!(configs.len(), 1);
        assert!(check(&configs[0]).unwrap().contains("unknown field `tll`"));
    }
}
