//! Why a reader did not get a segment.

use super::outcome::{Failure, Overloaded};

#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum SegmentError {
    /// The entry has been retired.
    #[error("the origin no longer has the body whose start was sent")]
    Changed,
    #[error("a segment is missing, and cannot be fetched again")]
    Missing,
    #[error("a segment is missing, and the budget for bodies has no room for it")]
    NoRoom,
    #[error("a segment is missing, and the origin is at its limit")]
    Overloaded(Overloaded),
    #[error("a segment is missing, and the origin has failed")]
    Failed(Failure),
}
