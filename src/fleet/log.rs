//! The purge log: one stream that every node follows.

use std::time::Duration;

use super::call::{Call, Pace, Reply, Script, script};
use super::{Fleet, Result, Unavailable};
use crate::clock;
use crate::machine::{LogRecord, Logged};
use crate::policy::{Position, Purge, Selector, Time};

static APPEND: Script = script!(when_full "server", "log", "append");

const KEPT: usize = 100_000;
const BATCH: usize = 1000;

impl Fleet {
    /// Returns the position of the last record. `applied` is how far this node has followed the log.
    pub async fn append(&self, records: &[LogRecord], applied: Position, urgent: bool) -> Result<Position> {
        let mut logged: Option<Position> = None;
        for batch in records.chunks(BATCH) {
            let call = Call::script(&APPEND, [self.keys.fleet("log")])
                .text(logged.unwrap_or(applied))
                .text(KEPT)
                .text(clock::unix_ms());
            let call = batch
                .iter()
                .try_fold(call, |call, record| serde_json::to_vec(record).map(|json| call.bytes(json)))
                .map_err(|_| Unavailable)?;
            let position: Position =
                self.link.send(call.pace(if urgent { Pace::Urgent } else { Pace::Patient })).await?.parse()?;
            // The earlier batches went with their epoch.
            if logged.replace(position).is_some_and(|earlier| earlier.epoch != position.epoch) {
                return Err(Unavailable);
            }
        }
        logged.ok_or(Unavailable)
    }

    /// The next records after `position`, waiting this long for the first.
    pub async fn read_log(&self, position: Position, wait: Duration) -> Result<Vec<Logged>> {
        let log = self.keys.fleet("log");
        let call = Call::command("XREAD", &log)
            .text("COUNT")
            .text(BATCH)
            .text("BLOCK")
            .ms(wait)
            .text("STREAMS")
            .text(&log)
            .text(position);
        let Some(stream) = self.link.send(call.pace(Pace::Blocking(wait))).await?.list()?.pop() else {
            return Ok(Vec::new());
        };
        let [_, records] = stream.array()?;
        records.list()?.into_iter().map(record).collect()
    }
}

fn record(reply: Reply) -> Result<Logged> {
    let [position, fields] = reply.array()?;
    let fields = fields.list()?;
    let record = fields.last().and_then(|json| serde_json::from_slice(json.bytes().ok()?).ok());
    let written = fields.chunks_exact(2).find(|field| field[0].text().is_ok_and(|name| name == "t"));
    let written = written.and_then(|field| field[1].parse().ok());
    Ok(Logged {
        position: position.parse()?,
        // What cannot be read may be a purge of anything.
        record: record.unwrap_or(LogRecord::Purge(Purge { selector: Selector::Everything, soft: false })),
        age: written.map(|written| Time(clock::unix_ms()).since(Time(written))),
    })
}
