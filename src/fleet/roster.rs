//! Heartbeats: each node reports how far it has applied the purge log, and learns who else is there.

use super::call::{Call, Reply, Script, script};
use super::{Fleet, Result};
use crate::machine::{Heartbeat, HeartbeatReply, ListedMember, MEMBER_FOR};

static BEAT: Script = script!(when_full "server", "log", "beat");

impl Fleet {
    pub async fn heartbeat(&self, heartbeat: Heartbeat) -> Result<HeartbeatReply> {
        let call = Call::script(&BEAT, ["log", "roster", "unlisted"].map(|name| self.keys.fleet(name)))
            .text(&self.node)
            .text(heartbeat.applied)
            .text(if heartbeat.has_left { "left" } else { "" })
            .flag(heartbeat.has_unlisted)
            .text(heartbeat.known_size)
            .ms(MEMBER_FOR);
        let [head, unlisted, members, age] = self.link.send(call).await?.array()?;
        Ok(HeartbeatReply {
            head: head.parse()?,
            unlisted: unlisted.int()? == 1,
            epoch_age: age.span()?,
            members: members.list()?.into_iter().map(member).collect::<Result<_>>()?,
        })
    }

    /// The number of last known members, and at least this node.
    pub fn size(&self) -> u32 {
        self.roster.lock().size()
    }
}

fn member(reply: Reply) -> Result<ListedMember> {
    let [name, silent, applied] = reply.array()?;
    Ok(ListedMember { name: name.parse()?, silent_for: silent.span()?, applied: applied.parse().ok() })
}
