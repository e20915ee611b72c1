//! The purge log, which is one stream that every node follows, and the heartbeats that report how far each node is.

use std::sync::Arc;
use std::time::Duration;

use super::keys::Keys;
use super::redis::{CallClass, Link, RedisCall, RedisReply, Result, Script, script};
use crate::clock;
use crate::machine::{Heartbeat, HeartbeatReply, ListedMember, LogRecord, Logged, MEMBER_FOR, Unavailable};
use crate::policy::{Position, Purge, Selector, Time};

static APPEND: Script = script!(when_full "server", "log", "append");
static BEAT: Script = script!(when_full "server", "log", "beat");

/// The log is trimmed to about this many records.
const KEPT: usize = 100_000;
const BATCH: usize = 1000;

/// The purge log in Redis, as this node uses it.
pub struct FleetLog {
    link: Arc<Link>,
    keys: Keys,
    node: String,
}

impl FleetLog {
    pub(super) fn new(link: Arc<Link>, keys: Keys, node: String) -> FleetLog {
        FleetLog { link, keys, node }
    }

    /// Appends the records, and returns the position of the last. `applied` is how far this node has followed the log.
    /// The records are dated `delay` ago. `urgent` means that a client waits.
    pub async fn append(
        &self,
        records: &[LogRecord],
        applied: Position,
        delay: Duration,
        urgent: bool,
    ) -> Result<Position> {
        let mut logged: Option<Position> = None;
        for batch in records.chunks(BATCH) {
            let call = RedisCall::script(&APPEND, [self.keys.fleet("log")])
                .text(logged.unwrap_or(applied))
                .text(KEPT)
                .text((Time(clock::unix_ms()) - delay).0);
            let call = batch
                .iter()
                .try_fold(call, |call, record| serde_json::to_vec(record).map(|json| call.bytes(json)))
                .map_err(|_| Unavailable)?;
            let position: Position = self
                .link
                .send(call.class(if urgent { CallClass::Urgent } else { CallClass::Normal }))
                .await?
                .parse()?;
            // A new epoch means that Redis may have lost the earlier batches.
            if logged.replace(position).is_some_and(|earlier| earlier.epoch != position.epoch) {
                return Err(Unavailable);
            }
        }
        logged.ok_or(Unavailable)
    }

    /// Returns the next records after `position`. If there are none, it waits up to `wait` for the first.
    pub async fn read(&self, position: Position, wait: Duration) -> Result<Vec<Logged>> {
        let log = self.keys.fleet("log");
        let call = RedisCall::command("XREAD", &log)
            .text("COUNT")
            .text(BATCH)
            .text("BLOCK")
            .ms(wait)
            .text("STREAMS")
            .text(&log)
            .text(position);
        let Some(stream) = self.link.send(call.class(CallClass::Blocking(wait))).await?.list()?.pop() else {
            return Ok(Vec::new());
        };
        let [_, records] = stream.array()?;
        records.list()?.into_iter().map(record).collect()
    }

    /// Reports how far this node has applied the log, and learns where the log ends and which nodes are in the fleet.
    pub async fn heartbeat(&self, heartbeat: Heartbeat) -> Result<HeartbeatReply> {
        let call = RedisCall::script(&BEAT, ["log", "roster", "unlisted"].map(|name| self.keys.fleet(name)))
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
            epoch_age: age.duration()?,
            members: members.list()?.into_iter().map(member).collect::<Result<_>>()?,
        })
    }
}

fn member(reply: RedisReply) -> Result<ListedMember> {
    let [name, silent, applied] = reply.array()?;
    Ok(ListedMember { name: name.parse()?, silent_for: silent.duration()?, applied: applied.parse().ok() })
}

fn record(reply: RedisReply) -> Result<Logged> {
    let [position, fields] = reply.array()?;
    let fields = fields.list()?;
    let record = fields.last().and_then(|json| serde_json::from_slice(json.bytes().ok()?).ok());
    let written = fields.chunks_exact(2).find(|field| field[0].text().is_ok_and(|name| name == "t"));
    let written = written.and_then(|field| field[1].parse().ok());
    Ok(Logged {
        position: position.parse()?,
        // A record that cannot be parsed might purge anything, so it is treated as a purge of everything.
        record: record.unwrap_or(LogRecord::Purge(Purge { selector: Selector::Everything, soft: false })),
        age: written.map(|written| Time(clock::unix_ms()).since(Time(written))),
    })
}
