//! A database finds one row for many spellings of a text. A purge by the row's own spelling must cover them all.

use std::collections::HashSet;

use herdgate::policy::sql::fold;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::json;

use super::database::{Database, ENGINES, Engine};
use crate::purge::purge;
use crate::support::{Node, Origin, Redis, Reply, eventually};

const UUID: &str = "123e4567-e89b-12d3-a456-426614174000";
const UUID_OTHERS: [&str; 2] = ["123E4567-E89B-12D3-A456-426614174000", "123e4567e89b12d3a456426614174000"];

/// A condition on `:key`, the row's own spelling, and other spellings that the database accepts for it.
type Case = (&'static str, &'static str, &'static [&'static str]);

fn start(engine: Engine) -> Database {
    let (types, rest, values) = match engine {
        Engine::Postgres => (
            "CREATE EXTENSION citext; CREATE TYPE mood AS ENUM ('calm');",
            "name citext, mood mood, labels citext[]",
            "'{Rust}'",
        ),
        Engine::MariaDb => (
            "",
            "name varchar(20), mood enum('calm'), old varchar(9) CHARACTER SET latin1, padded int(4) ZEROFILL",
            "'Zoë', 7",
        ),
    };
    Database::start(engine, &format!(
        "{types} CREATE TABLE t (version int, id int, uid uuid, price decimal(5, 2), day date, yes boolean, code char(5), slug text, {rest});
         INSERT INTO t VALUES (1, 7, '{UUID}', 7.5, '2024-01-05', true, 'ab', 'My-post', 'José', 'calm', {values});"
    ))
}

fn route(index: usize, condition: &str, returns: &str) -> String {
    let query = json!(format!("SELECT version FROM t WHERE {condition}"));
    let rest = format!("tags: ['t:{{key}}', rows], sql: {{query: {query}, returns: {returns}}}");
    format!(
        "  - {{path: '/{index}/path/{{key}}', {rest}}}\n  - {{path: /{index}/query, query: {{key: text}}, {rest}}}\n"
    )
}

fn config(routes: &str) -> String {
    format!("defaults: {{ttl: 10m, null_ttl: 10m}}\nroutes:\n{routes}")
}

fn targets(index: usize, spelling: &str) -> [String; 2] {
    let key = utf8_percent_encode(spelling, NON_ALPHANUMERIC);
    [format!("/{index}/path/{key}"), format!("/{index}/query?key={key}")]
}

#[track_caller]
fn assert_cached(node: &Node, target: &str, version: u64) {
    assert_eq!(node.get(target).text(), format!(r#"{{"version":{version}}}"#), "{target}");
    assert!(node.get(target).is_hit(), "{target}");
}

fn check(database: &Database, cases: &[Case]) {
    let routes: String = cases.iter().enumerate().map(|(index, case)| route(index, case.0, "one")).collect();
    let node = database.node(&config(&routes));
    let assert_current = |version| {
        for (index, (_, own, others)) in cases.iter().enumerate() {
            let targets = others.iter().chain([own]).flat_map(|spelling| targets(index, spelling));
            targets.for_each(|target| assert_cached(&node, &target, version));
        }
    };
    assert_current(1);
    let tags: Vec<_> = cases.iter().map(|case| format!("t:{}", case.1)).collect();
    let urls: Vec<_> = cases.iter().enumerate().flat_map(|(index, case)| targets(index, case.1)).collect();
    for (version, body) in [(2, json!({"tags": tags})), (3, json!({"urls": urls}))] {
        database.sql("UPDATE t SET version = version + 1");
        purge(&node, body);
        assert_current(version);
    }
}

#[test]
fn a_purge_by_the_rows_spelling_reaches_the_others_on_postgres() {
    let database = start(Engine::Postgres);
    database
        .sql("CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level1-ka-shifted', deterministic = false)");
    let cases: &[Case] = &[
        ("id = :key", "7", &["007", "+7", " 7"]),
        ("uid = :key", UUID, &UUID_OTHERS),
        (":key IS NULL OR uid = :key::text::uuid", UUID, &["{123e4567-e89b-12d3-a456-426614174000}"]),
        ("price = :key", "7.50", &["7.5", "07.50", "75e-1"]),
        ("day = :key", "2024-01-05", &["2024-1-5", "20240105"]),
        ("day::timestamptz = :key", "2024-01-05 00:00:00+00", &["2024-01-05", "2024-01-05T00:00:00Z"]),
        ("yes = :key", "true", &["TRUE"]),
        ("mood = :key", "calm", &[]),
        ("code = :key", "ab", &["ab "]),
        ("name = :key", "José", &["josé", "JOSé"]),
        ("name::text COLLATE loose = :key", "José", &["jose", "J-O-S-E", "jose\u{301}"]),
        ("labels @> ARRAY[:key::citext]", "Rust", &["RUST"]),
        ("lower(slug) = lower(:key)", "My-post", &["my-post", "MY-POST"]),
        ("'\\x0aff' = decode(:key, 'hex')", "0aff", &["0AFF", "0a ff"]),
    ];
    check(&database, cases);
}

#[test]
fn a_purge_by_the_rows_spelling_reaches_the_others_on_mariadb() {
    let cases: &[Case] = &[
        ("id = :key", "7", &["007", "7.0", "7e0", "0.7e1", " 7", "+7"]),
        ("padded = :key", "0007", &["7"]),
        ("uid = :key", UUID, &UUID_OTHERS),
        ("price = :key", "7.50", &["7.5", "07.50"]),
        ("day = :key", "2024-01-05", &["2024-1-5", "24/1/5", "20240105", "240105", "2024-01-05 00:00:00"]),
        ("yes = :key", "1", &["01", "1.0"]),
        ("mood = :key", "calm", &["CALM"]),
        ("name = :key", "José", &["jose", "JOSÉ", "José "]),
        ("name COLLATE utf8mb4_unicode_ci = :key", "José", &["jo\u{200b}se", "ｊｏｓｅ"]),
        ("old = :key", "Zoë", &["zoë"]),
        ("x'0aff' = unhex(:key)", "0aff", &["0AFF", "aff"]),
    ];
    check(&start(Engine::MariaDb), cases);
}

#[test]
fn letters_that_mariadb_takes_for_equal_fold_alike() {
    let database = Database::start(Engine::MariaDb, "");
    // The Latin letters of Europe and Vietnam, Greek, Cyrillic, and kana.
    let letters = "SELECT convert(char(seq USING utf32) USING utf8mb4) AS letter FROM seq_48_to_12534 \
        WHERE seq < 384 OR seq BETWEEN 902 AND 974 OR seq BETWEEN 1024 AND 1119 OR seq BETWEEN 7840 AND 7929 OR seq > 12352";
    for collation in ["general_ci", "unicode_ci", "unicode_520_ci", "uca1400_ai_ci", "german2_ci"] {
        let groups = database.sql(&format!(
            "SELECT group_concat(letter SEPARATOR ' ') FROM ({letters}) AS letters \
             WHERE letter RLIKE '[[:alnum:]]' GROUP BY letter COLLATE utf8mb4_{collation}"
        ));
        assert!(groups.lines().count() > 100, "{groups}");
        let differs = |group: &&str| group.split(' ').map(fold).collect::<HashSet<_>>().len() > 1;
        assert_eq!(Vec::from_iter(groups.lines().filter(differs)), [""; 0], "{collation}");
    }
}

#[test]
fn a_spelling_that_only_postgres_understands_is_answered_but_not_stored() {
    let database = start(Engine::Postgres);
    let routes = route(0, "day = :key", "one") + &route(1, "yes = :key", "one");
    let node =
        database.builder(&config(&routes)).config("defaults: {null_response: {status: 200, body: 'null'}}").start();
    let found = r#"{"version":1}"#;
    for (index, spelling, text) in
        [(0, "Jan 5 2024", found), (0, "Jan 6 2024", "null"), (1, "t", found), (1, "yes", found)]
    {
        let response = node.get(&targets(index, spelling)[0]);
        assert_eq!(
            (response.status, &*response.text(), response.detail()),
            (200, text, Some("no-store")),
            "{spelling}"
        );
    }
}

#[test]
fn a_new_row_ends_null_entries_and_lists_of_other_spellings_across_a_fleet() {
    for engine in ENGINES {
        let (database, redis) = (start(engine), Redis::start());
        let routes = config(&(route(0, "name = :key", "one") + &route(1, "name = :key ORDER BY version", "many")));
        let nodes = [(); 2].map(|()| database.builder(&routes).config(&redis.config()).start());
        nodes.iter().for_each(|node| node.await_redis(true));
        let assert_all = |target: &str, text: &str| {
            for node in &nodes {
                assert_eq!(node.get(target).text(), text, "{engine:?} {target}");
                assert!(node.get(target).is_hit(), "{engine:?} {target}");
            }
        };
        assert_all("/0/path/rust", "not found\n");
        assert_all("/0/path/go", "not found\n");
        assert_all("/1/query?key=rust", "[]");

        database.sql("INSERT INTO t (version, name) VALUES (2, 'Rust'), (9, 'Go')");
        purge(&nodes[0], json!({"tags": ["t:Rust"]}));
        assert_all("/0/path/rust", r#"{"version":2}"#);
        assert_all("/1/query?key=rust", r#"[{"version":2}]"#);

        database.sql("INSERT INTO t (version, name) VALUES (3, 'RUST')");
        purge(&nodes[1], json!({"urls": ["/1/query?key=RUST"]}));
        assert_all("/1/query?key=rust", r#"[{"version":2},{"version":3}]"#);
        // No purge has named these two.
        assert_all("/0/path/rust", r#"{"version":2}"#);
        assert_all("/0/path/go", "not found\n");
    }
}

#[test]
fn every_kind_of_purge_reaches_other_spellings_and_leaves_other_rows() {
    let database = start(Engine::MariaDb);
    let origin = Origin::start(|call| match call.target.as_str() {
        "/groups" => Reply::ok().header("Cache-Group-Invalidation", "\"t:7\""),
        "/created" => Reply::ok().header("Location", "/users/7/posts"),
        _ => Reply::ok(),
    });
    let routes = "  - {path: '/users/{id}/posts', query: {name: {pattern: '[a-z]+', list: set}}, tags: ['t:{id}', '{id}-{name}', rows],
     sql: {returns: one, query: 'SELECT version FROM t WHERE id = :id AND name IN (:name)'}}
  - {path: '/edit/{id}', purge_on_write: {tags: ['t:{id}']}}";
    database.sql("INSERT INTO t (version, id, name) VALUES (1, 70, 'José')");
    let node =
        database.builder(&config(routes)).origin(&origin).config("purge_requests: {allow: [127.0.0.1/32]}").start();
    let own = "/users/7/posts?name=Jos%C3%A9&name=Bo";
    let send = |method, target| assert_eq!(node.request(method, target).send().status, 200, "{target}");
    let purges: [&dyn Fn(); 8] = [
        &|| drop(purge(&node, json!({"tags": ["7-José"]}))),
        &|| drop(purge(&node, json!({"all_tags": ["t:7", "rows"]}))),
        &|| drop(purge(&node, json!({"urls": [own]}))),
        &|| drop(purge(&node, json!({"prefixes": ["/users/7/"]}))),
        &|| send("PURGE", own),
        &|| send("POST", "/edit/7"),
        &|| send("POST", "/groups"),
        &|| send("POST", "/created"),
    ];
    // The second has tags that are too long to keep.
    let others = ["07.0".into(), "0".repeat(1100) + "7"].map(|id| format!("/users/{id}/posts?name=bo&name=jose"));
    for (version, purge) in (1..).zip(purges) {
        others.iter().for_each(|target| assert_cached(&node, target, version));
        assert_cached(&node, "/users/70/posts?name=jose", 1);
        database.sql("UPDATE t SET version = version + 1");
        purge();
    }
    others.iter().for_each(|target| assert_cached(&node, target, 9));
    assert_cached(&node, "/users/70/posts?name=jose", 1);
}

#[test]
fn a_purge_that_names_no_single_value_takes_whole_routes() {
    let database = start(Engine::MariaDb);
    let sql = "sql: {returns: one, query: 'SELECT version FROM t WHERE name = :name'}";
    let node = database.node(&config(&format!(
        "  - {{path: '/files/{{name}}/{{*rest}}', tags: ['{{name}}-{{rest}}'], {sql}}}\n  - {{path: '/other/{{name}}', {sql}}}"
    )));
    let cases = [
        (json!({"prefixes": ["/files/José/a/"]}), 1),
        (json!({"prefixes": ["/files/José/"]}), 1),
        (json!({"prefixes": ["/files/Jos"]}), 2),
        (json!({"prefixes": ["/fil"]}), 2),
        (json!({"prefixes": ["/other/José/", "/else"]}), 0),
        (json!({"tags": ["José-a/b-c"]}), 1),
        (json!({"all_tags": ["José-a/b-c"]}), 2),
        (json!({"tags": ["a-".repeat(500)]}), 2),
        (json!({"tags": Vec::from_iter((0..6000).map(|n| format!("a-b-{n}")))}), 3),
    ];
    for target in ["/files/jose/A/B-C", "/files/bo/a", "/other/jose"] {
        assert!(node.get(target).is_stored(), "{target}");
    }
    for (mut body, entries) in cases {
        body["dry_run"] = true.into();
        assert_eq!(purge(&node, body.clone())["entries"], entries, "{body}");
    }
}

#[test]
fn a_notification_reaches_other_spellings() {
    let database = start(Engine::Postgres);
    let routes = config(&route(0, "name = :key", "one"));
    let node = database.builder(&routes).config("databases: {main: {listen: herdgate}}").start();
    node.await_metric("purges_total{source=database}", 1.0);
    eventually("it is cached", || node.get("/0/path/JOS%C3%A9").is_hit());
    database.sql(r#"UPDATE t SET version = 2; NOTIFY herdgate, '{"tags": ["t:José"]}'"#);
    eventually("the purge arrives", || node.get("/0/path/JOS%C3%A9").json()["version"] == 2);
}

#[test]
fn counts_include_other_spellings_and_http_routes_stay_exact() {
    let (database, origin, redis) = (start(Engine::MariaDb), Origin::caching("max-age=600"), Redis::start());
    let routes = route(0, "name = :key", "one") + "  - {path: '/page/{key}', tags: ['t:{key}']}";
    let node = database.builder(&config(&routes)).origin(&origin).config(&redis.config()).start();
    node.await_redis(true);
    for target in ["/0/path/jose", "/0/path/JOSE", "/0/path/Jose", "/0/path/bo", "/page/jose"] {
        assert!(node.get(target).is_stored() && node.get(target).is_hit(), "{target}");
    }
    eventually("all are listed", || node.admin_get("/entries").json()["total"] == 5);
    assert_eq!(purge(&node, json!({"tags": ["t:Jose"], "dry_run": true}))["entries"], 3);
    assert_eq!(purge(&node, json!({"tags": ["t:Jose"], "refresh": true}))["queued"], 3);
    assert!(node.get("/page/jose").is_hit() && node.get("/0/path/bo").is_hit());
    for listing in ["/entries", "/tags", "/top"] {
        let text = node.admin_get(listing).text();
        assert!(text.contains("\"t:"), "{listing}: {text}");
        assert!(!text.contains("folded"), "{listing}: {text}");
    }
}
