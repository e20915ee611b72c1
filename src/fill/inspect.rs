//! GraphQL reports a failure inside a 200, so such an answer is read to its end before anyone gets it.

use bytes::Bytes;
use http::{Method, Response, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Body as _;
use tokio::time::{Instant, timeout_at};

use super::stream::Writer;
use super::task::Fill;
use crate::body::Body;
use crate::origin;
use crate::policy::{Entry, Refusal, graphql};

/// A larger body is unpacked and parsed off the event loop.
const LARGEST_INLINE: usize = 16 * 1024;

pub(super) enum Inspected {
    Sound,
    Refused(Refusal),
    Broken(origin::Error),
}

impl Fill {
    /// An answer that is not stored anyway matters only if it would retire a good copy.
    pub fn must_inspect(&self, status: StatusCode, admitted: &Result<Entry, Refusal>) -> bool {
        let request = &self.order.read.request;
        (request.method == Method::POST || graphql::may_be_in_url(request))
            && self.order.lane.route.sql.is_none()
            && match admitted {
                Ok(_) => true,
                Err(Refusal::Stream | Refusal::TooLarge) => false,
                Err(_) => status.is_success() && self.has_fallback(),
            }
    }

    /// Leaves the response with all of its body, unless that broke off.
    pub(super) async fn inspect(&self, response: &mut Response<Body>) -> Inspected {
        let limit = self.order.lane.route.entry_size;
        let Some(mut buffer) = Writer::new(&self.cache.buffers, response.body().size_hint().exact(), limit) else {
            return Inspected::Refused(Refusal::Busy);
        };
        let (mut body, deadline) = (std::mem::take(response.body_mut()), Instant::now() + self.order.lane.timeout());
        let (refusal, unbuffered) = loop {
            let data = match timeout_at(deadline, body.frame()).await {
                Ok(Some(Ok(frame))) => frame.into_data().unwrap_or_default(),
                Ok(Some(Err(error))) => return Inspected::Broken(origin::Error::Broken(error.to_string())),
                Ok(None) => return judge(response, buffer.into_bytes(), limit).await,
                Err(_) => break (Refusal::Stream, Bytes::new()),
            };
            if !buffer.push(&data) {
                break (if buffer.len() + data.len() > limit { Refusal::TooLarge } else { Refusal::Busy }, data);
            }
        };
        *response.body_mut() = body.after([buffer.into_bytes(), unbuffered]);
        Inspected::Refused(refusal)
    }
}

async fn judge(response: &mut Response<Body>, body: Bytes, limit: usize) -> Inspected {
    *response.body_mut() = body.clone().into();
    let has_errors = if body.len() <= LARGEST_INLINE {
        graphql::has_errors(response.headers(), &body, limit)
    } else {
        let headers = response.headers().clone();
        tokio::task::spawn_blocking(move || graphql::has_errors(&headers, &body, limit)).await.unwrap_or(true)
    };
    if has_errors { Inspected::Refused(Refusal::Errors) } else { Inspected::Sound }
}
