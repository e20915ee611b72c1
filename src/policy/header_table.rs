//! What herdgate knows of a request header from its name alone. [`super::HeaderClass`] adds the route's settings.
//!
//! A list of credentials can never be complete, so this lists what is harmless, and distrusts the rest.

use std::sync::LazyLock;

use aho_corasick::AhoCorasick;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Known {
    /// Part of HTTP's own machinery, which herdgate understands.
    Protocol,
    /// Describes the client's program or address.
    Client,
    /// Names one request or the proxies that it passed, for logs and traces.
    Trace,
    /// An application may take the host, scheme or path from it.
    Forwarding,
    /// An application may take the method from it.
    MethodOverride,
    /// A well-known credential.
    Credential,
    /// Its name speaks of a secret.
    Secret,
    /// Says who is asking, or for whom, without being a secret.
    Identity,
    Unknown,
}

/// `name` is in lower case, with dashes for underscores.
pub fn look_up(name: &str) -> Known {
    listed(name).unwrap_or_else(|| by_pattern(name))
}

/// The names that the table has in full. None of them has an underscore.
#[rustfmt::skip]
#[inline]
pub fn listed(name: &str) -> Option<Known> {
    Some(match name {
        "host" | "connection" | "keep-alive" | "proxy-connection" | "te" | "trailer" | "transfer-encoding" | "upgrade"
        | "http2-settings" | "content-length" | "expect" | "accept-encoding" | "cache-control" | "pragma" | "via"
        | "range" | "if-range" | "if-match" | "if-none-match" | "if-modified-since" | "if-unmodified-since"
        => Known::Protocol,

        // Browsers and HTTP libraries.
        "accept" | "accept-language" | "accept-charset" | "user-agent" | "referer" | "from" | "priority" | "dnt"
        | "sec-gpc" | "sec-fetch-dest" | "sec-fetch-mode" | "sec-fetch-site" | "sec-fetch-user" | "sec-purpose"
        | "sec-fetch-storage-access" | "sec-speculation-tags" | "sec-browsing-topics" | "purpose" | "x-purpose"
        | "x-moz" | "upgrade-insecure-requests" | "save-data" | "alt-used" | "early-data" | "x-client-data"
        | "available-dictionary" | "service-worker" | "x-playback-session-id" | "device-memory" | "downlink" | "ect"
        | "rtt"
        // The client's address, from ingresses and CDNs.
        | "x-forwarded-for" | "x-original-forwarded-for" | "x-real-ip" | "x-client-ip" | "client-ip"
        | "x-cluster-client-ip" | "true-client-ip" | "cf-connecting-ip" | "cf-connecting-ipv6" | "cf-ipcountry"
        | "fastly-client-ip" | "fly-client-ip" | "do-connecting-ip" | "x-azure-clientip" | "x-azure-socketip"
        | "x-envoy-external-address" | "cloudfront-viewer-address"
        => Known::Client,

        // Request ids and tracers.
        "x-request-id" | "request-id" | "x-correlation-id" | "correlation-id" | "x-trace-id" | "x-span-id"
        | "x-client-request-id" | "client-request-id" | "x-ms-client-request-id" | "x-ms-request-id"
        | "x-client-trace-id" | "x-request-start" | "x-queue-start" | "traceparent" | "tracestate" | "baggage" | "b3"
        | "uber-trace-id" | "sentry-trace" | "newrelic" | "x-amzn-trace-id" | "x-cloud-trace-context"
        | "x-ot-span-context" | "grpc-trace-bin" | "elastic-apm-traceparent" | "x-dynatrace" | "x-honeycomb-trace"
        | "sw8" | "sw8-correlation" | "sw8-x" | "request-context" | "correlation-context" | "postman-token"
        // Ingresses and CDNs.
        | "x-forwarded-server" | "x-kong-request-id" | "x-vcap-request-id" | "x-arr-log-id" | "x-appgw-trace-id"
        | "cdn-loop" | "cf-ray" | "cf-visitor" | "x-amz-cf-id" | "x-varnish" | "x-timer" | "fastly-ff" | "fastly-ssl"
        | "fastly-orig-accept-encoding" | "akamai-origin-hop" | "fly-request-id" | "fly-region" | "x-vercel-id"
        | "x-azure-ref" | "x-azure-fdid" | "x-azure-requestchain" | "surrogate-capability"
        => Known::Trace,

        "forwarded" | "x-forwarded-host" | "x-forwarded-proto" | "x-forwarded-protocol" | "x-forwarded-scheme"
        | "x-forwarded-port" | "x-forwarded-ssl" | "x-forwarded-prefix" | "x-forwarded-uri" | "x-scheme"
        | "x-url-scheme" | "x-host" | "x-original-host" | "x-original-url" | "x-rewrite-url" | "x-script-name"
        | "front-end-https"
        => Known::Forwarding,

        "x-http-method-override" | "x-http-method" | "x-method-override" => Known::MethodOverride,

        "authorization" | "proxy-authorization" | "cookie" | "x-api-key" | "api-key" | "x-auth-token"
        | "x-access-token" | "x-user-id" | "remote-user" | "x-remote-user" | "x-forwarded-user" | "x-forwarded-email"
        | "x-forwarded-access-token"
        => Known::Credential,

        // An origin may add CORS headers, and Vary with them, only when it gets Origin. The HEAD of a resumable
        // upload asks for its offset, which no GET's answer has.
        "origin" | "x-forwarded-client-cert" | "tus-resumable" | "upload-draft-interop-version" => Known::Identity,

        _ => return None,
    })
}

const CREDENTIAL_PREFIXES: [&str; 4] = ["x-auth-request-", "x-amzn-oidc-", "x-goog-authenticated-user-", "cf-access-"];

#[rustfmt::skip]
const TRACE_PREFIXES: [&str; 12] = [
    "x-b3-", "x-datadog-", "x-newrelic-", "x-instana-", "ot-tracer-", "ot-baggage-", "uberctx-", "x-envoy-", "l5d-",
    "x-istio-", "amz-sdk-", "x-stainless-",
];

fn by_pattern(name: &str) -> Known {
    let starts_with_any = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
    match name {
        // Browsers send these on every request, and no page can set them.
        _ if name.starts_with("sec-ch-") => Known::Client,
        _ if starts_with_any(&CREDENTIAL_PREFIXES) => Known::Credential,
        // A mesh that rewrites a request says here what it was.
        _ if name.starts_with("x-envoy-original-") => Known::Unknown,
        _ if speaks_of_secret(name) => Known::Secret,
        _ if speaks_of_identity(name) => Known::Identity,
        _ if starts_with_any(&TRACE_PREFIXES) => Known::Trace,
        _ if is_id_of_a_party(name) => Known::Identity,
        _ => Known::Unknown,
    }
}

/// The words of a name, without digits. Each comes as it is written, and again without a trailing `id` or `s`.
fn words(name: &str) -> impl Iterator<Item = &str> {
    let words = name.split(|letter: char| !letter.is_ascii_alphabetic());
    words.flat_map(|word| std::iter::once(word).chain(word.strip_suffix("id").or(word.strip_suffix('s'))))
}

/// Whether the name has `part` anywhere but at the start of one of the `ordinary` words.
fn has_part(name: &str, part: &str, ordinary: &[&str]) -> bool {
    name.contains(part)
        && name.match_indices(part).any(|(at, _)| !ordinary.iter().any(|word| name[at..].starts_with(word)))
}

/// `name` is the lower-case name of a header, a cookie or a query parameter.
#[rustfmt::skip]
pub fn speaks_of_secret(name: &str) -> bool {
    static PARTS: LazyLock<AhoCorasick> = LazyLock::new(|| searcher(&[
        "token", "secret", "passw", "passphrase", "passcode", "passport", "signature", "sess", "credential", "authoriz",
        "authoris", "bearer", "csrf", "xsrf", "cookie", "hmac", "assertion", "ticket", "accesscode", "licens", "licenc",
        // Formats and protocols of credentials.
        "jwt", "jws", "jwe", "paseto", "macaroon", "wsse", "oidc", "openid", "saml", "kerberos", "spnego", "ntlm",
        // Proofs that an app or a person sent the request.
        "appcheck", "app-check", "attest", "captcha", "initdata", "init-data",
    ]));
    PARTS.is_match(name)
        || has_part(name, "auth", &["author"])
        || has_part(name, "key", &["keyword", "keyboard"])
        || words(name).any(|word| match word {
            "access" => !name.starts_with("access-control-"),
            _ => matches!(word, "sig" | "sign" | "sid" | "otp" | "totp" | "mfa" | "pin" | "pw" | "pwd" | "pass" | "psk"
                | "pat" | "cred" | "dpop" | "sso"),
        })
}

#[rustfmt::skip]
fn speaks_of_identity(name: &str) -> bool {
    static PARTS: LazyLock<AhoCorasick> = LazyLock::new(|| searcher(&[
        "user", "consumer", "tenant", "account", "customer", "principal", "identity", "email", "member", "organi",
        "workspace", "subscri", "impersonat", "entitlement", "permission", "cert", "client", "claim", "spiffe", "behalf",
        // What single sign-on proxies say of a person.
        "remote-name", "forwarded-name", "displayname", "display-name", "givenname", "given-name", "surname", "nickname",
        "eduperson", "affiliation",
    ]));
    let is_about_tls = || words(name).any(|word| matches!(word, "ssl" | "tls"));
    PARTS.is_match(name) || words(name).any(|word| match word {
        // Parts of a caller's certificate. CDNs use some of these words for other things.
        "fingerprint" | "thumbprint" | "issuer" | "cn" | "san" | "sha" | "verify" => is_about_tls(),
        _ => matches!(word,
            "uid" | "mtls" | "org" | "role" | "group" | "scope" | "subject" | "sub" | "team" | "project" | "company"
            | "owner" | "caller" | "actor" | "login" | "dn" | "realm" | "partner" | "merchant" | "profile" | "admin"
            | "employee" | "person" | "sudo" | "mail" | "upn" | "eppn" | "shib" | "mellon" | "msisdn" | "imsi" | "imei"
            | "phone" | "serial" | "shop" | "store" | "seller" | "vendor" | "buyer" | "staff" | "student" | "patient"),
    })
}

/// Whether the name ends in `id`, as `X-App-Id` does. Such an id is taken to say who is asking, unless the name
/// shows that it belongs to one request, a test or the infrastructure.
#[rustfmt::skip]
fn is_id_of_a_party(name: &str) -> bool {
    static OTHER_IDS: LazyLock<AhoCorasick> = LazyLock::new(|| searcher(&[
        "req", "trac", "span", "parent", "correl", "transaction", "txn", "tx-id", "txid", "message", "msg", "event",
        "flow", "unique", "operation", "invocation", "execution", "activity", "interaction", "call-id", "log-id", "logid",
        "test-id", "debug", "connection", "conn-id", "stream", "server", "node", "instance", "shard", "edge", "cdn",
        "proxy", "cache", "deploy", "build", "release", "akamai", "fastly", "cloudfront", "vercel", "azure", "amzn",
        "apigateway",
        // Words that only happen to end in these letters.
        "android", "valid", "grid", "hybrid",
    ]));
    let name = name.trim_end_matches(|letter: char| !letter.is_ascii_alphabetic());
    (name.ends_with("id") || name.ends_with("ids")) && !OTHER_IDS.is_match(name)
}

fn searcher(parts: &[&str]) -> AhoCorasick {
    AhoCorasick::new(parts).expect("a few short words are within every limit")
}

/// Whether analytics scripts or load balancers set a cookie of this name, and no application reads it.
#[rustfmt::skip]
pub fn is_harmless_cookie(name: &str) -> bool {
    const PREFIXES: [&str; 20] = [
        "_ga_", "_gat_", "_gac_", "_gcl_", "_dc_gtm_", "__utm", "_hj", "_pk_", "_ym_", "_sp_id.", "_sp_ses.", "_hp2_",
        "ajs_", "amplitude_id", "AMP_", "AMCV", "sbjs_", "AWSALBAPP-", "BIGipServer", "incap_ses_",
    ];
    matches!(name,
        "_ga" | "_gid" | "_gat" | "__gads" | "__gpi" | "__eoi" | "_fbp" | "_fbc" | "_clck" | "_clsk" | "_uetsid"
        | "_uetvid" | "__hstc" | "__hssc" | "__hssrc" | "hubspotutk" | "_pin_unauth" | "_ttp" | "_tt_enable_cookie"
        | "_rdt_uuid" | "_scid" | "_dd_s" | "ai_user" | "ai_session" | "s_cc" | "s_sq" | "s_vi" | "s_fid" | "_mkto_trk"
        | "AWSALB" | "AWSALBCORS" | "AWSALBTG" | "AWSALBTGCORS" | "AWSELB" | "AWSELBCORS" | "GCLB" | "GCILB"
        | "ARRAffinity" | "ARRAffinitySameSite" | "ApplicationGatewayAffinity" | "ApplicationGatewayAffinityCORS"
        | "ASLBSA" | "ASLBSACORS" | "INGRESSCOOKIE" | "SERVERID" | "ROUTEID" | "__cf_bm" | "_cfuvid" | "__cflb"
        | "__cfruid" | "cf_clearance" | "ak_bmsc" | "bm_sv"
    ) || PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        || (name.starts_with("mp_") && name.ends_with("_mixpanel"))
        || (name.starts_with("ph_") && name.ends_with("_posthog"))
}
