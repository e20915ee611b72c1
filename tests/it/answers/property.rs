//! Random origins that vary on request headers and cookies without saying so, behind a route's `ttl`.

use rand::prelude::*;

use super::*;

const SEEDS: u64 = 6;
const URLS: usize = 25;
const WORDS: [&str; 24] = [
    "x", "api", "app", "acme", "user", "key", "token", "tenant", "id", "mode", "variant", "region", "hx", "request",
    "next", "router", "cert", "version", "session", "a", "lang", "ga", "theme", "trace",
];
/// The names that these words can spell and that the manual lists as harmless.
const HARMLESS: [&str; 3] = ["x-request-id", "request-id", "x-trace-id"];

fn name(random: &mut StdRng) -> String {
    let separator = if random.random_bool(0.15) { "_" } else { "-" };
    let name =
        (0..random.random_range(1..=3)).map(|_| *WORDS.choose(random).unwrap()).collect::<Vec<_>>().join(separator);
    if HARMLESS.contains(&&*name.replace('_', "-")) { format!("{name}-2") } else { name }
}

/// What one URL's answers depend on. It is written into the query, so the origin needs no state.
struct Page {
    headers: Vec<String>,
    cookies: Vec<String>,
}

impl Page {
    fn random(random: &mut StdRng) -> Page {
        let mut names = |most| {
            let mut names: Vec<_> = (0..random.random_range(0..=most)).map(|_| name(random)).collect();
            names.sort();
            names.dedup();
            names
        };
        Page { headers: names(3), cookies: names(2) }
    }

    fn target(&self, number: usize) -> String {
        format!("/{number}?on={}/{}", self.headers.join("+"), self.cookies.join("+"))
    }

    /// The headers of one client, who has each name with one of two values or not at all.
    fn client(&self, random: &mut StdRng) -> Vec<(String, String)> {
        let mut pick =
            |name: &String| Some((name.clone(), (*[None, Some("1"), Some("2")].choose(random)?)?.to_owned()));
        let mut headers: Vec<_> = self.headers.iter().filter_map(&mut pick).collect();
        let cookies: Vec<_> =
            self.cookies.iter().filter_map(&mut pick).map(|(name, value)| format!("{name}={value}")).collect();
        headers.extend((!cookies.is_empty()).then(|| ("Cookie".into(), cookies.join("; "))));
        headers.push(("X-Request-ID".into(), random.random::<u64>().to_string()));
        headers.shuffle(random);
        headers
    }
}

/// The status and the body that a request with these headers must get.
fn answer<'a>(target: &str, header: impl Fn(&str) -> Option<&'a str>) -> (u16, String) {
    let (headers, _) = target.split_once("?on=").unwrap().1.split_once('/').unwrap();
    let values: Vec<_> = headers.split('+').chain(["cookie"]).map(|name| header(name).unwrap_or("-")).collect();
    (if values[0] == "2" && target.len().is_multiple_of(3) { 404 } else { 200 }, values.join(" "))
}

#[test]
fn no_client_gets_anothers_answer_whatever_the_origin_varies_on() {
    let origin = Origin::start(|call| {
        let (status, body) = answer(&call.target, |name| call.header(name));
        Reply::status(status).body(body)
    });
    let mut fleet = Fleet::start(1, &origin, TTL_ROUTE);
    fleet.add("memory: {max_size: 0}");
    let (mut answered, mut shared) = (0, 0);
    for seed in 0..SEEDS {
        let random = &mut StdRng::seed_from_u64(seed);
        for number in 0..URLS {
            let page = Page::random(random);
            let target = page.target(seed as usize * URLS + number);
            for _wave in 0..3 {
                let clients: Vec<_> = (0..6).map(|_| page.client(random)).collect();
                let begin = |headers: &Vec<(String, String)>| {
                    fleet.nodes.choose(random).unwrap().request("GET", &target).headers(headers.clone()).begin()
                };
                for (headers, response) in clients.iter().zip(finish_all(Vec::from_iter(clients.iter().map(begin)))) {
                    let sent = |name: &str| headers.iter().find(|it| it.0.eq_ignore_ascii_case(name)).map(|it| &*it.1);
                    assert_eq!(
                        (response.status, response.text()),
                        answer(&target, sent),
                        "seed {seed}: {target} {headers:?}"
                    );
                    answered += 1;
                    shared += usize::from(response.is_hit() || response.is_collapsed());
                }
            }
        }
    }
    assert!(shared * 5 > answered, "only {shared} of {answered} answers were shared");
}
