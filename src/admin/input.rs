//! Reads the arguments of a call from its query or its JSON body.

use std::time::Duration;

use http::{Request, StatusCode};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::response::{ApiError, bad_request};
use crate::body::Body;

const LARGEST_BODY: usize = 1 << 20;
const BODY_WITHIN: Duration = Duration::from_secs(10);
pub const LONGEST_PAGE: usize = 1000;

pub fn page_size(limit: Option<usize>) -> Result<usize, ApiError> {
    Some(limit.unwrap_or(100))
        .filter(|limit| (1..=LONGEST_PAGE).contains(limit))
        .ok_or_else(|| bad_request(format!("limit: must be from 1 to {LONGEST_PAGE}")))
}

/// The query of a call that takes no parameters.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NoQuery {}

pub fn query<T: DeserializeOwned>(request: &Request<Body>) -> Result<T, ApiError> {
    let form = serde_html_form::Deserializer::from_bytes(request.uri().query().unwrap_or_default().as_bytes());
    serde_path_to_error::deserialize(form).map_err(bad_request)
}

pub async fn json_body<T: DeserializeOwned>(request: Request<Body>) -> Result<T, ApiError> {
    // A parameter such as `?dry_run=true` must not be ignored.
    if request.uri().query().is_some_and(|query| !query.is_empty()) {
        return Err(bad_request("this call takes its arguments in a JSON body, and none in the query"));
    }
    let bytes = match tokio::time::timeout(BODY_WITHIN, Limited::new(request.into_body(), LARGEST_BODY).collect()).await
    {
        Ok(Ok(body)) => body.to_bytes(),
        Ok(Err(error)) if error.is::<LengthLimitError>() => {
            return Err(ApiError(StatusCode::PAYLOAD_TOO_LARGE, "a body has at most 1 MiB".into()));
        }
        _ => return Err(bad_request("the body was cut short or stalled")),
    };
    // The body is parsed twice. The first parse checks that it is an object, because serde would also fill a struct
    // from an array. The second starts from the bytes again, because a `Value` hides a repeated field.
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    match serde_json::from_slice(bytes) {
        Ok(Value::Object(_)) => {
            serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_slice(bytes)).map_err(bad_request)
        }
        Ok(_) => Err(bad_request("the body must be a JSON object")),
        Err(error) => Err(bad_request(format!("the body is not JSON: {error}"))),
    }
}
