//! Whatever says who is asking keeps answers apart, even where the origin forgets Vary or marks too much as public.

use super::*;

#[test]
fn members_page_that_says_s_maxage_never_reaches_a_stranger() {
    let members_only = |call: &Call| match call.header("cookie") {
        Some("sid=ann") => Reply::ok().cache("s-maxage=31536000").header("Content-Type", "text/html").body("members"),
        _ => Reply::status(307).header("Location", "/login").body("sign in"),
    };
    alone_and_in_a_fleet(
        || Origin::start(members_only),
        "",
        |_, nodes| {
            assert_bodies(nodes, "/members", &[(&[("Cookie", "sid=ann")], "members"), (&[], "sign in")]);
        },
    );
}

#[test]
fn public_page_that_differs_by_a_cookie_is_each_clients_own_in_either_order() {
    let origin = || Origin::start(|call| echo(call, "cookie").cache("public, max-age=60"));
    let (guest, customer): ((Fields, _), (Fields, _)) = ((&[], "none"), (&[("Cookie", "cart=7")], "cart=7"));
    alone_and_in_a_fleet(origin, "", |_, nodes| {
        assert_bodies(nodes, "/guest-first", &[guest, customer]);
        assert_bodies(nodes, "/customer-first", &[customer, guest]);
        await_hits(nodes, "/customer-first", &[]);
    });
}

#[test]
fn header_that_speaks_of_a_secret_or_a_user_is_never_left_out() {
    let names = ["apikey", "PRIVATE-TOKEN", "X-Consumer-ID", "Client-Cert", "X_Session_Id", "X-Hasura-Role"];
    for (yaml, cache) in [(TTL_ROUTE, None), ("", Some("max-age=60"))] {
        let gatekeeper = move |call: &Call| match call.header(&call.target[1..]) {
            Some(user) => cache.into_iter().fold(Reply::ok().body(user.to_owned()), Reply::cache),
            None => Reply::status(401).body("who?"),
        };
        alone_and_in_a_fleet(
            || Origin::start(gatekeeper),
            yaml,
            |_, nodes| {
                for name in names {
                    let clients: [(Fields, _); 3] =
                        [(&[(name, "ann")], "ann"), (&[], "who?"), (&[(name, "bob")], "bob")];
                    assert_bodies(nodes, &format!("/{name}"), &clients);
                }
            },
        );
    }
}

#[test]
fn unknown_header_separates_entries_where_the_route_supplies_the_lifetime() {
    let origin = || Origin::start(|call| echo(call, &call.target[1..]));
    alone_and_in_a_fleet(origin, TTL_ROUTE, |origin, nodes| {
        for name in ["X-Tenant-ID", "X-Flavour", "HX-Request"] {
            let (target, red, blue) = (format!("/{name}"), [(name, "red")], [(name, "blue")]);
            assert_bodies(nodes, &target, &[(&red, "red"), (&blue, "blue"), (&[], "none")]);
            assert_eq!(origin.calls(&target), 3, "{name}");
        }
    });
}

#[test]
fn null_entry_for_one_unknown_header_is_not_given_for_another() {
    let origin =
        || Origin::start(|call| if call.header("x-shop") == Some("red") { Reply::status(404) } else { Reply::ok() });
    alone_and_in_a_fleet(origin, "routes: [{path: /a, null_ttl: 1m}]", |_, nodes| {
        await_hits(nodes, "/a", &[("X-Shop", "red")]);
        nodes.iter().for_each(|node| assert_eq!(node.get_with("/a", &[("X-Shop", "blue")]).status, 200));
    });
}

#[test]
fn cold_herd_with_unknown_headers_costs_one_fetch_for_each_value() {
    let gate = Gate::closed();
    let origin = Origin::start(move |call| echo(call, "x-flavour").after(gate));
    let fleet = Fleet::start(2, &origin, TTL_ROUTE);
    let flavours = ["red", "green", "blue"].repeat(4);

    let ask = |node: &Node| {
        Vec::from_iter(flavours.iter().map(|it| node.request("GET", "/a").header("X-Flavour", it).begin()))
    };
    let herds = [ask(&fleet[0]), ask(&fleet[1])];
    fleet.nodes.iter().for_each(|node| node.await_waiters(12));
    gate.open();

    herds.into_iter().for_each(|herd| assert_eq!(texts(herd), flavours));
    assert_eq!(origin.calls("/a"), 3);
}

#[test]
fn values_that_the_config_does_not_name_reach_redis_only_as_hashes() {
    let origin = Origin::start(|_| Reply::ok());
    let fleet = Fleet::start(2, &origin, "defaults: {ttl: 1m, key: {headers: [apikey], cookies: ['*_token']}}");
    for header in [("X-Tenant", "hush"), ("X-Flavour", "hush"), ("apikey", "hush"), ("Cookie", "a_token=hush")] {
        await_hits(&fleet.nodes, &format!("/{}", header.0), &[header]);
    }
    assert!(!fleet.redis.contents().contains("hush"));
}

#[test]
fn type_and_language_are_those_that_the_client_asks_for() {
    let negotiate = |call: &Call| {
        let wants_json = call.header("accept").is_some_and(|accept| accept.starts_with("application/json"));
        let language = call.header("accept-language").filter(|it| it.starts_with("de")).map_or("en", |_| "de");
        let kind = if wants_json { "application/json" } else { "text/html" };
        let reply = Reply::ok().header("Content-Type", format!("{kind}; charset=utf-8"));
        reply.header("Content-Language", language).body(format!("{kind} {language}"))
    };
    let clients: [(Fields, _); 5] = [
        (&[("Accept", "application/json")], "application/json en"),
        (&[("Accept", BROWSER_ACCEPT), ("Accept-Language", "de-DE,de;q=0.9,en;q=0.8")], "text/html de"),
        (&[("Accept", BROWSER_ACCEPT), ("Accept-Language", "en-US,de;q=0.5")], "text/html en"),
        (&[("Accept", BROWSER_ACCEPT), ("Accept-Language", "fr")], "text/html en"),
        (&[("Accept", "application/json, */*"), ("Accept-Language", "de")], "application/json de"),
    ];
    alone_and_in_a_fleet(
        || Origin::start(negotiate),
        TTL_ROUTE,
        |origin, nodes| {
            for first in 0..clients.len() {
                let (target, mut clients) = (format!("/{first}"), clients);
                clients.rotate_left(first);
                assert_bodies(nodes, &target, &clients);
                assert!(origin.calls(&target) <= clients.len(), "like requests are hits");
            }
        },
    );
}

#[test]
fn variant_in_a_clients_first_language_serves_it_whatever_its_other_choices() {
    let origin = Origin::start(|call| {
        let mut wanted = call.header("accept-language").unwrap().split([',', ';']);
        let language = wanted.find(|it| ["de", "en"].contains(it)).unwrap_or("en");
        Reply::ok().cache("max-age=60").header("Vary", "Accept-Language").header("Content-Language", language)
    });
    let node = Node::start(&origin, "");
    let bodies = ["de,en;q=0.5", "de,fr;q=0.9", "de", "en,de;q=0.5", "de-AT,de;q=0.9", "fr,de"]
        .map(|languages| node.get_with("/a", &[("Accept-Language", languages)]).text());
    assert_eq!(bodies, ["v1", "v1", "v1", "v2", "v3", "v4"]);
}

#[test]
fn cors_headers_reach_the_client_that_sends_origin() {
    let cors = |call: &Call| match (Reply::ok().cache("max-age=60"), call.header("origin")) {
        (reply, Some(site)) => reply.header("Access-Control-Allow-Origin", site).header("Vary", "Origin"),
        (reply, None) => reply,
    };
    alone_and_in_a_fleet(
        || Origin::start(cors),
        "",
        |origin, nodes| {
            for node in nodes {
                for site in [None, Some("https://a.test"), Some("https://b.test")] {
                    let response = node.get_with("/a", &Vec::from_iter(site.map(|site| ("Origin", site))));
                    assert_eq!(response.header("access-control-allow-origin"), site);
                }
            }
            assert_eq!(origin.calls("/a"), 3);
        },
    );
}

#[test]
fn star_matches_in_every_list_of_names() {
    let yaml = "
        credential_headers: ['X-Acme-*']
        defaults:
          ttl: 1m
          session_cookies: ['wordpress_logged_in_*']
          key: {headers: ['Sec-CH-*'], ignore_headers: ['X-Shard-*'], cookies: ['lang*']}";
    alone_and_in_a_fleet(
        || Origin::start(|_| Reply::ok()),
        yaml,
        |_, nodes| {
            await_hits(nodes, "/a", &[]);
            let (first, last) = (&nodes[0], nodes.last().unwrap());
            for same in [("X-Shard-Id", "7"), ("Cookie", "wordpress_test_cookie=1")] {
                assert_eq!(last.get_with("/a", &[same]).text(), "v1", "{same:?}");
            }
            for keyed in [("Sec-CH-UA-Mobile", "?1"), ("Cookie", "language=de")] {
                assert!(first.get_with("/a", &[keyed]).is_stored(), "{keyed:?}");
                await_hits(nodes, "/a", &[keyed]);
            }
            for credential in [("X-Acme-Id", "7"), ("Cookie", "wordpress_logged_in_5c0f=ann")] {
                assert_eq!(last.get_with("/a", &[credential]).detail(), Some("credentials"), "{credential:?}");
            }
        },
    );
}

#[test]
fn keyed_cookie_is_forwarded_and_is_no_credential() {
    let origin = || Origin::start(|call| echo(call, "cookie").cache("max-age=60"));
    alone_and_in_a_fleet(origin, "defaults: {key: {cookies: [lang]}}", |origin, nodes| {
        let (german, with_noise) = ([("Cookie", "lang=de")], [("Cookie", "_ga=1; lang=de")]);
        assert_bodies(nodes, "/a", &[(&german, "lang=de"), (&with_noise, "lang=de"), (&[], "none")]);
        assert_eq!(origin.calls("/a"), 2);
        assert_bodies(nodes, "/a", &[(&[("Cookie", "lang=de; sid=1")], "lang=de; sid=1")]);
    });
}

#[test]
fn answer_that_one_accept_chose_is_not_given_to_another() {
    const BROWSER: &str = "text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8";
    let cases = [
        ("/versioned", "application/json; version=1", "application/json; version=2"),
        ("/unversioned", "application/json", "application/json; version=2"),
        ("/vendor", "application/vnd.pgrst.object+json", "*/*"),
        ("/text", "*/*", BROWSER),
        ("/page", BROWSER, "*/*"),
        ("/missing", "x/unheard-of", BROWSER),
    ];
    let negotiating = |call: &Call| {
        let accept = call.header("accept").unwrap_or_default();
        let (status, media_type) = match accept.split([',', ';']).next().unwrap_or_default() {
            "x/unheard-of" => (404, "text/html"),
            "*/*" => (200, "text/plain"),
            first => (200, first),
        };
        Reply::status(status).header("Content-Type", media_type).body(accept.to_owned())
    };
    alone_and_in_a_fleet(
        || Origin::start(negotiating),
        "defaults: {ttl: 10m, null_ttl: 10m}",
        |_, nodes| {
            for (target, first, second) in cases {
                for accept in [first, second] {
                    assert_bodies(nodes, target, &[(&[("Accept", accept)], accept)]);
                    await_hits(nodes, target, &[("Accept", accept)]);
                }
            }
        },
    );
}
