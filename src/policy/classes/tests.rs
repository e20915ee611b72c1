use super::*;
use crate::policy::testing::route;
use crate::policy::{NameList, NamePattern};

#[track_caller]
fn assert_class(route: &Route, class: HeaderClass, names: &str) {
    for name in names.split_whitespace() {
        assert_eq!(HeaderClass::of(&name.parse().unwrap(), route), class, "{name}");
    }
}

fn header_list(names: &[&str]) -> NameList {
    NameList(names.iter().map(|name| NamePattern::header(name)).collect())
}

#[test]
fn name_decides_the_class() {
    let route = route();
    let secrets = "apikey PRIVATE-TOKEN X_Api_Key Ocp-Apim-Subscription-Key X-Hasura-Admin-Secret Signature-Input
        X-SessionId X-Auth X-Goog-IAP-JWT-Assertion X-Password DPoP X-Datadog-Auth-Token";
    assert_class(&route, HeaderClass::Credential, secrets);
    let identities = "Origin X-Consumer-ID X-Tenant-ID X-TenantId Client-Cert X-SSL-Client-DN l5d-client-id X-Org-Id
        X-Hasura-Role X-Forwarded-Groups X-MS-CLIENT-PRINCIPAL X-Uid Stripe-Account If_None_Match";
    assert_class(&route, HeaderClass::Identity, identities);
    let noise = "User-Agent Sec-Fetch-User Sec-CH-UA-Platform X-Client-IP Postman-Token traceparent X-B3-TraceId
        X-Envoy-Peer-Metadata X-Envoy-Attempt-Count l5d-dst-canonical CF-Ray X-Amzn-Trace-Id x_request_id";
    assert_class(&route, HeaderClass::Harmless, noise);
    assert_class(&route, HeaderClass::Unknown, "HX-Request X-Requested-With Prefer RSC X-Author X-Envoy-Original-Path");
}

#[test]
fn wildcard_ignores_only_unknown_headers() {
    let mut route = route();
    route.key.ignore_headers = header_list(&["X-*", "X-Routing-Key", "Origin"]);
    assert_class(&route, HeaderClass::Harmless, "X-Shard X-Routing-Key Origin");
    assert_class(&route, HeaderClass::Credential, "X-API-Key X-Private-Token");
    assert_class(&route, HeaderClass::Identity, "X-Tenant X-Forwarded-Client-Cert");
    assert_class(&route, HeaderClass::Forwarding, "X-Forwarded-Host");
}

#[test]
fn secret_is_keyed_only_when_the_list_has_its_whole_name() {
    let mut route = route();
    route.key.headers = header_list(&["X-*", "X-Partition-Key"]);
    route.credentials.headers = header_list(&["X-Acme-*"]);
    assert_class(&route, HeaderClass::Named, "X-Colour X_Colour X-Tenant X-Partition-Key");
    assert_class(&route, HeaderClass::Credential, "X-Private-Token X-Acme-Id");
}

#[test]
fn analytics_cookie_is_harmless_unless_it_may_hide_another() {
    let class = |cookie: &str| Cookie(cookie.as_bytes()).class(&route());
    for cookie in ["_ga=GA1.1.2", "_ga_X1=GS2.1$o1", "AWSALB=a/b==", "_dd_s=rum=0&expire=1"] {
        assert_eq!(class(cookie), CookieClass::Harmless, "{cookie}");
    }
    for cookie in ["sid=1", "_ga", "_gate=1", "AWSELBAuthSessionCookie-0=1", "_ga=1, sid=2", "_ga=1 sid=2"] {
        assert_eq!(class(cookie), CookieClass::Credential, "{cookie}");
    }
}
