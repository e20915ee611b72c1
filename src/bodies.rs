//! Where bodies lie, and the one budget for all of them that are not part of a stored entry.
//!
//! A body that is arriving, or is being unpacked, needs a [`Reservation`]. A finished one is [counted](keep) for as
//! long as anything holds it: under `memory.max_size` while an entry in memory has it, and under the budget otherwise.
//! So the budget also covers a body that was evicted while a client was reading it, or is on its way to Redis.

mod budget;
mod buffer;
mod held;
mod memory_file;
mod registry;

pub use budget::{Reservation, limit, set_limit, used};
pub use buffer::{BodyBuffer, keep, keep_without_blocking};
pub use held::HeldBody;
pub use registry::{SMALLEST_COUNTED, file_of, hold, mark_dropped, mark_stored};
