//! Fetching from what herdgate stands in front of.

mod connector;
mod forwarding;
mod http;
mod multiplexed;
mod raw_target;
mod sql;
mod upload;

use std::sync::Arc;
use std::time::Duration;

use ::http::{Response, StatusCode};

use crate::body::Body;
use crate::policy::Request;

pub use forwarding::has_looped;
pub use http::Http;
pub use sql::{Database, Query};

#[derive(Clone)]
pub enum Origin {
    Http(Arc<Http>),
    Sql(Arc<Query>),
    /// For requests that match no route of a config with SQL routes alone. They are turned away before they get here.
    Absent,
}

/// PurgeTable a response that found nothing, so that it becomes a null entry.
#[derive(Clone, Copy)]
pub struct Empty;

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
fn cause(error: &(dyn std::error::Error + 'static)) -> String {
    anyhow::Chain::new(error).last().map(ToString::to_string).unwrap_or_default()
}

impl Origin {
    /// The response comes without hop-by-hop fields, unless it switches protocols.
    pub async fn send(&self, request: Request, body: Body) -> Result<Response<Body>, Error> {
        match self {
            Origin::Http(http) => http.send(request, body).await,
            Origin::Sql(query) => Box::pin(query.answer(request.target())).await,
            Origin::Absent => Err(Error::Unreachable("the config has no origin".into())),
        }
    }

    /// The longest wait for a response, and for each piece of a body that is being stored.
    pub fn timeout(&self) -> Duration {
        match self {
            Origin::Http(http) => http.settings.timeout,
            Origin::Sql(query) => query.timeout(),
            Origin::Absent => Duration::ZERO,
        }
    }
}
