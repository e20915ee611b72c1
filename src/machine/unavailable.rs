//! The one error of every call to Redis.

/// Redis did not answer, or refused. The cause has been logged.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("Redis is not available")]
pub struct Unavailable;
