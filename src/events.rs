//! The latest things that happened on this node, for the admin API and the log.

use std::collections::VecDeque;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;
use serde::{Serialize, Serializer};
use strum::EnumCount;

const KEPT: usize = 256;
const LONGEST_SUBJECT: usize = 512;
/// A fault can repeat with every request, so each kind of event is logged at most this often.
const LOGGED_EVERY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, strum::EnumCount)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Fill,
    Purge,
    Failure,
    Redis,
    Reload,
    /// Advice on a setting that would give more hits.
    Advice,
}

#[derive(Clone, Debug, Serialize)]
pub struct Event {
    pub seq: u64,
    #[serde(serialize_with = "rfc3339")]
    time: SystemTime,
    kind: Kind,
    subject: String,
    detail: String,
}

fn rfc3339<S: Serializer>(time: &SystemTime, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&humantime::format_rfc3339_millis(*time))
}

static LATEST: Mutex<VecDeque<Event>> = Mutex::new(VecDeque::new());
/// For each kind, when it was last logged and how many were left out since.
static LOGGED: Mutex<[(Option<Instant>, u64); Kind::COUNT]> = Mutex::new([(None, 0); Kind::COUNT]);

pub fn record(kind: Kind, mut subject: String, detail: String) {
    subject.truncate(subject.floor_char_boundary(LONGEST_SUBJECT));
    subject.shrink_to(LONGEST_SUBJECT);
    let mut latest = LATEST.lock();
    let seq = latest.back().map_or(1, |last| last.seq + 1);
    if latest.len() == KEPT {
        latest.pop_front();
    }
    latest.push_back(Event { seq, time: SystemTime::now(), kind, subject, detail });
}

/// Records a fault, and logs it unless one of its kind has just been logged.
pub fn warn(kind: Kind, subject: String, detail: String) {
    let left_out = {
        let (last, left_out) = &mut LOGGED.lock()[kind as usize];
        if last.is_some_and(|last| last.elapsed() < LOGGED_EVERY) {
            *left_out += 1;
            None
        } else {
            *last = Some(Instant::now());
            Some(std::mem::take(left_out))
        }
    };
    if let Some(left_out) = left_out {
        tracing::warn!(subject, similar_left_out = (left_out > 0).then_some(left_out), "{detail}");
    }
    record(kind, subject, detail);
}

/// The events whose `seq` is above this one, oldest first.
pub fn after(seq: u64) -> Vec<Event> {
    LATEST.lock().iter().filter(|event| event.seq > seq).cloned().collect()
}
