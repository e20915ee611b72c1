//! The ways in which a request to an origin can fail.

/// Why there is no response. The texts are for the operator's log, and never for a client.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The request was not sent.
    #[error("cannot connect: {0}")]
    Unreachable(String),
    #[error("no valid answer: {0}")]
    Broken(String),
    #[error("no answer in time")]
    Timeout,
    #[error("the client's body was cut short, malformed or stalled")]
    Upload,
}

/// The innermost cause, which is the one that says what happened.
pub fn cause(error: &(dyn std::error::Error + 'static)) -> String {
    anyhow::Chain::new(error).last().map(ToString::to_string).unwrap_or_default()
}
