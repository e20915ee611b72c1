//! A response as the client received it.

use std::fmt;

use super::Headers;

#[derive(Clone)]
pub struct Response {
    pub status: u16,
    pub headers: Headers,
    pub body: Vec<u8>,
}

impl Response {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|error| panic!("{error} in {self:?}"))
    }

    /// A parameter of herdgate's member of `Cache-Status`, which is the last (RFC 9211 §2).
    /// A flag such as `stored` has the value `""`.
    #[track_caller]
    pub fn cache_status(&self, parameter: &str) -> Option<&str> {
        let lines = self.headers.all("cache-status");
        let member = lines.last().and_then(|line| line.rsplit(',').next());
        let mut parts = member.unwrap_or_default().split(';').map(str::trim);
        assert_eq!(parts.next(), Some("herdgate"), "no Cache-Status in {self:?}");
        parts
            .map(|part| part.split_once('=').unwrap_or((part, "")))
            .find_map(|(name, value)| (name == parameter).then_some(value.trim_matches('"')))
    }

    /// Served from the cache, fresh or stale.
    pub fn is_hit(&self) -> bool {
        self.cache_status("hit").is_some()
    }

    pub fn is_stale(&self) -> bool {
        self.cache_status("ttl").is_some_and(|ttl| ttl.starts_with('-'))
    }

    pub fn is_stored(&self) -> bool {
        self.cache_status("stored").is_some()
    }

    pub fn is_collapsed(&self) -> bool {
        self.cache_status("collapsed").is_some()
    }

    /// `memory` or `redis` for a hit.
    pub fn tier(&self) -> Option<&str> {
        self.detail().filter(|_| self.is_hit())
    }

    pub fn detail(&self) -> Option<&str> {
        self.cache_status("detail")
    }

    /// Seconds of freshness left.
    #[track_caller]
    pub fn ttl(&self) -> i64 {
        let ttl = self.cache_status("ttl").and_then(|ttl| ttl.parse().ok());
        ttl.unwrap_or_else(|| panic!("no ttl in {self:?}"))
    }
}

impl fmt::Debug for Response {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let start = String::from_utf8_lossy(&self.body[..self.body.len().min(300)]);
        write!(f, "{} {:?} {start:?}", self.status, self.headers.0)
    }
}
