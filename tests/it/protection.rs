//! Refreshing in the background, and all that shields the origin.

mod ahead;
mod failing;
mod jobs;
mod limits;
mod penetration;
mod rate_limits;
mod schedules;

use std::sync::{Arc, Mutex};
use std::time::Instant;

use serde_json::json;

use crate::support::{Call, HOST, Node, Origin, Reply, eventually, eventually_some};

/// Queues a target, which may hold ranges.
#[track_caller]
fn refresh(node: &Node, target: &str, priority: &str) {
    let body = json!({"urls": [format!("http://{HOST}{target}")], "priority": priority});
    let response = node.admin_post("/refresh", body);
    assert_eq!(response.status, 202, "{response:?}");
}

#[track_caller]
fn await_total(origin: &Origin, calls: usize) {
    eventually(&format!("the origin has {calls} calls"), || origin.total_calls() >= calls);
}

/// When the origin was asked for what. Tests put only lower bounds on these times, which no busy machine can break.
#[derive(Default)]
struct CallTimes(Arc<Mutex<Vec<(String, Instant)>>>);

impl CallTimes {
    /// Starts an origin, and forgets the calls of any earlier one.
    fn origin(&self, script: impl Fn(&Call) -> Reply + Send + Sync + 'static) -> Origin {
        let log = self.0.clone();
        log.lock().unwrap().clear();
        Origin::start(move |call| {
            log.lock().unwrap().push((call.target.clone(), Instant::now()));
            script(call)
        })
    }

    /// The seconds between the first `count + 1` calls for a target. Waits for them.
    #[track_caller]
    fn gaps(&self, target: &str, count: usize) -> Vec<f64> {
        eventually_some(&format!("{target} is asked for {count} more times"), || {
            let log = self.0.lock().unwrap();
            let times: Vec<_> = log.iter().filter(|(asked, _)| asked == target).map(|(_, time)| *time).collect();
            Some(times.get(..=count)?.windows(2).map(|pair| (pair[1] - pair[0]).as_secs_f64()).collect())
        })
    }
}
