//! What each header, cookie and parameter of a read does to its key, and the setting that changes that.
//! Only names are shown, since a value may be a secret.

use http::header::{self, HeaderName};

use crate::fill::{LiveRoute, UniqueHeaders};
use crate::policy::{Cookie, CookieClass, CredentialMode, HeaderClass, Request, RequestFlags, Route, is_forwarded_by};

pub fn describe(request: &Request, live_route: &LiveRoute) -> Vec<String> {
    let route = live_route.rules();
    if route.sql.is_some() {
        return vec!["Its key has only the parameters that the route declares. No header or cookie counts.".into()];
    }
    let headers = request.headers.keys().filter_map(|name| describe_header(name, request, route));
    let cookies = Cookie::all(&request.headers).map(|cookie| describe_cookie(cookie, route));
    let query = request.uri.query().unwrap_or_default().split('&').filter(|pair| !pair.is_empty());
    let mut lines: Vec<_> = headers.chain(cookies).chain(query.map(|pair| describe_parameter(pair, route))).collect();
    lines.dedup();

    let has_session = Cookie::all(&request.headers).any(|cookie| cookie.class(route) == CookieClass::Credential);
    if has_session || RequestFlags::scan(request, route, false).credentials {
        lines.push(describe_mode(route.credentials.mode).into());
    }
    if request.is_signed() {
        lines.push("It is signed, so it reaches the origin only as it was sent.".into());
    }
    lines.extend(live_route.unique_headers.names().iter().map(UniqueHeaders::advice));
    lines
}

fn describe_header(name: &HeaderName, request: &Request, route: &Route) -> Option<String> {
    let plain = name.as_str().replace('_', "-");
    let effect = match HeaderClass::of(name, route) {
        _ if name == header::COOKIE => return None,
        _ if request.describes_body(name) => "is in the key, with the body.",
        HeaderClass::Credential if route.credentials.headers.matches(&plain) => {
            "is a credential, because credential_headers lists it."
        }
        HeaderClass::Credential if HeaderClass::is_fixed(&plain) => "is a credential.",
        HeaderClass::Credential => {
            "is taken for a credential, because its name speaks of a secret. \
             If it is none, write its whole name in key.headers or key.ignore_headers."
        }
        HeaderClass::Forwarding if is_forwarded_by(request, name, route) => {
            "is in the key, because the origin may take the host, scheme or path from it."
        }
        HeaderClass::Named => "is in the key, because key.headers lists it.",
        HeaderClass::Identity => {
            "is in the key, because it says who is asking. \
             If answers do not depend on it, write its whole name in key.ignore_headers."
        }
        HeaderClass::Unknown => {
            "is unknown. It is in the key wherever the route supplies the lifetime; otherwise the origin's Vary decides. \
             key.ignore_headers leaves it out, and key.headers always puts it in."
        }
        HeaderClass::Harmless if route.key.ignore_headers.matches(&plain) => {
            "is left out of the key, because key.ignore_headers lists it."
        }
        HeaderClass::Harmless if name == header::RANGE && RequestFlags::scan(request, route, false).paged => {
            "is in the key, because it asks for something other than bytes."
        }
        HeaderClass::Harmless | HeaderClass::Forwarding => return None,
    };
    Some(format!("The header {name} {effect}"))
}

fn describe_cookie(cookie: Cookie, route: &Route) -> String {
    let effect = match cookie.class(route) {
        CookieClass::Named => "is in the key, because key.cookies lists it.",
        _ if route.credentials.mode == CredentialMode::Strip => {
            "is removed by credentials: strip. key.cookies keeps it."
        }
        CookieClass::Credential if route.credentials.session_cookies.is_some() => {
            "is a credential, because session_cookies lists it."
        }
        CookieClass::Credential => {
            "is taken for a credential. If it is none, list the real ones in session_cookies, or this one in key.cookies."
        }
        CookieClass::Removed => {
            "is removed from fills, because session_cookies does not list it. key.cookies keeps it and puts it in the key."
        }
        CookieClass::Harmless => {
            "is known to be harmless, and counts only if the origin says Vary: Cookie. session_cookies removes it from fills."
        }
    };
    format!("The cookie {} {effect}", cookie.name())
}

fn describe_parameter(pair: &str, route: &Route) -> String {
    let effect = if route.key.ignores(pair) {
        "is removed from the key and from fills, because key.ignore_query lists it."
    } else {
        "is in the key. key.ignore_query leaves it out."
    };
    format!("The parameter {} {effect}", pair.split('=').next().unwrap_or_default())
}

fn describe_mode(mode: CredentialMode) -> &'static str {
    match mode {
        CredentialMode::Guard => {
            "It has credentials. Under credentials: guard its answer is never stored, and it is served from the cache \
             only for an asset that says public or s-maxage."
        }
        CredentialMode::Public => {
            "It has credentials. Under credentials: public it uses and fills the cache only where the answer says \
             public or s-maxage."
        }
        CredentialMode::Strip => "It has credentials, which credentials: strip removes before the origin sees them.",
        CredentialMode::Key => "It has credentials, which get entries of their own under credentials: key.",
        CredentialMode::Share => {
            "It has credentials. Under credentials: share they are forwarded, and the answer is shared with everyone."
        }
    }
}
