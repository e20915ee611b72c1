//! Sliding windows: in Redis for the fleet, and on this node alone without it.

use std::sync::Arc;
use std::time::Duration;

use moka::policy::EvictionPolicy;
use parking_lot::Mutex;

use crate::clock;
use crate::fleet::{Fleet, WindowAction};
use crate::policy::window::{EventTimes, Window};
use crate::policy::{Id, Time};

/// Past this, the clients that were seen longest ago are forgotten.
const MOST_BYTES: u64 = 8 << 20;

/// What this node has counted itself for one id.
#[derive(Default)]
struct LocalCount {
    events: EventTimes,
    /// Redis has said that there is no room until then, so it need not be asked again.
    full_until: Time,
}

pub struct SlidingWindows {
    pub(super) redis: Option<Arc<Fleet>>,
    /// Each count comes with the bytes that it can grow to.
    counts: moka::sync::Cache<Id, (Arc<Mutex<LocalCount>>, u32)>,
}

impl SlidingWindows {
    pub(super) fn new(redis: Option<Arc<Fleet>>) -> SlidingWindows {
        let builder = moka::sync::Cache::builder().max_capacity(MOST_BYTES).eviction_policy(EvictionPolicy::lru());
        SlidingWindows { redis, counts: builder.weigher(|_, (_, size): &(_, u32)| *size).build() }
    }

    pub(super) fn fleet(&self) -> Option<&Arc<Fleet>> {
        self.redis.as_ref().filter(|fleet| fleet.is_usable())
    }

    fn local(&self, id: Id, windows: &[Window]) -> Arc<Mutex<LocalCount>> {
        let events = windows.iter().map(|window| window.max).max().unwrap_or(0).min(1024);
        self.counts.get_with(id, || (Arc::default(), 400 + events * size_of::<Time>() as u32)).0
    }

    /// How long until the windows have room; `None` if they had it. `alone` holds while this node has no fleet.
    pub(super) async fn count(
        &self,
        id: Id,
        windows: &[Window],
        alone: &[Window],
        action: WindowAction,
    ) -> Option<Duration> {
        if let Some(fleet) = self.fleet() {
            let known = self.counts.get(&id).map(|(local, _)| local.lock().full_until.since(clock::now()));
            if action != WindowAction::Add && known.is_some_and(|wait| !wait.is_zero()) {
                return known;
            }
            if let Ok(wait) = fleet.limits.count(id, windows, action).await {
                match wait {
                    Some(wait) => self.local(id, alone).lock().full_until = clock::now() + wait,
                    None if action == WindowAction::Look => {}
                    // Counted here too, or losing Redis would open every window anew.
                    None => self.local(id, alone).lock().events.add(alone, clock::now()),
                }
                return wait;
            }
        }
        self.count_alone(id, alone, action)
    }

    /// [`SlidingWindows::count`] without asking Redis.
    pub(super) fn count_alone(&self, id: Id, alone: &[Window], action: WindowAction) -> Option<Duration> {
        let (local, now) = (self.local(id, alone), clock::now());
        let mut local = local.lock();
        let wait = local
            .events
            .wait(alone, now)
            .max(Some(local.full_until.since(now)))
            .filter(|wait| !wait.is_zero() && action != WindowAction::Add);
        if wait.is_none() && action != WindowAction::Look {
            local.events.add(alone, now);
        }
        wait
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn endless_new_clients_push_out_the_oldest() {
        let (sliding, windows) = (SlidingWindows::new(None), [Window { max: 1000, per: Duration::from_secs(60) }]);
        let ids: Vec<_> = (0..5000_u32).map(|client| Id::of(&[&client.to_le_bytes()])).collect();
        ids.iter().for_each(|id| drop(sliding.local(*id, &windows)));
        sliding.counts.run_pending_tasks();
        assert!(sliding.counts.weighted_size() <= MOST_BYTES);
        assert!(!sliding.counts.contains_key(&ids[0]) && sliding.counts.contains_key(&ids[4999]));
    }
}
