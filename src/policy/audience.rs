//! Which of the requests that share a key may be given its entry.
//!
//! An origin that states no lifetime never thought of Vary either, so its answer is only for requests that are like
//! the one that fetched it. The first answer takes the key. A request that it does not fit narrows its own key by
//! what differs, and looks again. Plain requests thus pay for one lookup, and no list of variants is kept.

mod format_1;
mod record;

use http::header::{self, HeaderMap, HeaderName};

use super::header_table::Known;
use super::id::Parts;
use super::key;
use super::{CredentialMode, Entry, HeaderClass, Id, Request, RequestFlags, Route, fields, negotiation};

pub use format_1::audience_of_format_1;
pub use record::{Audience, Likeness, Scope};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Access {
    Granted,
    /// The request has credentials, and the entry is not for such requests.
    Guarded,
    /// The entry was fetched by a request that differs from this one.
    Unlike(Difference),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Difference {
    UnknownHeaders,
    Preferences,
    Client,
}

/// Whether the response is an asset by its own headers, and the same with any credential.
pub(super) fn is_asset(response: &HeaderMap, varies_on: &[HeaderName], route: &Route) -> bool {
    let by_type = fields::bytes(response, header::CONTENT_TYPE).is_some_and(negotiation::is_asset_type);
    (by_type || fields::lists(response, header::CACHE_CONTROL, "immutable"))
        && !varies_on.iter().any(|name| HeaderClass::of(name, route) == HeaderClass::Credential)
}

pub(super) fn likeness(requester: Requester, route: &Route, response: &HeaderMap, is_null: bool) -> Likeness {
    let request = &requester.request.headers;
    // A 404 may mean that there is nothing of the type that was asked for.
    let media_type = negotiation::media_type(fields::bytes(response, header::CONTENT_TYPE).unwrap_or_default());
    let lacks_type = is_null && negotiation::suits_type(request, media_type) == Some(false);
    Likeness {
        by_exact_accept: lacks_type || negotiation::refines_type(request),
        unknown: requester.unknown_hash(route),
        preferences: preferences_hash(request).bits(),
        ..likeness_of_response(request, response)
    }
}

fn likeness_of_response(request: &HeaderMap, response: &HeaderMap) -> Likeness {
    let media_type = fields::bytes(response, header::CONTENT_TYPE).map(negotiation::media_type);
    Likeness {
        by_type: media_type.is_some_and(|media_type| negotiation::may_be_negotiated(request, media_type)),
        named_type: !negotiation::first_choices(request, header::ACCEPT).is_empty(),
        by_language: response.contains_key(header::CONTENT_LANGUAGE),
        named_language: !negotiation::first_choices(request, header::ACCEPT_LANGUAGE).is_empty(),
        ..Likeness::default()
    }
}

fn suits(likeness: &Likeness, entry: &Entry, request: &HeaderMap) -> bool {
    let field = |name| entry.field(&name).unwrap_or_default();
    let suits_type = || {
        negotiation::suits_type(request, negotiation::media_type(field(header::CONTENT_TYPE)))
            .unwrap_or(!likeness.named_type)
    };
    let suits_language =
        || negotiation::suits_language(request, field(header::CONTENT_LANGUAGE)).unwrap_or(!likeness.named_language);
    (!likeness.by_exact_accept && (!likeness.by_type || suits_type()) && (!likeness.by_language || suits_language()))
        || likeness.preferences == preferences_hash(request).bits()
}

fn preferences_hash(request: &HeaderMap) -> Id {
    let mut parts = Parts::default();
    parts.push_field(request, &header::ACCEPT);
    parts.push_field(request, &header::ACCEPT_LANGUAGE);
    parts.id()
}

/// The parts of a [`super::Read`] that decide which entries it may be given.
#[derive(Clone, Copy)]
pub(super) struct Requester<'a> {
    pub request: &'a Request,
    pub flags: &'a RequestFlags,
}

impl<'a> Requester<'a> {
    /// Whether it has credentials that limit which entries it may use and fill.
    pub fn is_guarded(&self, route: &Route) -> bool {
        self.flags.credentials && matches!(route.credentials.mode, CredentialMode::Guard | CredentialMode::Public)
    }

    /// Whether its credentials, if it has any, allow it this entry.
    pub fn may_use(&self, entry: &Entry, route: &Route) -> bool {
        let is_guard = route.credentials.mode == CredentialMode::Guard;
        !self.is_guarded(route) || if is_guard { entry.audience().asset } else { entry.meta.public }
    }

    /// Whether this request may be given an entry that lies under its key.
    pub fn access(&self, entry: &Entry, route: &Route) -> Access {
        match &entry.audience().scope {
            _ if !self.may_use(entry, route) => Access::Guarded,
            Scope::Alike(like) if like.unknown != self.unknown_hash(route) => {
                Access::Unlike(Difference::UnknownHeaders)
            }
            Scope::Alike(like) if !suits(like, entry, &self.request.headers) => Access::Unlike(Difference::Preferences),
            Scope::OneClient(client) if Some(*client) != self.client_hash(route) => Access::Unlike(Difference::Client),
            _ => Access::Granted,
        }
    }

    /// The key to try next, when the entry under `key` was fetched by a request that differs in this way.
    pub fn narrowed_key(&self, key: Id, difference: Difference, route: &Route) -> Id {
        let more = match difference {
            Difference::UnknownHeaders => None,
            Difference::Preferences => Some(preferences_hash(&self.request.headers)),
            Difference::Client => self.client_hash(route),
        };
        let [unknown, more] = [self.unknown_hash(route), more].map(Option::unwrap_or_default);
        Id::of(&[key.as_bytes(), unknown.as_bytes(), more.as_bytes()])
    }

    /// Its headers of the class [`HeaderClass::Unknown`], sorted.
    pub fn unknown_headers(self, route: &Route) -> impl Iterator<Item = &'a HeaderName> {
        let names = key::of_class(HeaderClass::Unknown, route, &self.request.headers);
        names.into_iter().filter(move |name| !self.request.describes_body(name))
    }

    fn unknown_hash(&self, route: &Route) -> Option<Id> {
        self.flags.unknown.then(|| {
            let mut parts = Parts::default();
            self.unknown_headers(route).for_each(|name| parts.push_field(&self.request.headers, name));
            parts.id()
        })
    }

    /// The same for the requests of one program at one address, which is why it has only the names of unknown
    /// headers. `None` for a request that has no header but those of HTTP itself and of the key.
    pub(super) fn client_hash(&self, route: &Route) -> Option<Id> {
        let (headers, mut parts, mut any) = (&self.request.headers, Parts::default(), false);
        for name in key::sorted(headers.keys()) {
            match HeaderClass::look_up(name, route) {
                (HeaderClass::Credential, _) | (HeaderClass::Harmless, Known::Client) => {
                    parts.push_field(headers, name)
                }
                (HeaderClass::Harmless, Known::Protocol) if !HeaderClass::is_dispensable(name, route) => continue,
                (HeaderClass::Harmless | HeaderClass::Unknown, _) => drop(parts.push(name.as_ref()).push(b"")),
                (HeaderClass::Forwarding | HeaderClass::Named | HeaderClass::Identity, _) => continue,
            }
            any = true;
        }
        any.then(|| parts.id())
    }
}
