use Operation::*;

use super::*;
use crate::policy::testing::headers;

fn post(target: &str, content_type: &str, body: &str) -> Option<Operation> {
    let headers = headers(&format!("Content-Type: {content_type}"));
    in_post(&Request { uri: target.parse().unwrap(), headers, ..Default::default() }, body.as_bytes())
}

#[test]
fn json_body_is_classified_by_what_it_would_run() {
    let both = "query A { a } mutation B { b }";
    for (body, expected) in [
        (r#"{"query": "{ mutation(subscription: \"mutation {\") }"}"#.to_owned(), Some(Query)),
        (r##"{"query": "# mutation {\nquery { a }", "operationName": null}"##.into(), Some(Query)),
        (r#"{"query": "\ufeff,fragment F on T { a } \u006dutation { ...F }"}"#.into(), Some(Mutation)),
        (r#"{"query": "subscription { a }"}"#.into(), Some(Mutation)),
        (format!(r#"{{"query": "{both}", "operationName": "A"}}"#), Some(Query)),
        (format!(r#"{{"query": "{both}", "operationName": "B"}}"#), Some(Mutation)),
        (format!(r#"{{"query": "{both}", "operationName": "C"}}"#), Some(Unclassified)),
        (format!(r#"{{"query": "{both}", "operationName": "A", "operationName": "B"}}"#), Some(Unclassified)),
        (format!(r#"{{"query": "{both}"}}"#), Some(Unclassified)),
        (r#"[{"query": "{ a }"}, {"query": "{ b }"}]"#.into(), Some(Query)),
        (r#"[{"query": "{ a }"}, {"query": "mutation { b }"}]"#.into(), Some(Mutation)),
        (r#"{"query": "{ a }", "Query": "mutation { b }"}"#.into(), Some(Mutation)),
        (r#"{"extensions": {"persistedQuery": {"sha256Hash": "a"}}}"#.into(), Some(Unclassified)),
        (r#"{"id": "7", "variables": {}}"#.into(), Some(Unclassified)),
        (r#"{"hash": "7", "variables": {}}"#.into(), Some(Unclassified)),
        (r#"{"query": "9f86d081", "variables": {}}"#.into(), Some(Unclassified)),
        (r#"{"sha256Hash": "7"}"#.into(), Some(Unclassified)),
        (r#"{"query": "\u006dutation { b }", "x": NaN}"#.into(), Some(Unclassified)),
        (r#"{"query": "mutation { b }",}"#.into(), Some(Unclassified)),
        (format!(r#"{{"query": "mutation {}{}"}}"#, "{a".repeat(500), "}".repeat(500)), Some(Unclassified)),
        (r#"{"query": "{ a"}"#.into(), Some(Invalid)),
        (r#"{"query": "mutation testing"}"#.into(), None),
        (r#"{"query": "up{job=\"api\"}"}"#.into(), None),
        (r#"{"query": {"match": {"title": "mutation"}}, "id": 1}"#.into(), None),
    ] {
        assert_eq!(post("/api", "application/json", &body), expected, "{body}");
    }
}

#[test]
fn document_is_found_in_every_place_that_servers_take_it_from() {
    assert_eq!(post("/api", "application/graphql", "mutation { b }"), Some(Mutation));
    assert_eq!(post("/api", "application/x-www-form-urlencoded", "query=mutation+%7Bb%7D"), Some(Mutation));
    assert_eq!(post("/api?query=mutation%7Bb%7D", "application/json", r#"{"query": "{ a }"}"#), Some(Mutation));
    assert_eq!(post("/api", "multipart/form-data", r#"--a {"query": "mutation { b }"} --a--"#), Some(Unclassified));
    let operations = "operations=%7B%22query%22:%22mutation%7Bb%7D%22%7D";
    assert_eq!(post("/api", "application/x-www-form-urlencoded", operations), Some(Unclassified));
    assert_eq!(post("/api", "text/plain", "red shoes"), None);

    let get = |target: &str| in_url(&Request { uri: target.parse().unwrap(), ..Default::default() });
    for name in ["query", "Query", "%71uery", "a=1&QUER%59"] {
        assert_eq!(get(&format!("/api?{name}=mutation%7Bb%7D")), Some(Mutation), "{name}");
    }
    assert_eq!([get("/api?query=%7Bsubscription%7D"), get("/api?query=mutation")], [None; 2]);
}

#[test]
fn at_an_endpoint_only_a_recognised_query_is_a_read() {
    for target in ["/graphql", "/graphql/Like", "/v1/GQL", "/%67raphql"] {
        for body in [r#"{"id": "a"}"#, r#"{"query": "9f86"}"#, r#"[{"query": "{ a }"}, {"x": 1}]"#, "{", "[]", ""] {
            assert_eq!(post(target, "application/json", body), Some(Unclassified), "{target} {body}");
        }
        assert_eq!(post(target, "application/x-www-form-urlencoded", "hash=a"), Some(Unclassified));
        assert_eq!(post(target, "application/x-www-form-urlencoded", "query=%7Ba%7D"), Some(Query));
        assert_eq!(post(target, "application/json", r#"{"query": "{ a }", "variables": {}}"#), Some(Query));
    }
}

#[test]
fn one_budget_covers_the_whole_request() {
    let batch = |member: &str, count| format!("[{}]", vec![member; count].join(","));
    let in_url = |query: &str, count| post(&format!("/api?{query}"), "application/json", &batch("{}", count));
    // The document in the URL is paid for once, and not once for each member.
    assert_eq!(in_url(&format!("query=%7B{}%7D", "a,".repeat(2000)), 800), Some(Query));
    assert_eq!(in_url(&"query=%7Ba%7D&".repeat(500), 800), Some(Unclassified));
    assert_eq!(in_url(&format!("query={}", "%7Ba%7D".repeat(500)), 800), Some(Unclassified));

    let member = format!(r#"{{"query": "{{{}}}"}}"#, "a,".repeat(10_000));
    assert_eq!(post("/api", "application/json", &batch(&member, 2)), Some(Query));
    assert_eq!(post("/api", "application/json", &batch(&member, 3)), Some(Unclassified));
}

#[test]
fn only_a_list_of_errors_at_the_top_is_a_failure() {
    let fails = |body: &str| has_errors(&HeaderMap::new(), body.as_bytes(), 100);
    assert!(fails(r#"{"data": null, "errors": [{"message": "a"}]}"#) && fails(r#"[{"data": 1}, {"errors": [1]}]"#));
    for body in [r#"{"data": {"errors": [1]}}"#, r#"{"errors": []}"#, r#"{"errors": false}"#, "\"errors\""] {
        assert!(!fails(body), "{body}");
    }
}
