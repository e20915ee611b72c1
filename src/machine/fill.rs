//! One fetch for a key. `docs/architecture.md` has the diagram of its phases.
//!
//! Read `phases` first: it says which event leads to which phase. `leasing`, `judging` and `receiving` hold
//! the decisions of one phase each, and `messages` lists what goes in and out.

mod judging;
mod leasing;
mod messages;
mod phases;
mod progress;
mod receiving;

pub use messages::{Admission, BodyEvent, Buffered, Denial, FillCommand, FillEvent, FillStep, Notice};
pub use phases::Fill;
