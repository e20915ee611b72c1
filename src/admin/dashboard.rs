//! The dashboard's files. They hold no data: the page calls the admin API like any other client.

use http::header::{self, HeaderValue};
use http::{Response, StatusCode};

use super::respond;
use crate::body::Body;

/// Nothing from elsewhere, nothing inline, no markup made from strings, and no frame around the purge form.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";
const SCRIPT: &str = "text/javascript; charset=utf-8";

pub fn file(path: &str) -> Option<Response<Body>> {
    let (content_type, text) = match path {
        "/" => ("text/html; charset=utf-8", include_str!("dashboard/index.html")),
        "/assets/style.css" => ("text/css; charset=utf-8", include_str!("dashboard/style.css")),
        "/assets/icon.svg" => ("image/svg+xml", include_str!("dashboard/icon.svg")),
        "/assets/api.js" => (SCRIPT, include_str!("dashboard/api.js")),
        "/assets/charts.js" => (SCRIPT, include_str!("dashboard/charts.js")),
        "/assets/forms.js" => (SCRIPT, include_str!("dashboard/forms.js")),
        "/assets/main.js" => (SCRIPT, include_str!("dashboard/main.js")),
        "/assets/panels.js" => (SCRIPT, include_str!("dashboard/panels.js")),
        "/assets/view.js" => (SCRIPT, include_str!("dashboard/view.js")),
        _ => return None,
    };
    let mut response = respond(StatusCode::OK, content_type, text);
    response.headers_mut().insert(header::CONTENT_SECURITY_POLICY, HeaderValue::from_static(POLICY));
    Some(response)
}
