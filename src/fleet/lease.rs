//! Names an entry's lease in Redis.

use super::keys::TargetKeys;
use crate::policy::Id;

/// The right to fetch one entry for the whole fleet. The value is made before Redis is asked, so having one does not
/// mean that this node holds the lease.
#[derive(Clone, Debug)]
pub struct Lease {
    pub(super) target: TargetKeys,
    /// The keys of the path without its query, if the target has a query.
    pub(super) path: Option<TargetKeys>,
    /// The entry's id before `Vary` is applied.
    pub(super) key: Id,
    pub(super) id: Id,
    /// Tells this holder from any other holder of the same lease.
    pub(super) token: String,
}
