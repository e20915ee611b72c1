//! Sliding windows: in Redis for the fleet, and on this node alone without it.

use std::sync::Arc;
use std::time::Duration;

use moka::policy::EvictionPolicy;
use parking_lot::Mutex;

use super::{Cache, LiveRoute};
use crate::clock;
use crate::fleet::WindowAction;
use crate::policy::window::{Tally, Window};
use crate::policy::{Counted, Id, RateLimit, RateLimitBy, Request, Time};

/// Past this, the clients that were seen longest ago are forgotten.
const MOST_BYTES: u64 = 8 << 20;
/// Twice what a kubelet sends when all three kinds of probe have the shortest period.
const PROBES: Window = Window { max: 60, per: Duration::from_secs(10) };

#[derive(Default)]
struct Local {
    tally: Tally,
    /// Redis has said that there is no room until then, so it need not be asked again.
    full_until: Time,
}

/// Each with the bytes that it can grow to.
pub struct Tallies(moka::sync::Cache<Id, (Arc<Mutex<Local>>, u32)>);

impl Default for Tallies {
    fn default() -> Tallies {
        let builder = moka::sync::Cache::builder().max_capacity(MOST_BYTES).eviction_policy(EvictionPolicy::lru());
        Tallies(builder.weigher(|_, (_, size): &(_, u32)| *size).build())
    }
}

impl Tallies {
    fn local(&self, id: Id, windows: &[Window]) -> Arc<Mutex<Local>> {
        let events = windows.iter().map(|window| window.max).max().unwrap_or(0).min(1024);
        self.0.get_with(id, || (Arc::default(), 400 + events * size_of::<Time>() as u32)).0
    }
}

impl Cache {
    /// How long until the windows have room; `None` if they had it. `alone` holds while this node has no fleet.
    pub(super) async fn tally(
        &self,
        id: Id,
        windows: &[Window],
        alone: &[Window],
        action: WindowAction,
    ) -> Option<Duration> {
        if let Some(fleet) = self.fleet() {
            let known = self.tallies.0.get(&id).map(|(local, _)| local.lock().full_until.since(clock::now()));
            if action != WindowAction::Add && known.is_some_and(|wait| !wait.is_zero()) {
                return known;
            }
            if let Ok(wait) = fleet.limits.tally(id, windows, action).await {
                match wait {
                    Some(wait) => self.tallies.local(id, alone).lock().full_until = clock::now() + wait,
                    None if action == WindowAction::Look => {}
                    // Counted here too, or losing Redis would open every window anew.
                    None => self.tallies.local(id, alone).lock().tally.add(alone, clock::now()),
                }
                return wait;
            }
        }
        let (local, now) = (self.tallies.local(id, alone), clock::now());
        let mut local = local.lock();
        let wait = local
            .tally
            .wait(alone, now)
            .max(Some(local.full_until.since(now)))
            .filter(|wait| !wait.is_zero() && action != WindowAction::Add);
        if wait.is_none() && action != WindowAction::Look {
            local.tally.add(alone, now);
        }
        wait
    }

    /// Applies the route's `rate_limit`s that count this kind of request. The error is the time to wait.
    pub async fn charge(
        &self,
        lane: &LiveRoute,
        request: &Request,
        counted: Counted,
        action: WindowAction,
    ) -> Result<(), Duration> {
        for limit in lane.route.rate_limits.iter().filter(|limit| limit.count == counted) {
            let id = limit.tally_id(&lane.route, request, &lane.trusted_proxies);
            Box::pin(self.tally(id, &limit.windows, &limit.windows, action)).await.map_or(Ok(()), Err)?;
        }
        Ok(())
    }

    /// Whether a probe is among the few from its address that no limit applies to. Counted on this node only,
    /// since one kubelet probes many pods.
    pub fn spares_probe(&self, lane: &LiveRoute, request: &Request) -> bool {
        let limit = RateLimit { by: RateLimitBy::Ip, count: Counted::Requests, windows: vec![PROBES] };
        let id = Id::of(&[b"probe", limit.tally_id(&lane.route, request, &[]).as_bytes()]);
        let (local, now) = (self.tallies.local(id, &limit.windows), clock::now());
        let tally = &mut local.lock().tally;
        let spared = tally.wait(&limit.windows, now).is_none_or(|wait| wait.is_zero());
        if spared {
            tally.add(&limit.windows, now);
        }
        spared
    }

    /// For a read that is about to go to the origin. Whether it is a null shows only afterwards.
    pub async fn charge_miss(&self, lane: &LiveRoute, request: &Request) -> Result<(), Duration> {
        self.charge(lane, request, Counted::Nulls, WindowAction::Look).await?;
        self.charge(lane, request, Counted::Misses, WindowAction::Take).await
    }

    pub async fn charge_null(&self, lane: &LiveRoute, request: &Request) {
        let _ = self.charge(lane, request, Counted::Nulls, WindowAction::Add).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn endless_new_clients_push_out_the_oldest() {
        let (tallies, windows) = (Tallies::default(), [Window { max: 1000, per: Duration::from_secs(60) }]);
        let ids: Vec<_> = (0..5000_u32).map(|client| Id::of(&[&client.to_le_bytes()])).collect();
        ids.iter().for_each(|id| drop(tallies.local(*id, &windows)));
        tallies.0.run_pending_tasks();
        assert!(tallies.0.weighted_size() <= MOST_BYTES);
        assert!(!tallies.0.contains_key(&ids[0]) && tallies.0.contains_key(&ids[4999]));
    }
}
