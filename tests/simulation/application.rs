//! The application behind the fleet: its URLs, the config for them, and the requests that clients send.

use std::ops::Range;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use herdgate::config::{Config, Source};
use herdgate::policy::{Read, Request, RequestFlags};

use crate::large::{PARTS, Serving};

/// All timeouts are the product's defaults. The routes are in the order of [`Kind`].
const CONFIG: &str = "
origin: http://127.0.0.1:1
routes:
  - path: /pages/{id}
  - path: /assets/{id}
  - path: /translated/{id}
  - {path: '/rows/{id}', ttl: 4s, stale: 2s, stale_if_error: 6s, null_ttl: 4s}
  - path: /account/{id}
";

/// User 0 is a guest, and the others send a credential.
pub const USERS: usize = 3;
pub const VARIANTS: [&str; 3] = ["en", "de", "fr"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// The origin calls it public, even when it is made for a signed-in user.
    Page,
    /// Signed-in users may share the copy that was fetched for a guest.
    Asset,
    /// It varies by `Accept-Language`, and says so.
    Translated,
    /// It states no lifetime, may be missing, and depends on `X-Flavour` without saying so.
    Row,
    /// It must never be stored or shared.
    Account,
}

pub struct Resource {
    pub kind: Kind,
    pub target: String,
    /// A tag that its route gives it, which is known before the origin answers.
    pub route_tag: String,
    /// A tag that only the origin's answer names.
    pub header_tag: String,
    /// The lifetime and the two stale windows, in milliseconds.
    pub ttl: i64,
    pub stale: i64,
    pub stale_if_error: i64,
    pub has_validator: bool,
    /// By variant, and then by user.
    pub reads: Vec<Vec<Arc<Read>>>,
    /// Set if its body is large.
    pub serving: Option<Serving>,
    /// A guest's read for each of [`PARTS`], if its body is large and has a declared length.
    pub ranged_reads: Vec<Arc<Read>>,
}

pub struct Application {
    pub config: Config,
    pub resources: Vec<Resource>,
}

/// The resources from this index on have large bodies.
pub const FIRST_LARGE: usize = 12;

pub static APPLICATION: LazyLock<Application> = LazyLock::new(|| {
    let config = Source::default().parse(CONFIG).unwrap();
    let plans: [_; FIRST_LARGE] = [
        (Kind::Page, "/pages/0", [2, 0, 0]),
        (Kind::Page, "/pages/1", [3, 3, 8]),
        (Kind::Page, "/pages/2", [600, 0, 0]),
        (Kind::Page, "/pages/3", [600, 2, 600]),
        (Kind::Page, "/pages/4", [1, 1, 600]),
        (Kind::Asset, "/assets/5.css", [600, 0, 0]),
        (Kind::Asset, "/assets/6.css", [3, 2, 5]),
        (Kind::Translated, "/translated/7", [600, 3, 3]),
        (Kind::Translated, "/translated/8", [3, 1, 6]),
        (Kind::Row, "/rows/9", [4, 2, 6]),
        (Kind::Row, "/rows/10", [4, 2, 6]),
        (Kind::Account, "/account/11", [0, 0, 0]),
    ];
    let large = [
        ((Kind::Page, "/pages/12", [600, 0, 0]), Serving::Ranges),
        ((Kind::Asset, "/assets/13.css", [3, 2, 5]), Serving::Ranges),
        ((Kind::Page, "/pages/14", [4, 3, 8]), Serving::Tagged),
        ((Kind::Page, "/pages/15", [3, 1, 600]), Serving::WeaklyTagged),
        ((Kind::Translated, "/translated/16", [600, 3, 3]), Serving::Sized),
        ((Kind::Page, "/pages/17", [600, 0, 0]), Serving::Chunked),
        ((Kind::Asset, "/assets/18.css", [5, 2, 5]), Serving::Chunked),
    ];
    let plans = plans.map(|plan| (plan, None)).into_iter().chain(large.map(|(plan, serving)| (plan, Some(serving))));
    let resources = plans.enumerate().map(|(index, ((kind, target, seconds), serving))| {
        let [ttl, stale, stale_if_error] = seconds.map(|seconds| seconds * 1000);
        let variants = if matches!(kind, Kind::Translated | Kind::Row) { VARIANTS.len() } else { 1 };
        let reads =
            |variant| (0..USERS).map(|user| read(&config, kind, target, (variant, user), None).into()).collect();
        let parts = PARTS.iter().filter(|_| serving.is_some_and(|serving| serving != Serving::Chunked));
        Resource {
            kind,
            target: target.into(),
            route_tag: format!("item:{}", index % 5),
            header_tag: format!("group:{}", index % 3),
            ttl,
            stale,
            stale_if_error,
            has_validator: serving.map_or(index % 2 == 1, Serving::has_validator),
            serving,
            ranged_reads: parts.map(|part| read(&config, kind, target, (0, 0), Some(part)).into()).collect(),
            reads: (0..variants).map(reads).collect(),
        }
    });
    Application { resources: resources.collect(), config }
});

pub const HOST: &str = "shop.test";

impl Kind {
    /// The index of its route in the config, whose first route holds the defaults.
    pub fn route(self) -> usize {
        self as usize + 1
    }
}

fn read(config: &Config, kind: Kind, target: &str, (variant, user): (usize, usize), part: Option<&Range<u64>>) -> Read {
    let mut request = http::Request::get(target).header("host", HOST);
    match kind {
        Kind::Translated => request = request.header("accept-language", VARIANTS[variant]),
        Kind::Row if variant > 0 => request = request.header("x-flavour", VARIANTS[variant]),
        _ => {}
    }
    if let Some(part) = part {
        request = request.header("range", format!("bytes={}-{}", part.start, part.end - 1));
    }
    if user > 0 {
        request = request.header("authorization", format!("Bearer {user}"));
    }
    let request = Request::new(request.body(()).unwrap().into_parts().0, None).unwrap();
    let route = &config.routes[kind.route()];
    let flags = RequestFlags::scan(&request, route, false);
    Read::new(request, flags, Bytes::new(), route)
}

/// What a request asks for, and who asks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Question {
    pub resource: usize,
    pub variant: usize,
    pub user: usize,
}

impl Question {
    /// What the origin makes of a request.
    pub fn of(request: &Request) -> Question {
        let header = |name| request.headers.get(name).map(|value| value.as_bytes());
        let variant = header("accept-language").or(header("x-flavour"));
        Question {
            resource: APPLICATION.resources.iter().position(|resource| resource.target == request.target()).unwrap(),
            variant: VARIANTS.iter().position(|name| Some(name.as_bytes()) == variant).unwrap_or(0),
            user: header("authorization").map_or(0, |value| usize::from(value[7] - b'0')),
        }
    }

    pub fn resource(self) -> &'static Resource {
        &APPLICATION.resources[self.resource]
    }

    pub fn read(self) -> &'static Arc<Read> {
        &self.resource().reads[self.variant][self.user]
    }
}

impl std::fmt::Display for Question {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{} (variant {}, user {})", self.resource().target, self.variant, self.user)
    }
}
