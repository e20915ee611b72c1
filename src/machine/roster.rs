//! Who is in the fleet, and how far each member has applied the purge log.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::policy::{Position, Time};

/// A node is a member until it drains or has been silent for this long.
pub const MEMBER_FOR: Duration = Duration::from_secs(30);
/// A longer gap between two of its own heartbeats means that this node was not listening.
const LONGEST_GAP: Duration = Duration::from_secs(3);

/// What a node says of itself in a heartbeat.
#[derive(Clone, Copy, Debug)]
pub struct Heartbeat {
    pub applied: Position,
    /// It may hold entries that Redis has no trace of.
    pub has_unlisted: bool,
    /// It is stopping, and purges need not wait for it.
    pub has_left: bool,
    /// Redis lists the members unless it has this many. Zero asks for the list.
    pub known_size: usize,
}

/// What Redis says to a [`Heartbeat`].
#[derive(Debug, PartialEq)]
pub struct HeartbeatReply {
    /// The position of the log's last record.
    pub head: Position,
    /// Some node may hold entries that Redis has no trace of.
    pub unlisted: bool,
    /// How long ago the log's epoch began.
    pub epoch_age: Duration,
    /// Empty if they were not listed.
    pub members: Vec<ListedMember>,
}

#[derive(Debug, PartialEq)]
pub struct ListedMember {
    pub name: String,
    pub silent_for: Duration,
    /// `None` for a node that has left.
    pub applied: Option<Position>,
}

/// The members that have applied a purge, and those that have not said so.
#[derive(Debug, Default, serde::Serialize)]
pub struct Confirmations {
    pub confirmed: Vec<String>,
    pub unconfirmed: Vec<String>,
}

/// This node's own copy of the roster, which outlives a flush of Redis.
#[derive(Default)]
pub struct Roster {
    members: BTreeMap<String, Member>,
    /// The size of the roster in Redis when it was last listed.
    listed_size: usize,
    listed_at: Time,
    last_heartbeat: Option<Time>,
    has_left: bool,
}

struct Member {
    seen: Time,
    applied: Position,
}

impl Roster {
    /// The members are listed when `wants_list` is set, when their number has changed, and now and then.
    pub fn heartbeat(&self, applied: Position, has_unlisted: bool, wants_list: bool, now: Time) -> Heartbeat {
        let period = Duration::from_millis(20 * self.listed_size as u64).clamp(Duration::from_secs(5), MEMBER_FOR / 2);
        let known_size = if wants_list || now > self.listed_at + period { 0 } else { self.listed_size };
        Heartbeat { applied, has_unlisted, has_left: self.has_left, known_size }
    }

    /// Takes the reply to a heartbeat that was sent at the time `asked`.
    pub fn update(&mut self, listed: &[ListedMember], asked: Time) {
        // The others cannot be called silent for a time in which this node was not listening.
        let gap = self.last_heartbeat.replace(asked).map(|last| asked.since(last)).filter(|gap| *gap > LONGEST_GAP);
        self.members.values_mut().for_each(|member| member.seen = member.seen + gap.unwrap_or_default());
        if listed.is_empty() {
            return;
        }
        (self.listed_size, self.listed_at) = (listed.len(), asked);
        for ListedMember { name, silent_for, applied } in listed {
            let Some(applied) = *applied else {
                self.members.remove(name);
                continue;
            };
            let seen = asked - *silent_for;
            let member = self.members.entry(name.clone()).or_insert(Member { seen, applied });
            *member = Member { seen: seen.max(member.seen), applied };
        }
        self.members.retain(|_, member| asked < member.seen + MEMBER_FOR);
    }

    /// Makes every later heartbeat end this node's membership.
    pub fn leave(&mut self) {
        self.has_left = true;
    }

    /// The last known members.
    pub fn names(&self) -> Vec<String> {
        self.members.keys().cloned().collect()
    }

    /// The number of last known members, and at least this node.
    pub fn size(&self) -> u32 {
        self.members.len().max(1) as u32
    }

    /// Which members had applied the record at `position` when they were last listed.
    pub fn confirmations(&self, position: Position) -> Confirmations {
        // A member in a later epoch may never have seen the record.
        let has_applied = |name: &String| {
            let applied = self.members[name].applied;
            applied.epoch == position.epoch && applied >= position
        };
        let (confirmed, unconfirmed) = self.members.keys().cloned().partition(has_applied);
        Confirmations { confirmed, unconfirmed }
    }
}
