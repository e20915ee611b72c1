//! A model of the scripts `src/fleet/lua/segment_*.lua`. `segment_contract.rs` holds the two to the same answers.

use std::collections::{BTreeMap, VecDeque};

use herdgate::fleet::SegmentLookup;
use herdgate::machine::LEASE_LASTS;
use herdgate::policy::{Segment, SegmentId};

use crate::random;

#[derive(Clone, Copy)]
struct SegmentHold {
    token: u64,
    is_wanted: bool,
    expires: i64,
}

#[derive(Clone, Default)]
pub struct SegmentKeys {
    /// The oldest come first. They all expire together.
    stored: VecDeque<(SegmentId, Segment)>,
    expires: i64,
    claims: BTreeMap<(u64, u32), SegmentHold>,
    /// The bodies whose claims have ended or become wanted, for the network to announce.
    pub published: Vec<u64>,
}

impl SegmentKeys {
    /// Drops the oldest segments, as other bodies would, and some claims.
    pub fn evict_some(&mut self) {
        if !self.stored.is_empty() {
            self.stored.drain(..=random::below(self.stored.len()));
        }
        self.claims.retain(|_, _| !random::one_in(4));
    }

    fn get(&self, id: SegmentId, now: i64) -> Option<&Segment> {
        self.stored.iter().rev().find(|(stored, _)| *stored == id && now <= self.expires).map(|(_, segment)| segment)
    }

    fn claim_on(&mut self, id: SegmentId, now: i64) -> Option<&mut SegmentHold> {
        self.claims.get_mut(&(id.body, id.index)).filter(|claim| now <= claim.expires)
    }

    fn hold(&mut self, id: SegmentId, token: u64, now: i64) -> bool {
        let is_wanted = match self.claim_on(id, now) {
            Some(claim) if claim.token != token => return false,
            claim => claim.is_some_and(|claim| claim.is_wanted),
        };
        let expires = now + LEASE_LASTS.as_millis() as i64;
        self.claims.insert((id.body, id.index), SegmentHold { token, is_wanted, expires });
        is_wanted
    }

    fn end_claim(&mut self, id: SegmentId, now: i64) -> bool {
        let is_wanted = self.claim_on(id, now).is_some_and(|claim| claim.is_wanted);
        self.claims.remove(&(id.body, id.index));
        self.published.extend(is_wanted.then_some(id.body));
        is_wanted
    }

    pub fn look_up(&mut self, id: SegmentId, token: Option<u64>, now: i64) -> SegmentLookup {
        if let Some(segment) = self.get(id, now) {
            return SegmentLookup::Found(segment.clone());
        }
        if let Some(claim) = self.claim_on(id, now).filter(|claim| Some(claim.token) != token) {
            let was_wanted = std::mem::replace(&mut claim.is_wanted, true);
            self.published.extend((!was_wanted).then_some(id.body));
            return SegmentLookup::Coming;
        }
        if let Some(token) = token {
            self.hold(id, token, now);
        }
        SegmentLookup::Absent
    }

    /// Returns whether a reader on another node waits.
    pub fn claim(&mut self, id: SegmentId, token: u64, now: i64) -> bool {
        self.get(id, now).is_none() && self.hold(id, token, now)
    }

    pub fn release(&mut self, id: SegmentId, token: u64, now: i64) {
        if self.claim_on(id, now).is_some_and(|claim| claim.token == token) {
            self.end_claim(id, now);
        }
    }

    /// Keeps at most `most` segments, for at least `lasts`. Returns whether a reader on another node has waited.
    pub fn store(
        &mut self,
        (id, segment): (SegmentId, Segment),
        next: Option<SegmentId>,
        token: u64,
        (most, lasts): (usize, i64),
        now: i64,
    ) -> bool {
        self.stored.retain(|(stored, _)| *stored != id && now <= self.expires);
        self.stored.push_back((id, segment));
        self.stored.drain(..self.stored.len().saturating_sub(most));
        self.expires = self.expires.max(now + lasts);
        if let Some(next) = next {
            self.hold(next, token, now);
        }
        self.end_claim(id, now)
    }
}
