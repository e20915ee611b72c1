//! The promises about a body that is kept in segments. They judge by the origin's records.

use std::ops::{Range, RangeInclusive};

use crate::executor::now;
use crate::large::{self, Serving};
use crate::node::Node;
use crate::origin::Fetch;
use crate::trace::require;

/// What one client has had of a large body.
pub struct BodyWatch<'a> {
    node: &'a Node,
    /// The fetch that made the head.
    head: Fetch,
    serving: Serving,
    part: Option<Range<u64>>,
    offset: u64,
    /// The versions that all its bytes so far belong to.
    versions: RangeInclusive<u32>,
    began: i64,
    floor: u64,
}

impl<'a> BodyWatch<'a> {
    pub fn begin(node: &'a Node, head: Fetch, part: Option<Range<u64>>) -> Self {
        let serving = head.question.resource().serving.expect("only a large body is segmented");
        // A head without a validator suits a later body as well, provided that the client gets no byte of another.
        let versions = head.version..=if serving.has_validator() { head.version } else { u32::MAX };
        let (offset, floor) =
            (part.as_ref().map_or(0, |part| part.start), node.promised.borrow()[head.question.resource].floor);
        BodyWatch { node, head, serving, part, offset, versions, began: now(), floor }
    }

    fn describe(&self) -> String {
        let BodyWatch { node, head, part, offset, versions, .. } = self;
        format!(
            "{} at byte {offset} of {} (part {part:?}), after bytes of versions {versions:?}",
            node.name, head.question
        )
    }

    pub fn piece(&mut self, data: &[u8]) {
        if data.is_empty() {
            return;
        }
        let found = large::versions_with(data, self.head.question.resource, self.offset);
        let common =
            found.clone().map(|it| *it.start().max(self.versions.start())..=*it.end().min(self.versions.end()));
        let common = common.filter(|common| !common.is_empty());
        require!(common.is_some(), "right bytes", "{} sent bytes of {found:?}", self.describe());
        self.versions = common.unwrap_or(self.versions.clone());
        self.offset += data.len() as u64;
    }

    pub fn clean_end(&self) {
        let length = self.part.as_ref().map_or(self.serving.length(*self.versions.start()), |part| part.end);
        require!(self.offset == length, "no clean end", "{} ended a body cleanly", self.describe());
        self.count();
    }

    pub fn cut(&self) {
        let (world, resource) = (&self.node.world, self.head.question.resource);
        let has_changed = world.origin.version(resource) != self.head.version;
        let is_purged = self.serving.is_resumable() && world.may_have_purged(resource, self.head.began);
        let has_failed = world.origin.failed[resource].get() >= Some(self.began);
        let is_excused = has_failed || (world.may_lack_segments.get() && (has_changed || is_purged));
        require!(is_excused, "no needless cut", "{} cut a body", self.describe());
        world.counts.borrow_mut().cut += 1;
        self.count();
    }

    fn count(&self) {
        let mut counts = self.node.world.counts.borrow_mut();
        counts.segmented += 1;
        counts.purged_midway += u64::from(self.node.promised.borrow()[self.head.question.resource].floor > self.floor);
    }
}

/// Checks a fetch for the missing segments of a body. Until something can have lost one, the fill must be enough.
pub fn refetch(node: &Node, body: u64, number: usize) {
    let world = &node.world;
    require!(world.may_lack_segments.get(), "one download", "{} began fetch {number} for segments", node.name);
    let was_killed = world.downloaders.borrow().get(&body).is_some_and(|number| world.killed.borrow().contains(number));
    let mut counts = world.counts.borrow_mut();
    counts.refetches += 1;
    counts.takeovers += u64::from(was_killed);
}
