//! A model of the origin. It records every fetch, and each answer names its record, so that the checks can tell where
//! any content came from.

use std::cell::{Cell, RefCell};
use std::ops::Range;

use herdgate::body::Body;
use herdgate::machine::FailureKind;
use herdgate::policy::{Request, Segment};
use http::{HeaderName, Response};

use crate::application::{APPLICATION, Kind, Question, VARIANTS};
use crate::executor::{now, sleep, tick};
use crate::large::{self, Serving};
use crate::random;
use crate::trace::note;

/// Holds the number of the fetch that made or last confirmed an answer. The body holds that of the one that made it.
pub static FETCH: HeaderName = HeaderName::from_static("x-fetch");
/// The default of `origin.timeout`.
pub const TIMEOUT: i64 = 30_000;

#[derive(Clone, Copy)]
pub struct Fetch {
    pub question: Question,
    pub began: i64,
    pub began_tick: u64,
    /// When its head arrived, and when it was over. Both are `i64::MAX` until then.
    pub answered: i64,
    pub ended: i64,
    pub status: u16,
    /// The version of the resource that the origin saw.
    pub version: u32,
    /// The first and the last byte, if it was answered with a part.
    pub part: Option<(u64, u64)>,
}

/// What the origin has yet to send of a large body.
pub struct LargeBody {
    resource: usize,
    version: u32,
    rest: Range<u64>,
    /// The time that each read takes.
    pace: i64,
}

impl LargeBody {
    /// Reads `size` bytes, or fewer at the end. `before` is the checksum to continue.
    pub async fn read(&mut self, origin: &Origin, size: u64, before: u32) -> Result<Segment, FailureKind> {
        let is_exposed = random::one_in(16);
        let latency = if is_exposed && origin.slow.get() > 0 { origin.latency() } else { self.pace };
        sleep(latency).await;
        if is_exposed && origin.fails(self.resource, latency) {
            return Err(FailureKind::Broken);
        }
        let bytes = self.rest.start..self.rest.end.min(self.rest.start + size);
        self.rest.start = bytes.end;
        Ok(large::segment(self.resource, self.version, bytes, before))
    }
}

pub struct Origin {
    pub fetches: RefCell<Vec<Fetch>>,
    /// The number of faults of each kind that are in force.
    pub slow: Cell<u32>,
    pub failing: Cell<u32>,
    /// When the last fetch that was slowed down ends.
    pub slow_until: Cell<i64>,
    /// When each resource last failed.
    pub failed: Vec<Cell<Option<i64>>>,
    versions: Vec<Cell<u32>>,
    longest_latency: i64,
}

impl Origin {
    pub fn new(longest_latency: i64) -> Origin {
        Origin {
            fetches: RefCell::default(),
            slow: 0.into(),
            failing: 0.into(),
            slow_until: 0.into(),
            failed: APPLICATION.resources.iter().map(|_| Cell::new(None)).collect(),
            versions: APPLICATION.resources.iter().map(|_| Cell::new(random::below(3) as u32)).collect(),
            longest_latency,
        }
    }

    pub fn change(&self, resource: usize) {
        self.versions[resource].set(self.versions[resource].get() + 1);
    }

    pub fn version(&self, resource: usize) -> u32 {
        self.versions[resource].get()
    }

    pub fn large_body(&self, number: usize) -> LargeBody {
        let Fetch { question, version, part, .. } = self.fetch(number);
        let whole = 0..question.resource().serving.unwrap().length(version);
        let rest = part.map_or(whole, |(first, last)| first..last + 1);
        LargeBody { resource: question.resource, version, rest, pace: random::pick(&[0, 2, 10, 25]) }
    }

    pub fn fetch(&self, number: usize) -> Fetch {
        self.fetches.borrow()[number]
    }

    /// Records a fetch, and returns its number.
    pub fn begin(&self, request: &Request) -> usize {
        let (question, mut fetches) = (Question::of(request), self.fetches.borrow_mut());
        let (answered, ended) = (i64::MAX, i64::MAX);
        fetches.push(Fetch {
            question,
            began: now(),
            began_tick: tick(),
            answered,
            ended,
            status: 0,
            version: 0,
            part: None,
        });
        fetches.len() - 1
    }

    fn latency(&self) -> i64 {
        if self.slow.get() == 0 {
            return random::within(1..=self.longest_latency);
        }
        let latency = random::within(1..=random::pick(&[800, 3000, 3000, 40_000])).min(TIMEOUT);
        self.slow_until.set(self.slow_until.get().max(now() + latency));
        latency
    }

    /// Whether the fetch that is under way fails now.
    fn fails(&self, resource: usize, latency: i64) -> bool {
        let fails = latency == TIMEOUT || (self.failing.get() > 0 && !random::one_in(4));
        if fails {
            self.failed[resource].set(Some(now()));
        }
        fails
    }

    pub async fn answer(&self, number: usize, request: &Request) -> Result<Response<Body>, FailureKind> {
        let (question, latency) = (self.fetch(number).question, self.latency());
        // The data is read first, so it can be out of date by the time that the answer arrives.
        let version = self.versions[question.resource].get();
        sleep(latency).await;
        let weak = if question.resource().serving == Some(Serving::WeaklyTagged) { "W/" } else { "" };
        let etag = format!("{weak}\"{version}-{}-{}\"", question.variant, question.user);
        let part = wanted_part(question, request, &etag);
        let status = match self.fails(question.resource, latency) {
            true if latency == TIMEOUT => Err(FailureKind::Timeout),
            true => random::pick(&[Ok(503), Ok(500), Err(FailureKind::Unreachable), Err(FailureKind::Broken)]),
            false if question.resource().kind == Kind::Row && version.is_multiple_of(3) => Ok(404),
            false if request.headers.get("if-none-match").is_some_and(|tag| *tag == *etag) => Ok(304),
            false if part.is_some() => Ok(206),
            false => Ok(200),
        };
        note!("the origin answers fetch {number} of {question} with {status:?}");
        let fetch = &mut self.fetches.borrow_mut()[number];
        (fetch.answered, fetch.ended, fetch.version, fetch.status) = (now(), now(), version, status.unwrap_or(0));
        fetch.part = part.filter(|_| status == Ok(206));
        status.map(|_| response(number, fetch, &etag))
    }

    /// Sends a body that did not follow its head at once.
    pub async fn send_slow_body(&self, number: usize) -> Result<(), FailureKind> {
        self.fetches.borrow_mut()[number].ended = i64::MAX;
        let latency = self.latency();
        sleep(latency).await;
        self.fetches.borrow_mut()[number].ended = now();
        if self.fails(self.fetch(number).question.resource, latency) { Err(FailureKind::Broken) } else { Ok(()) }
    }
}

fn wanted_part(question: Question, request: &Request, etag: &str) -> Option<(u64, u64)> {
    let range = request.headers.get("range").filter(|_| question.resource().serving == Some(Serving::Ranges))?;
    let (first, last) = range.to_str().unwrap().strip_prefix("bytes=")?.split_once('-')?;
    request
        .headers
        .get("if-range")
        .is_none_or(|tag| tag == etag)
        .then(|| (first.parse().unwrap(), last.parse().unwrap()))
}

fn response(number: usize, &Fetch { question, status, version, part, .. }: &Fetch, etag: &str) -> Response<Body> {
    let resource = question.resource();
    let mut response = Response::builder().status(status).header(&FETCH, number);
    if status < 500 {
        let [ttl, stale, on_error] = [resource.ttl, resource.stale, resource.stale_if_error].map(|ms| ms / 1000);
        let public = format!("public, max-age={ttl}, stale-while-revalidate={stale}, stale-if-error={on_error}");
        response = match resource.kind {
            Kind::Page => response.header("cache-control", public),
            Kind::Asset => response.header("cache-control", public).header("content-type", "text/css"),
            Kind::Translated => response
                .header("cache-control", public)
                .header("vary", "accept-language")
                .header("content-language", VARIANTS[question.variant]),
            Kind::Row => response,
            Kind::Account => response.header("cache-control", "private"),
        };
        response = response.header("surrogate-key", &resource.header_tag);
        if resource.has_validator {
            response = response.header("etag", etag);
        }
    }
    if let Some(serving) = resource.serving.filter(|serving| *serving != Serving::Chunked && status < 300) {
        let length = serving.length(version);
        response = response.header("content-length", part.map_or(length, |(first, last)| last + 1 - first));
        if let Some((first, last)) = part {
            response = response.header("content-range", format!("bytes {first}-{last}/{length}"));
        }
    }
    response.body(if status == 304 { Body::default() } else { (number as u64).to_le_bytes().to_vec().into() }).unwrap()
}
