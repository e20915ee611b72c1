//! The responses and errors of the admin API.

use http::header::{self, HeaderValue};
use http::{Response, StatusCode};
use serde_json::{Value, json};

use crate::body::Body;
use crate::machine::Unavailable;

/// The status of the response, and the text of its `error` field.
pub struct ApiError(pub StatusCode, pub String);

impl ApiError {
    pub fn into_response(self) -> Response<Body> {
        let ApiError(status, cause) = self;
        let mut response = json(status, &json!({"error": cause}));
        if status == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}

pub type ApiResult = Result<Response<Body>, ApiError>;

pub fn bad_request(cause: impl ToString) -> ApiError {
    ApiError(StatusCode::BAD_REQUEST, cause.to_string())
}

impl From<Unavailable> for ApiError {
    fn from(unavailable: Unavailable) -> ApiError {
        ApiError(StatusCode::SERVICE_UNAVAILABLE, unavailable.to_string())
    }
}

pub fn respond(status: StatusCode, content_type: &'static str, body: impl Into<Body>) -> Response<Body> {
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    let fixed = [
        (header::CONTENT_TYPE, content_type),
        (header::CACHE_CONTROL, "no-store"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    response.headers_mut().extend(fixed.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

pub fn json(status: StatusCode, value: &Value) -> Response<Body> {
    respond(status, "application/json", format!("{value}\n"))
}

pub fn ok(value: &Value) -> ApiResult {
    Ok(json(StatusCode::OK, value))
}

/// A 405 must list the methods that are allowed (RFC 9110 §15.5.6).
pub fn wrong_method(allowed: &'static str) -> Response<Body> {
    let mut response = json(StatusCode::METHOD_NOT_ALLOWED, &json!({"error": format!("this call takes {allowed}")}));
    response.headers_mut().insert(header::ALLOW, HeaderValue::from_static(allowed));
    response
}
