//! What reaches the database, and what clients get when it fails.

use serde_json::json;

use super::database::{Database, ENGINES, Engine, PASSWORD, USER_ROUTE, USERS};
use crate::support::{Origin, Redis, Relay, eventually, outlive, texts};

const ADA: &str = r#"{"id":1,"name":"Ada"}"#;

#[test]
fn five_hundred_clients_on_three_nodes_cause_one_query() {
    for engine in ENGINES {
        let (database, redis) = (Database::start(engine, USERS), Redis::start());
        let relay = Relay::to(database.addr());
        let relayed = database.config_at(relay.addr());
        let nodes = [(); 3].map(|()| database.builder(USER_ROUTE).config(&relayed).config(&redis.config()).start());
        nodes.iter().for_each(|node| node.await_redis(true));
        relay.stall();
        let herd: Vec<_> = nodes.iter().flat_map(|node| node.request("GET", "/users/1").herd(167)).collect();
        nodes.iter().for_each(|node| node.await_waiters(167));
        relay.restore();
        assert_eq!(texts(herd), [ADA; 501]);
        assert_eq!(database.queries(), 1, "{engine:?}");
    }
}

#[test]
fn a_missing_id_is_asked_once_per_null_ttl() {
    for engine in ENGINES {
        let database = Database::start(engine, USERS);
        let node = database.builder(USER_ROUTE).config("defaults: {null_ttl: 2s, jitter: 0%}").start();
        assert_eq!([(); 5].map(|()| node.get("/users/9").status), [404; 5]);
        assert_eq!(database.queries(), 1);
        database.sql("INSERT INTO users VALUES (9, 'Cy')");
        outlive(2);
        assert_eq!(node.get("/users/9").json()["name"], "Cy");
        assert_eq!(database.queries(), 2);
    }
}

#[test]
fn no_header_or_spelling_earns_a_second_query() {
    let database = Database::start(Engine::Postgres, USERS);
    let node = database.node(USER_ROUTE);
    let first = node.get_with("/users/1", &[("Cookie", "session=1"), ("Cache-Control", "no-store")]);
    assert!(first.is_stored());
    assert_eq!(first.header("content-type"), Some("application/json"));
    let headers = [
        ("Authorization", "Bearer a"),
        ("Host", "other.test"),
        ("X-Forwarded-Host", "other.test"),
        ("User-Agent", "kube-probe/1.30"),
        ("If-Match", "*"),
        ("X-HTTP-Method-Override", "DELETE"),
    ];
    for header in headers {
        assert!(node.get_with("/users/1", &[header]).is_hit(), "{header:?}");
    }
    for target in ["/users/001", "/users/%31/", "/users/2/../1", "/users/1?junk=1"] {
        assert_eq!(node.get(target).text(), ADA, "{target}");
    }
    assert_eq!(node.get_with("/users/1", &[("If-None-Match", first.header("etag").unwrap())]).status, 304);
    let write = node.request("DELETE", "/users/1").send();
    assert_eq!((write.status, write.header("allow")), (405, Some("GET, HEAD")));
    assert_eq!([node.get("/users/abc").status, node.get("/elsewhere").status], [404, 404]);
    assert_eq!(database.queries(), 1);

    node.admin_post("/purge", json!({"urls": ["http://any.test/users/01?junk=2"]}));
    assert!(node.get("/users/1").is_stored());
}

#[test]
fn a_purge_request_is_not_answered_as_a_read() {
    let database = Database::start(Engine::Postgres, USERS);
    assert_eq!(database.node(USER_ROUTE).request("PURGE", "/users/1").send().status, 403);
    let node = database.builder(USER_ROUTE).config("purge_requests: {allow: [127.0.0.1/32]}").start();
    assert_eq!(node.get("/users/1").text(), ADA);
    database.sql("UPDATE users SET name = 'Eve'");
    assert_eq!(node.request("PURGE", "/users/1").send().status, 200);
    assert_eq!(node.get("/users/1").json()["name"], "Eve");
}

#[test]
fn a_restart_of_the_database_is_survived() {
    for engine in ENGINES {
        let mut database = Database::start(engine, USERS);
        let node = database.node(USER_ROUTE);
        assert_eq!(node.get("/users/1").text(), ADA);
        database.stop();
        let late = database.node(USER_ROUTE);
        node.admin_post("/purge", json!({"tags": ["user:1"], "soft": true}));
        assert_eq!(node.get("/users/1").text(), ADA);
        assert_eq!(late.get("/users/1").status, 502);
        database.resume();
        assert_eq!([node.get("/users/2").status, late.get("/users/2").status], [200, 200], "{engine:?}");
        database.stop();
        database.resume();
        assert_eq!(node.get("/users/3").status, 200, "{engine:?}");
    }
}

#[test]
fn prepared_statements_survive_a_change_of_schema() {
    for engine in ENGINES {
        let database = Database::start(engine, USERS);
        let node = database.node(&format!(
            "{}\n  - {{path: /all, query: {{from: int}}, ttl: 1m, sql: {{returns: many, query: 'SELECT * FROM users WHERE id > :from'}}}}",
            USER_ROUTE.replace("params: {id: int},", "")
        ));
        assert_eq!(node.get("/users/1").text(), ADA);
        assert_eq!(node.get("/all?from=2").json(), json!([{"id": 3, "name": "Bo"}]));
        let widen = ["ALTER id TYPE bigint", "MODIFY id bigint"][engine as usize];
        database
            .sql(&format!("ALTER TABLE users ADD age int, {widen}; INSERT INTO users VALUES (5000000000, 'Di', 3)"));
        assert_eq!(node.get("/all?from=3").json()[0]["age"], 3);
        assert_eq!(node.get("/users/5000000000").json(), json!({"id": 5_000_000_000_u64, "name": "Di", "age": 3}));
    }
}

#[test]
fn a_query_that_fails_writes_or_overflows_is_a_502_that_reveals_nothing() {
    for engine in ENGINES {
        let database = Database::start(engine, &format!("{USERS} CREATE SEQUENCE tickets;"));
        let node = database.node(&format!(
            "limits: {{entry_size: 1KiB}}\ndefaults: {{ttl: 60s}}\nroutes:
  - {{path: /broken, sql: {{query: 'SELECT * FROM nowhere', returns: many}}}}
  - {{path: /several, sql: {{query: 'SELECT * FROM users', returns: one}}}}
  - {{path: /large, sql: {{query: \"SELECT repeat('x', 600) AS x FROM users\", returns: many}}}}
  - {{path: /writes, sql: {{query: \"SELECT nextval({}) AS n\", returns: one}}}}
  - {{path: /fine, sql: {{query: 'SELECT 1 AS n', returns: one}}}}",
            ["'tickets'", "tickets"][engine as usize]
        ));
        for target in ["/broken", "/several", "/large", "/writes"] {
            let response = node.get(target);
            assert_eq!((response.status, response.text().trim()), (502, "502 Bad Gateway"), "{engine:?} {target}");
        }
        assert_eq!(node.get("/fine").text(), r#"{"n":1}"#);
        let told = node.admin_get("/events").text() + &node.process.output();
        for cause in ["nowhere", "several rows", "entry_size", "only transaction"] {
            assert!(told.to_lowercase().contains(cause), "{cause}: {told}");
        }
        assert!(!told.contains(PASSWORD) && !told.contains("SELECT"), "{told}");
    }
}

#[test]
fn a_slow_query_is_a_504_and_stops_on_the_server() {
    for engine in ENGINES {
        let database = Database::start(engine, "");
        let sleep = ["pg_sleep(600)", "sleep(600)"][engine as usize];
        let node = database.node(&format!(
            "databases: {{main: {{timeout: 1s}}}}\nroutes: [{{path: /, ttl: 1m, sql: {{query: 'SELECT {sleep}', returns: one}}}}]"
        ));
        assert_eq!(node.get("/").status, 504);
        let running = [
            "SELECT count(*) FROM pg_stat_activity WHERE usename = 'app' AND state = 'active'",
            "SELECT count(*) FROM information_schema.processlist WHERE user = 'app' AND command <> 'Sleep'",
        ];
        eventually("the query has stopped", || database.sql(running[engine as usize]) == "0");
    }
}

#[test]
fn tls_trusts_only_the_given_certificates() {
    for engine in ENGINES {
        let database = Database::start(engine, USERS);
        let verifying = format!("databases: {{main: {{url: '{}?sslmode=verify-full'}}}}", database.url());
        assert_eq!(database.builder(USER_ROUTE).config(&verifying).start().get("/users/1").status, 502);
        if engine == Engine::MariaDb {
            database.sql("ALTER USER app@'%' REQUIRE SSL");
        }
        let trusting = format!("databases: {{main: {{ca_file: '{}'}}}}", database.certificate().display());
        assert_eq!(
            database.builder(USER_ROUTE).config(&verifying).config(&trusting).start().get("/users/1").text(),
            ADA
        );
    }
}

#[test]
fn a_reload_keeps_the_pool_and_retires_what_a_changed_query_stored() {
    let (database, origin) = (Database::start(Engine::Postgres, ""), Origin::caching("max-age=60"));
    let route = |n| {
        format!(
            "routes: [{{path: /n, ttl: 1m, sql: {{query: 'SELECT {n} AS n, pg_backend_pid() AS pid', returns: one}}}}]"
        )
    };
    let node = database.builder(&route(1)).origin(&origin).start();
    let before = node.get("/n").json();
    assert_eq!(node.get("/page").text(), "v1");
    node.edit_config(&route(2));
    node.await_metric("config_reloads_total{result=ok}", 1.0);
    assert_eq!(node.get("/n").json(), json!({"n": 2, "pid": before["pid"]}));
}

#[test]
fn an_error_about_a_value_is_logged_without_the_value() {
    for engine in ENGINES {
        let database = Database::start(engine, "");
        let query =
            ["SELECT (:pin || name)::int FROM (SELECT current_user AS name) t", "SELECT :pin * 9223372036854775807"];
        let node = database.node(&format!(
            "routes: [{{path: /, ttl: 1m, query: {{pin: {}}}, sql: {{query: '{}', returns: one}}}}]",
            ["text", "int"][engine as usize],
            query[engine as usize]
        ));
        assert_eq!(node.get("/?pin=7654321098").status, 502);
        let told = node.admin_get("/events").text() + &node.process.output();
        assert!(told.contains("out of range"), "{told}");
        assert!(!told.contains("7654321098") && !told.contains("9223372036854775807"), "{told}");
    }
}

#[test]
fn an_answer_that_comes_too_late_reaches_no_other_request() {
    for engine in ENGINES {
        let database = Database::start(engine, USERS);
        let relay = Relay::to(database.addr());
        let relayed =
            format!("databases: {{main: {{url: '{}', pool: 1, timeout: 2s}}}}", database.url_at(relay.addr()));
        let node = database.builder(USER_ROUTE).config(&relayed).start();
        eventually("the pool has its connection", || node.get("/users/3").status == 200);
        relay.stall();
        assert_eq!(node.get("/users/2").status, 504);
        relay.restore();
        eventually("the database answers again", || node.get("/users/1").status == 200);
        assert_eq!(node.get("/users/1").text(), ADA, "{engine:?}");
    }
}
