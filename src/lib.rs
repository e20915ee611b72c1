pub mod body;
pub mod clock;
pub mod config;
pub mod events;
pub mod fleet;
pub mod memory;
pub mod metrics;
pub mod policy;
