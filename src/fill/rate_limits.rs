//! A route's `rate_limit`s, which count each client's requests. An error is the time until there is room.

use std::time::Duration;

use super::live_route::LiveRoute;
use super::windows::SlidingWindows;
use crate::fleet::WindowAction;
use crate::policy::window::Window;
use crate::policy::{Counted, Id, RateLimit, RateLimitBy, Request, client_id};

/// Twice what a kubelet sends when all three kinds of probe have the shortest period.
const PROBES: Window = Window { max: 60, per: Duration::from_secs(10) };

async fn apply(
    windows: &SlidingWindows,
    route: &LiveRoute,
    request: &Request,
    (counted, action): (Counted, WindowAction),
) -> Result<(), Duration> {
    for limit in route.rules().rate_limits.iter().filter(|limit| limit.count == counted) {
        let id = client_id(limit, route.rules(), request, &route.trusted_proxies);
        Box::pin(windows.count(id, &limit.windows, &limit.windows, action)).await.map_or(Ok(()), Err)?;
    }
    Ok(())
}

/// Counts the request under the limits of one kind, if they have room for it.
pub async fn charge(
    windows: &SlidingWindows,
    route: &LiveRoute,
    request: &Request,
    kind: Counted,
) -> Result<(), Duration> {
    apply(windows, route, request, (kind, WindowAction::Take)).await
}

/// For a read that is about to go to the origin. Whether it finds nothing shows only afterwards.
pub async fn charge_miss(windows: &SlidingWindows, route: &LiveRoute, request: &Request) -> Result<(), Duration> {
    apply(windows, route, request, (Counted::Nulls, WindowAction::Look)).await?;
    charge(windows, route, request, Counted::Misses).await
}

pub async fn charge_null(windows: &SlidingWindows, route: &LiveRoute, request: &Request) {
    let _ = apply(windows, route, request, (Counted::Nulls, WindowAction::Add)).await;
}

/// Whether a probe is among the few from its address that no limit applies to. They are counted on this node only,
/// since one kubelet probes many pods.
pub fn spares_probe(windows: &SlidingWindows, route: &LiveRoute, request: &Request) -> bool {
    let limit = RateLimit { by: RateLimitBy::Ip, count: Counted::Requests, windows: vec![PROBES] };
    let id = Id::of(&[b"probe", client_id(&limit, route.rules(), request, &[]).as_bytes()]);
    windows.count_alone(id, &limit.windows, WindowAction::Take).is_none()
}
