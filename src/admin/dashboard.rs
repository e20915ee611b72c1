//! The dashboard's files. They hold no data: the page calls the admin API like any other client.

use http::header::{self, HeaderValue};
use http::{Response, StatusCode};

use super::response::respond;
use crate::body::Body;

/// The page may not load anything from another site, run inline code or build markup from strings. No other page may
/// show it in a frame, where a user could be tricked into a purge.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";
const SCRIPT: &str = "text/javascript; charset=utf-8";

pub struct DashboardFile {
    pub path: &'static str,
    content_type: &'static str,
    text: &'static str,
}

pub static FILES: [DashboardFile; 9] = [
    DashboardFile::new("/", "text/html; charset=utf-8", include_str!("dashboard/index.html")),
    DashboardFile::new("/assets/style.css", "text/css; charset=utf-8", include_str!("dashboard/style.css")),
    DashboardFile::new("/assets/icon.svg", "image/svg+xml", include_str!("dashboard/icon.svg")),
    DashboardFile::new("/assets/api.js", SCRIPT, include_str!("dashboard/api.js")),
    DashboardFile::new("/assets/charts.js", SCRIPT, include_str!("dashboard/charts.js")),
    DashboardFile::new("/assets/forms.js", SCRIPT, include_str!("dashboard/forms.js")),
    DashboardFile::new("/assets/main.js", SCRIPT, include_str!("dashboard/main.js")),
    DashboardFile::new("/assets/panels.js", SCRIPT, include_str!("dashboard/panels.js")),
    DashboardFile::new("/assets/view.js", SCRIPT, include_str!("dashboard/view.js")),
];

impl DashboardFile {
    const fn new(path: &'static str, content_type: &'static str, text: &'static str) -> DashboardFile {
        DashboardFile { path, content_type, text }
    }

    pub fn response(&self) -> Response<Body> {
        let mut response = respond(StatusCode::OK, self.content_type, self.text);
        response.headers_mut().insert(header::CONTENT_SECURITY_POLICY, HeaderValue::from_static(POLICY));
        response
    }
}
