//! What may be stored, and for how long (RFC 9111 §3 and §4.2).

use std::collections::HashSet;
use std::time::{Duration, Instant, SystemTime};

use httpdate::fmt_http_date;

use crate::support::*;

/// Answers with the header lines that the request names in `X-Reply`.
fn obedient_origin() -> Origin {
    Origin::start(|call| {
        let status = call.header("x-status").map_or(200, |status| status.parse().unwrap());
        let lines = call.headers.all("x-reply");
        let fields = lines.iter().map(|line| line.split_once(": ").unwrap());
        fields.fold(Reply::status(status), |reply, (name, value)| reply.header(name, value))
    })
}

/// Asks twice for a new URL whose answer has these header lines, and returns the second answer.
fn second_answer(node: &Node, status: u16, lines: &[&str]) -> Response {
    let request = node.request("GET", &format!("/{}", rand::random::<u64>()));
    let request = request.header("X-Status", status);
    let request = lines.iter().fold(request, |request, line| request.header("X-Reply", line));
    request.send();
    request.send()
}

#[test]
fn miss_is_stored_and_then_served_from_memory() {
    let origin = Origin::start(|_| Reply::ok().cache("max-age=600").header("X-Kept", "yes"));
    let node = Node::start(&origin, "");

    let miss = node.get("/a");
    assert_eq!((miss.cache_status("fwd"), miss.is_stored()), (Some("uri-miss"), true));

    let hit = node.get("/a");
    assert_eq!((hit.text().as_str(), hit.tier()), ("v1", Some("memory")));
    assert_eq!(hit.header("cache-control"), Some("max-age=600"));
    assert_eq!(hit.header("x-kept"), Some("yes"));
    assert!(hit.header("age").is_some() && hit.header("date").is_some(), "{hit:?}");
}

#[test]
fn nothing_is_stored_without_the_origins_leave() {
    let origin = obedient_origin();
    let node = Node::start(&origin, "");

    for lines in [
        &[][..],
        &["Last-Modified: Mon, 01 Jan 2001 00:00:00 GMT"],
        &["Cache-Control: no-store, max-age=60"],
        &["Cache-Control: max-age=60", "Cache-Control: No-Store"],
        &["Cache-Control: PRIVATE, s-maxage=60"],
        &["Cache-Control: no-cache, max-age=60"],
        &["Cache-Control: max-age=60, s-maxage=0"],
        &["Cache-Control: max-age=-60"],
        &["Cache-Control: max-age=soon"],
        &["Cache-Control: other=\"max-age=60\""],
        &["Cache-Control: max-age=60", "Age: 61"],
        &["Cache-Control: max-age=60", "Set-Cookie: id=1"],
        &["Cache-Control: max-age=60", "Vary: *"],
        &["Expires: 0"],
        &["Expires: Mon, 01 Jan 2001 00:00:00 GMT"],
    ] {
        assert_eq!(second_answer(&node, 200, lines).text(), "v2", "{lines:?}");
    }
}

#[test]
fn lifetime_comes_from_s_maxage_then_max_age_then_expires() {
    let origin = obedient_origin();
    let node = Node::start(&origin, "defaults: {jitter: 0%, ttl: 5000s}");
    let now = SystemTime::now();
    let date = format!("Date: {}", fmt_http_date(now));
    let expires = format!("Expires: {}", fmt_http_date(now + Duration::from_secs(3000)));

    for (lines, lifetime) in [
        (&["Cache-Control: max-age=2000, s-maxage=1000", &expires][..], 1000),
        (&["Cache-Control: Max-Age=2000", &expires], 2000),
        (&[&date, &expires], 3000),
        (&["Cache-Control: max-age=2000", "Age: 500"], 1500),
        (&[], 5000),
    ] {
        let ttl = second_answer(&node, 200, lines).ttl();
        assert!((lifetime - 30..=lifetime).contains(&ttl), "{ttl} s for {lines:?}");
    }
}

#[test]
fn absurd_lifetime_is_stored_without_overflow() {
    let origin = obedient_origin();
    let fleet = Fleet::start(1, &origin, "");
    let huge = "9".repeat(30);
    let line = format!("Cache-Control: max-age={huge}, stale-while-revalidate={huge}");

    assert!(second_answer(&fleet[0], 200, &[&line]).ttl() > 86_400);
    fleet.redis.await_entries(1);
}

#[test]
fn any_status_that_states_its_freshness_is_stored() {
    let origin = obedient_origin();
    let node = Node::start(&origin, "");

    for status in [203, 204, 301, 302, 308, 404, 410, 500, 503] {
        let response = second_answer(&node, status, &["Cache-Control: max-age=60"]);
        assert_eq!((response.status, response.is_hit()), (status, true));
    }
}

#[test]
fn configured_ttl_is_only_for_successes_that_state_nothing() {
    let origin = obedient_origin();
    let node = Node::start(&origin, "defaults: {ttl: 60s}");

    assert!(second_answer(&node, 200, &[]).is_hit());
    for status in [302, 400, 401, 403, 404, 429, 500, 503] {
        assert!(!second_answer(&node, status, &[]).is_hit(), "{status}");
    }
    for directive in ["no-store", "private", "no-cache", "max-age=0"] {
        let line = format!("Cache-Control: {directive}");
        assert_eq!(second_answer(&node, 200, &[&line]).text(), "v2", "{directive}");
    }
}

#[test]
fn override_replaces_the_origins_lifetime_but_not_its_privacy() {
    let origin = obedient_origin();
    let node = Node::start(&origin, "defaults: {ttl: 600s, override: true}");

    for directive in ["max-age=0", "no-cache", "max-age=90000"] {
        let ttl = second_answer(&node, 200, &[&format!("Cache-Control: {directive}")]).ttl();
        assert!((500..=600).contains(&ttl), "{ttl} s for {directive}");
    }
    for line in ["Cache-Control: private", "Cache-Control: no-store", "Set-Cookie: id=1"] {
        assert_eq!(second_answer(&node, 200, &[line]).text(), "v2", "{line}");
    }
}

#[test]
fn age_counts_on_from_the_origins() {
    let origin = Origin::start(|_| Reply::ok().cache("max-age=600").header("Age", 100));
    let node = Node::start(&origin, "");

    let start = Instant::now();
    node.get("/a");
    outlive(1);
    let hit = node.get("/a");

    let [age] = hit.headers.all("age")[..] else { panic!("{hit:?}") };
    assert!((101..=102 + start.elapsed().as_secs()).contains(&age.parse().unwrap()), "{age}");
}

#[test]
fn entry_expires() {
    let origin = Origin::caching("max-age=1");
    let node = Node::start(&origin, "");

    assert!(node.get("/a").is_stored());
    outlive(1);
    assert_eq!(node.get("/a").text(), "v2");
}

#[test]
fn client_cannot_force_a_fetch() {
    let origin = Origin::caching("max-age=60");
    let node = Node::start(&origin, "");
    node.get("/a");

    for header in [("Cache-Control", "no-cache"), ("Cache-Control", "max-age=0"), ("Pragma", "no-cache")] {
        assert_eq!(node.get_with("/a", &[header]).text(), "v1", "{header:?}");
    }
}

#[test]
fn jitter_spreads_lifetimes_and_only_shortens_them() {
    let origin = Origin::caching("max-age=100000");
    let node = Node::start(&origin, "routes: [{name: wide, path: '/wide/{id}', jitter: 50%}]");
    let mut client = node.connect();

    for (folder, shortest) in [("default", 90_000), ("wide", 50_000)] {
        let ttls: HashSet<i64> = (0..50)
            .map(|id| format!("/{folder}/{id}"))
            .map(|target| [client.get(&target), client.get(&target)][1].ttl())
            .collect();
        let middle = (shortest + 100_000) / 2;
        assert!(ttls.iter().all(|ttl| (shortest - 30..=100_000).contains(ttl)), "{ttls:?}");
        assert!(ttls.iter().any(|&ttl| ttl < middle) && ttls.iter().any(|&ttl| ttl > middle));
        assert!(ttls.len() > 40, "{ttls:?}");
    }
}

/// An application may put one Cache-Control on all that it sends.
#[test]
fn one_clients_429_is_not_stored_whatever_it_states() {
    let origin = Origin::start(|call| Reply::status(if call.number == 1 { 429 } else { 200 }).cache("max-age=60"));
    let node = Node::start(&origin, "");

    assert_eq!([node.get("/a").status, node.get("/a").status], [429, 200]);
}
