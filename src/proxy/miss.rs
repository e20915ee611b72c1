//! A read that memory cannot answer on the spot. [`Waiter`] decides what it gets, and this makes the reply.

use std::sync::Arc;

use http::header::{self, HeaderMap};
use http::{Method, StatusCode};
use hyper::body::Body as _;
use tokio::time::Instant;
use tracing::debug;

use super::exchange::Exchange;
use super::hit::{self, Coding, Hit};
use super::pass;
use super::respond::Shape;
use super::status::{Rejection, Reply, Status};
use crate::bodies::Reservation;
use crate::clock;
use crate::fill::segmented::{self, SegmentReader, SegmentSource};
use crate::fill::{self, Attachments, Urgency};
use crate::machine::{Failure, Forward, Purpose, Resolution, SegmentError, Tier, Waiter};
use crate::memory::MemoryLookup;
use crate::metrics::Served;
use crate::policy::{Entry, Read, Refusal, coding};

/// `found` is what memory held a moment ago, if the caller has looked.
pub async fn answer(exchange: &Exchange, read: Read, mut found: Option<MemoryLookup>) -> Reply {
    let Exchange { proxy, live, route, .. } = exchange;
    let tags = live.tags(&read, route.rules());
    let mut waiter = Waiter::new(route.state.clone(), read.into(), tags, Purpose::Client, proxy.cache.context());
    let mut may_retry = true;
    loop {
        let (resolution, attachments) = fill::resolve(&proxy.cache, route, &mut waiter, found.take()).await;
        debug!(resolution = <&str>::from(&resolution), "resolved");
        let miss = Miss { exchange, read: waiter.read(), forward: waiter.forward() };
        return match (resolution, attachments) {
            (Resolution::OwnResponse(refusal), Attachments { response: Some(response), .. }) => {
                Reply::passed(response, Status::Bypass(refusal.into()))
            }
            (Resolution::OwnFailure(failure), Attachments { response: Some(response), .. }) => {
                Reply::passed(response, Status::Failed(miss.forward, failure.kind.into()))
            }
            (resolution, attachments) => match Box::pin(miss.reply(resolution, attachments)).await {
                Ok(reply) => reply,
                // The entry has been retired, so the next look leads to a new fill.
                Err(SegmentError::Changed) if std::mem::take(&mut may_retry) => continue,
                Err(error) => Box::pin(miss.without_segment(error)).await,
            },
        };
    }
}

struct Miss<'a> {
    exchange: &'a Exchange,
    read: &'a Arc<Read>,
    forward: Forward,
}

/// The error is that of an entry whose first segment could not be had.
type Attempted = Result<Reply, SegmentError>;

/// Whose fetch an entry has just come from.
enum Fetcher {
    /// This read's. `withheld` are the headers that were not stored.
    ThisRead {
        withheld: HeaderMap,
        confirmed: bool,
    },
    AnotherRead,
}

impl Miss<'_> {
    async fn reply(&self, resolution: Resolution, mut attachments: Attachments) -> Attempted {
        let Exchange { proxy, live, route, .. } = self.exchange;
        let mut own = |confirmed| Fetcher::ThisRead { withheld: std::mem::take(&mut attachments.withheld), confirmed };
        match resolution {
            Resolution::Hit(entry, tier) => {
                hit::keep_fresh(proxy, live, route, self.read, &entry, clock::now());
                self.serve(&entry, tier, None).await
            }
            Resolution::Substitute(entry) => self.serve(&entry, Tier::Memory, None).await,
            Resolution::Rescued(entry, status) => self.serve(&entry, Tier::Memory, Some(status)).await,
            Resolution::Fetched { entry, confirmed } => self.serve_fetched(&entry, own(confirmed)).await,
            Resolution::Collapsed(entry) => self.serve_fetched(&entry, Fetcher::AnotherRead).await,
            Resolution::Streaming { head, is_own } => {
                let fetcher = if is_own { own(false) } else { Fetcher::AnotherRead };
                Box::pin(self.read_along(&head, fetcher, attachments)).await
            }
            Resolution::Failed(failure) | Resolution::OwnFailure(failure) => Ok(self.failed(failure)),
            Resolution::Overloaded(overloaded) => Ok(Reply::rejected(Rejection::Overloaded(overloaded.retry_after))),
            Resolution::RateLimited(wait) => Ok(Reply::rejected(Rejection::RateLimit(wait))),
            Resolution::MustNotFill => Box::pin(self.without_filling()).await,
            Resolution::Pass(detail) => Ok(self.pass(detail).await),
            Resolution::OwnResponse(refusal) => Ok(self.pass(refusal.into()).await),
            Resolution::GaveUp => Ok(self.pass_in_turn(Refusal::Busy.into()).await),
        }
    }

    fn failed(&self, failure: Failure) -> Reply {
        Reply::failed(failure, Status::Failed(self.forward, failure.kind.into()))
    }

    async fn without_segment(&self, error: SegmentError) -> Reply {
        match error {
            SegmentError::Changed | SegmentError::Missing => self.pass_in_turn("segment").await,
            SegmentError::NoRoom => self.pass_in_turn(Refusal::Busy.into()).await,
            SegmentError::Overloaded(overloaded) => Reply::rejected(Rejection::Overloaded(overloaded.retry_after)),
            SegmentError::Failed(failure) => self.failed(failure),
        }
    }

    /// Has `respond` make the reply from `sent`, which is the entry or its other coding, and adds any segments.
    async fn with_segments(&self, entry: &Arc<Entry>, sent: &Entry, respond: impl FnOnce(Shape) -> Reply) -> Attempted {
        let (Exchange { proxy, route, .. }, shape) = (self.exchange, Shape::of(sent, self.read));
        let (source, part) = match (SegmentSource::new(&proxy.cache, route, self.read, entry), &shape) {
            (Some(source), Shape::Whole) => (source, None),
            (Some(source), Shape::Part(part)) => (source, Some(part.start as u64..part.end as u64)),
            _ => return Ok(respond(shape)),
        };
        // Any segment may have to come from the origin.
        if self.read.flags.only_if_cached {
            return Ok(Reply::rejected(Rejection::OnlyIfCached));
        }
        let body = Box::pin(SegmentReader::open(source, part)).await?;
        let mut reply = respond(shape);
        *reply.response.body_mut() = if sent.meta.gzip == entry.meta.gzip { body } else { segmented::unpacked(body)? };
        Ok(reply)
    }

    /// The entry in the coding that this client is to get; `None` if it can read neither form.
    /// It is always unpacked for a client that needs that, but compressed only if `may_compress`.
    async fn in_clients_coding(&self, entry: &Arc<Entry>, may_compress: bool) -> Option<Arc<Entry>> {
        let cache = &self.exchange.proxy.cache;
        let must_unpack = coding::needs_decoding(entry, &self.read.request.headers);
        match Coding::of(entry, self.read, &cache.memory) {
            Coding::Other(other) => Some(other),
            Coding::Unreadable => None,
            Coding::NotMade if must_unpack || may_compress => {
                Box::pin(self.recode(entry, must_unpack)).await.or_else(|| (!must_unpack).then(|| entry.clone()))
            }
            Coding::AsStored | Coding::NotMade => Some(entry.clone()),
        }
    }

    /// Only a client that `needs` the other coding waits for room in the budget.
    async fn recode(&self, entry: &Arc<Entry>, needs: bool) -> Option<Arc<Entry>> {
        let (cache, entry, limit) =
            (self.exchange.proxy.cache.clone(), entry.clone(), self.exchange.route.rules().whole_size);
        let entry_version = (entry.id, entry.meta.version);
        let work = move || async move {
            let bytes = coding::room_to_recode(entry.body.inline(), entry.meta.gzip).min(limit);
            let _room = if needs { Reservation::take(bytes).await } else { Reservation::try_take(bytes) }?;
            crate::blocking::spawn(move || cache.memory.recode(&entry, limit)).await.ok()?
        };
        self.exchange.proxy.cache.recodings.run(entry_version, work).await?
    }

    async fn serve(&self, entry: &Arc<Entry>, tier: Tier, failure: Option<StatusCode>) -> Attempted {
        // What comes from Redis may not stay in memory, and would then be compressed anew for every client.
        let Some(sent) = self.in_clients_coding(entry, tier == Tier::Memory).await else {
            return Ok(self.pass_in_turn("coding").await);
        };
        let (hit, memory) = (Hit { entry, sent: &sent, tier, failure }, &self.exchange.proxy.cache.memory);
        self.with_segments(entry, &sent, |shape| hit.respond(shape, &mut HeaderMap::new(), memory, clock::now())).await
    }

    async fn serve_fetched(&self, entry: &Arc<Entry>, fetcher: Fetcher) -> Attempted {
        match self.in_clients_coding(entry, false).await {
            Some(sent) => self.with_segments(entry, &sent, |shape| self.fetched_reply(&sent, shape, fetcher)).await,
            None => Ok(self.pass_in_turn("coding").await),
        }
    }

    fn fetched_reply(&self, entry: &Arc<Entry>, shape: Shape, fetcher: Fetcher) -> Reply {
        let (status, served, withheld) = match fetcher {
            Fetcher::ThisRead { withheld, confirmed } => {
                (Status::Stored { forward: self.forward, confirmed }, Served::Miss, withheld)
            }
            Fetcher::AnotherRead => {
                self.exchange.proxy.cache.memory.count_hit(entry);
                (Status::Collapsed(self.forward), Served::Collapsed, HeaderMap::new())
            }
        };
        let age = Some(entry.age(clock::now())).filter(|&age| age > 0);
        Reply { response: shape.respond(entry, age, withheld), status, served }
    }

    /// Answers from a body that is still arriving.
    async fn read_along(&self, head: &Arc<Entry>, fetcher: Fetcher, attachments: Attachments) -> Attempted {
        let Some(body) = attachments.body else { return Ok(self.pass_in_turn(Refusal::Busy.into()).await) };
        let (request, shape) = (&self.read.request, Shape::of(head, self.read));
        let needs_whole = coding::needs_decoding(head, &request.headers)
            || (self.read.flags.ranged && request.method == Method::GET && shape != Shape::Unmodified);
        let Some(reader) = attachments.reader.or_else(|| body.reader()).filter(|_| !needs_whole) else {
            return match body.entry().await {
                Some(entry) => self.serve_fetched(&entry, fetcher).await,
                // Another fill would come to the same end, if the origin ignores ranges.
                None => Ok(self.pass_in_turn(Refusal::TooLarge.into()).await),
            };
        };
        let mut reply = self.fetched_reply(head, shape.clone(), fetcher);
        match (shape, reader.size_hint().exact()) {
            (Shape::Whole, _) => {
                reply.response.extensions_mut().insert(body.held.clone());
                *reply.response.body_mut() = reader.into_body();
            }
            (Shape::Head, Some(length)) => {
                drop(reply.response.headers_mut().insert(header::CONTENT_LENGTH, length.into()))
            }
            _ => drop(reply.response.headers_mut().remove(header::CONTENT_LENGTH)),
        }
        Ok(reply)
    }

    /// RFC 9111 §5.2.1.5 and §5.2.1.7: such a request may use what is stored, and must not add to it.
    async fn without_filling(&self) -> Attempted {
        let rules = self.exchange.route.rules();
        let stored = fill::peek(&self.exchange.proxy.cache, self.read, rules).await;
        match stored.filter(|entry| self.read.may_use(entry, rules) && entry.is_usable(clock::now())) {
            Some(entry) => self.serve(&entry, Tier::Redis, None).await,
            None if self.read.flags.only_if_cached => Ok(Reply::rejected(Rejection::OnlyIfCached)),
            None => Ok(self.pass("request-no-store").await),
        }
    }

    /// For a read that the cache should have answered. It has come with a herd, so it needs a place like a fill.
    async fn pass_in_turn(&self, detail: &'static str) -> Reply {
        let (cache, limits) = (&self.exchange.proxy.cache, &self.exchange.route.limits);
        match Box::pin(limits.take_place(&cache.windows, &cache.tasks, Urgency::Client, Instant::now())).await {
            Ok(_place) => self.pass(detail).await,
            Err(overloaded) => Reply::rejected(Rejection::Overloaded(overloaded.retry_after)),
        }
    }

    async fn pass(&self, detail: &'static str) -> Reply {
        let (request, body) = (self.read.as_sent(), self.read.body.clone().into());
        let mut reply = Box::pin(pass::read(self.exchange, request, body, None, Status::Bypass(detail))).await;
        self.exchange.route.strip_set_cookie(&mut reply.response);
        reply
    }
}
