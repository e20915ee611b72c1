//! Reads the body of the origin's response for a fill.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Response};
use http_body_util::BodyExt;
use hyper::body::Body as _;
use tokio::time::{Instant, timeout, timeout_at};

use super::live_route::LiveRoute;
use super::shared_body::{BodyWriter, SharedBody};
use crate::bodies::Reservation;
use crate::body::Body;
use crate::machine::{BodyEvent, Buffered, FailureKind};
use crate::origin;
use crate::policy::{Entry, EntryBody, Refusal, coding, graphql};

/// Most bodies follow their headers within this time, and are then sent on in one piece.
const GATHERS_FOR: Duration = Duration::from_millis(2);
/// A body that needs more room than this is unpacked and searched for GraphQL errors off the event loop.
const LARGEST_INLINE: usize = 32 * 1024;

pub fn failure_kind(error: &origin::Error) -> FailureKind {
    match error {
        origin::Error::Unreachable(_) => FailureKind::Unreachable,
        origin::Error::Timeout => FailureKind::Timeout,
        origin::Error::Broken(_) | origin::Error::Upload => FailureKind::Broken,
    }
}

pub struct BodyReceiver {
    writer: BodyWriter,
    body: Body,
    limit: usize,
    /// The longest pause, and also the longest time for the whole of a body that is to be stored.
    timeout: Duration,
    arrived: Instant,
    last_piece: Instant,
    has_reported_slow: bool,
    /// The piece that did not fit, once the body has turned out too long to store.
    overflow: Option<Bytes>,
}

impl BodyReceiver {
    /// Gives the body back if its declared length is above `limit`, or the budget has no room for that.
    pub async fn new(body: Body, limit: usize, route: &LiveRoute) -> Result<BodyReceiver, Body> {
        let length = body.size_hint().exact();
        let writer = if length > Some(limit as u64) { None } else { BodyWriter::new(length).await };
        let Some(writer) = writer else { return Err(body) };
        let (timeout, now) = (route.timeout(), Instant::now());
        let (has_reported_slow, overflow) = (false, None);
        Ok(BodyReceiver { writer, body, limit, timeout, arrived: now, last_piece: now, has_reported_slow, overflow })
    }

    pub fn shared(&self) -> &Arc<SharedBody> {
        &self.writer.shared
    }

    /// Reads until there is something for the fill to decide.
    pub async fn next(&mut self) -> Result<BodyEvent, origin::Error> {
        loop {
            let until =
                if self.has_reported_slow { self.last_piece + self.timeout } else { self.arrived + GATHERS_FOR };
            let frame = if self.body.is_end_stream() { Ok(None) } else { timeout_at(until, self.body.frame()).await };
            let mut data = match frame {
                Ok(Some(Ok(frame))) => frame.into_data().unwrap_or_default(),
                Ok(Some(Err(error))) => return Err(origin::Error::Broken(error.to_string())),
                Ok(None) => {
                    return Ok(BodyEvent::Complete { body: self.writer.take_body()?.into(), is_superseded: false });
                }
                Err(_) if std::mem::replace(&mut self.has_reported_slow, true) => return Err(origin::Error::Timeout),
                Err(_) => return Ok(BodyEvent::Slow),
            };
            self.last_piece = Instant::now();
            let fitting = data.split_to(data.len().min(self.limit - self.writer.len()));
            if !self.writer.push(&fitting) {
                self.overflow = Some([fitting, data].concat().into());
                return Ok(BodyEvent::Overflow(Refusal::Busy));
            }
            if !data.is_empty() {
                self.overflow = Some(data);
                return Ok(BodyEvent::Overflow(Refusal::TooLarge));
            }
            // A body that trickles on must not hold its key for ever.
            if self.last_piece > self.arrived + self.timeout && !self.body.is_end_stream() {
                self.overflow = Some(Bytes::new());
                return Ok(BodyEvent::Overflow(Refusal::Stream));
            }
        }
    }

    /// After an overflow, returns what has been collected, and the whole body from its start.
    pub fn give_up_body(&mut self) -> Result<(Bytes, Body), origin::Error> {
        let (start, overflow) = (self.writer.take_body()?, self.overflow.take().unwrap_or_default());
        Ok((start.clone(), std::mem::take(&mut self.body).after([start, overflow])))
    }

    /// Those who read along are to get the rest of `start`, and then a body that `rest` makes for each of them.
    pub fn continue_with(&self, start: Bytes, rest: impl Fn() -> Body + Send + Sync + 'static) {
        self.writer.shared.continue_with(start, rest);
    }

    pub fn finish(self, entry: &Arc<Entry>) {
        self.writer.finish(entry);
    }

    /// A body that is too long to keep takes no more readers.
    pub fn close_if_overflowing(&self) {
        if self.overflow.is_some() {
            self.writer.close();
        }
    }

    /// Passes the rest of such a body on, for as long as anyone reads it.
    pub async fn relay_overflow(mut self) {
        let Some(mut data) = self.overflow else { return };
        while self.writer.relay(&data).await {
            // Even while no piece comes, the loop must notice when the last reader has gone.
            data = match timeout(Duration::from_secs(1), self.body.frame()).await {
                Ok(Some(Ok(frame))) => frame.into_data().unwrap_or_default(),
                Ok(Some(Err(_))) => return,
                Ok(None) => return self.writer.finish_relay(),
                Err(_) => Bytes::new(),
            };
        }
    }
}

/// Reads a whole body while nobody reads along, and looks for GraphQL errors in it.
pub async fn buffer(response: Response<Body>, route: &LiveRoute) -> Buffered {
    let (head, body) = response.into_parts();
    let limit = route.rules().whole_size;
    if body.size_hint().lower() > limit as u64 {
        return Buffered::TooLong { body, refusal: Refusal::TooLarge };
    }
    let mut receiver = match BodyReceiver::new(body, limit, route).await {
        Ok(receiver) => BodyReceiver { has_reported_slow: true, ..receiver },
        Err(body) => return Buffered::TooLong { body, refusal: Refusal::Busy },
    };
    let refusal = match receiver.next().await {
        Ok(BodyEvent::Complete { body: EntryBody::Whole(body), .. }) => {
            let has_errors = has_errors(head.headers, body.clone(), limit).await;
            return Buffered::Whole { has_errors, body };
        }
        Ok(BodyEvent::Overflow(refusal)) => refusal,
        // A body that pauses for this long is a stream, which its own client may go on reading.
        Err(origin::Error::Timeout) => Refusal::Stream,
        Ok(_) | Err(_) => return Buffered::Broken,
    };
    receiver.give_up_body().map_or(Buffered::Broken, |(_, body)| Buffered::TooLong { body, refusal })
}

async fn has_errors(headers: HeaderMap, body: Bytes, limit: usize) -> bool {
    let room = coding::room_to_recode(&body, coding::is_gzip(&headers)).min(limit);
    if room <= LARGEST_INLINE {
        return graphql::has_errors(&headers, &body, limit);
    }
    let _counted = Reservation::of_used(room);
    crate::blocking::spawn(move || graphql::has_errors(&headers, &body, limit)).await.unwrap_or(true)
}
