//! What `check` says of SQL routes.

use std::net::TcpListener;

use crate::support::herdgate;

#[test]
fn check_names_the_fault_and_connects_to_nothing() {
    let (server, file) = (TcpListener::bind("127.0.0.1:0").unwrap(), tempfile::NamedTempFile::new().unwrap());
    let check = |route: &str, query: &str| {
        let yaml = format!(
            "databases: {{main: {{url: 'postgres://me:hidden@{}/app', listen: herdgate}}}}\n\
             routes:\n  - {{path: /a, {route} sql: {{returns: one, query: '{query}'}}}}",
            server.local_addr().unwrap()
        );
        std::fs::write(&file, yaml).unwrap();
        let output = herdgate().args(["check", "--config"]).arg(file.path()).output().unwrap();
        (output.status.code(), String::from_utf8(output.stderr).unwrap())
    };
    assert_eq!(check("ttl: 1m,", "SELECT 1::text").0, Some(0));
    let faults = [
        ("", "SELECT 1", "routes[0].ttl: is required"),
        ("ttl: 1m,", "SELECT :id", "routes[0].sql.query: :id is not declared"),
        ("ttl: 1m,", "DELETE FROM users", "must be a query"),
        ("ttl: 1m, credentials: key,", "SELECT 1", "routes[0].credentials: does not apply"),
        (
            "ttl: 1m, query: {n: {type: int, default: 0, min: 1}},",
            "SELECT :n",
            "query.n.default: must be a whole number",
        ),
        ("ttl: 1m, query: {n: {list: true}},", "SELECT 1 IN (:n)", "= ANY(:n)"),
    ];
    for (route, query, cause) in faults {
        let (code, said) = check(route, query);
        assert!(code == Some(2) && said.contains(cause) && said.contains(":3: ") && !said.contains("hidden"), "{said}");
    }
    server.set_nonblocking(true).unwrap();
    assert!(server.accept().is_err());
}

#[test]
fn a_database_on_another_host_needs_a_stated_sslmode() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let check = |url: &str| {
        let route = "routes: [{path: /, ttl: 1m, sql: {query: 'SELECT 1', returns: one}}]";
        std::fs::write(&file, format!("databases: {{main: {{url: '{url}'}}}}\n{route}")).unwrap();
        herdgate().args(["check", "--config"]).arg(file.path()).output().unwrap()
    };
    for scheme in ["postgres", "mysql"] {
        let said = String::from_utf8(check(&format!("{scheme}://me:hidden@db.invalid/app")).stderr).unwrap();
        assert!(said.contains("sslmode=verify-full") && !said.contains("hidden"), "{scheme}: {said}");
        for rest in ["db.invalid/app?sslmode=disable", "db.invalid/app?sslmode=require", "localhost/app", "[::1]/app"] {
            assert!(check(&format!("{scheme}://me@{rest}")).status.success(), "{scheme} {rest}");
        }
    }
    assert!(check("postgres://me@/app?host=/run/postgresql").status.success());
    assert!(!check("postgres://me@localhost,db.invalid/app").status.success());
}
