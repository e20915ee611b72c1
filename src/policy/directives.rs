//! What a response asks of a shared cache.

use std::time::Duration;

use http::header::{self, HeaderMap, HeaderName};
use sfv::{BareItem, Dictionary, ListEntry};

use super::fields;

#[derive(Debug, Default, PartialEq)]
pub struct Directives {
    pub max_age: Option<Duration>,
    pub s_maxage: Option<Duration>,
    pub stale_while_revalidate: Option<Duration>,
    pub stale_if_error: Option<Duration>,
    pub public: bool,
    pub private: bool,
    pub no_store: bool,
    pub no_cache: bool,
    /// `must-revalidate` or `proxy-revalidate`.
    pub must_revalidate: bool,
    pub must_understand: bool,
    /// The fields that `no-cache="..."` names. They are not stored, so only the client that caused the fetch gets them.
    pub withheld: Vec<HeaderName>,
    /// Read from a field meant for gateways, which also overrules Expires.
    pub targeted: bool,
}

impl Directives {
    pub fn of(headers: &HeaderMap) -> Directives {
        let mut general = Directives::default();
        for member in fields::list(headers, header::CACHE_CONTROL) {
            general.add(fields::pair(member));
            if memchr::memchr2(b';', b' ', member).is_none() {
                continue;
            }
            // `private; max-age=0` is malformed, but skipping it would let a route's ttl share the response.
            for word in fields::split(member, b';').flat_map(|piece| fields::split(piece, b' ')) {
                if ["private", "no-store", "no-cache"].iter().any(|ban| word.eq_ignore_ascii_case(ban.as_bytes())) {
                    general.add((word, None));
                }
            }
        }
        if !headers.contains_key(header::CACHE_CONTROL) {
            general.no_cache = fields::lists(headers, header::PRAGMA, "no-cache");
        }
        if !headers.keys().any(|name| matches!(name.as_str(), "cdn-cache-control" | "surrogate-control")) {
            return general;
        }
        if let Some(mut cdn) = Self::cdn(headers) {
            // Without a lifetime, the field does not permit storing. So a ban in Cache-Control still holds, and a
            // route's ttl cannot get around it.
            if cdn.max_age.or(cdn.s_maxage).is_none() {
                cdn.private |= general.private;
                cdn.no_store |= general.no_store;
                cdn.no_cache |= general.no_cache;
            }
            return cdn;
        }
        match Self::surrogate(headers) {
            // Surrogate-Control cannot say who may see a response, so that still comes from Cache-Control.
            Some(surrogate) => Directives {
                private: general.private || surrogate.private,
                public: general.public || general.s_maxage.is_some(),
                ..surrogate
            },
            None => general,
        }
    }

    /// Whether the response with these directives and headers says how long it is fresh.
    pub fn state_lifetime(&self, headers: &HeaderMap) -> bool {
        let expires = !self.targeted && headers.contains_key(header::EXPIRES);
        self.no_cache || self.s_maxage.or(self.max_age).is_some() || expires
    }

    /// RFC 9213: a dictionary, ignored as a whole if it does not parse.
    fn cdn(headers: &HeaderMap) -> Option<Directives> {
        let lines: Vec<_> = headers.get_all("cdn-cache-control").iter().map(|line| line.as_bytes()).collect();
        let dictionary: Dictionary = sfv::Parser::new(&lines.join(&b", "[..])).parse().ok()?;
        let mut directives = Directives { targeted: true, ..Default::default() };
        for (name, value) in &dictionary {
            let value = match value {
                ListEntry::Item(item) if item.bare_item == BareItem::Boolean(false) => continue,
                ListEntry::Item(item) => item.bare_item.as_integer().map(|number| number.to_string()),
                ListEntry::InnerList(_) => None,
            };
            directives.add((name.as_str().as_bytes(), value.as_deref().map(str::as_bytes)));
        }
        (!dictionary.is_empty()).then_some(directives)
    }

    /// The W3C Edge Architecture note: `max-age=60+30;device`, where `+30` extends the life of a stale copy.
    fn surrogate(headers: &HeaderMap) -> Option<Directives> {
        let mut directives = Directives { targeted: true, ..Default::default() };
        for device in [Some(&b"herdgate"[..]), None] {
            for member in fields::list(headers, "surrogate-control") {
                let mut pieces = fields::split(member, b';');
                let (name, value) = fields::pair(pieces.next().unwrap_or_default());
                if pieces.next() == device {
                    directives.add((name, value.and_then(|value| fields::split(value, b'+').next())));
                }
            }
        }
        (directives.no_store || directives.max_age.is_some()).then_some(directives)
    }

    fn add(&mut self, (name, value): (&[u8], Option<&[u8]>)) {
        let value = value.map(fields::unquote);
        // RFC 9111 §4.2.1: the first of two values counts, and an invalid one means stale.
        let seconds = |slot: &mut Option<Duration>| {
            slot.get_or_insert(Duration::from_secs(value.as_deref().and_then(fields::number).unwrap_or(0)));
        };
        match name.trim_ascii().to_ascii_lowercase().as_slice() {
            b"max-age" => seconds(&mut self.max_age),
            b"s-maxage" => seconds(&mut self.s_maxage),
            b"stale-while-revalidate" => seconds(&mut self.stale_while_revalidate),
            b"stale-if-error" => seconds(&mut self.stale_if_error),
            b"public" => self.public = true,
            b"private" => self.private = true,
            b"no-store" => self.no_store = true,
            b"no-cache" => {
                let names = fields::split(value.as_deref().unwrap_or_default(), b',');
                match names.map(HeaderName::from_bytes).collect::<Result<Vec<_>, _>>() {
                    Ok(names) if !names.is_empty() => self.withheld.extend(names),
                    _ => self.no_cache = true,
                }
            }
            b"must-revalidate" | b"proxy-revalidate" => self.must_revalidate = true,
            b"must-understand" => self.must_understand = true,
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests;
