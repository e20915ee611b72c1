//! This node's queue of refreshes. It is bounded, ordered by priority and then by due time, and holds each task once.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::clock;
use crate::fill::LiveRoute;
use crate::machine::FillRequest;
use crate::policy::{Id, Job, Priority, Time};

const MOST_BYTES: usize = 16 << 20;
const PRIORITIES: [Priority; 3] = [Priority::High, Priority::Normal, Priority::Low];

/// How many refreshes wait in a queue, and for how many seconds the most overdue has been due.
#[derive(Clone, Copy, Default)]
pub struct Backlog {
    pub depth: i64,
    pub overdue: f64,
}

pub enum Task {
    Entry {
        route: Arc<LiveRoute>,
        request: FillRequest,
        is_stale: bool,
    },
    /// `tries` is 1 for the first attempt.
    Job {
        job: Job,
        tries: u32,
    },
}

impl Task {
    fn id(&self) -> Id {
        match self {
            Task::Entry { request, .. } => request.id,
            Task::Job { job, .. } => job.id(),
        }
    }

    fn is_retry(&self) -> bool {
        matches!(self, Task::Job { tries: 2.., .. })
    }

    fn size(&self) -> usize {
        match self {
            Task::Entry { request: FillRequest { read, .. }, .. } => {
                let request = &read.request;
                let headers: usize =
                    request.headers.iter().map(|(name, value)| 128 + name.as_str().len() + value.len()).sum();
                768 + headers + request.target().len() + read.body.len()
            }
            Task::Job { job, .. } => 256 + job.as_bytes().len(),
        }
    }
}

#[derive(Default)]
pub struct Queue {
    state: Mutex<Tasks>,
    pushed: Notify,
}

#[derive(Default)]
struct Tasks {
    tasks: BTreeMap<(Priority, Time, Id), Task>,
    /// The priority and due time under which each id is in `tasks`.
    positions: HashMap<Id, (Priority, Time)>,
    size: usize,
}

impl Tasks {
    fn remove(&mut self, id: Id) -> Option<Task> {
        let (priority, due) = self.positions.remove(&id)?;
        self.tasks.remove(&(priority, due, id)).inspect(|task| self.size -= task.size())
    }

    /// The first task of each priority.
    fn fronts(&self) -> impl Iterator<Item = (Priority, Time, Id)> {
        PRIORITIES
            .into_iter()
            .filter_map(|priority| Some(*self.tasks.range((priority, Time(i64::MIN), Id::default())..).next()?.0))
    }
}

impl Queue {
    /// A full queue makes room by dropping the tasks that would run last. Returns false if it has to drop this one.
    pub fn push(&self, task: Task, mut priority: Priority, mut due: Time) -> bool {
        let (mut state, id) = (self.state.lock(), task.id());
        if let Some(&(old_priority, old_due)) = state.positions.get(&id) {
            priority = priority.min(old_priority);
            // A retry keeps its backoff, even if its schedule queued the job while it ran.
            due = if task.is_retry() { due } else { due.min(old_due) };
            state.remove(id);
        }
        while state.size + task.size() > MOST_BYTES {
            match state.tasks.last_key_value() {
                Some((&last, _)) if (last.0, last.1) > (priority, due) => state.remove(last.2),
                _ => return false,
            };
        }
        state.size += task.size();
        state.positions.insert(id, (priority, due));
        state.tasks.insert((priority, due, id), task);
        self.pushed.notify_one();
        true
    }

    /// Whether this job has failed and waits to be tried again.
    pub fn backs_off(&self, job: &Job) -> bool {
        let (state, id) = (self.state.lock(), job.id());
        let task = state.positions.get(&id).and_then(|&(priority, due)| state.tasks.get(&(priority, due, id)));
        task.is_some_and(Task::is_retry)
    }

    /// The most urgent task that is due, or else the time until one is.
    fn take(&self, now: Time) -> Result<(Task, Priority), Duration> {
        let mut state = self.state.lock();
        let first = state.fronts().find(|(_, due, _)| *due <= now);
        first
            .and_then(|(priority, _, id)| Some((state.remove(id)?, priority)))
            .ok_or_else(|| state.fronts().map(|(_, due, _)| due.since(now)).min().unwrap_or(Duration::from_secs(3600)))
    }

    pub async fn pop(&self) -> (Task, Priority) {
        loop {
            match self.take(clock::now()) {
                Ok(taken) => return taken,
                Err(wait) => drop(tokio::time::timeout(wait, self.pushed.notified()).await),
            }
        }
    }

    pub fn backlog(&self, now: Time) -> Backlog {
        let state = self.state.lock();
        Backlog {
            depth: state.tasks.len() as i64,
            overdue: state.fronts().map(|(_, due, _)| now.since(due)).max().unwrap_or_default().as_secs_f64(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn job(name: &str, size: usize) -> Task {
        Task::Job { job: Job::from_bytes(format!("{name}{}", " ".repeat(size)).as_bytes()), tries: 1 }
    }

    fn drain(queue: &Queue, now: Time) -> Vec<Id> {
        std::iter::from_fn(|| queue.take(now).ok()).map(|(task, _)| task.id()).collect()
    }

    #[test]
    fn due_tasks_come_by_priority_and_are_queued_once() {
        let queue = Queue::default();
        queue.push(job("low", 0), Priority::Low, Time(1));
        queue.push(job("later", 0), Priority::High, Time(50));
        queue.push(job("twice", 0), Priority::Low, Time(2));
        queue.push(job("twice", 0), Priority::Normal, Time(90));
        assert_eq!(drain(&queue, Time(10)), [job("twice", 0).id(), job("low", 0).id()]);
        assert_eq!(queue.take(Time(10)).err(), Some(Duration::from_millis(40)));
    }

    #[test]
    fn a_full_queue_drops_the_least_urgent() {
        let (queue, size) = (Queue::default(), MOST_BYTES * 2 / 5);
        assert!(
            queue.push(job("a", size), Priority::Normal, Time(1)) && queue.push(job("b", size), Priority::Low, Time(1))
        );
        assert!(!queue.push(job("c", size), Priority::Low, Time(2)));
        assert!(queue.push(job("d", size), Priority::High, Time(3)));
        assert_eq!(drain(&queue, Time(10)), [job("d", size).id(), job("a", size).id()]);
    }
}
