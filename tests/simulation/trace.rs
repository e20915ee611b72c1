//! What happened in a scenario, and the first promise that was broken.

use std::cell::{Cell, RefCell};
use std::fmt::Arguments;

use crate::executor::{self, START, now};

#[derive(Debug, PartialEq)]
pub struct Violation {
    /// The name of the check.
    pub check: &'static str,
    pub detail: String,
}

thread_local! {
    static IS_ON: Cell<bool> = const { Cell::new(false) };
    static LINES: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
    static VIOLATION: RefCell<Option<Violation>> = const { RefCell::new(None) };
}

/// Adds a line to the trace. It costs nothing while the trace is off.
macro_rules! note {
    ($($format:tt)+) => {
        if $crate::trace::is_on() {
            $crate::trace::add(format_args!($($format)+));
        }
    };
}
pub(crate) use note;

/// Ends the scenario with a violation of the named check, unless the condition holds.
macro_rules! require {
    ($holds:expr, $check:literal, $($format:tt)+) => {
        if !$holds {
            $crate::trace::fail($check, format!($($format)+));
        }
    };
}
pub(crate) use require;

pub fn is_on() -> bool {
    IS_ON.get()
}

pub fn add(line: Arguments) {
    LINES.with_borrow_mut(|lines| lines.push(format!("{:>7} ms  {line}", now() - START)));
}

pub fn fail(check: &'static str, detail: String) {
    note!("VIOLATION of {check}: {detail}");
    VIOLATION.with_borrow_mut(|first| {
        first.get_or_insert(Violation { check, detail });
    });
    executor::stop();
}

pub fn take_violation() -> Option<Violation> {
    VIOLATION.take()
}

/// Does the work with the trace on, and returns its lines too.
pub fn record<T>(work: impl FnOnce() -> T) -> (T, Vec<String>) {
    IS_ON.set(true);
    let result = work();
    IS_ON.set(false);
    (result, LINES.take())
}
