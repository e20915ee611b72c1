//! `/events`.

use std::convert::Infallible;
use std::time::Duration;

use bytes::Bytes;
use http::header::{self, HeaderMap};
use http::{Response, StatusCode};
use http_body_util::StreamBody;
use hyper::body::Frame;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::response::{json, respond};
use crate::body::Body;
use crate::events;
use crate::policy::fields;

/// Each stream polls for events, so that recording an event never has to wake a task.
const POLL: Duration = Duration::from_millis(100);
/// After this many polls without an event, the stream sends a comment, so that proxies do not close it as idle.
const QUIET_POLLS: u32 = 150;

pub fn events(headers: &HeaderMap, stopping: CancellationToken) -> Response<Body> {
    if !fields::list(headers, header::ACCEPT).any(|accepted| accepted.starts_with(b"text/event-stream")) {
        return json(StatusCode::OK, &json!({"events": events::after(0)}));
    }
    // The first piece waits for no event, so that the client sees at once that the stream is open.
    let pieces = futures_util::stream::unfold((0, 0, stopping), |(seen, polls, stopping)| async move {
        let mut fresh = events::after(seen);
        for _ in 0..polls {
            if !fresh.is_empty() {
                break;
            }
            stopping.run_until_cancelled(tokio::time::sleep(POLL)).await?;
            fresh = events::after(seen);
        }
        let text: String = fresh.iter().map(|event| format!("id: {}\ndata: {}\n\n", event.seq, json!(event))).collect();
        let piece = if text.is_empty() { Bytes::from_static(b":\n\n") } else { text.into() };
        let seen = fresh.last().map_or(seen, |event| event.seq);
        Some((Ok::<_, Infallible>(Frame::data(piece)), (seen, QUIET_POLLS, stopping)))
    });
    respond(StatusCode::OK, "text/event-stream", Body::boxed(StreamBody::new(pieces)))
}
