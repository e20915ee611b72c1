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
fn digits_endings_and_joined_words_do_not_hide_what_a_name_says() {
    let route = route();
    let secrets = "X-Api-Key2 apikey2 X-ApiKeyId X-AuthId X-Auth0-Id X-OAuth2 X-Authcode X-WSSE X-Access X-Access-Code
        X-License X-OIDC-Data OIDC-ID X-Firebase-AppCheck X-Telegram-Init-Data X-Jws X-Macaroon X-Passport X-PAT
        X-Creds X-Sig2 X-Author-Auth";
    assert_class(&route, HeaderClass::Credential, secrets);
    let identities = "X-App-Id X-AppId X-Shop-Id X-Clinic-UUID X-Site-Id2 X-Org2 eppn X-Remote-Name Remote-Name X-Mail
        X-UPN X-SSL-Serial X-SSL-Fingerprint X-MSISDN";
    assert_class(&route, HeaderClass::Identity, identities);
}

#[test]
fn browsers_tracers_and_cdns_do_not_say_who_is_asking() {
    let route = route();
    let harmless = "Sec-Fetch-Storage-Access X-Datadog-Parent-Id X-NewRelic-ID X-Envoy-Peer-Metadata-Id l5d-remote-ip
        Amz-Sdk-Invocation-Id X-Amz-Cf-Id X-Azure-FDID Fastly-SSL";
    assert_class(&route, HeaderClass::Harmless, harmless);
    let unknown =
        "Access-Control-Request-Method Last-Event-ID X-Unique-ID X-NF-Request-ID X-Transaction-Id CDN-ServerId
        X-Deployment-Id X-App-Version X-Keywords X-Forwarded-Authority X-Path X-SSL-Cipher X-Remote-Addr X-Is-Android Test-ID
        CloudFront-Viewer-JA3-Fingerprint CloudFront-Viewer-TLS CloudFront-Viewer-Country Next-Router-State-Tree";
    assert_class(&route, HeaderClass::Unknown, unknown);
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
