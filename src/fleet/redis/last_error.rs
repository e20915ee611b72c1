//! Remembers what is wrong with a server, for `/status`. An error that keeps recurring is logged only once.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::config::RedisServer;
use crate::events::{self, Kind};

/// Some errors are never cleared, such as the refusal of a full server. They expire when they have not recurred for
/// this long.
const CURRENT_FOR: Duration = Duration::from_secs(15);

#[derive(Default)]
pub struct LastError(Mutex<Option<(String, Instant)>>);

impl LastError {
    pub fn report(&self, server: &RedisServer, cause: impl std::fmt::Display) {
        let text = format!("{server}: {cause}");
        let previous = self.0.lock().replace((text.clone(), Instant::now()));
        if previous.is_none_or(|(previous, when)| previous != text || when.elapsed() > CURRENT_FOR) {
            events::warn(Kind::Redis, "Redis".into(), text);
        }
    }

    pub fn clear(&self) {
        *self.0.lock() = None;
    }

    pub fn current(&self) -> Option<String> {
        self.0.lock().as_ref().filter(|(_, when)| when.elapsed() < CURRENT_FOR).map(|(text, _)| text.clone())
    }
}
