//! One person, with the headers and cookies that a real browser and the proxies on its way would send.

use std::cell::RefCell;

use serde_json::Value as Json;

use super::comparison::Website;
use super::cookies::CookieJar;
use super::step::Step;
use crate::support::{HOST, Headers};

const CHROME: [(&str, &str); 7] = [
    (
        "User-Agent",
        "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0 Safari/537.36",
    ),
    ("Sec-CH-UA", r#""Chromium";v="140", "Not=A?Brand";v="24""#),
    ("Sec-CH-UA-Mobile", "?0"),
    ("Sec-CH-UA-Platform", r#""Linux""#),
    ("Sec-Fetch-Site", "same-origin"),
    ("Accept-Language", "en-US,en;q=0.9"),
    ("Accept-Encoding", "gzip, deflate, br, zstd"),
];

pub struct Browser<'a> {
    pub site: &'a Website,
    pub name: &'static str,
    pub cookies: RefCell<CookieJar>,
    headers: Headers,
    in_mesh: bool,
}

impl<'a> Browser<'a> {
    /// A browser that has never been to the site.
    pub fn new(site: &'a Website, name: &'static str) -> Self {
        let headers = Headers(CHROME.map(|(name, value)| (name.to_owned(), value.to_owned())).into());
        Self { site, name, cookies: RefCell::default(), headers, in_mesh: false }
    }

    /// Guests who are not signed in, and who differ only in ways that must not cost a hit.
    pub fn guests(site: &'a Website) -> [Self; 4] {
        [
            Browser::new(site, "tracked").with_analytics(),
            Browser::new(site, "meshed").with_analytics().through_mesh(),
            Browser::new(site, "guest"),
            Browser::new(site, "uncompressed").without_header("Accept-Encoding"),
        ]
    }

    /// Sends this header with every request, in place of the usual one.
    pub fn with_header(self, name: &str, value: &str) -> Self {
        let mut browser = self.without_header(name);
        browser.headers.add(name, value);
        browser
    }

    pub fn without_header(mut self, name: &str) -> Self {
        self.headers.0.retain(|(other, _)| other != name);
        self
    }

    /// Has the cookies that analytics scripts set, with values that nobody else has.
    pub fn with_analytics(mut self) -> Self {
        for name in ["_ga", "_ga_4F7K2M9XQ1", "_gid", "_fbp"] {
            self.cookies.get_mut().set(name, &format!("GA1.1.{}", rand::random::<u32>()));
        }
        self
    }

    /// Comes through an ingress and a service mesh, which add headers that differ on every request.
    pub fn through_mesh(self) -> Self {
        Self { in_mesh: true, ..self }
    }

    /// Follows a link.
    pub fn open(&self, target: &str) -> Step<'_> {
        self.navigate("GET", target)
    }

    /// Submits a form. The fields are already URL-encoded.
    pub fn submit(&self, target: &str, fields: &str) -> Step<'_> {
        self.navigate("POST", target).body("application/x-www-form-urlencoded", fields)
    }

    /// Loads a style sheet or a script.
    pub fn load(&self, target: &str) -> Step<'_> {
        let (accept, kind) = if target.ends_with(".css") { ("text/css,*/*;q=0.1", "style") } else { ("*/*", "script") };
        self.request("GET", target, accept, "no-cors", kind)
    }

    /// Calls `fetch` from a script.
    pub fn fetch(&self, method: &'static str, target: &str) -> Step<'_> {
        self.request(method, target, "*/*", "cors", "empty")
    }

    pub fn post_json(&self, target: &str, body: &Json) -> Step<'_> {
        self.fetch("POST", target).body("application/json", &body.to_string())
    }

    pub fn navigate(&self, method: &'static str, target: &str) -> Step<'_> {
        let accept = "text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,image/webp,*/*;q=0.8";
        let step = self.request(method, target, accept, "navigate", "document");
        step.header("Sec-Fetch-User", "?1").header("Upgrade-Insecure-Requests", "1")
    }

    fn request(&self, method: &'static str, target: &str, accept: &str, mode: &str, kind: &str) -> Step<'_> {
        let step = Step::new(self, method, target).header("Accept", accept);
        let step = step.header("Sec-Fetch-Mode", mode).header("Sec-Fetch-Dest", kind);
        let step = step.header("Referer", &format!("http://{HOST}/?from={}", self.name));
        if method == "POST" { step.header("Origin", &format!("http://{HOST}")) } else { step }
    }

    /// The headers that any request of this person would have now.
    pub fn headers(&self) -> Headers {
        let mut headers = self.headers.clone();
        if let Some(cookies) = self.cookies.borrow().header() {
            headers.add("Cookie", cookies);
        }
        if self.in_mesh {
            add_mesh_headers(&mut headers);
        }
        headers
    }
}

fn add_mesh_headers(headers: &mut Headers) {
    let (trace, span) = (format!("{:032x}", rand::random::<u128>()), format!("{:016x}", rand::random::<u64>()));
    let client = format!("203.0.113.{}", rand::random::<u8>());
    headers.add("X-Forwarded-For", &client);
    headers.add("X-Real-IP", &client);
    headers.add("X-Forwarded-Host", HOST);
    headers.add("X-Forwarded-Proto", "http");
    headers.add("X-Forwarded-Port", 80);
    headers.add("X-Request-ID", &trace);
    headers.add("traceparent", format!("00-{trace}-{span}-01"));
    headers.add("X-B3-TraceId", &trace);
    headers.add("X-B3-SpanId", &span);
    headers.add("X-Envoy-Attempt-Count", 1);
    // The hash changes when the ingress gets a new certificate, while its identity stays the same.
    let identity = "URI=spiffe://cluster.local/ns/edge/sa/ingress";
    let certificate = format!(r#"By=spiffe://cluster.local/ns/shop/sa/web;Hash={trace}{trace};Subject="";{identity}"#);
    headers.add("X-Forwarded-Client-Cert", certificate);
}
