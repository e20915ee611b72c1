//! Leases that this node is giving up.
//!
//! Waiters are answered before Redis is told. A fill that starts in between would find its predecessor's
//! lease, and take that failure for its own or read back the copy that was just retired. So it waits here.

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::policy::Id;

#[derive(Default)]
pub(super) struct Releases(Mutex<HashMap<Id, CancellationToken>>);

impl Releases {
    pub fn begin(&self, id: Id) {
        self.0.lock().entry(id).or_default();
    }

    pub fn end(&self, id: Id) {
        self.0.lock().remove(&id).inspect(CancellationToken::cancel);
    }

    /// A token that is cancelled when the release in progress, if there is one, has ended.
    pub fn pending(&self, id: Id) -> Option<CancellationToken> {
        self.0.lock().get(&id).cloned()
    }
}
