//! Notices when a master of a Cluster has lost keys.
//!
//! Each master holds a marker key, whose value changes after a restart, a failover or a flush. Outside a Cluster this
//! is not needed: the only master holds the purge log, and the log's epoch shows the same events.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;

use super::call::RedisCall;
use super::checks::send_unless_moved;
use super::connection::RedisConnection;
use super::context::LinkContext;
use super::error::RedisError;
use super::script::{Script, script};
use crate::clock;
use crate::policy::Time;

static MARK: Script = script!(when_full "server", "mark");

/// Watches the marker of one master.
#[derive(Default)]
pub struct LossDetector(Mutex<MarkerState>);

#[derive(Default)]
struct MarkerState {
    /// The marker's value when it was last read.
    value: Option<String>,
    doubted_until: Time,
}

impl LossDetector {
    /// Reads the marker at `key`, and reports a loss to the context if its value has changed.
    pub async fn check(
        &self,
        connection: &RedisConnection,
        context: &LinkContext,
        key: String,
    ) -> Result<(), RedisError> {
        let Some(reply) = send_unless_moved(connection, context, &RedisCall::script(&MARK, [key])).await? else {
            self.0.lock().doubted_until = clock::now() + context.doubt_lasts;
            return Ok(());
        };
        let [value, age, evicts] = reply.array()?;
        let (value, age) =
            (value.parse::<String>()?, if evicts.int()? == 1 { Duration::ZERO } else { age.duration()? });
        let mut state = self.0.lock();
        state.doubted_until = clock::now() + context.doubt_lasts.saturating_sub(age);
        if state.value.replace(value.clone()).is_some_and(|earlier| earlier != value) {
            context.lost.store(true, Relaxed);
        }
        Ok(())
    }

    /// Whether the master evicts keys, or has recently lost some.
    pub fn in_doubt(&self) -> bool {
        clock::now() < self.0.lock().doubted_until
    }
}
