//! The `Receiving` phase: take in the body of a response that can be stored, and store it.

use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, response};

use super::judging::Sent;
use super::messages::Notice;
use super::progress::{Conclusion, Progress, Settlement};
use crate::machine::context::Context;
use crate::machine::lease::LeaseEnd;
use crate::machine::outcome::{EntrySource, Outcome};
use crate::policy::{Entry, Listing, Refusal, Verdict};

pub struct Receiving {
    /// The entry without its body.
    pub head: Arc<Entry>,
    pub sent: Sent,
    /// The head of the origin's response.
    pub response: response::Parts,
    pub is_confirmed: bool,
}

impl Receiving {
    /// The headers that were not stored. The first call takes them all.
    fn take_withheld(&mut self) -> HeaderMap {
        self.head.withheld(&std::mem::take(&mut self.response.headers))
    }

    /// Lets the waiters read the body while it arrives.
    pub fn share_early(&mut self, fill: &mut Progress) {
        // The origin must confirm such an entry for each client, so a later one can gain nothing by joining.
        if !self.head.meta.shareable {
            fill.flight.close();
        }
        fill.flight.set_head(self.head.clone());
        fill.notices
            .push(Notice::TellAll { outcome: Outcome::Streaming(self.head.clone()), withheld: self.take_withheld() });
    }

    /// Those who wait still get the body, but it is not stored.
    pub fn on_overflow(mut self, refusal: Refusal, fill: &mut Progress, cx: Context) -> Conclusion {
        fill.notices.push(Notice::NotStored(refusal));
        let (withheld, settlement) = (self.take_withheld(), fill.retire_previous(refusal, cx));
        Conclusion { withheld, settlement, ..Conclusion::new(Outcome::Streaming(self.head)) }
    }

    /// Stores the entry, unless a purge or a change of origin has overtaken it. The waiters get it either way, and
    /// each checks for itself whether it began before that purge.
    pub fn on_complete(mut self, body: Bytes, is_superseded: bool, fill: &mut Progress, cx: Context) -> Conclusion {
        let entry = Arc::new(self.head.with_body(body));
        entry.set_checked(fill.stamp.number);
        let outcome = Outcome::Entry(entry.clone(), EntrySource::Origin { confirmed: self.is_confirmed });
        let mut conclusion = Conclusion { withheld: self.take_withheld(), ..Conclusion::new(outcome) };
        if !is_superseded && cx.memory.purges.verdict(&entry.descriptor(), fill.stamp.number) == Verdict::Valid {
            fill.notices.push(Notice::Stored { entry: entry.clone(), took: cx.now.since(self.sent.at) });
            conclusion.settlement = store(entry, fill, cx);
        }
        conclusion
    }
}

fn store(entry: Arc<Entry>, fill: &Progress, cx: Context) -> Settlement {
    let (memory, request, previous) = (cx.memory, &fill.request, fill.flight.previous());
    if entry.meta.shareable && fill.has_redis && !fill.holds_lease {
        entry.set_listing(Listing::Unleased);
    }
    memory.store(request.read.key, &entry, cx.now);
    memory.note_language(&request.read, &entry);
    previous.as_ref().filter(|previous| previous.id != entry.id).inspect(|previous| memory.retire(previous));
    if entry.meta.shareable {
        fill.note_storable(cx);
        return Settlement::Commit(entry);
    }
    // The origin must confirm it for each client, so it is of no use to waiters or to other nodes.
    fill.note_failed_follow_up(Refusal::Expired, cx);
    memory.set_unshared(entry.id, request.asker(), Some(Refusal::Expired), cx.now);
    Settlement::Release { end: LeaseEnd::Unshared(Refusal::Expired), retired: previous }
}
