//! A node's peak memory under workloads with large bodies, against the bound that herdgate promises.

mod shared;
mod slow;
mod watched;

pub use shared::{cold_node, download, misses};
pub use slow::{closed_window, readers, streams};
