//! The spellings of a host. A key holds the host as it was sent, while routes and purges match all its spellings.

use std::borrow::Cow;

fn lower_case(host: &str) -> Cow<'_, str> {
    if host.bytes().any(|byte| byte.is_ascii_uppercase()) { host.to_ascii_lowercase().into() } else { host.into() }
}

/// In lower case and without a default port, as purges compare hosts.
pub fn normalized(host: &str) -> Cow<'_, str> {
    let name = host.strip_suffix(":80").or(host.strip_suffix(":443"));
    lower_case(name.filter(|name| !name.is_empty()).unwrap_or(host))
}

/// In lower case and without any port or final dot, as routes name hosts.
pub fn name(host: &str) -> Cow<'_, str> {
    let name = host.rsplit_once(':').filter(|(_, port)| !port.contains(']')).map_or(host, |(name, _)| name);
    lower_case(name.trim_end_matches('.'))
}
