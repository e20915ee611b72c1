//! The `Receiving` phase: take in the body of a response that can be stored, and store it.
//!
//! A large body is not waited for. Its entry is stored at once, and its readers follow the download.

use std::sync::Arc;

use http::{HeaderMap, response};

use super::judging::Sent;
use super::messages::{FillCommand, Notice};
use super::progress::{Conclusion, Progress, Settlement};
use crate::body::Body;
use crate::machine::context::Context;
use crate::machine::lease::LeaseEnd;
use crate::machine::outcome::{EntrySource, Outcome};
use crate::policy::{Entry, EntryBody, LARGEST_WHOLE, Listing, Manifest, Refusal, Verdict, segments};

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

    /// Whether the body may be kept in segments if it turns out to be large.
    pub fn may_segment(&self, fill: &Progress) -> bool {
        let meta = self.head.meta;
        meta.status == 200 && meta.shareable && segments::are_possible(&fill.request.read, fill.request.rules())
    }

    /// How to read the body that has come with the head.
    pub fn take_in(&self, body: Body, fill: &Progress) -> FillCommand {
        let Some(manifest) = self.head.body.manifest() else {
            let is_new = !self.is_confirmed && self.may_segment(fill);
            let limit = if is_new { LARGEST_WHOLE } else { fill.request.rules().whole_size };
            return FillCommand::Receive { body, limit };
        };
        let indexes = segments::held_by(self.response.status, &self.response.headers, manifest);
        FillCommand::Download { head: self.head.clone(), body: Some(body), indexes }
    }

    /// A body of undeclared length has turned out to be large.
    pub fn go_on_in_segments(&self, fill: &Progress) -> FillCommand {
        let manifest = Manifest { id: self.head.meta.version, length: None, is_resumable: false };
        let head = self.head.with_body(EntryBody::Segmented(manifest));
        head.set_checked(fill.stamp.number);
        FillCommand::Download { head: head.into(), body: None, indexes: 0..u32::MAX }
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
    pub fn on_complete(mut self, body: EntryBody, is_superseded: bool, fill: &mut Progress, cx: Context) -> Conclusion {
        // A 304 confirms the segments of the old copy.
        let confirmed = self.sent.request.validated_manifest().filter(|_| self.is_confirmed);
        let body = confirmed.map_or(body, EntryBody::Segmented);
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
