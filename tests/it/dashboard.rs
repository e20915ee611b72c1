//! The dashboard, in a real browser. A browser is costly to start, so each test is a longer visit.

mod browser;

use serde_json::json;

use crate::support::{Fleet, Node, Origin, Reply, Request, Signal, eventually, outlive};
use browser::Browser;

const MARKUP: &str = "<img src=x onerror=document.title='run'>";

fn shop() -> Origin {
    Origin::start(|call| match &*call.target {
        "/cart" => Reply::ok().cache("private"),
        "/other" => Reply::ok().cache("max-age=600"),
        _ => Reply::ok().cache("max-age=600").header("Cache-Groups", format!("\"{MARKUP}\"")),
    })
}

fn visit(node: &Node) -> Browser {
    Browser::open(&format!("http://{}/", node.admin_addr()))
}

#[test]
fn files_follow_the_access_rules_and_carry_a_strict_policy() {
    let origin = shop();
    let open = Node::start(&origin, "");
    let page = open.admin_get("/");
    assert_eq!((page.status, page.header("content-type")), (200, Some("text/html; charset=utf-8")));
    let policy = page.header("content-security-policy").unwrap();
    assert!(policy.contains("default-src 'none'") && policy.contains("frame-ancestors 'none'"), "{policy}");
    assert!(!policy.contains("unsafe"), "{policy}");
    assert_eq!(open.admin("GET", "/").header("Sec-Fetch-Site", "cross-site").send().status, 403);
    assert_eq!(open.get("/").text(), "v1");

    let locked = Node::start(&origin, "admin: {token: sesame}");
    let status = |target| Request::new(locked.admin_addr(), "GET", target).send().status;
    assert_eq!(["/", "/assets/main.js", "/assets/../status", "/status"].map(status), [200, 200, 401, 401]);
}

#[test]
fn shows_live_figures_as_text_and_rests_while_hidden() {
    let origin = shop();
    let mut node = Node::start(&origin, "routes: [{name: '<b>page</b>', path: /a}]");
    for _ in 0..4 {
        node.get("/a");
    }
    let mut browser = visit(&node);
    browser.await_text("#saved", "75%");
    browser.await_text("#redis", "Not used");
    browser.await_text("#top", "shop.test/a");
    browser.await_text("#top", "<b>page</b>");
    browser.await_text("#tags", MARKUP);
    browser.await_text("#events", "shop.test/a");
    eventually("hits are drawn", || {
        node.get("/a");
        browser.eval("!!document.querySelector('#results-chart .hit_memory[height]')") == true
    });
    assert_eq!(browser.eval("!!document.querySelector('#origin-chart .spared[height]')"), true);

    browser.fill("#explain [name=url]", "http://shop.test/cart");
    browser.click("#explain button");
    browser.await_text("#explanation", "because it says private");
    browser.click("#top button");
    browser.click("#explain button");
    browser.await_text("#explanation", "Cached, fresh");
    browser.await_text("#explanation", MARKUP);
    assert_eq!(browser.eval("[document.title, document.querySelector('main img, td b')]"), json!(["herdgate", null]));

    let phone = json!({"width": 340, "height": 700, "deviceScaleFactor": 1, "mobile": false});
    browser.send("Emulation.setDeviceMetricsOverride", phone);
    assert_eq!(browser.eval("document.documentElement.scrollWidth <= innerWidth"), true);

    let cover = browser.new_tab();
    eventually("the page is hidden", || browser.eval("document.hidden") == true);
    browser.eval("var calls = 0, plain = fetch; fetch = (...given) => (calls++, plain(...given))");
    outlive(3);
    assert_eq!(browser.eval("calls"), 0);
    browser.send("Target.closeTarget", json!({"targetId": cover}));
    browser.send("Page.bringToFront", json!({}));
    eventually("it polls again", || browser.eval("calls > 0") == true);

    node.process.kill();
    browser.await_text("#connection", "does not answer");
    browser.assert_no_faults();
}

#[test]
fn asks_for_the_token_and_counts_before_it_purges() {
    let origin = shop();
    let mut fleet = Fleet::start(2, &origin, "admin: {token: sésame}");
    for target in ["/a", "/b", "/other"] {
        fleet[1].get(target);
    }
    eventually("both are listed", || fleet[0].admin_get("/tags").json()["tags"][0]["entries"] == 2);
    let mut browser = visit(&fleet[0]);
    browser.await_text("#sign-in", "admin token");
    assert_eq!(browser.text("main"), "");
    browser.fill("#sign-in input", "wrong");
    browser.click("#sign-in button");
    browser.await_text("#sign-in-error", "refused");
    browser.fill("#sign-in input", "sésame");
    browser.click("#sign-in button");
    browser.await_text("#nodes", "2");
    browser.await_text("#redis", "Up");

    browser.fill("#purge textarea", "no-slash");
    browser.click("#purge .primary");
    browser.await_text("#purged", "expected a URL");
    browser.fill("#purge textarea", "/other");
    browser.click("#purge .primary");
    browser.await_text("#purged", "1 entry matches");
    browser.fill("#purge textarea", "/b");
    assert_eq!(browser.text("#purged"), "", "an edit leaves the old count standing");

    browser.await_text("#tags", MARKUP);
    browser.click("#tags button");
    browser.click("#purge .primary");
    browser.await_text("#purged", "2 entries match");
    assert_eq!(fleet[1].get("/a").text(), "v1");
    browser.click("#purged button");
    browser.await_text("#purged", "Purged on 2 nodes");
    assert_eq!(["/a", "/b", "/other"].map(|target| fleet[1].get(target).text()), ["v2", "v2", "v1"]);
    browser.await_text("#events", MARKUP);
    assert_eq!(browser.eval("document.querySelector('main img')"), json!(null));

    let frozen = fleet[1].status()["node"].as_str().unwrap().to_owned();
    fleet[1].process.signal(Signal::SIGSTOP);
    browser.click("#purge .primary");
    browser.await_text("#purged", "match");
    browser.click("#purged button");
    browser.await_text("#purged", &format!("No answer from {frozen}"));
    fleet.redis.kill();
    browser.await_text("#redis", "Down");
    browser.assert_no_faults();
}
