//! GraphQL Yoga behind a route that caches POST. The server sends no cache headers.

use serde_json::{Value as Json, json};

use super::application::Application;
use super::browser::Browser;
use super::comparison::{Website, compare};
use super::step::Step;

const ROUTE: &str = "routes: [{path: /graphql, cache_methods: [GET, POST], ttl: 60s}]";

/// The SHA-256 of `{ likes }` and of `mutation { like }`, which name them as persisted queries.
const LIKES_HASH: &str = "5b824edcf950c36dc71aa57b71936a03b5c45d945bd75419f53fd21fa0ce2ad8";
const LIKE_HASH: &str = "b999d69eb9f91e3c55c1204318b65b3647d029c4f0a1830076f79e6ccbc1fd94";

#[test]
fn graphql_answers_the_same_behind_a_route_that_caches_post() {
    compare(Application::graphql, ROUTE, |site| {
        let guest = Browser::new(site, "guest");
        users_get_their_own_data(site, &guest);
        answer_with_errors_is_not_stored(&guest);
        let likes = each_mutation_runs_once(site, &guest);
        persisted_queries_pass(&guest, likes);
        queries_are_hits(site);
    });
}

fn post<'a>(browser: &'a Browser, body: &Json) -> Step<'a> {
    browser.post_json("/graphql", body)
}

fn query<'a>(browser: &'a Browser, document: &str) -> Step<'a> {
    post(browser, &json!({"query": document}))
}

fn get<'a>(browser: &'a Browser, parameter: &str, value: &str) -> Step<'a> {
    let query = url::form_urlencoded::Serializer::new(String::new()).append_pair(parameter, value).finish();
    browser.fetch("GET", &format!("/graphql?{query}"))
}

fn signed_in<'a>(site: &'a Website, name: &'static str) -> Browser<'a> {
    Browser::new(site, name).with_header("Authorization", &format!("Bearer {name}-token"))
}

fn users_get_their_own_data(site: &Website, guest: &Browser) {
    let (ann, bob) = (signed_in(site, "ann"), signed_in(site, "bob").through_mesh());
    for user in [&ann, &bob, &ann] {
        let own = format!(r#""me":"{}""#, user.name);
        query(user, "{ me }").gets_twice(200, &own);
        get(user, "query", "{ me }").gets_twice(200, &own);
        query(guest, "{ me }").gets_hit(r#""me":null"#);
        get(guest, "query", "{ me }").gets_hit(r#""me":null"#);
    }
}

/// The repair is a write to another URL, so it purges none of these answers.
fn answer_with_errors_is_not_stored(guest: &Browser) {
    let batch = json!([{"query": "{ name }"}, {"query": "{ stock }"}]);
    let steps = [query(guest, "{ name stock }"), get(guest, "query", "{ stock }"), post(guest, &batch)];
    for step in &steps {
        step.gets_twice(200, "The warehouse is down");
    }
    guest.fetch("POST", "/repair").body("text/plain", "").gets(200, "repaired");
    for step in &steps {
        step.gets_twice(200, r#""stock":12"#);
    }
    query(guest, "{ unknown }").gets_twice(200, "Cannot query field");
}

/// Checks that queries give the current count, and leaves their answers in the cache for the next mutation to purge.
#[track_caller]
fn likes_are(guest: &Browser, likes: usize) {
    let current = format!(r#"{{"likes":{likes}}}"#);
    query(guest, "{ likes }").gets_hit(&current);
    get(guest, "query", "{ likes }").gets_hit(&current);
    // This path is outside the cached route, so it shows any run that nobody asked for.
    guest.fetch("GET", "/likes").gets(200, &format!("\n{likes} likes"));
}

/// Every mutation adds one like, and answers with the new count. Returns the count at the end.
fn each_mutation_runs_once(site: &Website, guest: &Browser) -> usize {
    let ann = signed_in(site, "ann");
    let both = "query Count { likes } mutation Like { like }";
    let mutations = [
        query(guest, "mutation { like }"),
        query(&ann, "mutation { like }"),
        query(guest, "# query { likes }\nfragment Like on Mutation { like } mutation { ...Like }"),
        post(guest, &json!([{"query": "{ name }"}, {"query": "mutation { like }"}])),
        post(guest, &json!({"query": both, "operationName": "Like"})),
        guest.submit("/graphql", "query=mutation%7Blike%7D"),
        guest.fetch("POST", "/graphql").body("application/graphql", "mutation { like }"),
    ];
    let mut likes = 0;
    likes_are(guest, likes);
    for mutation in &mutations {
        for _ in 0..2 {
            likes += 1;
            mutation.gets(200, &format!(r#"{{"like":{likes}}}"#));
        }
        likes_are(guest, likes);
    }
    post(guest, &json!({"query": both, "operationName": "Count"})).gets_hit(&format!(r#"{{"likes":{likes}}}"#));
    get(guest, "query", "mutation { like }").gets_twice(405, "errors");
    likes_are(guest, likes);
    likes
}

/// A client sends only a hash, and adds the document when the server does not know that hash. From the hash alone,
/// nobody but the server can tell a query from a mutation.
fn persisted_queries_pass(guest: &Browser, likes: usize) {
    let extensions = |hash| json!({"persistedQuery": {"version": 1, "sha256Hash": hash}});
    let by_hash = |hash| post(guest, &json!({"extensions": extensions(hash)}));
    let register = |hash, document| post(guest, &json!({"query": document, "extensions": extensions(hash)}));
    let reads = [by_hash(LIKES_HASH), get(guest, "extensions", &extensions(LIKES_HASH).to_string())];
    let everyone_reads = |likes| {
        likes_are(guest, likes);
        for read in reads.iter().rev() {
            read.gets_twice(200, &format!(r#"{{"likes":{likes}}}"#));
        }
        likes_are(guest, likes);
    };

    for read in &reads {
        read.gets_twice(404, "PersistedQueryNotFound");
    }
    register(LIKES_HASH, "{ likes }").gets(200, &format!(r#"{{"likes":{likes}}}"#));
    everyone_reads(likes);

    by_hash(LIKE_HASH).gets(404, "PersistedQueryNotFound");
    let mutations = [register(LIKE_HASH, "mutation { like }"), by_hash(LIKE_HASH), by_hash(LIKE_HASH)];
    for (mutation, likes) in mutations.iter().zip(likes + 1..) {
        mutation.gets(200, &format!(r#"{{"like":{likes}}}"#));
        everyone_reads(likes);
    }
}

fn queries_are_hits(site: &Website) {
    for guest in &Browser::guests(site) {
        // The word "mutation" in a string or a variable makes no mutation.
        query(guest, r#"{ echo(text: "mutation { like }") }"#).gets_hit("mutation { like }");
        for text in ["mutation", "errors"] {
            let body = json!({"query": "query ($text: String!) { echo(text: $text) }", "variables": {"text": text}});
            post(guest, &body).gets_hit(&format!(r#"{{"echo":"{text}"}}"#));
        }
        post(guest, &json!([{"query": "{ name }"}, {"query": "{ stock }"}])).gets_hit("Kettle");
        get(guest, "query", "{ name }").gets_hit("Kettle");
        // Yoga sends CORS headers only to a request that has an `Origin`.
        let from_partner = get(guest, "query", "{ name }").header("Origin", "http://partner.test");
        from_partner.gets_hit("access-control-allow-origin: http://partner.test");
    }
}
