//! Readers, and the checks that each response must pass.

use std::collections::HashMap;
use std::io::Read;
use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rand::prelude::*;

use super::catalog::{Content, ITEMS, Item, Kind, LANGUAGES, NOBODY, USERS};
use super::ledger::{Count, Ledger, Promise};
use super::seats::{Client, Seat, is_error};
use crate::support::{Request, Response};

/// A brief item's freshness and stale window, then the 2 s by which a lease lets its write reach Redis late.
const BRIEF_LASTS: Duration = Duration::from_millis(2000 + 2500);
const NEW_HERD_EVERY_MS: u128 = 250;
/// How much lost time a reader makes up for.
const BACKLOG: Duration = Duration::from_secs(20);
const RANGE: std::ops::Range<usize> = 10..200;

static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);
static ASKS: AtomicU64 = AtomicU64::new(0);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Form {
    Whole,
    Gzip,
    Head,
    Range,
    /// With the validator of the wanted content.
    Conditional,
}

/// One request, with what must come back.
#[derive(Debug)]
struct Ask {
    wanted: Content<'static>,
    signed_in: Option<&'static str>,
    form: Form,
    number: String,
    /// The oldest version that had been promised when it began.
    oldest: u64,
    started: Instant,
}

type Verdict = Result<(), (Promise, String)>;

fn require(holds: bool, promise: Promise, what: &str) -> Verdict {
    if holds { Ok(()) } else { Err((promise, what.into())) }
}

#[derive(Default)]
pub struct Reader {
    /// For each brief item, its latest fetch and when this reader first had it.
    brief: HashMap<Item, (String, Instant)>,
    /// For each hot item, the node that last served it and when that request began.
    hot: HashMap<Item, (String, Instant)>,
    /// For each item, the last gzip body and what it unpacks to.
    unpacked: HashMap<Item, (Vec<u8>, Vec<u8>)>,
}

pub fn run(ledger: &Ledger, mut client: Client, mut rng: StdRng, period: Duration) {
    let (mut reader, mut due) = (Reader::default(), Instant::now());
    while !ledger.stopped.load(SeqCst) {
        let kind = Kind::choose(&mut rng);
        let id = match kind {
            Kind::Herd => (EPOCH.elapsed().as_millis() / NEW_HERD_EVERY_MS) as usize,
            Kind::Missing => rng.random::<u32>() as usize,
            _ => rng.random_range(0..ITEMS),
        };
        reader.read(ledger, &mut client, Item { kind, id }, &mut rng);
        // Short bursts cost fewer wake-ups than even steps.
        let now = Instant::now();
        due = (due + period).max(now.checked_sub(BACKLOG).unwrap_or(due));
        if due > now + Duration::from_millis(10) {
            sleep(due - now);
        }
    }
}

impl Ask {
    fn new(ledger: &Ledger, seat: &Seat, item: Item, rng: &mut StdRng) -> Ask {
        let kind = item.kind;
        // A signed-in request does not wait for a fill that may turn out private, so these are left anonymous.
        let signs_in = (kind.names_user() || kind == Kind::Public) && rng.random_bool(0.5);
        let signed_in = signs_in.then(|| *USERS.choose(rng).unwrap());
        let wanted = Content {
            item,
            variant: if kind == Kind::Varied { LANGUAGES.choose(rng).unwrap() } else { NOBODY },
            user: signed_in.filter(|_| kind.names_user()).unwrap_or(NOBODY),
            version: ledger.versions.get(item).saturating_sub(rng.random_range(0..2)),
        };
        let form = match rng.random_range(0..20) {
            0 => Form::Head,
            1 => Form::Range,
            2 | 3 => Form::Conditional,
            4..12 => Form::Gzip,
            _ => Form::Whole,
        };
        let (number, oldest) = (ASKS.fetch_add(1, SeqCst).to_string(), ledger.promised.get(item));
        Ask { wanted, signed_in, form, number, oldest: oldest.max(seat.promised.get(item)), started: Instant::now() }
    }

    fn request(&self, seat: &Seat) -> Request {
        let method = if self.form == Form::Head { "HEAD" } else { "GET" };
        let mut request = Request::new(seat.proxy, method, &self.wanted.item.path()).header("X-Ask", &self.number);
        request = match self.signed_in {
            Some(user) if user < "c" => request.header("Authorization", user),
            Some(user) => request.header("Cookie", format!("session={user}")),
            None if self.wanted.variant != NOBODY => request.header("Accept-Language", self.wanted.variant),
            None => request,
        };
        match self.form {
            Form::Gzip => request.header("Accept-Encoding", "gzip, br"),
            Form::Range => request.header("Range", format!("bytes={}-{}", RANGE.start, RANGE.end - 1)),
            Form::Conditional => request.header("If-None-Match", format!("\"{}\", \"other\"", self.wanted.label())),
            Form::Whole | Form::Head => request,
        }
    }

    /// Whether the response was fetched for this very request.
    fn is_own(&self, response: &Response) -> bool {
        response.header("x-ask") == Some(&self.number)
    }
}

impl Reader {
    pub fn read(&mut self, ledger: &Ledger, client: &mut Client, item: Item, rng: &mut StdRng) {
        let seat = client.seat();
        let ask = Ask::new(ledger, &seat, item, rng);
        ledger.count(Count::Reads);
        let response = client.send(ledger, &ask.request(&seat), false);
        let Some(response) = response else { return };
        if let Err((promise, what)) = self.check(ledger, &seat, &ask, &response) {
            let asked = format!("{} ({:?}, signed in: {:?})", item.path(), ask.form, ask.signed_in);
            ledger.violate(promise, format!("{what}: {asked} on {} got {response:?}", seat.name));
        }
    }

    fn check(&mut self, ledger: &Ledger, seat: &Seat, ask: &Ask, response: &Response) -> Verdict {
        let kind = ask.wanted.item.kind;
        let hit = response.header("cache-status").is_some_and(|status| status.starts_with("herdgate; hit"));
        if kind == Kind::Hot {
            self.check_waiting(ledger, seat, ask, hit)?;
        }
        if is_error(ledger, ask.started, response) {
            let generated = response.header("x-ask").is_none() && !response.body.starts_with(b"sorry");
            return require(generated || ask.is_own(response), Promise::OwnAnswer, "another's error page");
        }
        if hit {
            ledger.count(Count::Hits);
        }

        // A 304 says that the content which the client named is current.
        let got = match response.status {
            304 if ask.form == Form::Conditional => Some(ask.wanted),
            _ => response.header("x-content").and_then(Content::parse),
        };
        let got = got.ok_or((Promise::Unchanged, "the origin's headers are missing".into()))?;
        require(Content { version: ask.wanted.version, ..got } == ask.wanted, Promise::OwnAnswer, "another's content")?;
        if ask.oldest > 0 {
            ledger.count(Count::HeldToPurge);
        }
        if got.version < ask.oldest {
            return Err((Promise::PurgeWins, format!("version {} after {} was promised", got.version, ask.oldest)));
        }
        if kind.is_never_stored() || (kind == Kind::Guarded && ask.signed_in.is_some()) {
            ledger.count(Count::HeldToPassing);
            let promise = if kind == Kind::Plain { Promise::Unchanged } else { Promise::OwnAnswer };
            require(ask.is_own(response), promise, "an answer that was fetched for another request")?;
        }
        if response.status == 304 {
            return Ok(());
        }
        if kind == Kind::Brief {
            self.check_lifetime(ask, response)?;
        }
        let cookie = (kind == Kind::Cookie).then(|| format!("session={}", got.user));
        require(response.header("set-cookie") == cookie.as_deref(), Promise::Unchanged, "the wrong Set-Cookie")?;
        self.check_body(ask, got, response)
    }

    /// A node that has served a hot item has a copy, which stays inside its stale window for ten minutes.
    fn check_waiting(&mut self, ledger: &Ledger, seat: &Seat, ask: &Ask, hit: bool) -> Verdict {
        let item = ask.wanted.item;
        let served = self.hot.get(&item).filter(|(node, _)| *node == seat.name && seat.roomy);
        if served.is_some_and(|(_, when)| ledger.intact.since(*when) && when.elapsed() < Duration::from_secs(60)) {
            ledger.count(Count::HeldToNotWaiting);
            require(hit, Promise::NobodyWaits, "it waited although the node had a copy")?;
        }
        if hit {
            self.hot.insert(item, (seat.name.clone(), ask.started));
        }
        Ok(())
    }

    /// An entry's life began before anyone had it, however late the origin's answer reached its node.
    fn check_lifetime(&mut self, ask: &Ask, response: &Response) -> Verdict {
        let (item, fetch) = (ask.wanted.item, response.header("x-fetch").unwrap_or_default());
        match self.brief.get(&item).filter(|(known, _)| known == fetch) {
            Some((_, first)) => require(ask.started < *first + BRIEF_LASTS, Promise::Bounded, "past its stale window"),
            None => {
                self.brief.insert(item, (fetch.into(), Instant::now()));
                Ok(())
            }
        }
    }

    fn check_body(&mut self, ask: &Ask, got: Content, response: &Response) -> Verdict {
        let whole = got.body();
        let (status, expected) = match ask.form {
            Form::Head => (got.status(), &[][..]),
            Form::Range if response.status == 206 && got.status() == 200 => (206, &whole[RANGE]),
            _ => (got.status(), &whole[..]),
        };
        let mut body = &response.body;
        if response.header("content-encoding").is_some() {
            require(ask.form == Form::Gzip, Promise::Unchanged, "a coding that it did not accept")?;
            let (packed, plain) = self.unpacked.entry(got.item).or_default();
            if packed != body {
                (*packed, *plain) = (body.clone(), Vec::new());
                let unpacked = flate2::read::GzDecoder::new(&body[..]).read_to_end(plain);
                require(unpacked.is_ok(), Promise::Unchanged, "damaged gzip")?;
            }
            body = plain;
        }
        require(response.status == status && body == expected, Promise::Unchanged, "not what the origin sent")
    }
}
