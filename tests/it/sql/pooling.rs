//! Connections that many queries share, in a node's own pool or behind PgBouncer.

use std::thread;

use serde_json::json;

use super::database::{Database, Engine, USER_ROUTE, USERS};
use super::pgbouncer::PgBouncer;
use crate::support::eventually;

const TABLES: &str = "
CREATE EXTENSION citext; CREATE TYPE mood AS ENUM ('calm'); CREATE TYPE pair AS (a int, b text);
CREATE DOMAIN positive AS int CHECK (VALUE > 0);
CREATE TABLE users AS SELECT n AS id, 'user ' || n AS name FROM generate_series(1, 100) n;
CREATE TABLE secrets AS SELECT n AS id, 'secret ' || n AS name FROM generate_series(1, 100) n;
CREATE TABLE odd AS SELECT n::positive AS id, ('n' || n)::citext AS name, 'calm'::mood AS mood,
  ARRAY['calm'::mood] AS moods, (n, 'b')::pair AS pair FROM generate_series(1, 100) n;";

const ROUTES: &str = "defaults: {ttl: 1m}\nroutes:
  - {path: '/users/{id}', params: {id: int}, sql: {query: 'SELECT name FROM users WHERE id = :id', returns: one}}
  - {path: '/secrets/{id}', params: {id: int}, sql: {query: 'SELECT name FROM secrets WHERE id = :id', returns: one}}
  - {path: '/list/{id}', sql: {query: 'SELECT * FROM users WHERE id = :id', returns: many}}
  - {path: '/odd/{name}/{mood}', sql: {query: 'SELECT * FROM odd WHERE name = :name AND mood = :mood', returns: many}}";

#[test]
fn every_answer_through_a_transaction_pooler_is_right() {
    let database = Database::start(Engine::Postgres, TABLES);
    let cases = |id: usize| {
        let odd =
            json!({"id": id, "name": format!("n{id}"), "mood": "calm", "moods": ["calm"], "pair": {"a": id, "b": "b"}});
        [
            (format!("/users/{id}"), Some(json!({"name": format!("user {id}")}))),
            (format!("/secrets/{id}"), Some(json!({"name": format!("secret {id}")}))),
            (format!("/list/{id}"), Some(json!([{"id": id, "name": format!("user {id}")}]))),
            (format!("/odd/n{id}/calm"), Some(json!([odd]))),
            (format!("/odd/n{id}/angry"), None),
        ]
    };
    for size in [1, 3] {
        let pooler = PgBouncer::start(&database, "transaction", size);
        let nodes = [(); 3].map(|()| database.builder(ROUTES).config(&pooler.config(&database)).start());
        thread::scope(|scope| {
            for client in 0..12 {
                let node = &nodes[client % 3];
                scope.spawn(move || {
                    for id in (1..=15).map(|id| id + 15 * (client / 3)) {
                        // Each node meets the routes in another order.
                        for (target, expected) in cases(id).into_iter().cycle().skip(client % 3).take(5) {
                            let response = node.get(&target);
                            assert_eq!(response.status, if expected.is_some() { 200 } else { 404 }, "{target}");
                            expected.inspect(|expected| assert_eq!(response.json(), *expected, "{target}"));
                        }
                    }
                });
            }
        });
    }
}

#[test]
fn failures_and_new_types_leave_nothing_on_a_poolers_connection() {
    let database = Database::start(Engine::Postgres, &format!("{USERS} CREATE TYPE mood AS ENUM ('calm');"));
    let pooler = PgBouncer::start(&database, "transaction", 1);
    let routes = "databases: {main: {timeout: 2s}}\nlimits: {entry_size: 1KiB}\ndefaults: {ttl: 1m}\nroutes:
  - {path: '/users/{id}', params: {id: int}, sql: {query: 'SELECT * FROM users WHERE id = :id', returns: many}}
  - {path: /slow, sql: {query: 'SELECT pg_sleep(600)', returns: one}}
  - {path: /broken, sql: {query: 'SELECT * FROM nowhere', returns: many}}
  - {path: /zero, sql: {query: 'SELECT 1 / 0', returns: many}}
  - {path: /endless, sql: {query: 'SELECT generate_series(1, 10000000000)', returns: many}}
  - {path: '/named/{n}', sql: {query: 'SELECT count(*) FROM pg_prepared_statements', returns: one}}";
    let nodes = [(); 2].map(|()| database.builder(routes).config(&pooler.config(&database)).start());
    assert_eq!(nodes[0].get("/users/1").json(), json!([{"id": 1, "name": "Ada"}]));
    for (target, status) in [("/slow", 504), ("/broken", 502), ("/zero", 502), ("/endless", 502)] {
        assert_eq!(nodes[0].get(target).status, status, "{target}");
        assert_eq!(nodes[1].get(&format!("/named{target}")).json(), json!({"count": 0}), "{target}");
    }
    let busy = "SELECT count(*) FROM pg_stat_activity WHERE usename = 'app' AND state <> 'idle'";
    eventually("no query or transaction is left", || database.sql(busy) == "0");

    database.sql("ALTER TABLE users ADD mood mood DEFAULT 'calm'");
    assert_eq!(nodes[0].get("/users/2").json(), json!([{"id": 2, "name": "Bo", "mood": "calm"}]));
    assert_eq!(nodes[1].get("/named/types").json(), json!({"count": 0}));
}

#[test]
fn an_abandoned_query_stops_with_or_without_a_pooler() {
    let database = Database::start(Engine::Postgres, USERS);
    let pooler = PgBouncer::start(&database, "transaction", 1);
    // The second row pushes the first out of the server's buffer, and the third never comes.
    let routes = "databases: {main: {timeout: 10m}}\nlimits: {entry_size: 1KiB}\ndefaults: {ttl: 1m}\nroutes:
  - {path: /fine, sql: {query: 'SELECT 1 AS n', returns: one}}
  - {path: /large, sql: {returns: many,
       query: \"SELECT repeat('x', 100000), pg_sleep(id / 3 * 600)::text FROM users\"}}";
    for setting in [String::new(), pooler.config(&database)] {
        let node = database.builder(routes).config(&setting).start();
        assert_eq!(node.get("/large").status, 502);
        let running = "SELECT count(*) FROM pg_stat_activity WHERE usename = 'app' AND state <> 'idle'";
        eventually("the query has stopped", || database.sql(running) == "0");
        assert_eq!(node.get("/fine").text(), r#"{"n":1}"#);
    }
}

#[test]
fn a_query_whose_server_connection_the_pooler_loses_is_run_again() {
    let database = Database::start(Engine::Postgres, "CREATE TABLE pause AS SELECT 600 AS seconds");
    let pooler = PgBouncer::start(&database, "transaction", 1);
    let route =
        "routes: [{path: /, ttl: 1m, sql: {query: 'SELECT seconds FROM pause, pg_sleep(seconds)', returns: one}}]";
    let node = database.builder(route).config(&pooler.config(&database)).start();
    let mut client = node.begin("/");
    let sleeper = "FROM pg_stat_activity WHERE wait_event = 'PgSleep'";
    eventually("the query runs", || database.sql(&format!("SELECT count(*) {sleeper}")) == "1");
    database.sql("UPDATE pause SET seconds = 0");
    database.sql(&format!("SELECT pg_terminate_backend(pid) {sleeper}"));
    assert_eq!(client.finish().text(), r#"{"seconds":0}"#);
}

#[test]
fn listening_through_a_transaction_pooler_is_reported_and_not_pretended() {
    let database = Database::start(Engine::Postgres, USERS);
    for size in [1, 3] {
        let pooler = PgBouncer::start(&database, "transaction", size);
        let listen = "databases: {main: {listen: herdgate, timeout: 2s}}";
        let node = database.builder(USER_ROUTE).config(listen).config(&pooler.config(&database)).start();
        eventually("the node names the cause", || node.admin_get("/events").text().contains("transaction mode"));
        assert_eq!(node.metric("database_listening"), 0.0);
        assert!(!node.process.output().contains("listening for notifications"));
        assert_eq!(node.get("/users/1").json()["name"], "Ada");
    }
}

#[test]
fn listening_through_a_session_pooler_works() {
    let database = Database::start(Engine::Postgres, USERS);
    let pooler = PgBouncer::start(&database, "session", 3);
    let listen = "databases: {main: {listen: herdgate}}";
    let node = database.builder(USER_ROUTE).config(listen).config(&pooler.config(&database)).start();
    node.await_metric("database_listening", 1.0);
    assert_eq!(node.get("/users/1").json()["name"], "Ada");
    database.sql("UPDATE users SET name = 'Eve'; NOTIFY herdgate");
    eventually("the purge arrives", || node.get("/users/1").json()["name"] == "Eve");
}

#[test]
fn a_mysql_query_leaves_nothing_in_its_session() {
    let database = Database::start(Engine::MariaDb, &format!("{USERS} SET GLOBAL time_zone = '+05:00';"));
    database
        .sql("CREATE FUNCTION keep(n int) RETURNS int RETURN @hidden := n; CREATE VIEW kept AS SELECT keep(7) AS n");
    let node = database.node(
        "databases: {main: {pool: 1}}\ndefaults: {ttl: 1m}\nroutes:
  - {path: /assign, sql: {query: 'SELECT @n := 7 AS n', returns: one}}
  - {path: /into, sql: {query: 'SELECT 7 INTO @n', returns: many}}
  - {path: /view, sql: {query: 'SELECT * FROM kept', returns: one}}
  - {path: /lock, sql: {query: \"SELECT get_lock('mine', 0), last_insert_id(7)\", returns: one}}
  - {path: /failing, sql: {query: 'SELECT @n := id FROM users', returns: one}}
  - {path: '/after/{what}', sql: {returns: one, query: \"SELECT connection_id() AS id, @n AS n, @hidden AS hidden,
       is_free_lock('mine') AS free, last_insert_id() AS last, @@time_zone AS zone, @@tx_read_only AS reads_only\"}}",
    );
    let id = node.get("/after/nothing").json()["id"].clone();
    let clean = json!({"id": id, "n": null, "hidden": null, "free": 1, "last": 0, "zone": "+00:00", "reads_only": 1});
    for (target, status) in [("/assign", 200), ("/into", 200), ("/view", 200), ("/lock", 200), ("/failing", 502)] {
        assert_eq!(node.get(target).status, status, "{target}");
        assert_eq!(node.get(&format!("/after{target}")).json(), clean, "{target}");
    }
}
