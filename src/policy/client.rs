//! Who a rate limit counts against.

use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;

use super::{Id, RateLimit, RateLimitBy, Request, Route, cookie, fields};

/// The nearest address that is not a trusted proxy. Only the peer of a unix socket is trusted without being listed.
fn address(request: &Request, trusted: &[IpNet]) -> Option<IpAddr> {
    let hops: Vec<_> = request
        .headers
        .get_all("x-forwarded-for")
        .iter()
        .flat_map(|line| line.as_bytes().split(|&byte| byte == b','))
        .collect();
    let parse = |hop: &[u8]| {
        let hop = str::from_utf8(hop).ok()?.trim();
        hop.parse().or_else(|_| hop.parse::<SocketAddr>().map(|address| address.ip())).ok()
    };
    let mut client = request.peer;
    for hop in hops.into_iter().rev().map_while(parse) {
        if client.is_some_and(|client| !trusted.iter().any(|network| network.contains(&client))) {
            break;
        }
        client = Some(hop.to_canonical());
    }
    client
}

impl RateLimit {
    /// The id of this client's tally: a hash, since the header or cookie may be a secret.
    /// A request that lacks the header or cookie is counted by its address.
    pub fn tally_id(&self, route: &Route, request: &Request, trusted: &[IpNet]) -> Id {
        let named = match &self.by {
            RateLimitBy::Ip => None,
            RateLimitBy::Header(name) => fields::bytes(&request.headers, name),
            RateLimitBy::Cookie(name) => cookie(&request.headers, name),
        };
        let address = match named.map_or_else(|| address(request, trusted), |_| None) {
            Some(IpAddr::V4(address)) => address.octets().to_vec(),
            // One subscriber has a whole /64.
            Some(IpAddr::V6(address)) => address.octets()[..8].to_vec(),
            None => Vec::new(),
        };
        let rule: Vec<u8> = self
            .windows
            .iter()
            .flat_map(|window| [window.max.into(), window.per.as_millis() as u64])
            .flat_map(u64::to_le_bytes)
            .collect();
        Id::of(&[route.name.as_bytes(), &[self.count as u8], &rule, named.unwrap_or_default(), &address])
    }
}
