//! Values on their way into a query, and out of it.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::json;

use super::database::{Database, ENGINES, Engine, USERS};

#[test]
fn quotes_and_sql_in_a_parameter_stay_data() {
    for engine in ENGINES {
        let database = Database::start(engine, USERS);
        let node = database.node(
            "routes: [{path: '/echo/{path}', ttl: 1m, query: {one: text, all: {list: true}},
                       sql: {query: \"SELECT :path AS path, :one AS one, ':one' AS plain -- :none\", returns: one}},
                      {path: /users, ttl: 1m, query: {name: text},
                       sql: {query: 'SELECT id FROM users WHERE name = :name', returns: many}}]",
        );
        for text in ["' OR '1'='1", "'; DROP TABLE users; --", "\\\"{a,b} $1 ? :one", "a/b%20&c=d+é😀"] {
            let sent = utf8_percent_encode(text, NON_ALPHANUMERIC);
            let echo = node.get(&format!("/echo/{sent}?one={sent}&all=x")).json();
            assert_eq!(echo, json!({"path": text, "one": text, "plain": ":one"}), "{engine:?}");
            assert_eq!(node.get(&format!("/users?name={sent}")).text(), "[]");
        }
        assert_eq!(node.get("/users?name=Ada").json(), json!([{"id": 1}]));
    }
}

#[test]
fn lists_defaults_and_optional_values_are_bound() {
    for engine in ENGINES {
        let database =
            Database::start(engine, &format!(r#"{USERS} INSERT INTO users VALUES (4, 'a"b,c'), (5, 'NULL')"#));
        let among = ["name = ANY(:name)", "name IN (:name)"][engine as usize];
        let node = database.node(&format!(
            "routes: [{{path: /u, ttl: 1m, tags: ['name:{{name}}'],
               query: {{name: {{list: set}}, skip: {{type: int, optional: true}}, n: {{type: int, default: 3, min: 1, max: 9}}}},
               sql: {{returns: many, query: 'SELECT id FROM users WHERE {among} AND (:skip IS NULL OR id <> :skip) ORDER BY id LIMIT :n'}}}}]"
        ));
        assert_eq!(node.get("/u?name=Bo&name=Ada").json(), json!([{"id": 1}, {"id": 2}, {"id": 3}]));
        assert!(node.get("/u?n=03&name=Ada&name=%42o&name=Ada&utm=1").is_hit());
        assert_eq!(node.get("/u?name=Bo&name=Ada&skip=1&n=1").json(), json!([{"id": 2}]));
        assert_eq!(node.get("/u?name=a%22b,c&name=NULL").json(), json!([{"id": 4}, {"id": 5}]));
        let invalid = [
            ("", "name"),
            ("name=%00", "name"),
            ("name=%ff", "name"),
            ("name=a&n=10", "n"),
            ("name=a&skip=1x", "skip"),
            ("name=a&n=1&n=2", "n"),
        ];
        for (query, named) in invalid {
            let response = node.get(&format!("/u?{query}"));
            assert_eq!(response.status, 400, "{query}");
            assert!(response.text().contains(&format!("`{named}`")), "{query}: {}", response.text());
        }
        node.admin_post("/purge", json!({"tags": ["name:Bo"]}));
        assert!(node.get("/u?name=Bo&name=Ada").is_stored());
        assert!(node.get("/u?name=a%22b,c&name=NULL").is_hit());
    }
}

#[test]
fn postgres_reads_text_as_the_type_that_the_query_needs() {
    let database = Database::start(Engine::Postgres, USERS);
    let node = database.node(
        "defaults: {ttl: 1m}\nroutes:
  - {path: '/users/{id}', sql: {query: 'SELECT name FROM users WHERE id = :id', returns: one}}
  - {path: /next, query: {day: text}, sql: {query: 'SELECT :day::date + 1 AS day', returns: one}}
  - {path: /left, query: {n: int}, sql: {query: 'SELECT left(name, :n) FROM users WHERE id = 1', returns: one}}
  - {path: /count, query: {name: {optional: true}},
     sql: {query: 'SELECT count(*) FROM users WHERE :name IS NULL OR name = :name', returns: one}}",
    );
    assert_eq!(node.get("/users/1").json()["name"], "Ada");
    assert_eq!(node.get("/users/abc").status, 404);
    assert_eq!(node.get("/next?day=2024-02-28").json()["day"], "2024-02-29");
    let invalid = node.get("/next?day=soon");
    assert!(invalid.status == 400 && invalid.text().contains("`day`"), "{}", invalid.text());
    assert!(node.get("/next?day=soon").is_hit());
    assert_eq!(node.get("/left?n=2").json()["left"], "Ad");
    assert_eq!([&node.get("/count").json()["count"], &node.get("/count?name=Bo").json()["count"]], [3, 2]);
}

#[test]
fn a_list_is_spelt_as_postgres_itself_would_spell_it() {
    let database = Database::start(
        Engine::Postgres,
        r#"SELECT setseed(0.5); CREATE TYPE mood AS ENUM ('a"b');
        CREATE TABLE t AS SELECT n::int2, (n - 900)::int8 ^ 5::numeric AS big, -n AS "i""4", n % 2 = 0 AS yes, n / 8::float8 AS f,
          (n / 10.0)::float4 AS g, round((random()::numeric - 0.5) * 10::numeric ^ (n % 40 - 20), n % 30) AS d, chr(n) || 'é😀' AS s,
          'x'::char(3) AS c, md5(n::text)::uuid AS u, jsonb_build_object('n', n) AS b, '[1,  2]'::json AS j, 'a"b'::mood AS m,
          date '1999-01-01' + n AS near, date '1600-02-28' + (n - 1000) * 1461 + n % 5 AS far,
          timestamptz '2000-01-01 00:00+02' + (random() - 0.5) * interval '9000 years' AS tz,
          timestamp '1999-12-31 23:59' + n * interval '50 ms' AS ts, ARRAY[[n, NULL], [3, 4]] AS grid, '{}'::text[] AS none
        FROM generate_series(1, 2000) n;
        INSERT INTO t (n, big, f, g, d, near, far, tz, ts) VALUES
          (-32768, 'NaN', 'NaN', '-Infinity', 0, 'infinity', '-infinity', 'infinity', '-infinity'),
          (32767, 'Infinity', 'Infinity', 0, 100000000, '2100-03-01', '0001-12-31 BC', '2400-02-29', '12345-01-01')"#,
    );
    database.sql("ALTER ROLE app SET timezone = 'Asia/Tokyo'");
    let node = database.node(
        "defaults: {ttl: 1m}\nroutes:
  - {path: /rare, sql: {query: \"SELECT interval '1 day' AS i, 1e300::float8 AS f\", returns: many}}
  - {path: /wide, sql: {query: 'SELECT 1e300::float8 AS f', returns: many}}",
    );
    // The server writes the JSON of a result with an enum. Without one, herdgate does.
    for change in ["SELECT", "ALTER TABLE t DROP m"] {
        database.sql(change);
        let node =
            database.node("routes: [{path: /all, ttl: 1m, sql: {query: 'SELECT * FROM t ORDER BY n', returns: many}}]");
        let (sent, expected) = (node.get("/all").text(), database.sql("SELECT row_to_json(t) FROM t ORDER BY n"));
        let mut rest = &sent[..];
        for row in expected.split('\n') {
            rest = rest[1..].strip_prefix(row).unwrap_or_else(|| panic!("expected {row}\ngot {rest:.600}"));
        }
        assert_eq!(rest, "]");
    }
    assert_eq!(node.get("/rare").json(), json!([{"i": "1 day", "f": 1e300}]));
    assert_eq!(node.get("/wide").json(), json!([{"f": 1e300}]));
}

#[test]
fn json_keeps_values_exact() {
    let row = "9223372036854775807, 12345678901234567890.1234567890, '2024-03-01 05:06:07.000089', \
               '123e4567-e89b-12d3-a456-426614174000', '{\"n\": 18446744073709551617}', NULL, 'é\"😀'";
    let expected = r#"{"big":9223372036854775807,"price":12345678901234567890.1234567890,"#.to_owned()
        + r#""at":"2024-03-01T03:06:07.000089+00:00","id":"123e4567-e89b-12d3-a456-426614174000","#
        + r#""doc":{"n": 18446744073709551617},"nothing":null,"words":"é\"😀","bytes":"\\x00ff","list":[1,null]}"#;
    for engine in ENGINES {
        let (zone, instant, rest, values, setting) = match engine {
            Engine::Postgres => ("timezone = 2", "timestamptz", "bytea, list int[]", r"'\x00ff', '{1,NULL}'", ""),
            Engine::MariaDb => (
                "time_zone = '+02:00'",
                "timestamp(6)",
                "blob, list json",
                "x'00ff', '[1,null]'",
                ", json_columns: [doc, list]",
            ),
        };
        let database = Database::start(engine, &format!(
            "SET {zone}; CREATE TABLE t (big bigint, price decimal(30, 10), at {instant}, id uuid, doc json, nothing int, words text, bytes {rest});
             INSERT INTO t VALUES ({row}, {values})"
        ));
        let node = database
            .node(&format!("routes: [{{path: /, ttl: 1m, sql: {{query: 'SELECT * FROM t', returns: one{setting}}}}}]"));
        assert_eq!(node.get("/").text(), expected, "{engine:?}");
    }
}

#[test]
fn text_that_is_not_the_number_it_is_compared_with_finds_no_row() {
    for engine in ENGINES {
        let database = Database::start(engine, USERS);
        let node = database.node(
            "defaults: {ttl: 1m}\nroutes:
  - {path: '/users/{id}', sql: {query: 'SELECT name FROM users WHERE id = :id', returns: one}}
  - {path: /users, query: {id: text}, sql: {query: 'SELECT name FROM users WHERE id = :id', returns: many}}",
        );
        assert_eq!(node.get("/users/1").json()["name"], "Ada");
        assert_eq!([node.get("/users/1abc").status, node.get("/users?id=1abc").status], [404, 400], "{engine:?}");
    }
}

#[test]
fn a_decimal_parameter_is_not_rounded_as_a_float() {
    for engine in ENGINES {
        let database = Database::start(engine, "");
        let node = database.node(
            "routes: [{path: /, ttl: 1m, query: {price: decimal}, sql: {query: 'SELECT :price * 3 AS total', returns: one}}]",
        );
        assert_eq!(node.get("/?price=0.1").text(), r#"{"total":0.3}"#, "{engine:?}");
        assert_eq!(node.get("/?price=-10000000000000000000.01").text(), r#"{"total":-30000000000000000000.03}"#);
        assert_eq!(node.get(&format!("/?price={}", "9".repeat(66))).status, [200, 400][engine as usize]);
    }
}

#[test]
fn a_roles_settings_do_not_round_floats_or_respell_bytes() {
    let database = Database::start(Engine::Postgres, "");
    database.sql("ALTER ROLE app SET extra_float_digits = 0; ALTER ROLE app SET bytea_output = 'escape'");
    let node = database.node(
        "routes: [{path: /, ttl: 1m, sql: {query: \"SELECT 0.1::float8 + 0.2 AS f, 'a'::bytea AS b\", returns: one}}]",
    );
    assert_eq!(node.get("/").text(), r#"{"f":0.30000000000000004,"b":"\\x61"}"#);
}

#[test]
fn a_value_that_mysql_cut_short_is_not_served() {
    let database = Database::start(Engine::MariaDb, &format!("{USERS} SET GLOBAL group_concat_max_len = 4;"));
    let node = database
        .node("routes: [{path: /, ttl: 1m, sql: {query: 'SELECT group_concat(name) FROM users', returns: one}}]");
    assert_eq!(node.get("/").status, 502);
}

#[test]
fn a_path_that_is_not_utf8_is_not_bound_as_other_text() {
    let database = Database::start(Engine::Postgres, "");
    let node =
        database.node("routes: [{path: '/{word}', ttl: 1m, sql: {query: 'SELECT :word AS word', returns: one}}]");
    assert_eq!(node.get("/%EF%BF%BD").json()["word"], "\u{fffd}");
    assert_eq!(node.get("/%ff").status, 404);
}
