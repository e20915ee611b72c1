//! The decisions of a node as state machines: an event goes in, and the next thing to do comes out.

mod lease;
mod log;
mod roster;
mod unavailable;

pub use lease::{LEASE_LASTS, LEASE_RENEWED_EVERY, LeaseEnd, Lookup, LookupReply, StoredEntry};
pub use log::{LogRecord, Logged, Reached};
pub use roster::{Confirmations, Heartbeat, HeartbeatReply, ListedMember, MEMBER_FOR, Roster};
pub use unavailable::Unavailable;
