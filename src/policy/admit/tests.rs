use super::*;
use crate::policy::CredentialMode;
use crate::policy::testing::{admitted, moment, route};

const FRESH: &str = "Cache-Control: max-age=60";
const SIGNED_IN: &str = "Cookie: session=1";

fn refusal(route: &Route, request: &str, status: u16, response: &str) -> Option<Refusal> {
    admitted(route, request, status, response, &moment()).err()
}

fn with_ttl() -> Route {
    Route { ttl: Duration::from_secs(60), null_ttl: Duration::from_secs(10), ..route() }
}

#[test]
fn each_reason_refuses_a_response_that_is_otherwise_fresh() {
    assert_eq!(refusal(&route(), "", 200, FRESH), None);
    for (status, line, reason) in [
        (200, "Cache-Control: no-store", Refusal::NoStore),
        (200, "Cache-Control: private=\"x\"", Refusal::Private),
        (200, "Set-Cookie: a=b", Refusal::SetCookie),
        (200, "Cache-Control: no-cache", Refusal::Expired),
        (200, "Age: 60", Refusal::Expired),
        (200, "Vary: Accept, *", Refusal::Vary),
        (200, "Vary: X-Forwarded-For", Refusal::Vary),
        (200, "Content-Type: Text/Event-Stream; charset=utf-8", Refusal::Stream),
        (200, "Trailer: Checksum", Refusal::Stream),
        (200, "Content-Length: 1001", Refusal::TooLarge),
        (206, "Content-Range: bytes 0-1/1001", Refusal::TooLarge),
        (206, "Content-Range: bytes 0-1/1000", Refusal::Partial),
        (304, "", Refusal::Partial),
        (400, "", Refusal::Status),
        (401, "", Refusal::Status),
        (403, "", Refusal::Status),
        (599, "Cache-Control: must-understand", Refusal::Status),
    ] {
        assert_eq!(refusal(&with_ttl(), "", status, &format!("{FRESH}\n{line}")), Some(reason), "{status} {line}");
    }
}

#[test]
fn routes_lifetimes_are_for_successes_and_missing_items_only() {
    let lifetime = |status| {
        admitted(&with_ttl(), "", status, "", &moment()).map(|entry| entry.fresh_until().since(moment().now).as_secs())
    };
    assert_eq!([200, 204, 404, 410].map(lifetime), [Ok(60), Ok(60), Ok(10), Ok(10)]);
    assert_eq!([201, 301, 500].map(lifetime), [Err(Refusal::NoFreshness); 3]);
    assert_eq!([429, 511].map(lifetime), [Err(Refusal::Status); 2]);
    assert_eq!(refusal(&route(), "", 200, "Last-Modified: Mon, 01 Jan 2001 00:00:00 GMT"), Some(Refusal::NoFreshness));
}

#[test]
fn public_mode_stores_only_what_is_public_with_a_lifetime_and_guard_stores_nothing() {
    let mut public = with_ttl();
    public.credentials.mode = CredentialMode::Public;
    for (directives, stored) in [
        ("public, max-age=60", true),
        ("s-maxage=60", true),
        ("max-age=60", false),
        ("max-age=60, must-revalidate", false),
        ("public", false),
        ("", false),
    ] {
        let page = format!("Cache-Control: {directives}");
        assert_eq!(refusal(&public, SIGNED_IN, 200, &page), (!stored).then_some(Refusal::Credentials), "{page}");
        assert_eq!(refusal(&with_ttl(), SIGNED_IN, 200, &page), Some(Refusal::Credentials), "{page}");
        let asset = refusal(&with_ttl(), SIGNED_IN, 200, &format!("{page}\nContent-Type: text/css"));
        assert_eq!(asset, Some(if stored { Refusal::Personal } else { Refusal::Credentials }), "{page}");
    }
    assert!(!admitted(&route(), "", 200, FRESH, &moment()).unwrap().meta.public);
}

#[test]
fn override_lifts_privacy_only_where_users_are_kept_apart() {
    use CredentialMode::*;
    for (mode, lifted) in [(Guard, false), (Share, false), (Strip, true), (Key, true)] {
        let mut route = Route { overrides: true, ..with_ttl() };
        route.credentials.mode = mode;
        assert_eq!(refusal(&route, "", 200, "Cache-Control: max-age=0"), None);
        assert_eq!(refusal(&route, SIGNED_IN, 200, "Cache-Control: private, no-store").is_none(), lifted, "{mode:?}");
        assert_eq!(refusal(&route, "", 200, "Set-Cookie: a=b"), Some(Refusal::SetCookie));
    }
}

#[test]
fn stale_response_with_a_validator_is_kept_but_not_shared() {
    let entry = admitted(&route(), "", 200, "Cache-Control: no-cache\nETag: \"a\"", &moment()).unwrap();
    assert!(entry.meta.validator && !entry.meta.shareable && !entry.serves_on_error(moment().now));
    assert_eq!(entry.expires(), moment().now + KEPT_FOR_REVALIDATION);
}

#[test]
fn fields_for_one_client_are_left_out_and_a_date_is_added() {
    let response =
        "Cache-Control: max-age=60, no-cache=\"X-Token\"\nX-Token: 1\nAuthentication-Info: 2\nAge: 3\nLink: 4";
    let headers = admitted(&route(), "", 200, response, &moment()).unwrap().headers();
    assert_eq!(headers.keys().collect::<Vec<_>>(), ["cache-control", "link", "date"]);
    assert_eq!(headers["date"], "Mon, 01 Jan 2024 12:00:00 GMT");
}
