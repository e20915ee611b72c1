//! The paths of the admin listener.

use std::sync::LazyLock;

use super::dashboard::{self, DashboardFile};

#[derive(Clone, Copy)]
pub enum AdminRoute {
    /// Anyone may read these.
    Probe(ProbeRoute),
    Dashboard(&'static DashboardFile),
    /// These need [access](super::access).
    Api(ApiRoute),
}

#[derive(Clone, Copy)]
pub enum ProbeRoute {
    Health,
    Readiness,
    Metrics,
}

#[derive(Clone, Copy)]
pub enum ApiRoute {
    Purge,
    Refresh,
    Explain,
    Entries,
    Tags,
    Top,
    Events,
    Status,
}

impl ApiRoute {
    /// The other calls take GET and HEAD.
    pub fn takes_post(self) -> bool {
        matches!(self, ApiRoute::Purge | ApiRoute::Refresh | ApiRoute::Explain)
    }
}

const ROUTES: [(&str, AdminRoute); 11] = [
    ("/healthz", AdminRoute::Probe(ProbeRoute::Health)),
    ("/readyz", AdminRoute::Probe(ProbeRoute::Readiness)),
    ("/metrics", AdminRoute::Probe(ProbeRoute::Metrics)),
    ("/purge", AdminRoute::Api(ApiRoute::Purge)),
    ("/refresh", AdminRoute::Api(ApiRoute::Refresh)),
    ("/explain", AdminRoute::Api(ApiRoute::Explain)),
    ("/entries", AdminRoute::Api(ApiRoute::Entries)),
    ("/tags", AdminRoute::Api(ApiRoute::Tags)),
    ("/top", AdminRoute::Api(ApiRoute::Top)),
    ("/events", AdminRoute::Api(ApiRoute::Events)),
    ("/status", AdminRoute::Api(ApiRoute::Status)),
];

static ROUTER: LazyLock<matchit::Router<AdminRoute>> = LazyLock::new(|| {
    let files = dashboard::FILES.iter().map(|file| (file.path, AdminRoute::Dashboard(file)));
    let mut router = matchit::Router::new();
    for (path, route) in ROUTES.into_iter().chain(files) {
        router.insert(path, route).expect("the admin paths are valid and distinct");
    }
    router
});

pub fn find(path: &str) -> Option<AdminRoute> {
    ROUTER.at(path).ok().map(|found| *found.value)
}
