//! Which client a request comes from: for rate limits, and for the right to purge.

use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;

use super::{Cookie, Id, RateLimit, RateLimitBy, Request, Route, fields};

/// The addresses in X-Forwarded-For, the nearest first. `None` stands for one that cannot be read.
fn hops(request: &Request) -> Vec<Option<IpAddr>> {
    let parse = |hop: &[u8]| {
        let hop = str::from_utf8(hop).ok()?.trim();
        let address = hop.parse().or_else(|_| hop.parse::<SocketAddr>().map(|address| address.ip()));
        address.ok().map(|address| address.to_canonical())
    };
    let lines = request.headers.get_all("x-forwarded-for").iter();
    lines.flat_map(|line| line.as_bytes().split(|&byte| byte == b',')).rev().map(parse).collect()
}

fn is_among(address: IpAddr, networks: &[IpNet]) -> bool {
    networks.iter().any(|network| network.contains(&address))
}

/// The nearest address that is not a trusted proxy, and whether X-Forwarded-For lists more hops beyond it. The peer of
/// a unix socket is the only one that is trusted without being listed.
fn nearest_untrusted(request: &Request, trusted: &[IpNet]) -> (Option<IpAddr>, bool) {
    let mut client = request.peer;
    for hop in hops(request) {
        if hop.is_none() || client.is_some_and(|client| !is_among(client, trusted)) {
            return (client, true);
        }
        client = hop;
    }
    (client, false)
}

/// Whether the request began in one of these networks. This is false if an untrusted proxy has passed it on.
pub fn comes_from(request: &Request, networks: &[IpNet], trusted: &[IpNet]) -> bool {
    let has = |name| request.headers.contains_key(name);
    let relayed_otherwise = !has("x-forwarded-for") && (has("forwarded") || has("x-real-ip"));
    matches!(nearest_untrusted(request, trusted), (Some(client), false) if is_among(client, networks))
        && !relayed_otherwise
}

/// The id of this client's count: a hash, since the header or cookie may be a secret.
/// A request that lacks the header or cookie is counted by its address.
pub fn client_id(limit: &RateLimit, route: &Route, request: &Request, trusted: &[IpNet]) -> Id {
    let named = match &limit.by {
        RateLimitBy::Ip => None,
        RateLimitBy::Header(name) => fields::bytes(&request.headers, name),
        RateLimitBy::Cookie(name) => {
            Cookie::all(&request.headers).find(|cookie| cookie.name() == name).and_then(Cookie::value)
        }
    };
    let address = match named.map_or_else(|| nearest_untrusted(request, trusted).0, |_| None) {
        Some(IpAddr::V4(address)) => address.octets().to_vec(),
        // One subscriber has a whole /64.
        Some(IpAddr::V6(address)) => address.octets()[..8].to_vec(),
        None => Vec::new(),
    };
    let rule: Vec<u8> = limit
        .windows
        .iter()
        .flat_map(|window| [window.max.into(), window.per.as_millis() as u64])
        .flat_map(u64::to_le_bytes)
        .collect();
    Id::of(&[route.name.as_bytes(), &[limit.count as u8], &rule, named.unwrap_or_default(), &address])
}
