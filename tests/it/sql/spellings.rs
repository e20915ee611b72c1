//! A database finds one row for many spellings of a text. A purge by the row's own spelling must cover them all.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::json;

use super::database::{Database, ENGINES, Engine};
use crate::support::Node;

const UUID: &str = "123e4567-e89b-12d3-a456-426614174000";
const UUID_OTHERS: [&str; 2] = ["123E4567-E89B-12D3-A456-426614174000", "123e4567e89b12d3a456426614174000"];

/// A condition on `:key`, the row's own spelling, and other spellings that the database accepts for it.
type Case = (&'static str, &'static str, &'static [&'static str]);

fn start(engine: Engine) -> Database {
    let (types, rest, values) = match engine {
        Engine::Postgres => (
            "CREATE EXTENSION citext; CREATE TYPE mood AS ENUM ('calm');",
            "name citext, mood mood, labels citext[], words text[]",
            "'{Rust}', '{Go}'",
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
    let rest = format!("tags: ['t:{{key}}'], sql: {{query: {query}, returns: {returns}}}");
    format!(
        "  - {{path: '/{index}/path/{{key}}', {rest}}}\n  - {{path: /{index}/query, query: {{key: text}}, {rest}}}\n"
    )
}

fn targets(index: usize, spelling: &str) -> [String; 2] {
    let key = utf8_percent_encode(spelling, NON_ALPHANUMERIC);
    [format!("/{index}/path/{key}"), format!("/{index}/query?key={key}")]
}

/// `None` if it finds no row, or is refused as invalid.
fn version(node: &Node, target: &str) -> Option<u64> {
    let response = node.get(target);
    assert!([200, 400, 404].contains(&response.status), "{target}: {}", response.status);
    (response.status == 200).then(|| response.json()["version"].as_u64().unwrap())
}

fn check(database: &Database, engine: Engine, cases: &[Case]) {
    let routes: String = cases.iter().enumerate().map(|(index, case)| route(index, case.0, "one")).collect();
    let node = database.node(&format!("defaults: {{ttl: 10m, null_ttl: 10m}}\nroutes:\n{routes}"));
    let mut current = 1;
    for (index, (condition, own, others)) in cases.iter().enumerate() {
        let is_refused = engine == Engine::Postgres && *condition == "id = :key";
        let assert_current = |current| {
            for target in others.iter().flat_map(|other| targets(index, other)) {
                assert_eq!(version(&node, &target), (!is_refused).then_some(current), "{condition}: {target}");
            }
            for target in targets(index, own) {
                assert_eq!(version(&node, &target), Some(current), "{condition}: {target}");
                assert!(node.get(&target).is_hit(), "{condition}: {target}");
            }
        };
        assert_current(current);
        for purge in [json!({"tags": [format!("t:{own}")]}), json!({"urls": targets(index, own)})] {
            database.sql("UPDATE t SET version = version + 1");
            current += 1;
            node.admin_post("/purge", purge);
            assert_current(current);
        }
    }
}

#[test]
fn a_purge_by_the_rows_spelling_leaves_no_old_answer_on_postgres() {
    let cases: &[Case] = &[
        ("id = :key", "7", &["007", "+7", " 7"]),
        ("uid = :key", UUID, &UUID_OTHERS),
        ("uid = :key", UUID, &["{123e4567-e89b-12d3-a456-426614174000}"]),
        (":key IS NULL OR uid = :key::text::uuid", UUID, &UUID_OTHERS),
        ("price = :key", "7.50", &["7.5", "07.50", "75e-1"]),
        ("day = :key", "2024-01-05", &["2024-1-5", "Jan 5 2024", "20240105"]),
        ("yes = :key", "true", &["t", "YES", "1"]),
        ("mood = :key", "calm", &[]),
        ("code = :key", "ab", &["ab "]),
        ("name = :key", "José", &["josé", "JOSé"]),
        (":key IN (name, 'x'::citext)", "José", &["josé"]),
        (":key = ANY(labels)", "Rust", &["rust"]),
        ("labels @> ARRAY[:key::citext]", "Rust", &["RUST"]),
        ("words @> ARRAY[:key]", "Go", &[]),
        ("slug = :key", "My-post", &[]),
        ("lower(slug) = lower(:key)", "My-post", &["my-post", "MY-POST"]),
        ("'\\x0aff' = decode(:key, 'hex')", "0aff", &["0AFF", "0a ff"]),
        ("slug ILIKE :key", "My-post", &["my-post", "My_post"]),
    ];
    check(&start(Engine::Postgres), Engine::Postgres, cases);
}

#[test]
fn a_purge_by_the_rows_spelling_leaves_no_old_answer_under_a_nondeterministic_collation() {
    let database = start(Engine::Postgres);
    database.sql(
        "CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level1', deterministic = false);
         ALTER TABLE t ALTER name TYPE text COLLATE loose",
    );
    check(&database, Engine::Postgres, &[("name = :key", "José", &["jose", "JOSÉ"]), ("slug = :key", "My-post", &[])]);
}

#[test]
fn a_purge_by_the_rows_spelling_leaves_no_old_answer_on_mariadb() {
    let cases: &[Case] = &[
        ("id = :key", "7", &["007", "7.0", "7e0", " 7", "+7"]),
        ("padded = :key", "0007", &["7"]),
        ("uid = :key", UUID, &UUID_OTHERS),
        ("price = :key", "7.50", &["7.5", "07.50"]),
        ("day = :key", "2024-01-05", &["2024-1-5", "20240105", "2024-01-05 00:00:00"]),
        ("yes = :key", "1", &["01", "1.0"]),
        ("mood = :key", "calm", &["CALM"]),
        ("name = :key", "José", &["jose", "JOSÉ", "José "]),
        ("old = :key", "Zoë", &["zoë"]),
        ("version > 0 AND (:key IS NULL OR t.name IN (:key, 'x'))", "José", &["Jose"]),
        ("lower(slug) = lower(:key)", "My-post", &["my-post"]),
        ("slug LIKE :key", "My-post", &["my-post"]),
        ("slug = BINARY :key", "My-post", &[]),
        ("slug = concat('My-', :key)", "post", &["POST"]),
        ("unhex(replace(uid, '-', '')) = unhex(replace(:key, '-', ''))", UUID, &UUID_OTHERS),
        ("x'0aff' = unhex(:key)", "0aff", &["0AFF", "aff"]),
    ];
    check(&start(Engine::MariaDb), Engine::MariaDb, cases);
}

#[test]
fn a_new_row_is_not_hidden_by_a_404_under_another_spelling() {
    for engine in ENGINES {
        let database = start(engine);
        let routes = route(0, "name = :key", "one") + &route(1, "name = :key", "many");
        let node = database.node(&format!("defaults: {{ttl: 10m, null_ttl: 10m}}\nroutes:\n{routes}"));
        assert_eq!((node.get("/0/path/EVE").status, node.get("/1/path/EVE").text()), (404, "[]".into()));
        database.sql("INSERT INTO t (version, name) VALUES (5, 'Eve')");
        node.admin_post("/purge", json!({"tags": ["t:Eve"]}));
        assert_eq!(node.get("/0/path/EVE").json(), json!({"version": 5}), "{engine:?}");
        assert_eq!(node.get("/1/path/EVE").json(), json!([{"version": 5}]), "{engine:?}");
    }
}

#[test]
fn lists_and_counts_are_whole_and_are_stored_only_under_their_rows_spelling() {
    for engine in ENGINES {
        let database = start(engine);
        database.sql("INSERT INTO t (version, name) VALUES (2, 'Bo'), (3, 'BO'), (4, 'Cy')");
        let (among, now) = [("= ANY(:name)", "clock_timestamp()"), ("IN (:name)", "sysdate(6)")][engine as usize];
        let node = database.node(&format!(
            "defaults: {{ttl: 10m}}\nroutes:
  - {{path: /list, query: {{name: {{list: set}}}}, sql: {{returns: many, query: 'SELECT version FROM t WHERE name {among}'}}}}
  - {{path: /count, query: {{name: text}}, sql: {{returns: one, query: 'SELECT count(*) AS n, {now} AS at FROM t WHERE name = :name'}}}}"
        ));
        let cases = [
            ("/list?name=Cy&name=Jos%C3%A9", 2, true),
            ("/list?name=cy&name=Jos%C3%A9", 2, false),
            ("/list?name=Bo", 2, false),
            ("/count?name=Cy", 1, true),
            ("/count?name=cy", 1, false),
            ("/count?name=Bo", 2, false),
        ];
        for (target, rows, is_stored) in cases {
            let json = node.get(target).json();
            let found = json.as_array().map_or_else(|| json["n"].as_u64().unwrap() as usize, Vec::len);
            assert_eq!((found, node.get(target).is_hit()), (rows, is_stored), "{engine:?} {target}");
        }
    }
}

#[test]
fn searches_ranges_and_missing_rows_of_exact_columns_stay_cached() {
    for engine in ENGINES {
        let database = start(engine);
        let exact = ["slug = :key", "slug = BINARY :key"][engine as usize];
        let routes = [
            route(0, "lower(slug) LIKE concat('%', lower(:key), '%')", "many"),
            route(1, "price >= :key", "many"),
            route(2, exact, "one"),
        ];
        let node = database.node(&format!("defaults: {{ttl: 10m, null_ttl: 10m}}\nroutes:\n{}", routes.concat()));
        let found = r#"[{"version":1}]"#;
        let cases = [
            ("/0/path/POST", found),
            ("/0/path/none", "[]"),
            ("/1/path/7.0", found),
            ("/2/path/my-post", "not found\n"),
        ];
        for (target, text) in cases {
            assert_eq!(node.get(target).text(), text, "{engine:?} {target}");
            assert!(node.get(target).is_hit(), "{engine:?} {target}");
        }
    }
}

#[test]
fn an_empty_result_that_is_not_stored_still_gets_the_null_response() {
    let database = start(Engine::MariaDb);
    let defaults = "defaults: {ttl: 10m, null_response: {status: 200, body: 'null'}}";
    let node = database.node(&format!("{defaults}\nroutes:\n{}", route(0, "name = :key", "one")));
    let response = node.get("/0/path/nobody");
    assert_eq!((response.status, response.text(), response.detail()), (200, "null".into(), Some("no-store")));
}

#[test]
fn a_column_that_comes_to_ignore_case_is_noticed() {
    let database = start(Engine::Postgres);
    let node = database.node(&format!("defaults: {{ttl: 10m}}\nroutes:\n{}", route(0, "slug = :key", "one")));
    assert!(node.get("/0/path/My-post").is_stored());
    database.sql("ALTER TABLE t ALTER slug TYPE citext");
    let response = node.get("/0/path/my-post");
    assert_eq!((response.status, response.detail()), (200, Some("no-store")));
}
