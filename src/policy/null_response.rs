//! The response that a route gives in place of the origin's when the origin finds nothing.

use bytes::Bytes;
use http::{HeaderValue, StatusCode};

#[derive(Clone, Debug)]
pub struct NullResponse {
    pub status: StatusCode,
    pub content_type: HeaderValue,
    pub body: Bytes,
}
