//! Readers, and the checks that each response must pass.

use std::collections::HashMap;
use std::io::Read;
use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rand::prelude::*;

use super::catalog::{Content, ITEMS, Item, Kind, LANGUAGES, NONE, USERS};
use super::checker::{Checker, Promise};
use super::client::{Client, is_error};
use super::counts::Count;
use super::node_slot::NodeSlot;
use crate::support::{Request, Response};

/// A short-lived item is fresh for 1 s and stale for 1 s. Its write to Redis may be late by the 2 s of a lease.
/// The rest is a margin.
const SHORT_LIVED_LASTS: Duration = Duration::from_millis(2000 + 2500);
const NEW_HERD_EVERY_MS: u128 = 250;
/// A reader that was held up sends faster until it has caught up, but by no more than this.
/// A longer burst would overload a small machine during the calm phase that follows a fault.
const BACKLOG: Duration = Duration::from_millis(500);
const RANGE: std::ops::Range<usize> = 10..200;
/// It starts and ends inside a segment.
const SEGMENTED_RANGE: std::ops::Range<usize> = 5_000_000..5_700_000;

static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);
static READS: AtomicU64 = AtomicU64::new(0);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Form {
    Whole,
    Gzip,
    Head,
    Range,
    /// Sends `If-None-Match` with the ETag of the wanted content.
    Conditional,
}

/// One request, with what must come back.
#[derive(Debug)]
struct PlannedRead {
    wanted: Content<'static>,
    signed_in: Option<&'static str>,
    form: Form,
    /// Unique to this request. The origin echoes it, which shows whose request an answer was fetched for.
    number: String,
    /// The oldest version that the node was allowed to serve when the request began.
    oldest: u64,
    started: Instant,
    /// The connection broke, so the response has only the start of its body.
    is_cut: bool,
}

type Verdict = Result<(), (Promise, String)>;

fn require(holds: bool, promise: Promise, what: &str) -> Verdict {
    if holds { Ok(()) } else { Err((promise, what.into())) }
}

#[derive(Default)]
pub struct Reader {
    /// For each short-lived item, the number of its latest fetch, and when this reader first received that.
    short_lived: HashMap<Item, (String, Instant)>,
    /// For each hot item, the node that last served it and when that request began.
    hot: HashMap<Item, (String, Instant)>,
    /// For each item, the last gzip body and what it unpacks to. Unpacking is slow in a debug build.
    unpacked: HashMap<Item, (Vec<u8>, Vec<u8>)>,
}

pub fn run(checker: &Checker, mut client: Client, mut rng: StdRng, period: Duration) {
    let (mut reader, mut due) = (Reader::default(), Instant::now());
    while !checker.stopped.load(SeqCst) {
        let kind = Kind::choose(&mut rng);
        let is_skipped = checker.light_load.load(SeqCst) && !matches!(kind, Kind::Hot | Kind::Herd);
        let id = match kind {
            Kind::Herd => (EPOCH.elapsed().as_millis() / NEW_HERD_EVERY_MS) as usize,
            Kind::Missing => rng.random::<u32>() as usize,
            _ => rng.random_range(0..ITEMS),
        };
        if !is_skipped {
            reader.read(checker, &mut client, Item { kind, id }, &mut rng);
        }
        // Short bursts cost fewer wake-ups than even steps.
        let now = Instant::now();
        due = (due + period).max(now.checked_sub(BACKLOG).unwrap_or(due));
        if due > now + Duration::from_millis(10) {
            sleep(due - now);
        }
    }
}

impl PlannedRead {
    fn new(checker: &Checker, node: &NodeSlot, item: Item, rng: &mut StdRng) -> PlannedRead {
        let kind = item.kind;
        // A signed-in request may rightly make a fetch of its own, so hot and herd items are read anonymously.
        let signs_in = (kind.names_user() || kind == Kind::Public) && rng.random_bool(0.5);
        let signed_in = signs_in.then(|| *USERS.choose(rng).unwrap());
        let wanted = Content {
            item,
            variant: if kind == Kind::Varied { LANGUAGES.choose(rng).unwrap() } else { NONE },
            user: signed_in.filter(|_| kind.names_user()).unwrap_or(NONE),
            version: checker.versions.get(item).saturating_sub(rng.random_range(0..2)),
        };
        let form = match rng.random_range(0..20) {
            0 => Form::Head,
            1 => Form::Range,
            2 | 3 => Form::Conditional,
            4..12 => Form::Gzip,
            _ => Form::Whole,
        };
        let (number, oldest) = (READS.fetch_add(1, SeqCst).to_string(), checker.promised.get(item));
        PlannedRead {
            wanted,
            signed_in,
            form,
            number,
            oldest: oldest.max(node.promised.get(item)),
            started: Instant::now(),
            is_cut: false,
        }
    }

    fn range(&self) -> std::ops::Range<usize> {
        if self.wanted.item.kind == Kind::Segmented { SEGMENTED_RANGE } else { RANGE }
    }

    /// Counts a cut of a segmented body if a missing segment could not have been fetched again, and returns whether so.
    fn excuses_cut(&self, checker: &Checker, start: &Response) -> bool {
        let got = start.header("x-content").and_then(Content::parse);
        let Some((got, serving)) = got.zip(self.wanted.item.serving()) else { return false };
        if checker.versions.get(got.item) > got.version {
            checker.count(if serving.is_resumable() { Count::CutResumable } else { Count::CutUnresumable });
            return true;
        }
        // A purge also ends a resumable body that has not changed.
        let conditions = [&checker.caches_intact, &checker.drill_purges_arrived];
        serving.is_resumable() && !conditions.iter().all(|condition| condition.has_held_since(self.started))
    }

    fn request(&self, node: &NodeSlot) -> Request {
        let method = if self.form == Form::Head { "HEAD" } else { "GET" };
        let mut request = Request::new(node.proxy, method, &self.wanted.item.path()).header("X-Read", &self.number);
        request = match self.signed_in {
            Some(user) if user < "c" => request.header("Authorization", user),
            Some(user) => request.header("Cookie", format!("session={user}")),
            None if self.wanted.variant != NONE => request.header("Accept-Language", self.wanted.variant),
            None => request,
        };
        match self.form {
            Form::Gzip => request.header("Accept-Encoding", "gzip, br"),
            Form::Range => request.header("Range", format!("bytes={}-{}", self.range().start, self.range().end - 1)),
            Form::Conditional => request.header("If-None-Match", format!("\"{}\", \"other\"", self.wanted.label())),
            Form::Whole | Form::Head => request,
        }
    }

    /// Whether the response was fetched for this very request.
    fn is_own(&self, response: &Response) -> bool {
        response.header("x-read") == Some(&self.number)
    }
}

impl Reader {
    pub fn read(&mut self, checker: &Checker, client: &mut Client, item: Item, rng: &mut StdRng) {
        let node = client.node();
        self.make(checker, (client, &node), PlannedRead::new(checker, &node, item, rng), || ());
    }

    /// Reads a range, which may cost the origin only some segments.
    pub fn read_part(&mut self, checker: &Checker, client: &mut Client, item: Item, rng: &mut StdRng) {
        let node = client.node();
        let read = PlannedRead { form: Form::Range, ..PlannedRead::new(checker, &node, item, rng) };
        self.make(checker, (client, &node), read, || ());
    }

    /// Reads a whole body, and stalls at its start while `meanwhile` runs. Returns whether it got all of it.
    pub fn read_slowly(
        &mut self,
        checker: &Checker,
        client: &mut Client,
        item: Item,
        rng: &mut StdRng,
        meanwhile: impl FnOnce(),
    ) -> bool {
        let node = client.node();
        let read = PlannedRead { form: Form::Whole, ..PlannedRead::new(checker, &node, item, rng) };
        let is_whole = self.make(checker, (client, &node), read, meanwhile);
        if is_whole && item.kind == Kind::Segmented {
            checker.count(Count::SegmentedWhole);
        }
        is_whole
    }

    /// Returns whether the answer was a 200 with a clean end. What has arrived of any other is checked as well.
    fn make(
        &mut self,
        checker: &Checker,
        (client, node): (&mut Client, &NodeSlot),
        mut read: PlannedRead,
        meanwhile: impl FnOnce(),
    ) -> bool {
        checker.count(Count::Reads);
        let response = match client.exchange(&read.request(node), false, meanwhile) {
            Ok(response) => response,
            Err(broken) => {
                if !broken.start.as_ref().is_some_and(|start| read.excuses_cut(checker, start)) {
                    client.judge(checker, &broken, false);
                }
                read.is_cut = true;
                let Some(start) = broken.start.filter(|_| read.wanted.item.serving().is_some()) else { return false };
                start
            }
        };
        if let Err((promise, what)) = self.check(checker, node, &read, &response) {
            let asked = format!("{} ({:?}, signed in: {:?})", read.wanted.item.path(), read.form, read.signed_in);
            checker.violate(promise, format!("{what}: {asked} on {} got {response:?}", node.name));
        }
        response.status == 200 && !read.is_cut
    }

    fn check(&mut self, checker: &Checker, node: &NodeSlot, read: &PlannedRead, response: &Response) -> Verdict {
        let kind = read.wanted.item.kind;
        let hit = response.header("cache-status").is_some_and(|status| status.starts_with("herdgate; hit"));
        if is_error(checker, read.started, response) {
            if kind == Kind::Hot {
                self.check_waiting(checker, node, read, response, false);
            }
            let generated = response.header("x-read").is_none() && !response.body.starts_with(b"sorry");
            return require(generated || read.is_own(response), Promise::OwnAnswer, "another's error page");
        }
        if hit {
            checker.count(Count::Hits);
        }
        if kind == Kind::Hot {
            self.check_waiting(checker, node, read, response, hit);
        }

        // A 304 says that the content which the client named is current.
        let got = match response.status {
            304 if read.form == Form::Conditional => Some(read.wanted),
            _ => response.header("x-content").and_then(Content::parse),
        };
        let got = got.ok_or((Promise::Unchanged, "the origin's headers are missing".into()))?;
        require(
            Content { version: read.wanted.version, ..got } == read.wanted,
            Promise::OwnAnswer,
            "another's content",
        )?;
        if read.oldest > 0 {
            checker.count(Count::CheckedAgainstPurge);
        }
        if got.version < read.oldest {
            return Err((Promise::PurgeWins, format!("version {} after {} was promised", got.version, read.oldest)));
        }
        if kind.is_never_stored() || (kind == Kind::Guarded && read.signed_in.is_some()) {
            checker.count(Count::CheckedForPassing);
            let promise = if kind == Kind::Plain { Promise::Unchanged } else { Promise::OwnAnswer };
            require(read.is_own(response), promise, "an answer that was fetched for another request")?;
        }
        if response.status == 304 {
            return Ok(());
        }
        if kind == Kind::ShortLived {
            self.check_lifetime(read, response)?;
        }
        let cookie = (kind == Kind::Cookie).then(|| format!("session={}", got.user));
        require(response.header("set-cookie") == cookie.as_deref(), Promise::Unchanged, "the wrong Set-Cookie")?;
        self.check_body(read, got, response)
    }

    /// A node that has served a hot item has a copy, which stays inside its stale window for ten minutes.
    fn check_waiting(
        &mut self,
        checker: &Checker,
        node: &NodeSlot,
        read: &PlannedRead,
        response: &Response,
        hit: bool,
    ) {
        let item = read.wanted.item;
        let served = self.hot.get(&item).filter(|(name, when)| *name == node.name && when.elapsed().as_secs() < 60);
        if let Some(&(_, when)) = served.filter(|_| node.has_ample_memory) {
            if checker.caches_intact.has_held_since(when) {
                checker.count(Count::CheckedForWaiting);
            }
            // An answer that was fetched for this request was waited for, whatever `Cache-Status` says.
            if !hit || read.is_own(response) {
                let what = format!("{} had a copy of {}, but a client waited for {response:?}", node.name, item.path());
                checker.violate_or_suspect(&checker.caches_intact, when, Promise::NobodyWaits, what);
            }
        }
        if hit || (response.status == 200 && !read.is_own(response)) {
            self.hot.insert(item, (node.name.clone(), read.started));
        }
    }

    /// An entry's lifetime began before this reader first received it, so it must end within a fixed time of that.
    fn check_lifetime(&mut self, read: &PlannedRead, response: &Response) -> Verdict {
        let (item, fetch) = (read.wanted.item, response.header("x-fetch").unwrap_or_default());
        match self.short_lived.get(&item).filter(|(known, _)| known == fetch) {
            Some((_, first)) => {
                require(read.started < *first + SHORT_LIVED_LASTS, Promise::Bounded, "past its stale window")
            }
            None => {
                self.short_lived.insert(item, (fetch.into(), Instant::now()));
                Ok(())
            }
        }
    }

    fn check_body(&mut self, read: &PlannedRead, got: Content, response: &Response) -> Verdict {
        let whole = got.body();
        let (status, expected) = match read.form {
            Form::Head => (got.status(), &[][..]),
            Form::Range if response.status == 206 && got.status() == 200 => (206, &whole[read.range()]),
            _ => (got.status(), &whole[..]),
        };
        let mut body = &response.body;
        if response.header("content-encoding").is_some() {
            require(read.form == Form::Gzip, Promise::Unchanged, "a coding that it did not accept")?;
            let (packed, plain) = self.unpacked.entry(got.item).or_default();
            if packed != body {
                (*packed, *plain) = (body.clone(), Vec::new());
                let unpacked = flate2::read::GzDecoder::new(&body[..]).read_to_end(plain);
                require(unpacked.is_ok(), Promise::Unchanged, "damaged gzip")?;
            }
            body = plain;
        }
        let is_right = if read.is_cut { expected.starts_with(body) } else { body == expected };
        require(response.status == status && is_right, Promise::Unchanged, "not what the origin sent")
    }
}
