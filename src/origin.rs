//! Sends requests to the origin, which is an HTTP service or an SQL query.

mod connector;
mod empty;
mod error;
mod forwarding;
mod http;
mod multiplexed;
mod raw_target;
mod resolver;
mod sql;
mod streams;
mod upload;

use std::sync::Arc;
use std::time::Duration;

use ::http::Response;

use crate::body::Body;
use crate::policy::Request;

pub use empty::Empty;
pub use error::Error;
pub use forwarding::has_looped;
pub use http::Http;
pub use sql::{Database, SqlOrigin};

#[derive(Clone)]
pub enum Origin {
    Http(Arc<Http>),
    Sql(Arc<SqlOrigin>),
    /// The config has only SQL routes, and the request matches none. The proxy rejects such a request before it gets
    /// here.
    Absent,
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
