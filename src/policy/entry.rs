//! A stored response with its deadlines.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU8, AtomicU32, AtomicU64};
use std::time::Duration;

use bytes::Bytes;
use http::StatusCode;
use http::header::{HeaderMap, HeaderName, HeaderValue};
use smallvec::SmallVec;

use super::descriptor::{CacheMeta, Descriptor};
use super::encoding::append;
use super::{Audience, EntryBody, Id, Time};

/// An entry counts as in use, and is refreshed ahead, if it gets a hit within this time before its refresh is due and
/// in the second half of its lifetime.
const IN_USE_WITHIN: Duration = Duration::from_secs(30);

#[derive(Debug, PartialEq)]
pub struct Lifetimes {
    /// When its Age was zero.
    pub born: Time,
    pub fresh_until: Time,
    pub expires: Time,
    pub stale: Duration,
    pub stale_if_error: Duration,
    /// How long before `fresh_until` it is refreshed if in use; zero for never.
    pub lead: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Fresh,
    /// Served at once while it is refreshed.
    Stale,
    /// Served only if the origin fails.
    Fallback,
    /// It cannot be served, but its ETag or Last-Modified can still be used to revalidate it.
    Spent,
}

/// Whether a write on another node can tell from Redis that this entry exists.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr)]
#[repr(u8)]
pub enum Listing {
    Listed,
    Unlisted,
    /// Unlisted, and fetched without a lease, so this node may have missed a write on another node.
    Unleased,
}

/// A stored response. The response itself never changes. The atomic fields hold what this node has learnt about it
/// since, such as its hits and the purges that it has been checked against.
#[derive(Debug)]
pub struct Entry {
    pub id: Id,
    pub meta: CacheMeta,
    pub body: EntryBody,
    /// The lengths of the encoded [`Audience`] and [`Descriptor`], those two, and the encoded header fields. Decoded,
    /// an audience would cost 40 bytes, and a `HeaderMap` over 100 for each field.
    head: Box<[u8]>,
    born: Time,
    expires: Time,
    stale_ms: u32,
    stale_if_error_ms: u32,
    lead_ms: u32,
    fresh_until: AtomicI64,
    next_refresh: AtomicI64,
    checked: AtomicU64,
    hits: AtomicU32,
    failures: AtomicU8,
    listing: AtomicU8,
    wanted: AtomicBool,
    softened: AtomicBool,
}

fn millis(span: Duration) -> u32 {
    u32::try_from(span.as_millis()).unwrap_or(u32::MAX)
}

fn span(millis: u32) -> Duration {
    Duration::from_millis(millis.into())
}

/// A head begins with one byte for the length of the audience, and four for that of the descriptor.
const LENGTHS: usize = 5;

/// The descriptor and the fields are already encoded.
pub(super) fn encode_head(audience: Audience, (descriptor, fields): (&[u8], &[u8])) -> Box<[u8]> {
    let audience = append(Vec::with_capacity(size_of::<Audience>()), &audience);
    let descriptor_length = (descriptor.len() as u32).to_le_bytes();
    [&[audience.len() as u8][..], &descriptor_length, &audience, descriptor, fields].concat().into()
}

/// Whether a field of a 206 is about that part alone (RFC 9530 §2).
pub(super) fn describes_part(name: &str) -> bool {
    matches!(name, "content-range" | "content-digest" | "content-md5")
}

pub(super) fn decode_fields(mut rest: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    std::iter::from_fn(move || {
        let field;
        (field, rest) = postcard::take_from_bytes(rest).ok()?;
        Some(field)
    })
}

impl Entry {
    pub(super) fn new<'a>(
        id: Id,
        meta: CacheMeta,
        lifetimes: &Lifetimes,
        (audience, descriptor): (Audience, &Descriptor),
        fields: impl Iterator<Item = (&'a str, &'a [u8])>,
        body: EntryBody,
    ) -> Entry {
        let mut head = append(Vec::with_capacity(512), descriptor);
        let fields_at = head.len();
        head = fields.fold(head, |head, (name, value)| append(head, &(name, serde_bytes::Bytes::new(value))));
        Entry::from_parts(id, meta, lifetimes, encode_head(audience, head.split_at(fields_at)), body)
    }

    /// `head` comes from [`encode_head`].
    pub(super) fn from_parts(
        id: Id,
        meta: CacheMeta,
        lifetimes: &Lifetimes,
        head: Box<[u8]>,
        body: EntryBody,
    ) -> Entry {
        let &Lifetimes { born, fresh_until, expires, lead, .. } = lifetimes;
        let notice =
            if lead.is_zero() { lead } else { (lead + IN_USE_WITHIN).min(fresh_until.since(born) / 2).max(lead) };
        Entry {
            id,
            meta,
            body,
            head,
            born,
            expires,
            stale_ms: millis(lifetimes.stale),
            stale_if_error_ms: millis(lifetimes.stale_if_error),
            lead_ms: millis(lead),
            fresh_until: fresh_until.0.into(),
            next_refresh: (fresh_until - notice).0.into(),
            checked: 0.into(),
            hits: 0.into(),
            failures: 0.into(),
            listing: (Listing::Listed as u8).into(),
            wanted: false.into(),
            softened: false.into(),
        }
    }

    /// A copy of this entry with `body` as its body. Hits, failures and the other local state start afresh.
    pub fn with_body(&self, body: EntryBody) -> Entry {
        Entry::from_parts(self.id, self.meta, &self.lifetimes(), self.head.clone(), body)
    }

    pub fn set_audience(&mut self, audience: Audience) {
        self.head = encode_head(audience, self.head());
    }

    /// Which of the requests with its key may be given it.
    pub fn audience(&self) -> Audience {
        postcard::from_bytes(self.head.get(LENGTHS..).unwrap_or_default()).unwrap_or_default()
    }

    pub fn status(&self) -> StatusCode {
        StatusCode::from_u16(self.meta.status).unwrap_or(StatusCode::BAD_GATEWAY)
    }

    /// The encoded [`Descriptor`], and the encoded header fields.
    pub(super) fn head(&self) -> (&[u8], &[u8]) {
        let parts = self.head.split_first_chunk::<LENGTHS>().and_then(|(&[audience, descriptor @ ..], rest)| {
            rest.get(usize::from(audience)..)?.split_at_checked(u32::from_le_bytes(descriptor) as usize)
        });
        parts.unwrap_or_default()
    }

    pub fn descriptor(&self) -> Descriptor<'_> {
        Descriptor::decode(self.encoded_descriptor()).unwrap_or_default()
    }

    /// For [`Descriptor::decode`].
    pub fn encoded_descriptor(&self) -> &[u8] {
        self.head().0
    }

    pub fn field(&self, name: &HeaderName) -> Option<&[u8]> {
        decode_fields(self.head().1).find(|(stored, _)| *stored == name.as_str().as_bytes()).map(|(_, value)| value)
    }

    pub fn append_headers(&self, headers: &mut HeaderMap) {
        let fields = Bytes::copy_from_slice(self.head().1);
        for (name, value) in decode_fields(&fields) {
            if let (Ok(name), Ok(value)) =
                (HeaderName::from_lowercase(name), HeaderValue::from_maybe_shared(fields.slice_ref(value)))
            {
                // A map that is full drops the field, where `append` would panic.
                let _ = headers.try_append(name, value);
            }
        }
    }

    pub fn headers(&self) -> HeaderMap {
        let mut headers = HeaderMap::new();
        self.append_headers(&mut headers);
        headers
    }

    /// Those of the origin's headers that were not stored, and are for the first client only.
    pub fn withheld(&self, from_origin: &HeaderMap) -> HeaderMap {
        let stored: SmallVec<[&[u8]; 16]> = decode_fields(self.head().1).map(|(name, _)| name).collect();
        let is_dropped = |name: &str| {
            matches!(name, "age" | "content-length" | "herdgate-replicas")
                || (self.body.manifest().is_some() && describes_part(name))
        };
        let is_withheld = |name: &str| !(self.meta.replaced || is_dropped(name) || stored.contains(&name.as_bytes()));
        let withheld = from_origin.iter().filter(|(name, _)| is_withheld(name.as_str()));
        withheld.map(|(name, value)| (name.clone(), value.clone())).collect()
    }

    /// The bytes of its key, headers and body, without any segments.
    pub fn size(&self) -> usize {
        self.head.len() + self.body.inline().len()
    }

    pub fn lifetimes(&self) -> Lifetimes {
        Lifetimes {
            born: self.born,
            fresh_until: self.fresh_until(),
            expires: self.expires,
            stale: span(self.stale_ms),
            stale_if_error: span(self.stale_if_error_ms),
            lead: span(self.lead_ms),
        }
    }

    pub fn fresh_until(&self) -> Time {
        Time(self.fresh_until.load(Relaxed))
    }

    pub fn expires(&self) -> Time {
        self.expires
    }

    pub fn age(&self, now: Time) -> u64 {
        now.since(self.born).as_secs()
    }

    pub fn state(&self, now: Time) -> State {
        let fresh_until = self.fresh_until();
        // Another thread may have applied a soft purge with a clock reading that is later than `now`.
        let now = if self.is_softened() { now.max(fresh_until) } else { now };
        if now < fresh_until {
            State::Fresh
        } else if now < fresh_until + span(self.stale_ms) {
            State::Stale
        } else if self.serves_on_error(now) {
            State::Fallback
        } else {
            State::Spent
        }
    }

    /// Whether it may be served without asking the origin first.
    pub fn is_usable(&self, now: Time) -> bool {
        matches!(self.state(now), State::Fresh | State::Stale)
    }

    pub fn serves_on_error(&self, now: Time) -> bool {
        now < self.fresh_until() + span(self.stale_ms.max(self.stale_if_error_ms))
    }

    pub fn shorten(&self, fresh_until: Time) {
        if self.fresh_until.fetch_min(fresh_until.0, Relaxed) > fresh_until.0 {
            self.next_refresh.fetch_min((fresh_until - span(self.lead_ms)).0, Relaxed);
        }
    }

    /// Applies a soft purge.
    pub fn soften(&self, now: Time) {
        self.softened.store(true, Relaxed);
        self.shorten(now);
    }

    pub fn is_softened(&self) -> bool {
        self.softened.load(Relaxed)
    }

    /// Notes that it has been read before, here or on another node.
    pub fn mark_wanted(&self) {
        self.wanted.store(true, Relaxed);
    }

    /// When to refresh the entry, if this hit is the one that should ask for it.
    pub fn claim_refresh(&self, now: Time) -> Option<Time> {
        let read_before = self.wanted.load(Relaxed) || self.wanted.swap(true, Relaxed);
        let next = self.next_refresh.load(Relaxed);
        let fresh_until = self.fresh_until();
        if now.0 < next || (now < fresh_until && !read_before) {
            return None;
        }
        let due = now.max(fresh_until - span(self.lead_ms));
        // A refresh may be dropped from a full queue, so a later hit asks again.
        let again = due + Duration::from_secs(1);
        self.next_refresh.compare_exchange(next, again.0, Relaxed, Relaxed).ok().map(|_| due)
    }

    /// Failed refreshes in a row.
    pub fn failures(&self) -> u8 {
        self.failures.load(Relaxed)
    }

    pub fn back_off(&self, until: Time) {
        self.failures.store(self.failures().saturating_add(1), Relaxed);
        self.next_refresh.store(until.0, Relaxed);
    }

    /// The number of the latest purge on this node that the entry has been checked against.
    pub fn checked(&self) -> u64 {
        self.checked.load(Acquire)
    }

    pub fn set_checked(&self, count: u64) {
        self.checked.fetch_max(count, Release);
    }

    /// Returns the count before this hit.
    pub fn count_hit(&self) -> u32 {
        self.hits.fetch_add(1, Relaxed)
    }

    pub fn take_hits(&self) -> u32 {
        self.hits.swap(0, Relaxed)
    }

    pub fn listing(&self) -> Listing {
        Listing::from_repr(self.listing.load(Relaxed)).unwrap_or(Listing::Unleased)
    }

    pub fn set_listing(&self, listing: Listing) {
        self.listing.store(listing as u8, Relaxed);
    }
}
