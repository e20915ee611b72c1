//! What a fill is asked to fetch, and why.

use std::sync::Arc;

use super::route::RouteState;
use super::unstored_runs::UnstoredRun;
use crate::memory::Asker;
use crate::policy::{Descriptor, Id, Read, Refusal, Route, Vary};

#[derive(Clone)]
pub struct FillRequest {
    pub route: Arc<RouteState>,
    pub read: Arc<Read>,
    /// The route's tags, rendered for this read.
    pub tags: Vec<String>,
    /// The id of the variant, as far as `vary` is known.
    pub id: Id,
    pub vary: Option<Arc<Vary>>,
    pub cause: Cause,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    /// A client waits.
    Miss,
    /// A client waits again, after a failure that may have been due to another request.
    Retry,
    /// A client waits, and the key's last answer could not be shared for this reason. Nobody else may join.
    Unshared(Refusal),
    /// The entry of this version is stale, or nearly.
    Refresh(u64),
    /// A queued job, which fetches however fresh the entry is.
    Job,
    /// A client has got an answer of its own, which could have been stored had it been fetched for everyone.
    FollowUp,
}

impl Cause {
    pub fn is_client(self) -> bool {
        matches!(self, Cause::Miss | Cause::Retry | Cause::Unshared(_))
    }
}

impl FillRequest {
    pub fn new(
        route: Arc<RouteState>,
        read: Arc<Read>,
        tags: Vec<String>,
        vary: Option<Arc<Vary>>,
        cause: Cause,
    ) -> FillRequest {
        let id = vary.as_ref().map_or(read.key, |vary| vary.id(&read));
        FillRequest { route, read, tags, id, vary, cause }
    }

    pub fn rules(&self) -> &Route {
        &self.route.rules
    }

    pub(super) fn is_guarded(&self) -> bool {
        self.read.is_guarded(self.rules())
    }

    pub(super) fn asker(&self) -> Asker {
        Asker::of(&self.read, self.rules())
    }

    pub(super) fn unstored_run(&self) -> &UnstoredRun {
        self.route.unstored_runs.of(&self.read, self.rules())
    }

    /// What a purge can be matched against before the origin has answered.
    pub(super) fn descriptor(&self) -> Descriptor<'_> {
        Descriptor { tags: self.tags.iter().map(String::as_str).collect(), ..self.read.descriptor(self.rules()) }
    }
}
