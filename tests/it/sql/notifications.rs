//! Purges from PostgreSQL, and the blog under deploy/.

use super::database::{Database, Engine, USER_ROUTE, USERS};
use crate::support::{Node, Origin, Redis, Relay, eventually, eventually_some};

const LISTEN: &str = "databases: {main: {listen: herdgate}}";

/// The one node that listens.
fn listener(nodes: &[Node]) -> usize {
    eventually_some("exactly one node listens", || {
        let listening: Vec<_> =
            (0..nodes.len()).filter(|&node| nodes[node].metric("database_listening") == 1.0).collect();
        (listening.len() == 1).then(|| listening[0])
    })
}

fn await_name(node: &Node, name: &str) {
    eventually(&format!("user 1 is {name}"), || node.get("/users/1").json()["name"] == name);
}

#[test]
fn an_update_of_the_blog_shows_on_every_node_through_the_trigger() {
    let schema =
        concat!(include_str!("../../../deploy/blog/schema.sql"), include_str!("../../../deploy/blog/triggers.sql"));
    let (database, redis) = (Database::start(Engine::Postgres, schema), Redis::start());
    let blog = || {
        Node::builder().config(include_str!("../../../deploy/blog/config.yaml")).env("DATABASE_URL", &database.url())
    };
    let nodes = [(); 3].map(|()| blog().config(&redis.config()).start());
    nodes.iter().for_each(|node| node.await_redis(true));
    listener(&nodes);
    let lists = [
        "/posts/latest",
        "/posts/most-read",
        "/tags/rust/posts?page=2",
        "/users/3/tags/rust/posts",
        "/posts?tag=rust&tag=redis&page=2",
    ];
    for target in lists {
        assert_eq!(nodes[0].get(target).json().as_array().unwrap().len(), 20, "{target}");
    }
    for node in &nodes {
        assert_eq!(node.get("/posts/7").json()["title"], "Post 7");
        assert_eq!(node.get("/posts?tag=new&tag=go").text(), "[]");
        node.get("/posts/8");
    }
    database.sql("UPDATE posts SET title = 'Edited', tags = '{go,new}' WHERE id = 7");
    for node in &nodes {
        eventually("the post is new", || node.get("/posts/7").json()["title"] == "Edited");
        eventually("the list is new", || node.get("/posts?tag=new&tag=go").json()[0]["id"] == 7);
        assert!(node.get("/posts/8").is_hit());
    }
    database.sql("UPDATE posts SET title = 'All' WHERE id <= 3000");
    eventually("the last of many notifications is heard", || nodes[0].get("/posts/8").json()["title"] == "All");
    assert_eq!(
        database.sql("SELECT count(*) FROM pg_stat_activity WHERE usename = 'app' AND query <> 'ROLLBACK'"),
        "1"
    );
}

#[test]
fn a_new_leader_purges_what_nobody_heard() {
    let (database, redis) = (Database::start(Engine::Postgres, USERS), Redis::start());
    let mut nodes: Vec<_> =
        (0..2).map(|_| database.builder(USER_ROUTE).config(LISTEN).config(&redis.config()).start()).collect();
    nodes.iter().for_each(|node| node.await_redis(true));
    let leader = nodes.remove(listener(&nodes));
    await_name(&nodes[0], "Ada");
    database.sql("UPDATE users SET name = 'Eve'");
    assert_eq!(nodes[0].get("/users/1").json()["name"], "Ada");
    drop(leader);
    await_name(&nodes[0], "Eve");
}

#[test]
fn each_node_listens_for_itself_while_redis_is_away() {
    let (database, mut redis) = (Database::start(Engine::Postgres, USERS), Redis::absent());
    let nodes = [(); 2].map(|()| database.builder(USER_ROUTE).config(LISTEN).config(&redis.config()).start());
    for node in &nodes {
        node.await_metric("database_listening", 1.0);
        await_name(node, "Ada");
    }
    database.sql(r#"UPDATE users SET name = 'Eve'; NOTIFY herdgate, '{"urls": ["/users/1"]}'"#);
    nodes.iter().for_each(|node| await_name(node, "Eve"));
    redis.restart();
    listener(&nodes);
}

#[test]
fn a_gap_or_a_senseless_payload_purges_the_routes_and_a_reload_moves_the_listener() {
    let database = Database::start(Engine::Postgres, USERS);
    let relay = Relay::to(database.addr());
    let relayed = database.config_at(relay.addr());
    let node = database.builder(USER_ROUTE).config(LISTEN).config(&relayed).start();
    node.await_metric("database_listening", 1.0);
    await_name(&node, "Ada");
    relay.cut();
    node.await_metric("database_listening", 0.0);
    database.sql("UPDATE users SET name = 'Eve'");
    relay.restore();
    await_name(&node, "Eve");

    database.sql("UPDATE users SET name = 'Fay'; NOTIFY herdgate, 'user 1'");
    await_name(&node, "Fay");

    node.edit_config("databases: {main: {listen: other}}");
    eventually("it listens anew", || node.process.output().matches("listening for notifications").count() == 3);
    await_name(&node, "Fay");
    database.sql("UPDATE users SET name = 'Gus'; NOTIFY other");
    await_name(&node, "Gus");
}

#[test]
fn a_gap_purges_http_routes_only_when_told_to() {
    let database = Database::start(Engine::Postgres, USERS);
    for (setting, page) in [("", "v1"), ("databases: {main: {after_gap: everything}}", "v2")] {
        let (relay, origin) = (Relay::to(database.addr()), Origin::caching("max-age=60"));
        let relayed = database.config_at(relay.addr());
        let node = database.builder(USER_ROUTE).origin(&origin).config(LISTEN).config(&relayed).config(setting).start();
        node.await_metric("database_listening", 1.0);
        assert_eq!(node.get("/page").text(), "v1");
        assert!(node.get("/users/1").is_stored());
        relay.cut();
        node.await_metric("database_listening", 0.0);
        database.sql(r#"NOTIFY herdgate, '{"urls": ["/page"]}'"#);
        relay.restore();
        node.await_metric("database_listening", 1.0);
        assert_eq!(node.get("/page").text(), page);
        assert!(node.get("/users/1").is_stored());
    }
}
