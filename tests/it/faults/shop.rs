//! The origin of the fault run. It is also where overlapping fetches are seen.

use std::collections::HashMap;
use std::io::Write;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU8, AtomicU64};
use std::sync::{Arc, Mutex};
use std::thread::sleep;
use std::time::{Duration, Instant};

use flate2::Compression;
use flate2::write::GzEncoder;

use super::catalog::{COLUMNS, Content, Item, Kind, NOBODY};
use super::ledger::{Count, Ledger, Promise};
use crate::support::{Call, Gate, Reply};

/// No refresh is due this soon after a fetch: the shortest lifetime in question is 2 s, and half of it must pass.
const TOO_SOON: Duration = Duration::from_millis(700);

#[derive(Clone, Copy, strum::FromRepr)]
#[repr(u8)]
pub enum Mood {
    Well,
    /// Answers 503 with a page that names the user.
    Failing,
    /// Hangs up, before the head or in the middle of the body.
    Cutting,
}

/// A fetch of a hot or herd item.
struct Fetch {
    serial: u64,
    item: Item,
    node: String,
    began: Instant,
    answered: Option<Instant>,
}

pub struct Shop {
    ledger: Arc<Ledger>,
    pub awake: Gate,
    mood: AtomicU8,
    serials: AtomicU64,
    recent: Mutex<Vec<Fetch>>,
    zipped: Mutex<HashMap<Item, (u64, Vec<u8>)>>,
}

impl Shop {
    pub fn new(ledger: Arc<Ledger>) -> Shop {
        let awake = Gate::closed();
        awake.open();
        Shop { ledger, awake, mood: 0.into(), serials: 0.into(), recent: Mutex::default(), zipped: Mutex::default() }
    }

    pub fn set_mood(&self, mood: Mood) {
        self.mood.store(mood as u8, SeqCst);
    }

    pub fn answer(&self, call: &Call) -> Reply {
        self.ledger.count(Count::OriginRequests);
        let item = Item::parse(&call.target).expect("the origin was asked for a URL that no client asked for");
        if call.method == "PUT" {
            return Reply::ok().body(self.ledger.change(item).to_string());
        }
        let user = call.header("authorization").or_else(|| call.header("cookie")?.strip_prefix("session="));
        // The version is read before any delay, so that purges overtake answers.
        let content = Content {
            item,
            variant: call.header("accept-language").filter(|_| item.kind == Kind::Varied).unwrap_or(NOBODY),
            user: user.filter(|_| item.kind.names_user()).unwrap_or(NOBODY),
            version: self.ledger.versions.get(item),
        };
        let serial = self.serials.fetch_add(1, SeqCst);
        self.work(call, item, serial);

        let reply = |status| {
            let reply = Reply::status(status).header("X-Content", content.label()).header("X-Fetch", serial);
            reply.header("X-Ask", call.header("x-ask").unwrap_or(NOBODY))
        };
        match Mood::from_repr(self.mood.load(SeqCst)).unwrap() {
            Mood::Well => self.dress(call, content, reply),
            Mood::Failing => reply(503).body(format!("sorry, {user:?}")),
            Mood::Cutting if serial.is_multiple_of(3) => Reply::hang_up(),
            Mood::Cutting => described(reply(content.status()), content).chunk(content.body()[..100].to_vec()).cut(),
        }
    }

    fn work(&self, call: &Call, item: Item, serial: u64) {
        // A HEAD, a range or a condition may be one client's own request, which a fill follows.
        let watched = matches!(item.kind, Kind::Hot | Kind::Herd) && !is_clients_own(call);
        if watched {
            let node = call.header("x-node").expect("origin.headers were not sent").to_owned();
            self.note_fetch(Fetch { serial, item, node, began: Instant::now(), answered: None });
        }
        self.awake.wait();
        if item.slot().is_some() || watched {
            sleep(Duration::from_millis(if watched { 20 } else { serial % 8 }));
        }
        if watched {
            let mut recent = self.recent.lock().unwrap();
            recent.iter_mut().find(|fetch| fetch.serial == serial).unwrap().answered = Some(Instant::now());
        }
    }

    fn note_fetch(&self, new: Fetch) {
        let mut recent = self.recent.lock().unwrap();
        recent.retain(|fetch| fetch.answered.is_none_or(|answered| answered + TOO_SOON > new.began));
        for old in recent.iter().filter(|old| old.item == new.item) {
            let apart = new.began.saturating_duration_since(old.began);
            let what =
                format!("{} was fetched by {}, and {apart:.0?} later by {}", new.item.path(), old.node, new.node);
            if old.node == new.node && old.answered.is_none() && self.ledger.intact.since(old.began) {
                self.ledger.violate(Promise::OneFill, format!("{what}, during the first fetch"));
            } else {
                self.ledger.suspect(old.began, Promise::OneFill, what);
            }
        }
        self.ledger.count_if_calm(Count::FetchesHeldToOne);
        recent.push(new);
    }

    fn dress(&self, call: &Call, content: Content, reply: impl Fn(u16) -> Reply) -> Reply {
        let current =
            call.header("if-none-match").is_some_and(|held| held.contains(&format!("\"{}\"", content.label())));
        let reply = described(reply(if current && content.status() == 200 { 304 } else { content.status() }), content);
        match content.item.kind {
            Kind::Zipped if call.header("accept-encoding").is_some_and(|codings| codings.contains("gzip")) => {
                reply.header("Content-Encoding", "gzip").body(self.zip(content))
            }
            Kind::Chunked | Kind::Oversized if content.item.id.is_multiple_of(2) => {
                content.body().chunks(15_000).fold(reply, |reply, piece| reply.chunk(piece.to_vec()))
            }
            _ => reply.body(content.body()),
        }
    }

    /// Compressing is slow in a debug build, so each item's latest version is kept.
    fn zip(&self, content: Content) -> Vec<u8> {
        let mut zipped = self.zipped.lock().unwrap();
        if zipped.get(&content.item).is_none_or(|(version, _)| *version != content.version) {
            let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
            encoder.write_all(&content.body()).unwrap();
            zipped.insert(content.item, (content.version, encoder.finish().unwrap()));
        }
        zipped[&content.item].1.clone()
    }
}

/// Readers send their conditions as a list, and a fill names the one copy that it has.
fn is_clients_own(call: &Call) -> bool {
    let conditional = call.header("if-none-match").is_some_and(|tags| tags.contains(','));
    call.method == "HEAD" || call.header("range").is_some() || conditional
}

fn described(mut reply: Reply, content: Content) -> Reply {
    let Item { kind, id } = content.item;
    let lifetime = kind.cache_control().or((kind == Kind::Flicker && content.status() == 200).then_some("max-age=600"));
    if let Some(lifetime) = lifetime {
        reply = reply.cache(lifetime);
    }
    if content.item.slot().is_some() {
        // Public items get their own tag from their route, and so before the origin answers.
        let own = if kind == Kind::Public { String::new() } else { format!("{}:{id}", kind.name()) };
        reply = reply.header("Surrogate-Key", format!("{} column:{} {own}", kind.name(), id % COLUMNS));
    }
    if kind != Kind::Herd {
        reply = reply.header("ETag", format!("\"{}\"", content.label()));
    }
    match kind {
        Kind::Varied => reply.header("Vary", "Accept-Language"),
        Kind::Zipped => reply.header("Vary", "Accept-Encoding"),
        Kind::Cookie => reply.header("Set-Cookie", format!("session={}", content.user)),
        _ => reply,
    }
}
