//! Who is in the fleet, and how far each member has applied the purge log.

use std::collections::BTreeMap;
use std::time::Duration;

use super::call::{Call, Script, script};
use super::{Fleet, Result};
use crate::clock;
use crate::policy::{Position, Time};

static BEAT: Script = script!(when_full "server", "log", "beat");

/// A node is a member until it drains or has been silent for this long.
const MEMBER_FOR: Duration = Duration::from_secs(30);

/// This node's own copy, which outlives a flush of Redis.
#[derive(Default)]
pub struct Roster {
    members: BTreeMap<String, Member>,
    /// The size of the roster in Redis when it was last listed, and when that was.
    listed: (usize, Time),
    last_beat: Option<Time>,
    left: bool,
}

struct Member {
    seen: Time,
    position: Position,
}

/// What a node says of itself.
#[derive(Clone, Copy)]
pub struct Report {
    pub applied: Position,
    /// It may hold entries that Redis has no trace of.
    pub has_unlisted: bool,
}

pub struct Beat {
    pub head: Position,
    /// Some node may hold entries that Redis has no trace of.
    pub unlisted: bool,
    /// How long ago the log's epoch began.
    pub epoch_age: Duration,
}

impl Fleet {
    /// The roster is read when `list` is set, when its size has changed, and now and then.
    pub async fn beat(&self, report: Report, list: bool) -> Result<Beat> {
        let asked = clock::now();
        let (known_size, left) = {
            let Roster { listed: (size, when), left, .. } = *self.roster.lock();
            let period = Duration::from_millis(20 * size as u64).clamp(Duration::from_secs(5), MEMBER_FOR / 2);
            (if list || asked > when + period { 0 } else { size }, left)
        };
        let call = Call::script(&BEAT, ["log", "roster", "unlisted"].map(|name| self.keys.fleet(name)));
        let call =
            call.text(&self.node).text(report.applied).text(if left { "left" } else { "" }).flag(report.has_unlisted);
        let [head, unlisted, listed, age] = self.link.send(call.text(known_size).ms(MEMBER_FOR)).await?.array()?;

        let mut roster = self.roster.lock();
        // The others cannot be called silent for a time in which this node was not listening.
        let deaf =
            roster.last_beat.replace(asked).map(|last| asked.since(last)).filter(|gap| *gap > Duration::from_secs(3));
        roster.members.values_mut().for_each(|member| member.seen = member.seen + deaf.unwrap_or_default());
        let listed = listed.list()?;
        if !listed.is_empty() {
            roster.listed = (listed.len(), asked);
            for member in listed {
                let [name, silent, position] = member.array()?;
                let seen = asked - silent.span()?;
                match position.parse() {
                    Ok(position) => {
                        let member = roster.members.entry(name.parse()?).or_insert(Member { seen, position });
                        *member = Member { seen: seen.max(member.seen), position };
                    }
                    Err(_) => drop(roster.members.remove(name.text()?)),
                }
            }
            roster.members.retain(|_, member| asked < member.seen + MEMBER_FOR);
        }
        Ok(Beat { head: head.parse()?, unlisted: unlisted.int()? == 1, epoch_age: age.span()? })
    }

    /// Ends this node's membership, so that purges do not wait for it.
    pub async fn leave(&self, report: Report) -> Result<()> {
        self.roster.lock().left = true;
        self.beat(report, false).await.map(drop)
    }

    /// The last known members.
    pub fn members(&self) -> Vec<String> {
        self.roster.lock().members.keys().cloned().collect()
    }

    /// The number of last known members, and at least this node.
    pub fn size(&self) -> u32 {
        self.roster.lock().members.len().max(1) as u32
    }

    /// The members that had applied the record at `position` when last listed, and those that had not.
    pub fn confirmations(&self, position: Position) -> (Vec<String>, Vec<String>) {
        let roster = self.roster.lock();
        // A member in a later epoch may never have seen the record.
        let has_applied = |name: &String| {
            roster.members[name].position.epoch == position.epoch && roster.members[name].position >= position
        };
        roster.members.keys().cloned().partition(has_applied)
    }
}
