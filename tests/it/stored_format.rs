//! Nodes of two releases share one Redis during a rollout. The samples were written by the first release with
//! format 1, and must never be written again: a change that fails here needs a new format number.

use std::time::Duration;

use bytes::Bytes;
use herdgate::config::Source;
use herdgate::machine::{LogRecord, Reached};
use herdgate::policy::stored::{self, Summary};
use herdgate::policy::{
    Audience, Entry, Job, Position, Purge, Read, Request, RequestFlags, Scope, Selector, State, Time, Vary,
};

use crate::support::{Fleet, Origin, Reply, Resp};

const ENTRY: &[u8] = include_bytes!("../fixtures/format-1/entry.bin");
const SUMMARY: &[u8] = include_bytes!("../fixtures/format-1/summary.bin");
const JOB: &[u8] = include_bytes!("../fixtures/format-1/job.bin");
const LOG: &str = include_str!("../fixtures/format-1/log.jsonl");

const STAMP: Position = Position { epoch: 1_704_110_400_000, number: 42 };
const CONFIG: &str = "
origin: http://127.0.0.1:3000
routes:
  - {name: search, path: /search, cache_methods: [GET, POST], ttl: 30s, tags: [catalog]}
  - {name: account, path: /account, credentials: key, key: {headers: [X-Tenant], ignore_query: ['utm_*'], version: '7'}}
";

fn read(method: &str, target: &str, headers: &[(&str, &str)], body: &'static str) -> Read {
    let config = Source::default().parse(CONFIG).unwrap();
    let head = http::Request::builder().method(method).uri(target).header("Host", "shop.test");
    let head = headers.iter().fold(head, |head, (name, value)| head.header(*name, *value));
    let request = Request::new(head.body(()).unwrap().into_parts().0, None).unwrap();
    let route = &config.routes[config.router.find(request.host(), request.uri.path()).index];
    let flags = RequestFlags::scan(&request, route, !body.is_empty());
    Read::new(request, flags, body.into(), route)
}

fn search() -> Read {
    read("POST", "/search?page=2", &[("Content-Type", "text/plain"), ("Accept-Language", "de")], "shoes")
}

fn entry() -> (Entry, Position) {
    stored::decode(ENTRY, Vary::parse("accept-language").id(&search()), Time(600_000)).unwrap()
}

#[test]
fn entry_of_format_1_is_read_and_written_alike() {
    let (entry, stamp) = entry();
    let (meta, descriptor) = (entry.meta, entry.descriptor());

    assert_eq!((stamp, meta.version, meta.status, meta.replicas), (STAMP, 0x0102_0304_0000_0708, 200, Some(3)));
    assert!(meta.public && meta.shareable && meta.validator);
    assert!(!meta.null && !meta.replaced && !meta.gzip && !meta.recodable);
    assert_eq!((descriptor.host, descriptor.forwarded_host, descriptor.target), ("shop.test", "", "/search?page=2"));
    assert_eq!(
        (descriptor.route, descriptor.vary, descriptor.tags),
        ("search", "accept-language", vec!["catalog", "größe"])
    );
    assert_eq!((entry.headers()["etag"].as_bytes(), entry.body.inline()), (&b"\"v1\""[..], &b"Schuhe"[..]));
    assert_eq!((entry.age(Time(0)), entry.lifetimes().lead), (5, Duration::from_secs(3)));
    let states = [59_999, 60_000, 90_000, 600_000].map(|ms| entry.state(Time(ms)));
    assert_eq!(states, [State::Fresh, State::Stale, State::Fallback, State::Spent]);
    assert_eq!(stored::encode(&entry, stamp), ENTRY);
}

#[test]
fn summary_of_format_1_is_read_and_written_alike() {
    let (summary, (entry, _)) = (Summary::decode(SUMMARY).unwrap(), entry());

    assert_eq!(
        (summary.id, summary.stamp, summary.meta, summary.descriptor()),
        (entry.id, STAMP, entry.meta, entry.descriptor())
    );
    assert_eq!((summary.size, summary.born, summary.fresh_until), (6, 1_704_110_395_000, 1_704_110_460_000));
    assert_eq!(summary.encode(), SUMMARY);
}

#[test]
fn job_of_format_1_is_read_and_written_alike() {
    let (request, body) = Job::from_bytes(JOB).request().unwrap();

    assert_eq!((request.method.as_str(), request.host(), request.target()), ("POST", "shop.test", "/search?page=2"));
    assert_eq!([&request.headers["content-type"], &request.headers["accept-language"]], ["text/plain", "de"]);
    assert_eq!(body, Bytes::from("shoes"));
    assert_eq!(Job::for_entry(&entry().0.descriptor()), Some(Job::from_bytes(JOB)));
}

fn records() -> [LogRecord; 7] {
    let purge = |selector, soft| LogRecord::Purge(Purge { selector, soft });
    [
        LogRecord::Epoch,
        LogRecord::Reached(Reached {
            position: STAMP,
            tail: vec![Purge { selector: Selector::Tag("sale".into()), soft: true }],
        }),
        purge(Selector::url("shop.test", "/search?page=2"), false),
        purge(Selector::prefix("", "/products/"), true),
        purge(Selector::Tag("größe".into()), false),
        purge(Selector::AllTags(vec!["catalog".into(), "sale".into()]), false),
        purge(Selector::Everything, true),
    ]
}

#[test]
fn log_records_of_format_1_are_read_and_written_alike() {
    assert_eq!(LOG.lines().map(|line| serde_json::from_str(line).unwrap()).collect::<Vec<LogRecord>>(), records());
    assert_eq!(records().map(|record| serde_json::to_string(&record).unwrap() + "\n").concat(), LOG);
}

/// With other ids, a rollout would start on an empty cache, and a write would miss the old release's entries.
#[test]
fn requests_keep_their_ids() {
    let forwarded = [("X-Forwarded-Proto", "https"), ("X-Forwarded-Host", "www.shop.test")];
    let ids = [
        read("GET", "/", &[], "").key,
        read("GET", "/a%20b?c=d", &forwarded, "").key,
        read("GET", "/account?utm_source=x", &[("X-Tenant", "7"), ("Authorization", "Bearer a")], "").key,
        search().key,
        Vary::parse("accept-language").id(&search()),
    ];
    assert_eq!(
        ids.map(|id| id.to_string()),
        [
            "bade54940d2752c8b26bdb710fec831e",
            "bd12f88dec9b00cf34e2d32967415239",
            "d3aa22a64561270c41a9a187d4532da3",
            "8c17d7296dc572ff9aa75c89106ba8b0",
            "ce8068bc0659121e9e2cd4b0d89e0d6c"
        ]
    );
    assert_eq!(Selector::place("/search?page=2"), 4_382_645_791_200_837_726);
}

/// A node of format 1 must read these as the nearest thing that it knows, and not as a purge of everything.
#[test]
fn records_of_format_2_only_add_fields() {
    let long = format!("/{}", "x".repeat(2000));
    for (target, added, nearest) in [
        ("/a?b=1", "queries", Selector::url("shop.test", "/a?b=1")),
        (&long, "digest", Selector::prefix("shop.test", &long[..1024])),
    ] {
        let purge = Purge { selector: Selector::written("shop.test", target), soft: false };
        let mut json = serde_json::to_value(&purge).unwrap();
        assert_eq!(serde_json::from_value::<Purge>(json.clone()).unwrap(), purge);
        json.as_object_mut().unwrap().remove(added).unwrap();
        assert_eq!(serde_json::from_value::<Purge>(json).unwrap().selector, nearest);
    }
}

#[test]
fn entries_of_format_1_are_served_unless_they_show_a_credential() {
    let origin = Origin::start(|call| match call.target.as_str() {
        "/app.css" => Reply::ok().cache("public, max-age=600").header("Content-Type", "text/css"),
        _ => Reply::ok(),
    });
    let yaml = "{defaults: {ttl: 10m}, routes: [{path: /shared, credentials: share}]}";
    let mut fleet = Fleet::start(1, &origin, yaml);
    let signed_in = [("Cookie", "sid=1")];
    ["/page", "/app.css"].iter().for_each(|target| drop(fleet[0].get(target)));
    fleet[0].get_with("/shared", &signed_in);
    fleet.redis.await_entries(3);
    for key in fleet.redis.keys("*:stale") {
        let Resp::Bytes(value) = fleet.redis.run(&["GET", &key]) else { panic!("{key} is gone") };
        let id = key.rsplit(':').nth(1).unwrap().parse().unwrap();
        let (mut entry, stamp) = stored::decode(&value, id, Time(0)).unwrap();
        entry.set_audience(Audience { scope: Scope::Unrecorded, ..entry.audience() });
        fleet.redis.run(&[b"SET", key.as_bytes(), &stored::encode(&entry, stamp), b"KEEPTTL"]);
    }
    let new = fleet.add("");

    let clients = [("/page", &[][..]), ("/app.css", &signed_in), ("/page", &[("X-Flavour", "red")]), ("/shared", &[])];
    assert_eq!(clients.map(|(target, headers)| fleet[new].get_with(target, headers).text()), ["v1", "v1", "v2", "v2"]);
}
