//! `rate_limit`.

use crate::purge::alone_and_in_a_fleet;
use crate::support::{Fleet, Node, Origin, Reply, Response, eventually, finish_all};

const TWO: &str = "windows: [{max: 2, per: 1h}]";

fn origin() -> Origin {
    Origin::start(|call| Reply::status(if call.target.starts_with("/none") { 404 } else { 200 }).cache("max-age=600"))
}

fn limit(rule: &str) -> String {
    format!("defaults: {{rate_limit: {{{rule}}}}}")
}

fn retry_after(response: &Response) -> u32 {
    assert_eq!((response.status, response.detail()), (429, Some("rate-limit")), "{response:?}");
    response.header("retry-after").unwrap().parse().unwrap()
}

/// Sends requests such as `GET /a` to the nodes in turn, and checks each status.
fn assert_statuses(count: &str, steps: &[(&str, u16)]) {
    alone_and_in_a_fleet(origin, &limit(&format!("count: {count}, {TWO}")), |_, nodes| {
        for (turn, (request, status)) in steps.iter().enumerate() {
            let (method, target) = request.split_once(' ').unwrap();
            let response = nodes[turn % nodes.len()].request(method, target).send();
            assert_eq!(response.status, *status, "step {turn}, {request}");
        }
        let limited = steps.iter().filter(|(_, status)| *status == 429).count() as f64;
        assert_eq!(nodes.iter().map(|node| node.metric("rejections_total{reason=rate-limit}")).sum::<f64>(), limited);
    });
}

#[test]
fn limit_on_requests_counts_hits_too() {
    assert_statuses("requests", &[("GET /a", 200), ("GET /a", 200), ("GET /a", 429), ("POST /b", 429)]);
}

#[test]
fn limit_on_writes_leaves_reads_alone() {
    let steps =
        [("POST /a", 200), ("GET /a", 200), ("GET /b", 200), ("DELETE /b", 200), ("PUT /c", 429), ("GET /c", 200)];
    assert_statuses("writes", &steps);
}

#[test]
fn limit_on_misses_leaves_hits_and_writes_alone() {
    let steps = [("GET /a", 200), ("GET /a", 200), ("GET /a", 200), ("GET /none", 404), ("GET /b", 429)];
    assert_statuses("misses", &[&steps[..], &[("GET /a", 200), ("POST /c", 200)]].concat());
}

#[test]
fn limit_on_nulls_stops_the_misses_of_a_client_that_scans() {
    let found = [("GET /a", 200), ("GET /b", 200), ("GET /c", 200), ("GET /none/1", 404), ("GET /none/1", 404)];
    let scan = [("GET /none/2", 404), ("GET /none/3", 429), ("GET /d", 429), ("GET /a", 200)];
    assert_statuses("nulls", &[&found[..], &scan].concat());
}

#[test]
fn limit_on_misses_adds_no_redis_call_to_a_hit() {
    let origin = origin();
    let fleet = Fleet::start(1, &origin, &limit(&format!("count: misses, {TWO}")));
    fleet[0].get("/a");
    let window = fleet.redis.keys("*:window").remove(0);
    assert!((0..20).all(|_| fleet[0].get("/a").tier() == Some("memory")));
    assert_eq!(fleet.redis.run(&["ZCARD", &window]).int(), 1);
    assert!(fleet.redis.run(&["PTTL", &window]).int() > 0, "a client's window must expire");
}

#[test]
fn the_fullest_window_decides_and_refusals_do_not_count() {
    alone_and_in_a_fleet(origin, &limit("windows: [{max: 2, per: 2s}, {max: 3, per: 1h}]"), |_, nodes| {
        let last = nodes.last().unwrap();
        let herd = finish_all([&nodes[0], last, &nodes[0]].map(|node| node.begin("/a")));
        let refused: Vec<_> = herd.iter().filter(|response| response.status != 200).map(retry_after).collect();
        assert!(matches!(refused[..], [1 | 2]), "{refused:?}");
        eventually("the short window opens", || last.get("/a").status == 200);
        assert!((3500..=3600).contains(&retry_after(&nodes[0].get("/a"))));
    });
}

#[test]
fn routes_and_the_limits_of_a_list_count_apart() {
    let origin = origin();
    let yaml = format!(
        "routes: [{{path: /a, rate_limit: [{{count: writes, {TWO}}}, {{windows: [{{max: 4, per: 1h}}]}}]}},
                  {{path: /b, rate_limit: {{count: writes, {TWO}}}}}]"
    );
    let node = Node::start(&origin, &yaml);
    let steps = [("PUT", "/a"), ("PUT", "/a"), ("PUT", "/a"), ("PUT", "/b"), ("GET", "/a"), ("GET", "/a")];
    assert_eq!(
        steps.map(|(method, target)| node.request(method, target).send().status),
        [200, 200, 429, 200, 200, 429]
    );
}

#[test]
fn clients_are_told_apart_by_a_header_or_cookie_that_never_reaches_redis() {
    for (by, name, prefix) in [("header:X-Client", "X-Client", ""), ("cookie:sid", "Cookie", "theme=dark; sid=")] {
        let origin = origin();
        let fleet = Fleet::start(1, &origin, &limit(&format!("by: '{by}', {TWO}")));
        let status = |client| fleet[0].get_with("/a", &[(name, &format!("{prefix}hush-{client}"))]).status;
        assert_eq!(["ann", "ann", "bob", "ann"].map(status), [200, 200, 200, 429]);
        assert_eq!([(); 3].map(|()| fleet[0].get("/a").status), [200, 200, 429], "the rest count by address");
        assert!(!fleet.redis.contents().contains("hush"));
    }
}

#[test]
fn forwarded_for_is_believed_only_from_trusted_proxies() {
    let origin = origin();
    let allowed = |trusted: &str, hops: [&str; 3]| {
        let node = Node::start(&origin, &format!("trusted_proxies: [{trusted}]\n{}", limit(TWO)));
        hops.iter().filter(|hop| node.get_with("/a", &[("X-Forwarded-For", hop)]).status == 200).count()
    };
    let (three, local) = (["192.0.2.1", "192.0.2.2", "192.0.2.3"], "127.0.0.0/8, 10.0.0.0/8");
    assert_eq!(allowed("", three), 2);
    assert_eq!(allowed("10.0.0.0/8", three), 2);
    assert_eq!(allowed(local, three), 3);
    // What a client puts before its own address changes nothing, nor does the proxy that it comes through.
    assert_eq!(allowed(local, ["192.0.2.1, 192.0.2.9", "192.0.2.2, 192.0.2.9, 10.0.0.1", "junk, 192.0.2.9"]), 2);
    assert_eq!(allowed(local, ["2001:db8::1", "2001:db8::2", "2001:db8::3"]), 2);
}

#[test]
fn limited_client_does_not_fail_those_who_wait_for_the_same_entry() {
    let origin = origin();
    let fleet = Fleet::start(2, &origin, &limit(&format!("by: 'header:X-Client', count: misses, {TWO}")));
    let begin =
        |node: usize, client, target: &str| fleet[node].request("GET", target).header("X-Client", client).begin();
    finish_all(["/1", "/2"].map(|target| begin(0, "greedy".to_owned(), target)));
    for round in 0..20 {
        let target = format!("/shared/{round}");
        let _greedy = begin(0, "greedy".into(), &target);
        assert_eq!(begin(round % 2, format!("modest{round}"), &target).finish().status, 200);
    }
}

#[test]
fn each_node_keeps_counting_without_redis() {
    let origin = origin();
    let mut fleet = Fleet::start(1, &origin, &limit(TWO));
    assert_eq!(fleet[0].get("/a").status, 200);
    fleet.redis.kill();
    fleet[0].await_redis(false);
    assert_eq!([(); 2].map(|()| fleet[0].get("/a").status), [200, 429]);
}
