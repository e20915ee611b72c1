//! Runs tasks on one thread and a virtual clock. All times are in milliseconds.
//!
//! Tasks that are ready run in a random order. When none is ready, the clock jumps to the next timer.

use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};

use crate::random;

pub const START: i64 = 1_000_000;

#[derive(Default)]
struct Scheduler {
    /// A slot is reused, so a task may be woken for no reason. Every future here allows for that.
    tasks: Vec<Option<Pin<Box<dyn Future<Output = ()>>>>>,
    free: Vec<usize>,
    ready: Vec<usize>,
    /// By slot. It keeps a task from being in `ready` twice.
    is_ready: Vec<bool>,
    timers: BinaryHeap<Reverse<(i64, usize)>>,
}

impl Scheduler {
    fn wake(&mut self, slot: usize) {
        if !std::mem::replace(&mut self.is_ready[slot], true) {
            self.ready.push(slot);
        }
    }

    fn next_ready(&mut self) -> Option<usize> {
        if self.ready.is_empty() {
            NOW.set(self.timers.peek()?.0.0);
            while let Some(&Reverse((_, slot))) = self.timers.peek().filter(|timer| timer.0.0 == now()) {
                self.timers.pop();
                self.wake(slot);
            }
        }
        let slot = self.ready.swap_remove(random::below(self.ready.len()));
        self.is_ready[slot] = false;
        Some(slot)
    }
}

thread_local! {
    static SCHEDULER: RefCell<Scheduler> = RefCell::default();
    static CURRENT: Cell<usize> = const { Cell::new(0) };
    static NOW: Cell<i64> = const { Cell::new(START) };
    static TICK: Cell<u64> = const { Cell::new(0) };
    static STOPPED: Cell<bool> = const { Cell::new(false) };
}

pub fn now() -> i64 {
    NOW.get()
}

/// A number that grows with each call. It orders the things that happen in the same millisecond.
pub fn tick() -> u64 {
    TICK.set(TICK.get() + 1);
    TICK.get()
}

pub fn spawn(task: impl Future<Output = ()> + 'static) {
    SCHEDULER.with_borrow_mut(|scheduler| {
        let slot = scheduler.free.pop().unwrap_or_else(|| {
            scheduler.tasks.push(None);
            scheduler.is_ready.push(false);
            scheduler.tasks.len() - 1
        });
        scheduler.tasks[slot] = Some(Box::pin(task));
        scheduler.wake(slot);
    });
}

/// Makes [`run`] return after the current step.
pub fn stop() {
    STOPPED.set(true);
}

/// Runs until [`stop`] is called or nothing is left to do. Then it drops all tasks and resets the clock.
pub fn run() {
    while let Some(slot) = SCHEDULER.with_borrow_mut(Scheduler::next_ready).filter(|_| !STOPPED.get()) {
        let Some(mut task) = SCHEDULER.with_borrow_mut(|scheduler| scheduler.tasks[slot].take()) else { continue };
        CURRENT.set(slot);
        match task.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(()) => SCHEDULER.with_borrow_mut(|scheduler| scheduler.free.push(slot)),
            Poll::Pending => SCHEDULER.with_borrow_mut(|scheduler| scheduler.tasks[slot] = Some(task)),
        }
    }
    drop(SCHEDULER.take());
    NOW.set(START);
    TICK.set(0);
    STOPPED.set(false);
}

/// A sleep of zero still lets other tasks run.
pub fn sleep(span: i64) -> impl Future<Output = ()> {
    let (until, mut is_set) = (now() + span, false);
    poll_fn(move |_| {
        if !std::mem::replace(&mut is_set, true) {
            SCHEDULER.with_borrow_mut(|scheduler| match until > now() {
                true => scheduler.timers.push(Reverse((until, CURRENT.get()))),
                false => scheduler.wake(CURRENT.get()),
            });
            return Poll::Pending;
        }
        if now() >= until { Poll::Ready(()) } else { Poll::Pending }
    })
}

pub async fn timeout<T>(limit: i64, future: impl Future<Output = T>) -> Option<T> {
    let (mut future, mut deadline) = (pin!(future), pin!(sleep(limit)));
    poll_fn(|cx| match future.as_mut().poll(cx) {
        Poll::Ready(value) => Poll::Ready(Some(value)),
        Poll::Pending => deadline.as_mut().poll(cx).map(|()| None),
    })
    .await
}

/// Lets tasks wait for a condition. Whoever changes the condition calls [`Signal::notify`].
#[derive(Default)]
pub struct Signal(RefCell<Vec<usize>>);

impl Signal {
    pub fn notify(&self) {
        SCHEDULER.with_borrow_mut(|scheduler| self.0.borrow_mut().drain(..).for_each(|slot| scheduler.wake(slot)));
    }

    pub fn wait_for<T>(&self, mut value: impl FnMut() -> Option<T>) -> impl Future<Output = T> {
        poll_fn(move |_| {
            value().map(Poll::Ready).unwrap_or_else(|| {
                self.0.borrow_mut().push(CURRENT.get());
                Poll::Pending
            })
        })
    }

    pub fn wait_until(&self, mut holds: impl FnMut() -> bool) -> impl Future<Output = ()> {
        self.wait_for(move || holds().then_some(()))
    }
}

/// Something that happens once.
#[derive(Default)]
pub struct Latch {
    is_set: Cell<bool>,
    signal: Signal,
}

impl Latch {
    pub fn set(&self) {
        self.is_set.set(true);
        self.signal.notify();
    }

    pub fn wait(&self) -> impl Future<Output = ()> {
        self.signal.wait_until(|| self.is_set.get())
    }
}
