//! How often each check was made, so that a run cannot pass by checking nothing.

use strum::{EnumCount, VariantArray};

#[derive(Clone, Copy, strum::Display, EnumCount, VariantArray)]
pub enum Count {
    #[strum(to_string = "reads")]
    Reads,
    #[strum(to_string = "of them, hits")]
    Hits,
    #[strum(to_string = "of them, checked against a purge or a write")]
    CheckedAgainstPurge,
    #[strum(to_string = "of them, checked against a purge that answered 202 or 503 (strict)")]
    CheckedAgainstUnconfirmed,
    #[strum(to_string = "of them, checked for not waiting for a refresh")]
    CheckedForWaiting,
    #[strum(to_string = "of them, checked for reaching the origin")]
    CheckedForPassing,
    #[strum(to_string = "of them, segmented bodies that were checked to their end")]
    SegmentedWhole,
    #[strum(to_string = "of those, after the downloading node was killed")]
    SegmentedAfterKill,
    #[strum(to_string = "of them, resumable bodies that were rightly cut after a change or a purge")]
    CutResumable,
    #[strum(to_string = "of them, other segmented bodies that were rightly cut after a change")]
    CutUnresumable,
    #[strum(to_string = "failed requests that a fault of the origin or of their own node excuses")]
    Excused,
    #[strum(to_string = "writes")]
    Writes,
    #[strum(to_string = "purges that answered 200")]
    Confirmed,
    #[strum(to_string = "purges that answered 202 or 503")]
    Unconfirmed,
    #[strum(to_string = "origin requests")]
    OriginRequests,
    #[strum(to_string = "of them, checked for a duplicate in the fleet (strict)")]
    CheckedForDuplicate,
    #[strum(to_string = "of them, for the missing segments of a resumable body")]
    SegmentRequests,
    #[strum(to_string = "episodes of overlapping faults")]
    Episodes,
    #[strum(to_string = "calm phases")]
    Calms,
    #[strum(to_string = "of them, with steady time")]
    SteadyCalms,
}
