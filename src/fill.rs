//! Runs fills: carries out what [`crate::machine::Fill`] decides, against Redis, the origin and the origin's limits.
//! Client misses, refreshes and jobs all take this one path.

mod cache;
mod downloads;
mod driver;
mod limits;
mod live_config;
mod live_route;
mod mailbox;
mod peek;
pub mod rate_limits;
mod receive;
mod releases;
mod resolve;
pub mod segmented;
mod shared_body;
mod shared_tasks;
mod unique_headers;
mod windows;

pub use cache::Cache;
pub use driver::join;
pub use limits::Urgency;
pub use live_config::{LiveConfig, Routed};
pub use live_route::LiveRoute;
pub use mailbox::Attachments;
pub use peek::{peek, rehearse};
pub use receive::failure_kind;
pub use resolve::resolve;
pub use unique_headers::UniqueHeaders;
