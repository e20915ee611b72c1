//! The ways in which a request to an origin can fail.

use http::StatusCode;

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

impl Error {
    pub fn status(&self) -> StatusCode {
        match self {
            Error::Unreachable(_) | Error::Broken(_) => StatusCode::BAD_GATEWAY,
            Error::Timeout => StatusCode::GATEWAY_TIMEOUT,
            Error::Upload => StatusCode::BAD_REQUEST,
        }
    }

    /// The `detail` of Cache-Status.
    pub fn detail(&self) -> &'static str {
        match self {
            Error::Unreachable(_) => "origin-unreachable",
            Error::Broken(_) => "origin-broken",
            Error::Timeout => "origin-timeout",
            Error::Upload => "request-body",
        }
    }
}

/// The innermost cause, which is the one that says what happened.
pub fn cause(error: &(dyn std::error::Error + 'static)) -> String {
    anyhow::Chain::new(error).last().map(ToString::to_string).unwrap_or_default()
}
