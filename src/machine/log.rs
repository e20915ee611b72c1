//! The records of the purge log, which is one stream in Redis that every node follows.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::policy::{Position, Purge};

/// Its JSON is part of stored format 1.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LogRecord {
    /// The first record of an epoch.
    Epoch,
    Purge(Purge),
    Reached(Reached),
}

/// Some node had applied an earlier epoch this far. A node that had not has missed a purge.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reached {
    pub position: Position,
    /// The last records up to there, so that a node that is a little behind need not drop everything.
    pub tail: Vec<Purge>,
}

/// A record as it is read from the log.
pub struct Logged {
    pub position: Position,
    pub record: LogRecord,
    /// How long ago it was written, by the clocks of its node and this one. Format 1 does not say.
    pub age: Option<Duration>,
}
