//! Who may use the admin API.

use http::StatusCode;
use http::header::{self, HeaderMap};
use http::uri::Authority;

use super::response::ApiError;
use crate::config::{Address, Secret, is_loopback_host};
use crate::policy::fields;

pub fn check(headers: &HeaderMap, token: Option<&Secret>, bound: &Address) -> Result<(), ApiError> {
    match token {
        Some(token) if token.is_borne_by(headers) => Ok(()),
        Some(_) => {
            Err(ApiError(StatusCode::UNAUTHORIZED, "send the admin token as `Authorization: Bearer TOKEN`".into()))
        }
        None => check_local(headers, bound).map_err(|cause| ApiError(StatusCode::FORBIDDEN, cause.into())),
    }
}

/// Without a token, only this machine may ask. The peer's address is not used for that, because a service mesh makes
/// remote peers look local.
fn check_local(headers: &HeaderMap, bound: &Address) -> Result<(), &'static str> {
    let Address::Tcp(address) = bound else { return Ok(()) };
    if !address.ip().is_loopback() {
        return Err("the admin listener is not bound to loopback, so it needs admin.token");
    }
    // This stops DNS rebinding: a web page can point its own name at 127.0.0.1, and the browser then treats this API as
    // part of that page's site.
    let host = fields::bytes(headers, header::HOST);
    let is_loopback = |authority: Authority| is_loopback_host(authority.host());
    if host.is_some_and(|host| !Authority::try_from(host).is_ok_and(is_loopback)) {
        return Err("without admin.token, the Host must be localhost or a loopback address");
    }
    let foreign_origin = fields::bytes(headers, header::ORIGIN)
        .is_some_and(|origin| host.is_none() || origin.strip_prefix(b"http://") != host);
    let foreign_site =
        fields::bytes(headers, "sec-fetch-site").is_some_and(|site| !matches!(site, b"same-origin" | b"none"));
    if foreign_origin || foreign_site {
        Err("without admin.token, another site's page cannot use the admin API")
    } else {
        Ok(())
    }
}
