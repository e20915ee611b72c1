//! Lets the callers that need the same work done at the same time share one task.

use std::hash::Hash;

use foldhash::HashMap;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, WeakShared};
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

pub struct SharedTasks<K, T>(Mutex<HashMap<K, WeakShared<BoxFuture<'static, Option<T>>>>>);

impl<K, T> Default for SharedTasks<K, T> {
    fn default() -> Self {
        SharedTasks(Mutex::default())
    }
}

impl<K: Eq + Hash, T: Clone + Send + Sync + 'static> SharedTasks<K, T> {
    /// Joins the task for this key, or starts `work` as that. The task ends when its last caller has gone.
    /// `None` if it has panicked.
    pub async fn run<F: Future<Output = T> + Send + 'static>(&self, key: K, work: impl FnOnce() -> F) -> Option<T> {
        let task = {
            let mut tasks = self.0.lock();
            tasks.retain(|_, task| task.upgrade().is_some_and(|task| task.peek().is_none()));
            tasks.get(&key).and_then(WeakShared::upgrade).unwrap_or_else(|| {
                let handle = AbortOnDropHandle::new(tokio::spawn(Box::pin(work()).in_current_span()));
                let task = handle.map(Result::ok).boxed().shared();
                tasks.extend(task.downgrade().map(|weak| (key, weak)));
                task
            })
        };
        task.await
    }
}
