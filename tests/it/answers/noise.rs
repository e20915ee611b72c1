//! Safety is not bought by not caching: what tracers, ingresses, meshes and analytics add makes no difference.

use super::*;

fn noise(n: usize) -> Vec<(&'static str, String)> {
    let caller = format!("By=spiffe://c/sa/shop;Hash={n:064};Subject=\"\";URI=spiffe://c/sa/ingress");
    let mut fields = vec![
        ("X-Forwarded-Client-Cert", caller),
        ("Cookie", format!("_ga=GA1.1.{n}; _ga_X7=GS2.{n}; _fbp=fb.{n}; AWSALB={n}")),
        ("Accept", BROWSER_ACCEPT.into()),
        ("Accept-Encoding", "gzip, deflate, br, zstd".into()),
        ("X-Forwarded-For", format!("192.0.2.{n}")),
    ];
    let names = "User-Agent Referer Accept-Language Sec-CH-UA Sec-Fetch-Mode Upgrade-Insecure-Requests traceparent \
        X-Request-ID X-B3-TraceId X-Amzn-Trace-Id sentry-trace baggage X-Datadog-Trace-Id X-Envoy-Attempt-Count \
        X-Envoy-Peer-Metadata X-Real-IP CF-Ray CF-Connecting-IP CDN-Loop l5d-dst-canonical Postman-Token";
    fields.extend(names.split_whitespace().map(|name| (name, format!("value-{n}"))));
    fields
}

#[test]
fn requests_that_differ_only_in_noise_share_one_entry() {
    for (yaml, cache) in [(TTL_ROUTE, None), ("", Some("max-age=60"))] {
        let page =
            move |_: &Call| cache.into_iter().fold(Reply::ok().header("Content-Type", "text/html"), Reply::cache);
        alone_and_in_a_fleet(
            || Origin::start(page),
            yaml,
            |origin, nodes| {
                for (n, node) in nodes.iter().cycle().take(6).enumerate() {
                    assert_eq!(node.request("GET", "/a").headers(noise(n)).send().text(), "v1");
                }
                assert_eq!(origin.calls("/a"), 1);
            },
        );
    }
}

#[test]
fn each_caller_in_a_mesh_has_its_own_entry() {
    let origin = Origin::start(|_| Reply::ok());
    let node = Node::start(&origin, TTL_ROUTE);
    let bodies = ["Hash=1;URI=spiffe://c/a", "Hash=2;URI=spiffe://c/a", "Hash=1;URI=spiffe://c/b", "Hash=1", "Hash=2"]
        .map(|caller| node.get_with("/a", &[("X-Forwarded-Client-Cert", caller)]).text());
    assert_eq!(bodies, ["v1", "v1", "v2", "v3", "v4"]);
}

#[test]
fn origins_vary_decides_on_unknown_headers_where_it_states_the_lifetime() {
    alone_and_in_a_fleet(
        || Origin::caching("max-age=60"),
        TTL_ROUTE,
        |_, nodes| {
            assert_bodies(
                nodes,
                "/a",
                &[(&[("X-Flavour", "red")], "v1"), (&[("X-Flavour", "blue")], "v1"), (&[], "v1")],
            );
        },
    );
}

#[test]
fn harmless_cookie_counts_where_the_origin_varies_on_cookies() {
    let origin = Origin::start(|call| echo(call, "cookie").cache("max-age=60").header("Vary", "Cookie"));
    let clients: [(Fields, _); 2] = [(&[("Cookie", "_ga=1")], "_ga=1"), (&[("Cookie", "_ga=2")], "_ga=2")];
    assert_bodies(&[Node::start(&origin, "")], "/a", &clients);
}

#[test]
fn header_that_is_new_on_every_request_is_named_with_the_setting_that_ignores_it() {
    let origin = Origin::start(|_| Reply::ok());
    let node = Node::start(&origin, TTL_ROUTE);
    for n in 0..25 {
        assert!(node.get_with("/a", &[("X-Acme-Span", &format!("hush-{n}")), ("X-Flavour", "red")]).is_stored());
    }

    assert_eq!(
        (node.metric("unique_headers{route=all,header=x-acme-span}"), node.metric("unique_headers")),
        (1.0, 1.0)
    );
    let explained = node.admin_post("/explain", serde_json::json!({"url": "http://shop.test/a"})).text();
    for text in [explained, node.process.output()] {
        assert!(
            text.contains("x-acme-span") && text.contains("key.ignore_headers") && !text.contains("hush"),
            "{text}"
        );
    }
    node.edit_config("defaults: {key: {ignore_headers: [X-Acme-Span]}}");
    node.await_metric("unique_headers", 0.0);
    node.get("/a");
    assert!(node.get_with("/a", &[("X-Acme-Span", "new")]).is_hit());
}
