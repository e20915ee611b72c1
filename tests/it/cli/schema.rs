//! `herdgate schema`.

use serde_json::Value;

use super::run;

#[test]
fn checked_in_copy_is_current() {
    let checked_in = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/config.schema.json")).unwrap();
    assert!(run(&["schema"]).succeeds() == checked_in, "regenerate it: cargo run -- schema > config.schema.json");
}

/// Each name that an editor would offer for a value.
fn choices(root: &Value, schema: &Value) -> Vec<String> {
    if let Some(reference) = schema["$ref"].as_str() {
        return choices(root, root.pointer(&reference[1..]).unwrap());
    }
    let listed = |keys: &'static [&str]| keys.iter().filter_map(|key| schema[key].as_array()).flatten();
    let own = listed(&["enum", "examples"]).chain([&schema["const"]]).filter_map(Value::as_str).map(String::from);
    let nested =
        listed(&["anyOf", "oneOf", "allOf"]).chain(schema.get("items")).chain(schema.get("additionalProperties"));
    own.chain(nested.flat_map(|schema| choices(root, schema))).collect()
}

#[test]
fn every_choice_that_it_offers_passes_the_check() {
    let schema: Value = serde_json::from_str(&run(&["schema"]).succeeds()).unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    for (key, rule, expected) in [
        ("Rules/properties/credentials", "credentials: CHOICE", "share"),
        ("Rules/properties/cache_methods", "cache_methods: [GET, CHOICE]", "POST"),
        ("Rules/properties/params", "params: {id: CHOICE}", "uuid"),
        ("Rules/properties/replicas", "replicas: CHOICE", "auto"),
        ("Rules/properties/ttl", "ttl: CHOICE", "30s"),
        ("RateLimitSettings/properties/by", "rate_limit: {by: 'CHOICE', windows: [{max: 1, per: 1s}]}", "ip"),
    ] {
        let choices = choices(&schema, schema["definitions"].pointer(&format!("/{key}")).unwrap());
        assert!(choices.iter().any(|choice| choice == expected), "{key}: {choices:?}");
        for choice in choices {
            let rule = rule.replace("CHOICE", &choice);
            std::fs::write(&file, format!("origin: unix:origin.sock\nroutes: [{{path: '/{{id}}', {rule}}}]")).unwrap();
            run(&["check", "--config", file.path().to_str().unwrap()]).succeeds();
        }
    }
}
