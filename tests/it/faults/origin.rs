//! The origin of the fault run. It also checks that the fleet does not fetch one URL twice.

use std::collections::HashMap;
use std::io::Write;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU8, AtomicU64};
use std::sync::{Arc, Mutex};
use std::thread::sleep;
use std::time::{Duration, Instant};

use bytes::Bytes;
use flate2::Compression;
use flate2::write::GzEncoder;

use super::catalog::{COLUMNS, Content, Item, Kind, NONE};
use super::checker::{Checker, Promise};
use super::counts::Count;
use crate::support::{Call, Gate, Reply, Serving};

/// A second fetch this soon after the first is a duplicate. Hot and herd items are fresh for at least 2 s,
/// and are not refreshed in the first half of that.
const TOO_SOON: Duration = Duration::from_millis(700);

#[derive(Clone, Copy, strum::FromRepr)]
#[repr(u8)]
pub enum OriginBehaviour {
    Healthy,
    /// Answers 503 with a page that names the user.
    Failing,
    /// Hangs up, before the head or in the middle of the body.
    HangingUp,
}

/// A fetch of a hot or herd item.
struct Fetch {
    serial: u64,
    item: Item,
    node: String,
    began: Instant,
    answered: Option<Instant>,
}

pub struct OriginScript {
    checker: Arc<Checker>,
    /// Requests wait here while the origin is frozen.
    pub unfrozen: Gate,
    behaviour: AtomicU8,
    serials: AtomicU64,
    recent: Mutex<Vec<Fetch>>,
    gzipped: Mutex<HashMap<Item, (u64, Vec<u8>)>>,
}

impl OriginScript {
    pub fn new(checker: Arc<Checker>) -> OriginScript {
        let unfrozen = Gate::closed();
        unfrozen.open();
        OriginScript {
            checker,
            unfrozen,
            behaviour: 0.into(),
            serials: 0.into(),
            recent: Mutex::default(),
            gzipped: Mutex::default(),
        }
    }

    pub fn set_behaviour(&self, behaviour: OriginBehaviour) {
        self.behaviour.store(behaviour as u8, SeqCst);
    }

    pub fn answer(&self, call: &Call) -> Reply {
        self.checker.count(Count::OriginRequests);
        let item = Item::parse(&call.target).expect("the origin was asked for a URL that no client asked for");
        if call.method == "PUT" {
            return Reply::ok().body(self.checker.versions.increment(item).to_string());
        }
        let user = call.header("authorization").or_else(|| call.header("cookie")?.strip_prefix("session="));
        // The version is read before any delay, so that an old answer can arrive after a purge.
        let content = Content {
            item,
            variant: call.header("accept-language").filter(|_| item.kind == Kind::Varied).unwrap_or(NONE),
            user: user.filter(|_| item.kind.names_user()).unwrap_or(NONE),
            version: self.checker.versions.get(item),
        };
        let serial = self.serials.fetch_add(1, SeqCst);
        self.work(call, item, serial);

        let reply = |status| {
            let reply = Reply::status(status).header("X-Content", content.label()).header("X-Fetch", serial);
            reply.header("X-Read", call.header("x-read").unwrap_or(NONE))
        };
        match OriginBehaviour::from_repr(self.behaviour.load(SeqCst)).unwrap() {
            OriginBehaviour::Healthy => self.normal_reply(call, content, reply),
            OriginBehaviour::Failing => reply(503).body(format!("sorry, {user:?}")),
            OriginBehaviour::HangingUp if serial.is_multiple_of(3) => Reply::hang_up(),
            OriginBehaviour::HangingUp if item.kind == Kind::Segmented => {
                self.segmented_reply(call, content, reply, true)
            }
            OriginBehaviour::HangingUp => {
                with_cache_headers(reply(content.status()), content).chunk(content.body()[..100].to_vec()).cut()
            }
        }
    }

    /// Takes some time over a request, as a real origin would, and records the fetches of hot and herd items.
    fn work(&self, call: &Call, item: Item, serial: u64) {
        // A node may pass on a client's HEAD, range or condition and then make a fill, which is no duplicate.
        let watched = matches!(item.kind, Kind::Hot | Kind::Herd) && !is_clients_own(call);
        if watched {
            let node = call.header("x-node").expect("origin.headers were not sent").to_owned();
            self.note_fetch(Fetch { serial, item, node, began: Instant::now(), answered: None });
        }
        self.unfrozen.wait();
        if item.version_index().is_some() || watched {
            sleep(Duration::from_millis(if watched { 20 } else { serial % 8 }));
        }
        if watched {
            let mut recent = self.recent.lock().unwrap();
            let fetch = recent.iter_mut().find(|fetch| fetch.serial == serial).unwrap();
            fetch.answered = Some(Instant::now());
            self.checker.note_watched_fetch(fetch.began);
        }
    }

    fn note_fetch(&self, new: Fetch) {
        let mut recent = self.recent.lock().unwrap();
        recent.retain(|fetch| fetch.answered.is_none_or(|answered| answered + TOO_SOON > new.began));
        for old in recent.iter().filter(|old| old.item == new.item) {
            let apart = new.began.saturating_duration_since(old.began);
            let what =
                format!("{} was fetched by {}, and {apart:.0?} later by {}", new.item.path(), old.node, new.node);
            if old.node == new.node && old.answered.is_none() {
                let what = format!("{what}, during the first fetch");
                self.checker.violate_or_suspect(&self.checker.caches_intact, old.began, Promise::OneFill, what);
            } else {
                self.checker.suspect(old.began, Promise::OneFill, what);
            }
        }
        recent.push(new);
    }

    fn normal_reply(&self, call: &Call, content: Content, reply: impl Fn(u16) -> Reply) -> Reply {
        let current =
            call.header("if-none-match").is_some_and(|held| held.contains(&format!("\"{}\"", content.label())));
        if content.item.kind == Kind::Segmented && !current {
            return self.segmented_reply(call, content, reply, false);
        }
        let reply =
            with_cache_headers(reply(if current && content.status() == 200 { 304 } else { content.status() }), content);
        match content.item.kind {
            Kind::Gzipped if call.header("accept-encoding").is_some_and(|codings| codings.contains("gzip")) => {
                reply.header("Content-Encoding", "gzip").body(self.zip(content))
            }
            Kind::Chunked | Kind::Oversized if content.item.id.is_multiple_of(2) => {
                content.body().chunks(15_000).fold(reply, |reply, piece| reply.chunk(piece.to_vec()))
            }
            _ => reply.body(content.body()),
        }
    }

    /// With `hangs_up`, the last tenth is missing. A chunked body is in segments by then.
    fn segmented_reply(&self, call: &Call, content: Content, reply: impl Fn(u16) -> Reply, hangs_up: bool) -> Reply {
        let (serving, mut body) = (content.item.serving(), Bytes::from(content.body()));
        if call.header("if-range").is_some() {
            self.checker.count(Count::SegmentRequests);
        }
        let is_current = call.header("if-range").is_none_or(|tag| tag == format!("\"{}\"", content.label()));
        let mut reply = match call.header("range").filter(|_| serving == Some(Serving::Ranges) && is_current) {
            None => reply(200),
            Some(range) => {
                let (first, last) = range.trim_start_matches("bytes=").split_once('-').unwrap();
                let content_range = format!("bytes {first}-{last}/{}", body.len());
                body = body.slice(first.parse::<usize>().unwrap()..=last.parse().unwrap());
                reply(206).header("Content-Range", content_range)
            }
        };
        if serving != Some(Serving::Chunked) {
            reply = reply.header("Content-Length", body.len());
        }
        let reply = with_cache_headers(reply, content);
        if hangs_up { reply.chunk(body.slice(..body.len() / 10 * 9)).cut() } else { reply.chunk(body) }
    }

    /// Compressing is slow in a debug build, so each item's latest version is kept.
    fn zip(&self, content: Content) -> Vec<u8> {
        let mut gzipped = self.gzipped.lock().unwrap();
        if gzipped.get(&content.item).is_none_or(|(version, _)| *version != content.version) {
            let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
            encoder.write_all(&content.body()).unwrap();
            gzipped.insert(content.item, (content.version, encoder.finish().unwrap()));
        }
        gzipped[&content.item].1.clone()
    }
}

/// Whether a node passed on a client's own request. Readers send two ETags in a condition, and a fill sends one.
fn is_clients_own(call: &Call) -> bool {
    let conditional = call.header("if-none-match").is_some_and(|tags| tags.contains(','));
    call.method == "HEAD" || call.header("range").is_some() || conditional
}

fn with_cache_headers(mut reply: Reply, content: Content) -> Reply {
    let Item { kind, id } = content.item;
    let lifetime =
        kind.cache_control().or((kind == Kind::Intermittent && content.status() == 200).then_some("max-age=600"));
    if let Some(lifetime) = lifetime {
        reply = reply.cache(lifetime);
    }
    if Kind::PURGED.contains(&kind) {
        // Public items get their own tag from their route instead, so a node knows it before the origin answers.
        let own = if kind == Kind::Public { String::new() } else { format!("{}:{id}", kind.name()) };
        reply = reply.header("Surrogate-Key", format!("{} column:{} {own}", kind.name(), id % COLUMNS));
    }
    if kind != Kind::Herd && content.item.serving().is_none_or(Serving::is_resumable) {
        reply = reply.header("ETag", format!("\"{}\"", content.label()));
    }
    match kind {
        Kind::Varied => reply.header("Vary", "Accept-Language"),
        Kind::Gzipped => reply.header("Vary", "Accept-Encoding"),
        Kind::Cookie => reply.header("Set-Cookie", format!("session={}", content.user)),
        _ => reply,
    }
}
