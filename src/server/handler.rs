//! Passes a request to the proxy or to the admin API, and writes the access log.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use http::{Request, Response, StatusCode};

use super::target::Target;
use crate::admin::Admin;
use crate::body::Body;
use crate::policy;
use crate::proxy::{self, Handled, Proxy, Rejection};

pub enum PortHandler {
    Proxy { proxy: Arc<Proxy>, access_log: bool },
    Admin(Arc<Admin>),
}

impl PortHandler {
    pub fn handle(&self, request: Request<Body>, peer: Option<IpAddr>) -> Handled {
        match self {
            PortHandler::Proxy { proxy, access_log: false } => proxy::handle(proxy, request, peer),
            PortHandler::Proxy { proxy, access_log: true } => {
                Handled::Later(Box::pin(logged(proxy.clone(), request, peer)))
            }
            PortHandler::Admin(admin) => {
                let admin = admin.clone();
                Handled::Later(Box::pin(async move { admin.handle(request).await }))
            }
        }
    }

    fn reject(&self, rejection: Rejection) -> Response<Body> {
        match self {
            PortHandler::Proxy { proxy, .. } => proxy::reject(proxy, rejection),
            PortHandler::Admin(_) => {
                let mut response = Response::default();
                *response.status_mut() = match rejection {
                    Rejection::UrlTooLong => StatusCode::URI_TOO_LONG,
                    _ => StatusCode::BAD_REQUEST,
                };
                response
            }
        }
    }

    /// Gives a request whose target was masked the target that its client wrote, and then handles it.
    #[cold]
    pub fn handle_masked(&self, mut request: Request<Body>, written: &[u8], peer: Option<IpAddr>) -> Handled {
        let target = match Target::parse(written) {
            Ok(target) => target,
            Err(rejection) => return Handled::Now(self.reject(rejection)),
        };
        *request.uri_mut() = target.uri;
        if let Some(raw) = target.raw {
            policy::Request::attach_raw_target(request.extensions_mut(), raw);
        }
        self.handle(request, peer)
    }
}

/// Handles a request, and writes its line in the access log. The query is left out, because it may hold a secret.
async fn logged(proxy: Arc<Proxy>, request: Request<Body>, peer: Option<IpAddr>) -> Response<Body> {
    let (started, method, uri) = (Instant::now(), request.method().clone(), request.uri().clone());
    let response = match proxy::handle(&proxy, request, peer) {
        Handled::Now(response) => response,
        Handled::Later(response) => response.await,
    };
    let cache = response.headers().get_all("cache-status").iter().next_back().and_then(|status| status.to_str().ok());
    let (status, ms) = (response.status().as_u16(), started.elapsed().as_micros() as f64 / 1000.0);
    tracing::info!(target: "access", peer = peer.map(tracing::field::display), %method, path = uri.path(), status, ms, cache, "request");
    response
}
