//! A fill's last step: take in the body of an admitted answer, while the waiters read along.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Response, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Body as _;
use tokio::time::{Instant, timeout_at};

use super::stream::Writer;
use super::task::{Fill, HAND_BACK, Relay, Rest, Settlement};
use super::{CameFrom, Failure, Outcome, Own};
use crate::body::Body;
use crate::events::{self, Kind};
use crate::machine::LeaseEnd;
use crate::policy::{Entry, Listing, Refusal, Verdict};
use crate::{clock, origin};

/// Most bodies follow their headers at once, and are then sent on in one piece.
const GATHERING: Duration = Duration::from_millis(2);

impl Fill {
    /// `status` is the origin's own. The response comes back if the buffers have no room for it.
    pub async fn receive(
        &mut self,
        head: Entry,
        response: Response<Body>,
        status: StatusCode,
        started: Instant,
    ) -> Result<Rest, Box<Response<Body>>> {
        let whole = match response.body() {
            _ if head.meta.replaced => Some(head.body.clone()),
            Body::Whole(body) if body.len() <= self.order.lane.route.entry_size => Some(body.clone()),
            _ => None,
        };
        if let Some(body) = whole {
            let (entry, rest) = self.store(&head, body, started);
            self.end_with(entry, status, head.withheld(response.into_parts().0.headers));
            return Ok(rest);
        }
        let Some(writer) =
            Writer::new(&self.cache.buffers, response.body().size_hint().exact(), self.order.lane.route.entry_size)
        else {
            return Err(Box::new(response));
        };
        let (parts, body) = response.into_parts();
        head.set_checked(self.stamp.number);
        let withheld = head.withheld(parts.headers);
        Ok(self.pump(Arc::new(head), Some(withheld), writer, body, started).await)
    }

    /// `withheld` is taken when the waiters are told to read along.
    async fn pump(
        &mut self,
        head: Arc<Entry>,
        mut withheld: Option<HeaderMap>,
        mut writer: Writer,
        mut body: Body,
        started: Instant,
    ) -> Rest {
        let timeout = self.order.lane.timeout();
        let (arrived, mut moved) = (Instant::now(), Instant::now());
        let (refusal, first) = loop {
            let until = if withheld.is_some() { arrived + GATHERING } else { moved + timeout };
            let frame = if body.is_end_stream() { Ok(None) } else { timeout_at(until, body.frame()).await };
            let error = match frame {
                Ok(Some(Ok(frame))) => {
                    moved = Instant::now();
                    let data = frame.into_data().unwrap_or_default();
                    if !writer.push(&data) {
                        let too_large = writer.len() + data.len() > self.order.lane.route.entry_size;
                        break (if too_large { Refusal::TooLarge } else { Refusal::Busy }, data);
                    }
                    // A body that trickles on must not hold its key for ever.
                    if moved > arrived + timeout && !body.is_end_stream() {
                        break (Refusal::Stream, Bytes::new());
                    }
                    continue;
                }
                Ok(None) => {
                    let mut rest = HAND_BACK;
                    let entry = writer.finish(|body| {
                        let entry;
                        (entry, rest) = self.store(&head, body, started);
                        self.close();
                        entry
                    });
                    self.end_with(entry, head.status(), withheld.unwrap_or_default());
                    return rest;
                }
                Err(_) if withheld.is_some() => {
                    self.read_along(&head, &writer, withheld.take(), head.meta.shareable);
                    continue;
                }
                Err(_) => origin::Error::Timeout,
                Ok(Some(Err(error))) => origin::Error::Broken(error.to_string()),
            };
            self.order.lane.metrics.origin_failures.inc();
            events::warn(
                Kind::Failure,
                self.order.read.request.uri.path().into(),
                format!("the origin's body broke off: {error}"),
            );
            return self.fail(Failure::from(&error), None);
        };
        self.read_along(&head, &writer, withheld, false);
        let settlement = self.not_stored(refusal);
        self.close();
        writer.close();
        (settlement, Some(Relay { writer, first, body }))
    }

    fn read_along(&mut self, head: &Arc<Entry>, writer: &Writer, withheld: Option<HeaderMap>, stays_open: bool) {
        if !stays_open {
            self.close();
        }
        if let Some(withheld) = withheld {
            self.announce(
                Outcome::Streaming(head.clone(), writer.stream.clone()),
                Some(Own::Stored(withheld, writer.stream.reader())),
            );
        }
    }

    fn end_with(&mut self, entry: Arc<Entry>, status: StatusCode, withheld: HeaderMap) {
        self.end(Outcome::Entry(entry, CameFrom::Origin(status)), Some(Own::Stored(withheld, None)));
    }

    /// Puts the entry in memory, unless a purge or a change of origin has overtaken it.
    fn store(&self, head: &Entry, body: Bytes, started: Instant) -> (Arc<Entry>, Rest) {
        let (memory, order, now) = (&self.cache.memory, &self.order, clock::now());
        let entry = Arc::new(head.with_body(memory.home_for(body)));
        entry.set_checked(self.stamp.number);
        let descriptor = entry.descriptor();
        if memory.purges.verdict(&descriptor, self.stamp.number) != Verdict::Valid
            || self.cache.site.load().supersedes(&order.lane)
        {
            return (entry, HAND_BACK);
        }
        let subject = format!("{}{}", order.read.request.host(), order.read.request.uri.path());
        events::record(Kind::Fill, subject, format!("{} in {} ms", entry.meta.status, started.elapsed().as_millis()));

        let shareable = entry.meta.shareable;
        if shareable && !self.leased && self.cache.redis.is_some() {
            entry.set_listing(Listing::Unleased);
        }
        memory.store(order.read.key, &entry, now);
        memory.note_language(&order.read, &entry);
        order.lane.unique_headers.note_fill(&entry, &order.read, &order.lane.route);
        let previous = self.flight.previous();
        previous.as_ref().filter(|previous| previous.id != entry.id).inspect(|previous| memory.retire(previous));
        if shareable {
            self.note_storable();
            return (entry.clone(), (Settlement::Commit(entry), None));
        }
        // It must be validated for each client, so it is of no use to waiters or to other nodes.
        self.note_futile(Refusal::Expired);
        memory.set_unshared(entry.id, order.asker(), Some(Refusal::Expired), now);
        (entry, (Settlement::Release(LeaseEnd::Unshared(Refusal::Expired), previous), None))
    }
}
